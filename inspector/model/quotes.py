"""Quotes the source line at each of a finding's places."""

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
    """A quoted line of a finding. `role` is `at` for its own statement, or else names one of its `Places`."""

    role: str
    where: str
    text: str


def with_quotes(finding: Finding, snapshot: Snapshot | None = None) -> Finding:
    """Return the finding with source text in its places, so that it needs neither this process nor the snapshot."""

    def quoted(place: Location) -> Location:
        cell, text = place.quoted
        if snapshot and place.file == snapshot.file:
            cell, text = cell or snapshot.cell, text or snapshot.source.get(place.line, "").strip()
        return replace(place, quote=Quote(cell, wording.clipped(text, _LONGEST_LINE)))

    places = Places(**{role: quoted(place) for role, place in vars(finding.places).items() if place})
    return replace(finding, places=places, stack=(*map(quoted, finding.stack[:1]), *finding.stack[1:]))


def code_lines(finding: Finding, snapshot: Snapshot | None = None) -> list[CodeLine]:
    """Return the finding's distinct source lines. The `%%cudagraph` line itself is left out."""
    finding = with_quotes(finding, snapshot)
    roles: dict[tuple[str, str], list[str]] = {}
    places = [(role, getattr(finding.places, role)) for role in _IN_ORDER]
    if finding.stack:
        places.append(("at", finding.stack[0]))
    places.append(("inside", finding.places.inner))
    for role, place in places:
        if place and (place.file, place.line) != (None, 1):
            known = roles.setdefault((place.short, place.quoted.text), [])
            if not known or role not in _PREPOSITIONS:
                known.append(role)
    return [CodeLine(", ".join(names), *place) for place, names in roles.items()]


def code_as_text(finding: Finding, snapshot: Snapshot | None = None) -> list[str]:
    """Return the finding's source lines, indented to appear under it in a terminal."""
    lines = (line for line in code_lines(finding, snapshot) if line.text)
    return [f"    {role if role in _PREPOSITIONS else f'{role} at'} {where}:  {text}" for role, where, text in lines]
