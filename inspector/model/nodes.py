"""The attributes of a node in `Snapshot.graph`. `Node` has those of every node, and `_Details` the others."""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypedDict, cast

from .collectives import Collective
from .location import Stack

# Each kind, and what one node of it is called in a sentence.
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
HOLDER_KINDS = ("child_graph", "conditional")
FORWARD, BACKWARD, OPTIMIZER = PHASES = ("forward", "backward", "optimizer")
READ, WRITE = "read", "write"
PLAIN_EDGE = {"type": "default", "from_port": 0, "to_port": 0}
UNREAD_EDGE = dict.fromkeys(PLAIN_EDGE)


class Argument(NamedTuple):
    """A kernel argument's bytes, and their offset among the kernel's parameters."""

    offset: int
    data: bytes


class Parameter(NamedTuple):
    """What a kernel's source says of one argument. A name or a type that is not known is empty."""

    name: str
    type: str
    # A pointer to const is read, and one that the kernel assigns through is written.
    access: str | None = None
    also_reads: bool = False
    # Whether the kernel is seen to use the very address that it is given, and not only some part beyond it.
    from_start: bool = False


class Use(NamedTuple):
    """A node's pointer into `Snapshot.buffers[buffer]`."""

    buffer: int
    address: int
    access: str | None = None
    argument: int | None = None
    # False for a word inside a struct that nothing confirms: it may be stale padding.
    certain: bool = True


class Access(NamedTuple):
    """A range that a copy or memset is known to read or write."""

    address: int
    nbytes: int
    mode: str
    on_host: bool = False


class _Details(TypedDict, total=False):
    """What only some nodes have. Where a dump does not tell a value, it is None."""

    handle: int | None
    branch: str
    # Switched off by an edit.
    disabled: bool
    # The call stack that made the node: the user's own functions as text, and all frames.
    stack: tuple[str, ...]
    frames: Stack
    # The torch operator, and for each operand its value or a tensor's type, as text.
    operator: str
    operands: dict[str, str]
    # A backward node has the module of its forward.
    module: str
    # "forward", "backward" or "optimizer".
    phase: str | None
    # The record_function and NVTX ranges around the node, outermost first.
    labels: tuple[str, ...]
    # Kernels and host functions.
    library: str | None
    function: int | None
    shared_bytes: int | None
    # `cooperative`, `priority`, `cluster`, and `device_updatable` where it is set.
    attributes: dict[str, Any] | None
    args: tuple[Argument, ...] | None
    # Known only if the kernel's source or signature was seen.
    parameters: tuple[Parameter, ...]
    user_data: int | None
    collectives: tuple[Collective, ...]
    # Copies, memsets and allocations.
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
    # A batch's copies, each as its direction, source, destination and size.
    copies: tuple[tuple[str, int, int, int], ...]
    # The other kinds.
    event: int | None
    count: int | None
    condition: str
    # From a dump: its own name for the node, and whether it leaves out the order of the node's dependencies.
    dump_id: str
    lacks_edge_order: bool
    # What an incomplete dump lacks here: the graphs that this node holds, or the nodes numbered just before it.
    missing: tuple[str, ...]
    # In a diff.
    change: str | None
    changes: tuple[str, ...] | None
    number: int
    layer: int


class Node(_Details):
    """A node's attributes. It is a plain dictionary."""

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
    """For code that goes through a table of keys. None if the node lacks it."""
    return node.get(key)


@functools.lru_cache(maxsize=16384)
def module_path(module: str) -> tuple[str, ...]:
    """A module and those around it, outermost first: `model`, `model.layers`, `model.layers[3]`."""
    return tuple(module[: end.start()] for end in re.finditer(r"[.\[]|$", module) if end.start())


def copy_node(direction: str | None, **attributes: Any) -> Node:
    places = {"H": "host", "D": "device", "A": "array"}
    route = f" {places.get(direction[0], '?')} → {places.get(direction[-1], '?')}" if direction else ""
    return new_node("memcpy", f"copy{route}", direction=direction, **{"src": None, "dst": None, **attributes})


def accesses(node: Node, by_row: bool = False) -> Iterator[Access]:
    """What a copy or memset touches. A pitched one gives its whole extent, or with `by_row` each row."""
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
            yield from (Access(address + row * pitch, row_bytes, mode, on_host) for row in range(rows))
        elif address:
            yield Access(address, (rows - 1) * (pitch or row_bytes) + row_bytes, mode, on_host)


def parameter_of(node: Node, argument: int | None) -> Parameter | None:
    parameters = node.get("parameters", ())
    return parameters[argument] if argument is not None and argument < len(parameters) else None


def argument_title(index: int, *versions: Node) -> str:
    """An argument goes by its name if any of these versions of its node knows it, and else by its index."""
    parameters = filter(None, (parameter_of(node, index) for node in versions))
    return next((f"argument `{parameter.name}`" for parameter in parameters if parameter.name), f"argument {index}")


def is_device_updatable(node: Node) -> bool:
    """Another kernel may change such a kernel's arguments. Its graph has one executable, and takes no update."""
    return bool((node.get("attributes") or {}).get("device_updatable"))


def is_unread(node: Node) -> bool:
    """Whether the memory that it uses is unknown."""
    needed = {"kernel": "args", "memcpy_batch": "copies"}.get(node["kind"])
    return node["kind"] == "unknown" or (needed is not None and node.get(needed) is None)


def handle_of(node: Node) -> int:
    """For a node of a live graph, which always has one."""
    return node.get("handle") or 0
