"""The attributes of a node in `Snapshot.graph`. `Node` has those of every node, and `_Details` the others."""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypedDict, cast

from .collectives import Collective
from .location import Stack

# This maps each kind of node to its name in messages.
KINDS = {
    "kernel": "kernel",
    "memcpy": "copy",
    "memcpy_batch": "batched copy",
    "memset": "memset",
    "host": "host function",
    "child_graph": "child graph",
    "empty": "empty node",
    "event_record": "event record",
    "event_wait": "event wait",
    "semaphore_signal": "semaphore signal",
    "semaphore_wait": "semaphore wait",
    "mem_alloc": "allocation",
    "mem_free": "free",
    "batch_mem_op": "memory operation",
    "conditional": "conditional",
    "unknown": "unknown node",
}
# A container node has nested nodes: a child graph, or the bodies of a conditional.
CONTAINER_KINDS = ("child_graph", "conditional")
FORWARD, BACKWARD, OPTIMIZER = PHASES = ("forward", "backward", "optimizer")
READ, WRITE = "read", "write"
PLAIN_EDGE = {"type": "default", "from_port": 0, "to_port": 0}
EDGE_OF_UNKNOWN_TYPE = dict.fromkeys(PLAIN_EDGE)


class Argument(NamedTuple):
    """A kernel argument's bytes, and their offset among the kernel's parameters."""

    offset: int
    data: bytes


class Parameter(NamedTuple):
    """A kernel parameter as its source declares it. An unknown name or type is empty."""

    name: str
    type: str
    # A pointer to const is read, and one that the kernel assigns through is written.
    access: str | None = None
    also_reads: bool = False
    # This is True if the kernel is seen to use the exact address that it receives, not only offsets from it.
    from_start: bool = False


class Use(NamedTuple):
    """A node's pointer into `Snapshot.buffers[buffer]`."""

    buffer: int
    address: int
    access: str | None = None
    argument: int | None = None
    # This is False for an unconfirmed word inside a struct, which may be stale padding.
    certain: bool = True


class MemoryAccess(NamedTuple):
    """A range that a copy or memset is known to read or write."""

    address: int
    nbytes: int
    mode: str
    on_host: bool = False


class _Details(TypedDict, total=False):
    """The attributes that only some nodes have. A value that a dump lacks is None."""

    handle: int | None
    branch: str
    # An edit has disabled the node.
    disabled: bool
    # These give the call stack that created the node: the user's own functions as text, and all frames.
    stack: tuple[str, ...]
    frames: Stack
    # These give the torch operator, and each operand's value or tensor type as text.
    operator: str
    operands: dict[str, str]
    # A backward node has the module of its forward.
    module: str
    # The phase is "forward", "backward" or "optimizer".
    phase: str | None
    # The labels are the record_function and NVTX ranges around the node, outermost first.
    labels: tuple[str, ...]
    # Kernel and host nodes have these.
    library: str | None
    function: int | None
    shared_bytes: int | None
    # The keys are `cooperative`, `priority`, `cluster`, and `device_updatable` if it is set.
    attributes: dict[str, Any] | None
    args: tuple[Argument, ...] | None
    # The parameters are known only if the kernel's source or signature was seen.
    parameters: tuple[Parameter, ...]
    user_data: int | None
    collectives: tuple[Collective, ...]
    # Copies, memsets and allocations have these.
    direction: str | None
    src: int | None
    dst: int | None
    address: int | None
    nbytes: int | None
    value: int | None
    element_size: int | None
    width: int | None
    height: int | None
    depth: int | None
    pitch: int | None
    src_pitch: int | None
    dst_pitch: int | None
    # A batched copy lists the direction, source, destination and size of each copy.
    copies: tuple[tuple[str, int, int, int], ...]
    # Event, batch and conditional nodes have these.
    event: int | None
    count: int | None
    condition: str
    # A node from a dump has the dump's id for it, and a flag if the dump omits the order of its dependencies.
    dump_id: str
    lacks_edge_order: bool
    # This names what an incomplete dump lacks here: the node's nested graphs, or the nodes numbered just before it.
    missing: tuple[str, ...]
    # The nodes of a diff have these.
    change: str | None
    changes: tuple[str, ...] | None
    number: int
    layer: int


class Node(_Details):
    """A node's attributes, as a plain dictionary."""

    kind: str
    name: str
    symbol: str | None
    grid: tuple[int, ...] | None
    block: tuple[int, ...] | None
    line: int | None
    parent: int | None
    uses: tuple[Use, ...]


def new_node(kind: str, name: str | None = None, **attributes: Any) -> Node:
    common = {"symbol": None, "grid": None, "block": None, "line": None, "parent": None, "uses": ()}
    return cast(Node, {"kind": kind, "name": name or KINDS[kind], **common, **attributes})


def attribute(node: Node, key: str) -> Any:
    """Return the attribute, or None. Unlike `node.get`, this passes the type checker with a computed key."""
    return node.get(key)


@functools.lru_cache(maxsize=16384)
def module_path(module: str) -> tuple[str, ...]:
    """Return a module and its ancestors, outermost first: `model`, `model.layers`, `model.layers[3]`."""
    return tuple(module[: end.start()] for end in re.finditer(r"[.\[]|$", module) if end.start())


def copy_node(direction: str | None, **attributes: Any) -> Node:
    places = {"H": "host", "D": "device", "A": "array"}
    route = f" {places.get(direction[0], '?')} → {places.get(direction[-1], '?')}" if direction else ""
    return new_node("memcpy", f"copy{route}", direction=direction, **{"src": None, "dst": None, **attributes})


def accesses(node: Node, by_row: bool = False) -> Iterator[MemoryAccess]:
    """Yield the ranges that a copy or memset accesses. A pitched one gives its extent, or each row if `by_row`."""
    for direction, src, dst, size in node.get("copies", ()):
        yield from accesses(copy_node(direction, src=src, dst=dst, nbytes=size))
    if node["kind"] == "memset":
        sides = [(node.get("dst"), node.get("pitch"), WRITE, False)]
    elif node["kind"] == "memcpy":
        direction = node.get("direction") or "?"
        sides = [
            (node.get("src"), node.get("src_pitch"), READ, direction[0] == "H"),
            (node.get("dst"), node.get("dst_pitch"), WRITE, direction[-1] == "H"),
        ]
    else:
        return
    if not (nbytes := node.get("nbytes")):
        return
    rows = (node.get("height") or 1) * (node.get("depth") or 1)
    row_bytes = nbytes // rows
    for address, pitch, mode, on_host in sides:
        if address and by_row and pitch and pitch > row_bytes:
            yield from (MemoryAccess(address + row * pitch, row_bytes, mode, on_host) for row in range(rows))
        elif address:
            yield MemoryAccess(address, (rows - 1) * (pitch or row_bytes) + row_bytes, mode, on_host)


def parameter_of(node: Node, argument: int | None) -> Parameter | None:
    parameters = node.get("parameters", ())
    return parameters[argument] if argument is not None and argument < len(parameters) else None


def argument_title(index: int, *versions: Node) -> str:
    """Return "argument `name`" if any version of the node knows the name, or else "argument N"."""
    parameters = filter(None, (parameter_of(node, index) for node in versions))
    return next((f"argument `{parameter.name}`" for parameter in parameters if parameter.name), f"argument {index}")


def is_device_updatable(node: Node) -> bool:
    """Tell whether another kernel may change this kernel's arguments.

    A graph with such a node can have only one executable, and accepts no update.
    """
    return bool((node.get("attributes") or {}).get("device_updatable"))


def is_unread(node: Node) -> bool:
    """Tell whether the memory that the node uses is unknown."""
    needed = {"kernel": "args", "memcpy_batch": "copies"}.get(node["kind"])
    return node["kind"] == "unknown" or (needed is not None and node.get(needed) is None)


def handle_of(node: Node) -> int:
    """Return the handle of a live graph's node, which always has one."""
    return node.get("handle") or 0
