"""Find the Python state that the captured run changed, which a replay will not change again."""

from collections.abc import Iterator
from typing import Any

from ...analysis.users import possible_writers
from ...model.buffers import OUTPUT
from ...model.facts import Change
from ...model.nodes import WRITE
from ...model.roles import Role
from ...model.snapshot import Snapshot
from ...variables.paths import Path
from ...variables.reads.log import Read, ValueKind
from ...variables.scan import Scan, address_of, package_of
from ..memory.evidence import Evidence


def change_to(read: Read, now: Any, evidence: Evidence, inputs: dict[object, Read]) -> Change | None:
    """Classify a value that the run changed from what it read to `now`. `inputs` is keyed by address."""
    path, then = read.path, read.then
    if path.role in (Role.LENGTH, Role.CONTENTS):
        path = path.holder
    line = evidence.reads.store_lines.get(path) or read.line
    if read.kind is ValueKind.ARRAY or (type(then) is int and then in inputs):
        if then not in inputs or (address := address_of(now)) is None:
            return None
        if (other := inputs.get(address)) is None:
            sizes = {array.address: array.nbytes for _, array in (*evidence.before.arrays, *evidence.after.arrays)}
            has_grown = sizes.get(address, 0) > sizes.get(then, 0) > 0  # type: ignore[call-overload]
            return _change(evidence.after, "grown" if has_grown else "rebound", path, line)._replace(
                package=package_of(now)
            )
        is_first = address_of(other.now()) != then or path.name < other.path.name
        return Change("swapped", path.name, line, other.path.name) if is_first else None
    if read.path.role is Role.CONTENTS:
        return _change(evidence.after, "host", path, line)
    if read.path.role is Role.LENGTH:
        has_grown = type(now) is int and now > then and not issubclass(type(read.root.follow(path)), dict)  # type: ignore[operator]
        return _change(evidence.after, "length", path, line) if has_grown else None
    # A library's private counter is its own bookkeeping.
    is_private = read.is_loose and path.steps[-1].text.startswith("._")
    is_number = type(then) in (int, float) and path.role is not Role.HOOK_COUNT
    return _change(evidence.after, "number", path, line) if is_number and not is_private else None


def unread_changes(snapshot: Snapshot, evidence: Evidence) -> Iterator[Change]:
    """Yield the run's changes that no guard shows."""
    after, seen = evidence.after, evidence.seen
    relevant = {read.path for read in evidence.reads.relevant} if seen.host_writes else ()
    for path, array in (named for named in evidence.before.arrays if named[1].on_host and named[0] in relevant):
        stacks = [stack for span, stack in seen.host_writes.items() if span.overlaps(array.range)]
        if stacks:
            yield _change(after, "host", path, stacks[0][0][1] if stacks[0] else None)
    # In a watched capture, such a list is how the program keeps the graph's outputs.
    if seen.may_hold:
        for path, line in evidence.reads.collecting.items():
            yield _change(after, "length", path, line)
    for path, first in _set_up_in_the_run(snapshot, evidence):
        yield _change(after, "set-up", path, snapshot.nodes[first]["line"])
    for name, line in evidence.drawn.items():
        yield Change("random", name, line)
    for optimizer, _ in seen.new_optimizer_state:
        stack = seen.stepped[id(optimizer)]
        yield Change("optimizer", after.names.get(id(optimizer), "the optimiser"), stack[0][1] if stack else None)


def _change(after: Scan, kind: str, path: Path, line: int | None) -> Change:
    kinds = (after.kinds.get(Path(path.root, path.steps[:count])) for count in range(len(path.steps)))
    return Change(kind, path.name, line, holders=tuple(base.__name__ for cls in kinds if cls for base in cls.__mro__))


def _set_up_in_the_run(snapshot: Snapshot, evidence: Evidence) -> Iterator[tuple[Path, int]]:
    """Yield state that was None, and that the graph fills with a constant and then updates, with the filling node."""
    unset = {array.address: path for path, array in evidence.after.arrays if evidence.before.plain.get(path, 0) is None}
    for index, buffer in enumerate(snapshot.buffers):
        path = unset.get(buffer.address) if buffer.role == OUTPUT else None
        writers = possible_writers(snapshot, index) if path and evidence.usage.may_read(path) else []
        if path and writers[1:] and all(use.access == WRITE for use in snapshot.nodes[writers[0]]["uses"]):
            yield path, writers[0]
