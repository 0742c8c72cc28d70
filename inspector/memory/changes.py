"""Python state that the captured run changed, and Python values that it froze."""

import functools
from collections.abc import Iterator

from ..model.facts import Change, FrozenValue
from ..model.snapshot import Snapshot
from ..variables.scan import Path, Scan
from ..variables.usage import Usage
from .evidence import Evidence


def changes_made(snapshot: Snapshot, evidence: Evidence) -> Iterator[Change]:
    usage, before, after = evidence.usage, evidence.before, evidence.after

    line_of = functools.partial(_line_that_changed, snapshot, usage)
    used = {snapshot.buffers[use.buffer].address for node in snapshot.nodes for use in node["uses"] if use.certain}
    old, new = ({path: array.address for path, array in (*each.addresses, *each.arrays)} for each in (before, after))
    old_names = {address: path for path, address in reversed(old.items()) if path.is_read(usage)}
    for path, address in old.items():
        if address in used and new.get(path, address) != address and path.is_read(usage):
            other = old_names.get(new[path])
            if other is None:
                yield Change("rebound", path.name, line_of(path))
            elif new.get(other) != address or path.name < other.name:
                yield Change("swapped", path.name, line_of(path), other.name)
    for path, value in before.plain.items():
        is_number = type(value) in (int, float) and old.get(path) not in used
        if is_number and _differs(value, after.plain.get(path, value)) and path.is_read(usage, strictly=True):
            yield Change("number", path.name, line_of(path))
    for path, length in before.lengths.items():
        if after.lengths.get(path, length) > length and path.is_read(usage, strictly=True):
            yield Change("length", path.name, line_of(path))
    for optimizer, _ in evidence.seen.new_optimizer_state:
        steps = [number for number, text in snapshot.source.items() if ".step(" in text]
        yield Change("optimizer", after.names.get(id(optimizer), "the optimiser"), next(iter(steps), None))


def _line_that_changed(snapshot: Snapshot, usage: Usage, path: Path) -> int | None:
    """A part may be changed by any line that mentions its variable, so with several of those it is not known."""
    if usage.assigns.get(path.root) or not usage.reads.get(path.root):
        return usage.assigns.get(path.root)
    lines = set(snapshot.lines_mentioning(path.root))
    if last_word := next((step.word for step in reversed(path.steps) if step.word), None):
        lines = lines.intersection(snapshot.lines_mentioning(last_word)) or lines
    return lines.pop() if len(lines) == 1 else None


def values_read(snapshot: Snapshot, evidence: Evidence) -> dict[Path, object]:
    """The plain values that the cell read and left as they were."""
    usage, before = evidence.usage, evidence.before.plain
    addresses = {buffer.address for buffer in snapshot.buffers}
    return {
        path: value
        for path, value in evidence.after.plain.items()
        if path in before
        and not _differs(before[path], value)
        and value not in addresses
        and path.root not in usage.assigns
        and path.is_read(usage, strictly=True)
    }


def values_changed_since(captured: dict[Path, object], now: Scan, usage: Usage) -> list[FrozenValue]:
    return [
        FrozenValue(path.name, value, now.plain[path], usage.reads.get(path.root))
        for path, value in captured.items()
        if _differs(value, now.plain.get(path, value))
    ]


def _differs(first: object, second: object) -> bool:
    both_nan = first != first and second != second
    return first != second and not both_nan
