"""The code at each of a finding's places."""

from dataclasses import replace
from typing import NamedTuple

from . import wording
from .findings import Finding, Places
from .location import Location, Quote
from .snapshot import Snapshot

_LONGEST_LINE = 200
_IN_ORDER = ("made", "captured", "changed", "replayed", "read")
_PREPOSITIONS = ("at", "inside")


class CodeLine(NamedTuple):
    """`role` is `at` for the finding's own statement, and else the name of one of its `Places`."""

    role: str
    where: str
    text: str


def with_quotes(finding: Finding, snapshot: Snapshot | None = None) -> Finding:
    """Its statement and its places carry their code, and no longer need this process or the graph's source."""

    def quoted(place: Location) -> Location:
        cell, text = place.quoted
        if snapshot and place.file == snapshot.file:
            cell, text = cell or snapshot.cell, text or snapshot.source.get(place.line, "").strip()
        return replace(place, quote=Quote(cell, wording.clipped(text, _LONGEST_LINE)))

    places = Places(**{role: quoted(place) for role, place in vars(finding.places).items() if place})
    return replace(finding, places=places, stack=(*map(quoted, finding.stack[:1]), *finding.stack[1:]))


def code_lines(finding: Finding, snapshot: Snapshot | None = None) -> list[CodeLine]:
    """Each line once. A `%%cudagraph` line says nothing, and is left out."""
    finding = with_quotes(finding, snapshot)
    roles: dict[tuple[str, str], list[str]] = {}
    places = ((role, getattr(finding.places, role)) for role in _IN_ORDER)
    for role, place in (*places, *(("at", each) for each in finding.stack[:1]), ("inside", finding.places.inner)):
        if place and (place.file, place.line) != (None, 1):
            known = roles.setdefault((place.short, place.quoted.text), [])
            known += [] if known and role in _PREPOSITIONS else [role]
    return [CodeLine(", ".join(names), *place) for place, names in roles.items()]


def code_as_text(finding: Finding, snapshot: Snapshot | None = None) -> list[str]:
    """Indented, to stand under the finding in a terminal."""
    lines = (each for each in code_lines(finding, snapshot) if each.text)
    return [f"    {role if role in _PREPOSITIONS else f'{role} at'} {where}:  {text}" for role, where, text in lines]
