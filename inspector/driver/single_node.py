"""Runs one node alone, as a graph of its own.

Only the addresses in the node's parameters are relocated. A pointer that is stored in device memory is not.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from ..model.nodes import Node
from . import graphs
from .api import check, cuda
from .context import Context
from .executable import Executable

# A function that maps an address in a graph allocation to the memory that replaces it while stepping.
Relocate = Callable[[int], int]

# For each simple kind of node: its name in the driver's functions, and the suffix of its getter.
_GETTERS = {
    "host": ("Host", "Params"),
    "event_record": ("EventRecord", "Event"),
    "event_wait": ("EventWait", "Event"),
    "batch_mem_op": ("BatchMemOp", "Params"),
}
RUNNABLE_KINDS = ("kernel", "memcpy", "memcpy_batch", "memset", *_GETTERS)


def instantiate_alone(node: Node, context: Context, relocate: Relocate) -> Executable:
    graph = check(cuda.cuGraphCreate(0))
    try:
        _add(graph, node, context, relocate)
        return Executable(int(graph))
    finally:
        graphs.destroy(int(graph))


def _add(graph: Any, node: Node, context: Context, relocate: Relocate) -> None:
    original = cuda.CUgraphNode(node["handle"])
    if node["kind"] == "kernel":
        _add_kernel(graph, original, node, relocate)
    elif node["kind"] == "memcpy":
        copy = check(cuda.cuGraphMemcpyNodeGetParams(original))
        copy.srcDevice, copy.dstDevice = relocate(int(copy.srcDevice)), relocate(int(copy.dstDevice))
        check(cuda.cuGraphAddMemcpyNode(graph, None, 0, copy, context.handle))
    elif node["kind"] == "memcpy_batch":
        for _, src, dst, size in node["copies"]:
            copy = cuda.CUDA_MEMCPY3D()
            copy.srcMemoryType = copy.dstMemoryType = cuda.CUmemorytype.CU_MEMORYTYPE_UNIFIED
            copy.srcDevice, copy.dstDevice = relocate(src), relocate(dst)
            copy.WidthInBytes, copy.Height, copy.Depth = size, 1, 1
            check(cuda.cuGraphAddMemcpyNode(graph, None, 0, copy, context.handle))
    elif node["kind"] == "memset":
        fill = check(cuda.cuGraphMemsetNodeGetParams(original))
        fill.dst = relocate(int(fill.dst))
        check(cuda.cuGraphAddMemsetNode(graph, None, 0, fill, context.handle))
    else:
        kind, parameter = _GETTERS[node["kind"]]
        value = check(getattr(cuda, f"cuGraph{kind}NodeGet{parameter}")(original))
        check(getattr(cuda, f"cuGraphAdd{kind}Node")(graph, None, 0, value))


def _add_kernel(graph: Any, original: Any, node: Node, relocate: Relocate) -> None:
    params = check(cuda.cuGraphKernelNodeGetParams(original))
    if moved := {use.address: relocate(use.address) for use in node["uses"] if relocate(use.address) != use.address}:
        arguments = [ctypes.create_string_buffer(_patched(data, offset, moved)) for offset, data in node["args"] or ()]
        table = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        params.kernelParams, params.extra = ctypes.addressof(table), 0
    check(cuda.cuGraphKernelNodeCopyAttributes(check(cuda.cuGraphAddKernelNode(graph, None, 0, params)), original))


def _patched(data: bytes, offset: int, moved: dict[int, int]) -> bytes:
    """Return a kernel argument with each aligned 8-byte pointer in `moved` replaced by its new address."""
    patched = bytearray(data)
    for start in range(-offset % 8, len(data) - 7, 8):
        word = int.from_bytes(data[start : start + 8], "little")
        patched[start : start + 8] = moved.get(word, word).to_bytes(8, "little")
    return bytes(patched)
