"""Reads the parameters of each kind of node.

This uses the driver API, because the runtime API refuses the kernels of other libraries.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from ..model.nodes import Node, copy_node, new_node
from . import memory
from .api import CudaError, check, cuda, entry_point
from .kernels import Function, read_kernel

# The names are in the order of CUgraphNodeType.
_KINDS = [
    "kernel",
    "memcpy",
    "memset",
    "host",
    "child_graph",
    "empty",
    "event_wait",
    "event_record",
    "semaphore_signal",
    "semaphore_wait",
    "mem_alloc",
    "mem_free",
    "batch_mem_op",
    "conditional",
    "memcpy_batch",
]
_HOST, _ARRAY, _UNIFIED = 1, 3, 4
_NODE_PARAMS_WORDS = 32


def read_node(handle: int, functions: dict[int, Function]) -> Node:
    """Read one node. If the driver refuses its parameters, the result has only the kind."""
    node = cuda.CUgraphNode(handle)
    # The bindings raise for a kind that is newer than their enum.
    number = ctypes.c_int()
    if code := entry_point("cuGraphNodeGetType", 12000, 2)(handle, ctypes.byref(number)):
        raise CudaError(code)
    kind = _KINDS[number.value] if number.value < len(_KINDS) else "unknown"
    try:
        if kind == "kernel":
            return read_kernel(node, functions)
        return _READERS[kind](node) if kind in _READERS else new_node(kind)
    except CudaError:
        return new_node(kind)


def _copy_side(params: Any, end: str) -> tuple[str, int | None, int]:
    """Return the memory kind (H, D or A), the first byte's address and the pitch of a copy's "src" or "dst" end."""
    kind, pitch = int(getattr(params, f"{end}MemoryType")), getattr(params, f"{end}Pitch")
    if kind == _ARRAY:
        return "A", None, pitch
    address = int(getattr(params, f"{end}Host" if kind == _HOST else f"{end}Device"))
    row = getattr(params, f"{end}Z") * getattr(params, f"{end}Height") + getattr(params, f"{end}Y")
    declared = "H" if kind == _HOST else "D"
    letter = _letter_of(address) if kind == _UNIFIED else declared
    return letter, address + row * pitch + getattr(params, f"{end}XInBytes"), pitch


def _letter_of(address: int) -> str:
    """Return "H" for a host address and "D" for a device address."""
    allocation = memory.allocation_at(address)
    # Freed device memory stays reserved. Freed host memory is either still readable or gone.
    on_host = allocation.on_host if allocation else not memory.is_inaccessible(address)
    return "H" if on_host else "D"


def _memcpy_batch(node: Any) -> Node:
    # The C function is called directly, because bindings older than the driver lack this member of the union.
    params = (ctypes.c_uint64 * _NODE_PARAMS_WORDS)()
    if code := entry_point("cuGraphNodeGetParams", 13020, 2)(int(node), params):
        raise CudaError(code)
    count, *arrays = params[2:6]
    targets, sources, sizes = ((ctypes.c_uint64 * count).from_address(address) for address in arrays)
    copies = tuple(
        (f"{_letter_of(src)}to{_letter_of(dst)}", src, dst, size)
        for src, dst, size in zip(sources, targets, sizes, strict=True)
    )
    return new_node("memcpy_batch", copies=copies, count=count, nbytes=sum(sizes))


def _memcpy(node: Any) -> Node:
    params = check(cuda.cuGraphMemcpyNodeGetParams(node))
    source, src, src_pitch = _copy_side(params, "src")
    target, dst, dst_pitch = _copy_side(params, "dst")
    width, height, depth = params.WidthInBytes, params.Height, params.Depth
    return copy_node(
        f"{source}to{target}",
        src=src,
        dst=dst,
        nbytes=width * max(height, 1) * max(depth, 1),
        width=width,
        height=height,
        depth=depth,
        src_pitch=src_pitch,
        dst_pitch=dst_pitch,
    )


def _memset(node: Any) -> Node:
    params = check(cuda.cuGraphMemsetNodeGetParams(node))
    return new_node(
        "memset",
        dst=int(params.dst),
        nbytes=params.width * max(params.height, 1) * params.elementSize,
        value=params.value,
        element_size=params.elementSize,
        width=params.width,
        height=params.height,
        pitch=params.pitch,
    )


def _host(node: Any) -> Node:
    params = check(cuda.cuGraphHostNodeGetParams(node))
    return new_node("host", function=int(params.fn), user_data=int(params.userData))


def _allocation(node: Any) -> Node:
    params = check(cuda.cuGraphMemAllocNodeGetParams(node))
    return new_node("mem_alloc", address=int(params.dptr), nbytes=params.bytesize)


_READERS: dict[str, Callable[[Any], Node]] = {
    "memcpy": _memcpy,
    "memcpy_batch": _memcpy_batch,
    "memset": _memset,
    "host": _host,
    "mem_alloc": _allocation,
    "mem_free": lambda node: new_node("mem_free", address=int(check(cuda.cuGraphMemFreeNodeGetParams(node)))),
    "event_record": lambda node: new_node("event_record", event=int(check(cuda.cuGraphEventRecordNodeGetEvent(node)))),
    "event_wait": lambda node: new_node("event_wait", event=int(check(cuda.cuGraphEventWaitNodeGetEvent(node)))),
    "batch_mem_op": lambda node: new_node("batch_mem_op", count=check(cuda.cuGraphBatchMemOpNodeGetParams(node)).count),
}
