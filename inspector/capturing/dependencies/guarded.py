"""Choose what to guard for a graph, and say what it means when a guard fails."""

import enum
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...integrations.values import Array
from ...model.addresses import AddressRange
from ...model.buffers import INPUT, OUTPUT
from ...model.facts import FrozenValue, HostContents, OpaqueValue
from ...model.location import Location
from ...model.nodes import BACKWARD
from ...model.roles import Role
from ...model.snapshot import Snapshot
from ...variables.files import is_source_file
from ...variables.guards import Guards, differs
from ...variables.paths import MISSING, Path, Root, follow_steps
from ...variables.reads.log import Read, ValueKind
from ...variables.scan import describe
from ...variables.usage import UnknownUsage
from ...variables.walk import PLAIN
from ..memory.evidence import Evidence
from ..memory.pointers import containing
from ..stacks import RawStack
from . import changes
from .tracked import TrackedBuffer

_OF_OPTIMIZERS = (Role.OPTIMIZER_SETTING, Role.GROUP_COUNT)


class GuardedState:
    """The guards on one graph's names and values.

    `inputs` and `outputs` map guards to the indexes of their buffers. `changes` lists what the run itself changed, and
    `counters` has the numbers among those, with their names.
    """

    def __init__(self, snapshot: Snapshot, entries: dict[int, TrackedBuffer], evidence: Evidence) -> None:
        self._variables, self._roots = evidence.variables, dict[str, Root]()
        reads = _without_idle_optimizers(evidence)
        for read in (read for read in reads if read.path.role in _OF_OPTIMIZERS):
            # `zero_grad()` may have been the first to be given the optimiser, but its step uses the settings.
            read.place = _innermost_place(evidence.seen.stepped[read.holder_id]) or read.place
        if isinstance(evidence.usage, UnknownUsage):
            named = ((path, entry) for entry in entries.values() for path in entry.paths)
            reads = [self._guard(path, ValueKind.ARRAY) for path, entry in named if entry.buffer.role == INPUT]
        self.inputs = _buffers_by_read(reads, entries, evidence)
        self.outputs = {
            self._guard(path, ValueKind.ARRAY): [index] for index, e in entries.items() for path in e.left_as
        }
        # A reassigned output matters only once its new array is read. Autograd reads gradients unseen.
        self.unread_outputs = {read for read in self.outputs if read.path.role is not Role.GRADIENT}
        # The memory of each input whose name the run itself reassigned, by that name.
        self.rebound_by_run: dict[str, list[AddressRange]] = {}
        self.changes = list(changes.unread_changes(snapshot, evidence))
        # The names through which the program refills inputs, each with the array that it referred to.
        self.refill_names: dict[Read, Array] = {}
        self.counters: dict[Read, str] = {}
        kept = list(self._unchanged(reads, snapshot, evidence))
        for read in self.outputs:
            read.is_tested = read.is_optional = True
        kept = [read for read in kept if self._matters(read, snapshot)]
        kept += [_layout_of(read) for read in kept if read.kind is ValueKind.ARRAY and not read.is_loose]
        self.guards = Guards([*kept, *self.counters, *self.outputs, *self._for_backward(kept, snapshot, evidence)])
        self.given_up: set[Read] = set()
        # These flags were raised only for the capture, so eager code runs without them.
        self.capture_flags: set[Read] = set()
        # Tells whether a changed name only selects which graph to replay. Only a watch knows of other graphs.
        self.chooses_graph: Callable[[Read], bool] = lambda read: False

    def _guard(self, path: Path, kind: ValueKind) -> Read:
        """Make a guard for a path that the code did not read."""
        root = self._roots.setdefault(path.root, self._variables.root(path.root))
        return Read(root, path, root.follow(path), kind)

    def _unchanged(self, reads: list[Read], snapshot: Snapshot, evidence: Evidence) -> Iterator[Read]:
        """Yield the reads that the run left unchanged, and record the others as changes."""
        inputs = {read.then: read for read in reversed(self.inputs)}
        changed = {read: now for read in reads if differs(read, now := read.now())}
        yield from (read for read in reads if read not in changed)
        for read, now in _without_parts_of_arrays(changed).items():
            change = changes.change_to(read, now, evidence, inputs)
            if not change or any(change[:2] == known[:2] for known in self.changes):
                continue
            if change.kind == "number":
                self.counters[read] = change.name
            if change.kind == "rebound":
                spans = [snapshot.buffers[index].range for index in self.inputs[inputs[read.then]]]
                # In `b.fill_(2); b = b + 1`, no replay depends on what the last one left.
                if evidence.seen.overwritten.issuperset(spans):
                    continue
                self.rebound_by_run[change.name] = spans
            self.changes.append(change)

    def _matters(self, read: Read, snapshot: Snapshot) -> bool:
        if read.kind is ValueKind.ARRAY and read not in self.inputs:
            # The graph does not use its memory, so all that can matter is whether it is there.
            read.kind = ValueKind.OBJECT
        if read.path.role is Role.LENGTH and len(read.path.steps) == 1 and read.root.has_unstable_length:
            return False
        if read.path.role is Role.CONTENTS:
            # The graph reads such memory anew at each replay.
            return not any(known.path == read.path.holder for known in self.inputs)
        return not read.is_loose or read in self.inputs

    def _for_backward(self, reads: list[Read], snapshot: Snapshot, evidence: Evidence) -> Iterator[Read]:
        """Yield guards for what autograd and optimisers read unseen: `requires_grad`, and missing gradients."""
        usage, after = evidence.usage, evidence.after
        has_backward = any(node.get("phase") == BACKWARD for node in snapshot.nodes)
        if has_backward or evidence.is_graphed_forward:
            arrays = {read.path: read for read in reads if read.kind is ValueKind.ARRAY}
            for path, flag in after.plain.items():
                # Autograd ignores the gradient that a graphed callable gives for a parameter that was frozen later.
                if path.role is Role.TRAINABLE and path.holder in arrays and (has_backward or not flag):
                    array = arrays[path.holder]
                    guard = Read(array.root, path, flag, ValueKind.PLAIN)
                    guard.place, guard.line = array.place, array.line
                    yield guard
        paths = {array.address: path for path, array in reversed(after.arrays)} if evidence.seen.passed_over else {}
        for address, (step, stack) in evidence.seen.passed_over.items():
            # Code that clears the gradients itself would not see one that came later.
            if address in paths and step.cleared_by not in usage.words and step.text[1:] not in usage.stores:
                guard = self._guard(paths[address] + step, ValueKind.PLAIN)
                guard.place, guard.line = _innermost_place(stack), stack[0][1] if stack else None
                yield guard

    def add_refill_name(self, read: Read, array: Array, buffers: list[int]) -> None:
        if all(known.path != read.path for known in self.inputs):
            self.inputs[read], self.refill_names[read] = buffers, array
            self.guards.replace([*self.guards.reads, read])

    def changed(self) -> dict[Read, Any]:
        """Return the failed guards with their current values, and drop the guards of names that only select a graph."""
        changed = _without_parts_of_arrays(self.guards.changed())
        if not changed:
            return changed
        # `chooses_graph` may pin a root to its old object, which makes the other guards under that root pass again.
        choosers = {read for read in changed if differs(read, read.now()) and self.chooses_graph(read)}
        if given_up := {read for read in choosers if differs(read, read.now())}:
            self.given_up |= given_up - self.capture_flags
            self.guards.replace(read for read in self.guards.reads if read not in given_up)
        return _without_parts_of_arrays(self.guards.changed()) if choosers else changed

    def frozen(self, changed: dict[Read, Any], name_of: Callable[[Read], str]) -> Iterator[FrozenValue]:
        for read, now in changed.items():
            is_array = read in self.inputs and now is not None and now is not MISSING
            if is_array or read in self.outputs or read in self.counters:
                continue
            name, role, then = name_of(read), read.path.role, _shown(read.then)
            holder = follow_steps(read.root.get(), read.path.steps[:-1])
            if read.kind is ValueKind.LAYOUT:
                then, now = _layout_text(read.then), _layout_text(describe(now))
            elif read.kind in (ValueKind.ARRAY, ValueKind.OBJECT, ValueKind.CONTAINER):
                then = OpaqueValue(read.type_name)
            elif read.holder_class and read.kind is ValueKind.FUNCTION and type(holder).__name__ != read.holder_class:
                name, role = f"{name.rpartition('.')[0]}.__class__", Role.CLASS
                then, now = read.holder_class, type(holder).__name__
            elif role in (Role.LENGTH, Role.CONTENTS):
                name = name.removesuffix(read.path.steps[-1].text)
            yield FrozenValue(name, then, _shown(now), read.line, role, read.place)


def _innermost_place(stack: RawStack) -> Location | None:
    own = (
        Location(code.co_filename, line, code.co_name) for code, line in stack[::-1] if is_source_file(code.co_filename)
    )
    return next(own, None)


def _layout_of(read: Read) -> Read:
    layout = Read(read.root, read.path, read.now(), ValueKind.LAYOUT)
    layout.place, layout.line = read.place, read.line
    return layout


def _layout_text(array: Any) -> OpaqueValue:
    strides = f" with strides of {list(array.strides)} bytes" if array.strides else ""
    return OpaqueValue("view", f"a {array.dtype} view of shape {list(array.shape)}{strides}")


def _without_parts_of_arrays(changed: dict[Read, Any]) -> dict[Read, Any]:
    """Drop the changes inside an array that was itself replaced, since the replacement explains them."""
    arrays = {read.value_id for read in changed if read.kind is ValueKind.ARRAY}
    return {read: now for read, now in changed.items() if read.holder_id not in arrays} if arrays else changed


def _without_idle_optimizers(evidence: Evidence) -> list[Read]:
    """Return the relevant reads, less the settings and the step counts of each optimiser that took no step."""
    reads = evidence.reads.relevant
    unstepped = [read for read in reads if read.holder_id not in evidence.seen.stepped]
    idle = {read for read in unstepped if read.path.role in _OF_OPTIMIZERS}
    idle |= {part for read in unstepped if read.path.role is Role.OPTIMIZER_STATE for part in read.children.values()}
    return [read for read in reads if read not in idle]


def _buffers_by_read(reads: list[Read], entries: dict[int, TrackedBuffer], evidence: Evidence) -> dict[Read, list[int]]:
    by_address: dict[int, list[int]] = {}
    for index, entry in entries.items():
        if entry.buffer.role != OUTPUT:
            by_address.setdefault(entry.address, []).append(index)
    spans: dict[Path, AddressRange] = {path: array.range for path, array in evidence.before.arrays}
    # A raw pointer stands for the buffer that it points into.
    pointers = sorted({array.address for _, array in evidence.before.addresses})
    ranges = (AddressRange(entry.buffer.address, entry.buffer.nbytes or 1) for entry in entries.values())
    around = containing(pointers, ((span, span) for span in ranges))
    spans |= {path: around[array.address][0] for path, array in evidence.before.addresses if array.address in around}
    found: dict[Read, list[int]] = {}
    located = ((spans[read.path], read) for read in reads if read.path in spans)
    for address, holders in containing(sorted(by_address), located).items():
        for read in holders:
            found.setdefault(read, []).extend(by_address[address])
    return {read: found[read] for read in reads if read in found}


def _shown(value: Any) -> object:
    """Return a value that is safe to print, or else an opaque description of it."""
    if issubclass(type(value), np.number | np.bool_):
        return value.item()
    if type(value) in (*PLAIN, HostContents, OpaqueValue) or value is MISSING:
        return value
    if type(value) is bytes:
        return HostContents(value, "uint8", None, None)
    if issubclass(type(value), enum.Enum):
        return OpaqueValue(type(value).__name__, f"{type(value).__name__}.{value._name_}")
    if type(value) in (types.FunctionType, types.CodeType):
        return OpaqueValue("function", f"`{getattr(value, '__code__', value).co_qualname.rpartition('<locals>.')[2]}`")
    if issubclass(type(value), type | types.BuiltinFunctionType):
        return OpaqueValue("function", f"`{value.__name__}`")
    is_librarys = type(value).__name__ in ("dtype", "device")
    return OpaqueValue(type(value).__name__, str(value) if is_librarys else "")
