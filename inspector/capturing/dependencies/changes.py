"""Python state that the captured run changed, and Python values that it froze."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from ...analysis.users import possible_writers
from ...model.buffers import INPUT, OUTPUT
from ...model.facts import Change, FrozenValue, HostContents, Something
from ...model.nodes import BACKWARD, WRITE, module_path
from ...model.roles import Role
from ...model.snapshot import Snapshot
from ...variables.scan import Path, Scan
from ...variables.usage import Usage
from ..memory.evidence import Evidence


def changes_made(snapshot: Snapshot, evidence: Evidence) -> Iterator[Change]:
    usage, before, after = evidence.usage, evidence.before, evidence.after

    line_of = functools.partial(_line_that_changed, snapshot, usage)
    buffers = (snapshot.buffers[use.buffer] for node in snapshot.nodes for use in node["uses"] if use.certain)
    used = {buffer.address for buffer in buffers if buffer.role == INPUT}
    change = functools.partial(_change, after)
    old, new = ({path: array.address for path, array in (*each.addresses, *each.arrays)} for each in (before, after))
    old_names = {address: path for path, address in reversed(old.items()) if path.is_read(usage)}
    sizes = {array.address: array.nbytes for _, array in (*before.arrays, *after.arrays)}
    for path, address in old.items():
        if address in used and new.get(path, address) != address and path.is_read(usage):
            other = old_names.get(new[path])
            if other is None:
                kind = "grown" if sizes.get(new[path], 0) > sizes.get(address, 0) > 0 else "rebound"
                yield change(kind, path, line_of(path))
            elif new.get(other) != address or path.name < other.name:
                yield Change("swapped", path.name, line_of(path), other.name)
    written = {path: stack for path, stack in _written_on_host(evidence) if path.is_read(usage)}
    for path, stack in written.items():
        yield change("host", path, stack[0][1] if stack else line_of(path))
    for path, value in before.plain.items():
        if path in written or not _differs(value, after.plain.get(path, value)):
            continue
        if type(value) is HostContents and path.is_read(usage, strictly=True) and old.get(path) == new.get(path):
            yield change("host", path, line_of(path))
        elif type(value) in (int, float) and old.get(path) not in used and _is_counted(path, usage):
            yield change("number", path, line_of(path))
    for path, length in before.lengths.items():
        if after.lengths.get(path, length) > length and path.is_read(usage, strictly=True):
            yield change("length", path, line_of(path))
    for path, first in _set_up_in_the_run(snapshot, evidence):
        yield change("set-up", path, snapshot.nodes[first]["line"])
    for name, line in evidence.drawn.items():
        yield Change("random", name, line)
    for optimizer, _ in evidence.seen.new_optimizer_state:
        stack = evidence.seen.stepped[id(optimizer)]
        yield Change("optimizer", after.names.get(id(optimizer), "the optimiser"), stack[0][1] if stack else None)


def _change(after: Scan, kind: str, path: Path, line: int | None) -> Change:
    kinds = (after.kinds.get(Path(path.root, path.steps[:count])) for count in range(len(path.steps)))
    return Change(
        kind, path.name, line, holders=tuple(base.__name__ for each in kinds if each for base in each.__mro__)
    )


def _is_counted(path: Path, usage: Usage) -> bool:
    """A library's own counter matters too, unless it is private bookkeeping."""
    is_private = any(step.text.startswith("._") for step in path.steps)
    return path.is_read(usage, strictly=is_private) and path.role is not Role.HOOK_COUNT


def _written_on_host(evidence: Evidence) -> Iterator[tuple[Path, Any]]:
    for path, array in evidence.before.arrays if evidence.seen.host_writes else ():
        writes = evidence.seen.host_writes.items() if array.on_host else ()
        yield from ((path, stack) for span, stack in writes if span.overlaps(array.range))


def _set_up_in_the_run(snapshot: Snapshot, evidence: Evidence) -> Iterator[tuple[Path, int]]:
    """State that was None, and that the graph first fills with a constant and then updates; with that first node."""
    unset = {array.address: path for path, array in evidence.after.arrays if evidence.before.plain.get(path, 0) is None}
    for index, buffer in enumerate(snapshot.buffers):
        path = unset.get(buffer.address) if buffer.role == OUTPUT else None
        writers = possible_writers(snapshot, index) if path and path.is_read(evidence.usage) else []
        if path and writers[1:] and all(use.access == WRITE for use in snapshot.nodes[writers[0]]["uses"]):
            yield path, writers[0]


def _line_that_changed(snapshot: Snapshot, usage: Usage, path: Path) -> int | None:
    """A part may be changed by any line that mentions its variable, so with several of those it is not known."""
    if usage.assigns.get(path.root) or not usage.reads.get(path.root):
        return usage.assigns.get(path.root)
    if path.steps and (line := usage.stores.get(path.steps[-1].word or "")):
        return line
    lines = set(snapshot.lines_mentioning(path.root))
    if last_word := next((step.word for step in reversed(path.steps) if step.word), None):
        lines = lines.intersection(snapshot.lines_mentioning(last_word)) or lines
    return lines.pop() if len(lines) == 1 else None


def values_read(snapshot: Snapshot, evidence: Evidence) -> dict[Path, object]:
    """The plain values that the cell read and left as they were."""
    usage, before, idle = evidence.usage, evidence.before.plain, _idle_holders(snapshot, evidence)
    addresses = {buffer.address for buffer in snapshot.buffers}
    copied = [buffer.range for buffer in snapshot.buffers if buffer.space != "device"]
    on_host = {path: array.range for path, array in evidence.after.arrays if array.on_host}
    has_backward = any(node.get("phase") == BACKWARD for node in snapshot.nodes)

    def is_used(path: Path) -> bool:
        if path.role is Role.TRAINABLE:
            return has_backward
        if path in on_host and any(span.overlaps(on_host[path]) for span in copied):
            return False
        settings = (count for count, step in enumerate(path.steps) if step.setting and step.word not in usage.words)
        return not any(Path(path.root, path.steps[:count]).name in idle for count in settings)

    return dict.fromkeys(_passed_over(evidence)) | {
        path: value
        for path, value in evidence.after.plain.items()
        if path.root not in usage.assigns
        and path.is_read(usage, strictly=True)
        and path in before
        and not _differs(before[path], value)
        and value not in addresses
        and is_used(path)
    }


def _passed_over(evidence: Evidence) -> Iterator[Path]:
    """Gradients that an optimiser found missing. Code that clears them itself would not see one that came later."""
    usage, missing = evidence.usage, evidence.seen.passed_over.items()
    steps = {
        at: step for at, step in missing if step.cleared_by not in usage.words and step.text[1:] not in usage.stores
    }
    names = {array.address: path for path, array in reversed(evidence.after.arrays) if array.address in steps}
    return (Path(path.root, (*path.steps, steps[address])) for address, path in names.items())


def _idle_holders(snapshot: Snapshot, evidence: Evidence) -> set[str]:
    """Optimisers that took no step, and modules that are known not to have run."""
    after = evidence.after
    optimizers = {path.holder.name for path in after.plain if path.role is Role.OPTIMIZER_SETTING}
    idle = {name for key, name in after.names.items() if name in optimizers and key not in evidence.seen.stepped}
    if any(node["kind"] == "kernel" and "operator" not in node for node in snapshot.nodes):
        return idle
    modules = {node["module"] for node in snapshot.nodes if node.get("module")}
    ran = {outer for name in modules for outer in module_path(name)}
    # One that launched nothing, as dropout does when it is off, may still have been called by its parent.
    called = (path.holder for path in after.plain if path.role is Role.MODULE_MODE)
    return idle | {each.name for each in called if each.name not in ran and each.holder.name not in ran}


def values_changed_since(
    captured: dict[Path, object], now: Scan, usage: Usage, name_of: Callable[[Path, Scan], str]
) -> list[FrozenValue]:
    appeared = {path: Something(now.kinds[path].__name__) for path in now.kinds.keys() & captured.keys()}
    present = {**appeared, **now.plain}
    changed = {
        name_of(path, now): path for path, value in captured.items() if _differs(value, present.get(path, value))
    }
    return [
        FrozenValue(name, captured[path], present[path], usage.reads.get(path.root), path.role)
        for name, path in changed.items()
    ]


def _differs(first: object, second: object) -> bool:
    both_nan = first != first and second != second
    return first != second and not both_nan
