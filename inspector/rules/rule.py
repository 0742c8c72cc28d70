"""`Rule`, which every rule module declares, and helpers for building findings."""

import dataclasses
import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ..model import wording
from ..model.buffers import AUTOCAST_COPY, BLAS_WORKSPACE, Buffer
from ..model.events import Event, Launch
from ..model.facts import BufferState, Facts
from ..model.findings import Finding, Places
from ..model.location import Location, Stack
from ..model.mentions import variable_of
from ..model.snapshot import Snapshot

_MOST_ALIKE = 2
_LIBRARY_REMEDIES = {
    AUTOCAST_COPY: "Autocast frees its cache when its block ends, and never refreshes it. Give it cache_enabled=False.",
    BLAS_WORKSPACE: (
        "A stream's workspace is freed with any graph that was captured on it. Drop all such graphs together, "
        "before the next capture."
    ),
}


class Blocks(enum.IntEnum):
    """The actions that a rule's errors prevent."""

    NOTHING = 0
    UNLESS_FORCED = 1
    LAUNCH = 2
    EVERYTHING = 3


class RuleKind(enum.Flag):
    """The input that a rule checks, which decides the functions that its module defines."""

    # A tool or the watch calls the module's own functions to make the findings.
    REPORTED = 0
    # `check(snapshot, facts)` judges one graph.
    GRAPH = enum.auto()
    # `check_event(event, shadow)` judges each of a run's `events` against the shadow memory.
    RUN = enum.auto()
    # `judge(account)` judges a compiled function.
    COMPILED = enum.auto()
    # `advise(review)` says what would save launches or memory.
    ADVICE = enum.auto()


@dataclass(frozen=True)
class Rule:
    """A rule's public name, its usual severity, what its errors stop, and what it judges."""

    name: str
    severity: str
    blocks: Blocks = Blocks.NOTHING
    kind: RuleKind = RuleKind.GRAPH
    events: tuple[type[Event], ...] = ()

    def finding(
        self,
        snapshot: Snapshot,
        message: str,
        help: str,
        nodes: Iterable[int] = (),
        line: int | None = None,
        severity: str | None = None,
        stack: Stack = (),
        *,
        subject: str | None = None,
        state: BufferState | None = None,
    ) -> Finding:
        """Return a finding about a graph.

        The line and stack default to the first node's. `state` describes the subject.
        """
        numbers = tuple(nodes)
        line = line or (snapshot.nodes[numbers[0]]["line"] if numbers else None)
        return Finding(
            self.name,
            severity or self.severity,
            wording.capitalized(message),
            wording.capitalized(help),
            numbers,
            line=line,
            file=snapshot.file if line else None,
            stack=stack or _stack_at(snapshot, line, numbers),
            subject=subject,
            graph=snapshot.name,
            places=Places(state.made_at, state.dropped_at, read=state.used_at) if state else Places(),
        )

    def finding_at(self, place: Location | None, message: str, help: str, **about: Any) -> Finding:
        """Return a finding at a place outside any graph's captured code."""
        found = Finding(self.name, self.severity, wording.capitalized(message), help, **about)
        return dataclasses.replace(found, line=place.line, file=place.file, stack=(place,)) if place else found


def _stack_at(snapshot: Snapshot, line: int | None, numbers: tuple[int, ...]) -> Stack:
    """Return the stack of the first given node that is on `line`, or else a stack of that line alone."""
    for number in numbers:
        stack = snapshot.nodes[number].get("frames", ())
        if stack and stack[0].line == line:
            return stack
    function = next((node["frames"][0].function for node in snapshot.nodes if node.get("frames")), snapshot.name)
    return (Location(snapshot.file, line, function),) if line else ()


def one_for_each_variable(found: Iterable[Finding]) -> Iterator[Finding]:
    """Merge the findings about parts of one variable, so that model.half() is not reported once for each weight."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in found:
        groups.setdefault((variable_of(finding.subject or ""), finding.severity), []).append(finding)
    for (variable, _), group in groups.items():
        if len(group) <= _MOST_ALIKE:
            yield from group
            continue
        others = f"parts of `{variable}`" if variable.isidentifier() else "like it"
        message = f"{group[0].message} The same goes for {len(group) - 1:,} more {others}."
        nodes = tuple(dict.fromkeys(number for finding in group for number in finding.nodes))
        yield dataclasses.replace(group[0], message=message, nodes=nodes)


def buffer_states(snapshot: Snapshot, facts: Facts) -> Iterator[tuple[int, Buffer, BufferState]]:
    return ((index, snapshot.buffers[index], state) for index, state in facts.buffers.items())


def history(state: BufferState) -> str:
    """Return a space and a sentence on where a freed buffer was made and dropped, or "" if that is unknown."""
    places = (("made", state.made_at), ("dropped", state.dropped_at))
    known = [f"{verb} at {place.short}" for verb, place in places if place]
    return f" It was {' and '.join(known)}." if known else ""


def library_remedy(buffer: Buffer) -> str | None:
    """Return the remedy for memory that a library owns, and that the user therefore cannot keep alive."""
    return next((remedy for start, remedy in _LIBRARY_REMEDIES.items() if buffer.name.startswith(start)), None)


def describe_launch(launch: Launch) -> str:
    return f"{launch.what} at {launch.origin.place.short}" if launch.origin.place else launch.what
