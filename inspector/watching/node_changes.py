"""Follow the program's own changes to the nodes of an executable, which CUDA cannot read back."""

from collections.abc import Callable
from typing import cast

from ..capturing.dependencies.tracked import TrackedBuffer
from ..capturing.memory.address_space import AddressSpace
from ..capturing.memory.pointers import PointerArgument, pointers_in
from ..driver import graphs, memory, setters
from ..driver.nodes import read_node
from ..graphs.editing import replace_nodes
from ..graphs.graph_record import GraphRecord
from ..integrations.events import NodeChange
from ..integrations.values import Array
from ..model.buffers import INPUT, OUTPUT, TEMPORARY, UNNAMED, Buffer
from ..model.nodes import Node, Use, is_unread
from ..variables.files import MOST_FRAMES, users_frames
from ..variables.owner_refs import OwnerRef
from ..variables.scan import scan_frame

_FOLLOWED = ("args", "grid", "block", "shared_bytes", "src", "dst", "nbytes", "width", "value")
_FIXED = ("kind", "function", "direction", "height", "depth", "element_size")


def follow_change(record: GraphRecord, number: int, change: NodeChange) -> bool:
    """Apply a change to a record, or return False if it cannot be followed. The graph's context must be current."""
    snapshot, node = record.snapshot, cast(Node, dict(record.snapshot.nodes[number]))
    # The rules about a graph's own memory depend on its first and last users, so those uses must not disappear.
    own = {use.buffer for use in node["uses"] if snapshot.buffers[use.buffer].role in (TEMPORARY, OUTPUT)}
    if isinstance(change, bool):
        node["disabled"] = not change
    elif (new := _node_added_by(change)) and not is_unread(new) and all(new.get(k) == node.get(k) for k in _FIXED):
        node.update(cast(Node, {key: new.get(key) for key in _FOLLOWED if key in new}))
        if record.handle and record.owner and record.handle not in record.owner.own_handles():
            # The debugger steps through our clone.
            setters.set_parameters(node, record.context)
    else:
        return False
    node["uses"] = (
        () if node.get("disabled") else tuple(filter(None, (_use(record, number, p) for p in pointers_in(node))))
    )
    vars(snapshot).pop("users", None)
    if own - {use.buffer for use in node["uses"]}:
        return False
    replace_nodes(record, {number: node})
    snapshot.edits[:] = [f"the program has changed node {changed}" for changed in record.edits.captured_nodes]
    return True


def _node_added_by(add_node: Callable[[int], int]) -> Node | None:
    scratch = graphs.create()
    try:
        return read_node(handle, {}) if (handle := add_node(scratch)) else None
    finally:
        graphs.destroy(scratch)


def _use(record: GraphRecord, number: int, pointer: PointerArgument) -> Use | None:
    """Return the use behind a pointer. A pointer that the node already had keeps its buffer, even if freed."""
    uses = (*record.snapshot.nodes[number]["uses"], *record.edits.captured_nodes.get(number, {"uses": ()})["uses"])
    allocation = memory.allocation_at(pointer.address)
    for use in uses:
        is_reused = allocation and record.dependencies.is_freed(use.buffer)
        if use.address == pointer.address and not is_reused:
            return use._replace(argument=pointer.argument, access=pointer.access)
    if allocation is None:
        return None
    buffers = enumerate(record.snapshot.buffers)
    known = (index for index, buffer in buffers if buffer.role != TEMPORARY and buffer.range.holds(pointer.address))
    index = next((index for index in known if not record.dependencies.is_freed(index)), None)
    index = _new_buffer(record, pointer.address, allocation) if index is None else index
    return Use(index, pointer.address, pointer.access, pointer.argument, not pointer.in_struct)


def _new_buffer(record: GraphRecord, address: int, allocation: memory.Allocation) -> int:
    """Add a buffer for new memory, reusing the slot of an added buffer that is now unused, so that they stay few."""
    snapshot, added = record.snapshot, record.edits.added_buffers
    scans = map(scan_frame, users_frames()[:MOST_FRAMES])
    arrays = ((path.name, array) for scan in scans for path, array in scan.arrays if array.range.holds(address))
    block = AddressSpace().block_at(address, allocation) or allocation.range
    name, array = next(arrays, ("unnamed buffer", Array(*block, on_host=allocation.on_host)))
    role = INPUT if array.dtype else UNNAMED
    space = "pinned" if array.on_host else "device"
    buffer = Buffer(name, array.address, array.nbytes, role, space, array.dtype, array.shape)
    owner_refs = [] if array.owner is None else [OwnerRef.on(array.owner, retain=False)]
    tracked = TrackedBuffer(
        buffer,
        address,
        allocation,
        owner_refs,
        paths=[],
        owned_by_graph=False,
        scratch=[],
        in_allocator_block=False,
        is_freed=False,
        left_as=[],
        made_at=None,
    )
    index = next((index for index in added if index not in snapshot.users), len(snapshot.buffers))
    added.add(index)
    snapshot.users[index] = []
    record.dependencies.replace_buffer(snapshot, index, array._replace(owner=None), tracked)
    return index
