"""Work out what pointing a graph's input at another array would change, and refuse where that is not safe."""

import dataclasses
from collections.abc import Iterator

from ..capturing.dependencies.tracked import TrackedBuffer
from ..driver import memory
from ..errors import OptionError
from ..integrations.values import Array
from ..model import wording
from ..model.addresses import AddressRange
from ..model.buffers import INPUT
from ..model.mentions import describe_nodes, variable_of
from ..model.nodes import Node, is_unread
from ..variables.owner_refs import OwnerRef
from ..variables.scan import describe, scan_variables
from .arguments import captured_node
from .edits import Patch, Rebinding
from .graph_record import GraphRecord

# torch and cuBLAS choose their kernels by their pointers' alignment, up to this.
_MOST_ALIGNMENT = 256


def plan_rebinding(record: GraphRecord, name: str, array: object = None) -> Rebinding:
    """Plan the edit that points input `name` at another array. The graph's context must be current."""
    snapshot = record.snapshot
    inputs = [
        index
        for index, buffer in enumerate(snapshot.buffers)
        if buffer.role == INPUT and name in (buffer.name, *buffer.aliases)
    ]
    if not inputs:
        known = wording.listed([buffer.mention for buffer in snapshot.buffers if buffer.role == INPUT], 8)
        raise OptionError(f"No input of this graph is called {name!r}." + (f" It has {known}." if known else ""))
    old, named = _captured(record, inputs[0])[0], _array_called(record, name)
    new = named if array is None else describe(array)
    if new is None:
        raise OptionError(
            f"`{name}` is not an array now." if array is None else f"A {type(array).__name__} is no array."
        )
    indexes = [index for index in range(len(snapshot.buffers)) if _captured_range(record, index).overlaps(old.range)]
    nodes = {number: captured_node(record, number) for index in indexes for number in snapshot.users[index]}
    if why := _mismatch(old, new) or _obstacle(record, old, indexes, nodes):
        raise OptionError(f"`{name}` cannot be rebound, because {why}. Exec update captures the code again.")
    shift = new.address - old.address
    return Rebinding(
        f"the graph uses the new `{name}`" if array is None else f"the graph uses another array for `{name}`",
        tuple(sorted(nodes)),
        old,
        new._replace(owner=None),
        follows_name=bool(named and named.address == new.address),
        patches={number: list(_pointer_patches(node, old.range, shift)) for number, node in nodes.items()},
        buffers={index: _moved(*_captured(record, index), shift, new) for index in indexes},
    )


def _captured(record: GraphRecord, index: int) -> tuple[Array, TrackedBuffer]:
    return record.edits.captured_buffers.get(index) or record.dependencies.buffer_at(index)


def _captured_range(record: GraphRecord, index: int) -> AddressRange:
    captured = record.edits.captured_buffers.get(index)
    return (captured[1].buffer if captured else record.snapshot.buffers[index]).range


def _array_called(record: GraphRecord, name: str) -> Array | None:
    """Return the array that `name` holds now. Guards are tried first, since a scan walks a whole model."""
    for read in record.dependencies.guarded.inputs:
        if read.path.name == name:
            return describe(read.now())
    arrays = scan_variables(record.variables, [variable_of(name)], only_first=True).arrays
    return next((array for path, array in arrays if path.name == name), None)


def _alignment(address: int) -> int:
    return min(address & -address, _MOST_ALIGNMENT)


def _mismatch(old: Array, new: Array) -> str | None:
    """Return how the new array's layout or location differs from the old one's, or None."""
    if old.dtype is None:
        return "it is a raw address, whose shape and type are not known"
    for what, ours, theirs in (("dtype", old.dtype, new.dtype), ("shape", old.shape, new.shape)):
        if ours != theirs:
            return f"the graph was captured with {what} {ours}, and the new array has {theirs}"
    if old.strides != new.strides:
        return "the new array has other strides"
    if old.on_host != new.on_host or not (new.on_host or memory.is_reachable(new.address)):
        return "the new array is on another device"
    if new.on_host and bool(memory.allocation_at(old.address)) != bool(memory.allocation_at(new.address)):
        return "only one of the two arrays is in pinned memory"
    if not new.on_host and _alignment(new.address) < _alignment(old.address):
        return (
            f"its kernels may need {_alignment(old.address)}-byte alignment, which the new array lacks; a copy has it"
        )
    return None


def _obstacle(record: GraphRecord, old: Array, indexes: list[int], nodes: dict[int, Node]) -> str | None:
    """Return the reason why the graph's use of the old array cannot be redirected, or None."""
    snapshot, operators = record.snapshot, record.trace.by_node if record.trace else {}
    if unread := [number for number, node in enumerate(snapshot.nodes) if is_unread(node)]:
        return f"what {describe_nodes(snapshot, unread)} uses could not be read"
    spans = [_captured_range(record, index) for index in indexes]
    spans += [a.range for n in nodes if n in operators for a in (*operators[n].read, *operators[n].written)]
    if any(span.overlaps(old.range) and (span.address < old.address or span.end > old.range.end) for span in spans):
        return "the graph also uses the memory around it, as part of a larger array"
    if any(snapshot.buffers[index].role != INPUT for index in indexes):
        return "the graph has an output or a temporary in its memory"
    if any(edit.old.range != old.range and edit.old.range.overlaps(old.range) for edit in record.edits.rebindings):
        return "it shares memory with an input that has been rebound"
    for number, node in nodes.items():
        is_hidden = any(use.buffer in indexes and use.argument is None for use in node["uses"])
        if node["kind"] not in ("kernel", "memcpy", "memset") or (node["kind"] == "kernel" and is_hidden):
            return f"{describe_nodes(snapshot, [number])} has its address out of reach, in a table"
    return None


def _pointer_patches(node: Node, span: AddressRange, shift: int) -> Iterator[Patch]:
    """Yield a patch for each aligned word of the arguments that points into `span`.

    Stale struct padding that happens to point there is patched too, which is harmless.
    """
    for index, (offset, data) in enumerate(node.get("args") or ()):
        start = -offset % 8
        words = memoryview(data)[start : start + max(len(data) - start, 0) // 8 * 8].cast("Q")
        for position, word in enumerate(words):
            if span.address <= word < span.address + span.nbytes:
                yield Patch(index, start + 8 * position, (word + shift).to_bytes(8, "little"))


def _moved(array: Array, tracked: TrackedBuffer, shift: int, new: Array) -> tuple[Array, TrackedBuffer]:
    """Return a buffer's array and tracking state, moved by `shift`. The graph keeps the new array alive."""
    return array._replace(address=array.address + shift), dataclasses.replace(
        tracked,
        buffer=dataclasses.replace(tracked.buffer, address=tracked.buffer.address + shift),
        address=tracked.address + shift,
        allocation=memory.allocation_at(tracked.address + shift),
        owner_refs=[] if new.owner is None else [OwnerRef.on(new.owner, retain=True)],
        is_freed=False,
        made_at=None,
        freed_at=None,
    )
