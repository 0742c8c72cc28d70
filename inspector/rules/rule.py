"""What every rule is made of."""

import dataclasses
import enum
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..model import wording
from ..model.buffers import AUTOCAST_COPY, BLAS_WORKSPACE, Buffer
from ..model.facts import BufferState, Facts, Work
from ..model.findings import Finding
from ..model.location import Location, Stack
from ..model.mentions import variable_of
from ..model.snapshot import Snapshot

_MOST_ALIKE = 2
_LIBRARY_REMEDIES = {
    AUTOCAST_COPY: "Autocast frees its cache when its block ends, and never refreshes it. Give it cache_enabled=False.",
    BLAS_WORKSPACE: "torch frees a stream's workspace with any graph that was captured on it. Drop old graphs first.",
}
_IN_A_SCRIPT = {
    "Press Exec update": "Capture it again",
    "press Exec update": "capture again",
    "Press Replay, or capture with --replay": "Replay the graph before reading them",
    "until Replay": "until a replay",
    "after Replay": "after the replay",
    "Replay waits for the whole graph": "wait after the replay instead",
    "Add --warmup 1": "Run it once beforehand",
    "add --warmup 1": "run it once beforehand",
    "Run the cell again with --warmup 1": "Run it once before the capture",
    "to a cell before this one": "before the capture",
    "before this cell": "before the capture",
    "outside the cell": "outside the capture",
    "before the cell": "before the capture",
    "the cell": "the code",
}


class Blocks(enum.IntEnum):
    """What a rule's errors stop."""

    NOTHING = 0
    UNLESS_FORCED = 1
    LAUNCH = 2
    EVERYTHING = 3


@dataclass(frozen=True)
class Rule:
    """A rule's public name, its usual severity, and what its errors stop."""

    name: str
    severity: str
    blocks: Blocks = Blocks.NOTHING

    def finding(
        self,
        snapshot: Snapshot,
        message: str,
        help: str,
        nodes: Iterable[int] = (),
        line: int | None = None,
        severity: str | None = None,
        stack: Stack = (),
    ) -> Finding:
        """The line and the stack are the first node's unless they are given."""
        numbers = tuple(nodes)
        line = line or (snapshot.nodes[numbers[0]]["line"] if numbers else None)
        stack = stack or _stack_at(snapshot, line, numbers)
        place = (line, snapshot.file if line else None, stack)
        # Only a cell has buttons and flags.
        if snapshot.file:
            message, help = _for_a_script(message), _for_a_script(help)
        return Finding(self.name, severity or self.severity, wording.capitalized(message), help, numbers, *place)

    def finding_at(self, place: Location | None, message: str, help: str) -> Finding:
        """For a fault that is outside the graph's own code."""
        where = (place.line, place.file, (place,)) if place else ()
        return Finding(self.name, self.severity, wording.capitalized(message), help, (), *where)


def _for_a_script(sentence: str) -> str:
    """The user's own text, between backticks, stays as it is."""
    return re.sub("|".join(["`[^`]*`", *_IN_A_SCRIPT]), lambda found: _IN_A_SCRIPT.get(found[0], found[0]), sentence)


def _stack_at(snapshot: Snapshot, line: int | None, numbers: tuple[int, ...]) -> Stack:
    """A node's stack, if it is of that line; else the line alone."""
    stacks = (snapshot.nodes[number].get("frames", ()) for number in numbers)
    if stack := next((each for each in stacks if each and each[0].line == line), None):
        return stack
    function = next((node["frames"][0].function for node in snapshot.nodes if node.get("frames")), snapshot.name)
    return (Location(snapshot.file, line, function),) if line else ()


def one_for_each_variable(found: Iterable[tuple[str, Finding]]) -> Iterator[Finding]:
    """From findings with the name that each is about. model.half() is one mistake, not one for each weight."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for name, finding in found:
        groups.setdefault((variable_of(name), finding.severity), []).append(finding)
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
    """Where a lost buffer was made and dropped, as a sentence after a space, if either is known."""
    places = (("made", state.made_at), ("dropped", state.dropped_at))
    known = [f"{verb} at {place.short}" for verb, place in places if place]
    return f" It was {' and '.join(known)}." if known else ""


def library_remedy(buffer: Buffer) -> str | None:
    """For memory that a library owns, and the user therefore cannot keep."""
    return next((remedy for start, remedy in _LIBRARY_REMEDIES.items() if buffer.name.startswith(start)), None)


def describe_work(work: Work) -> str:
    return f"{work.what} at {work.place.short}" if work.place else work.what
