"""The runtime's functions that build a graph node by node, which cuda.bindings offers and no library here calls."""

import ctypes

from .. import abi, work
from ..calls import executable_nodes, graph, node
from ..calls import memory as memory_calls
from ..entry_points import Int, Out
from ..graphs import Graph
from ..handles import require
from .calls import COPY_KINDS, copy_of, runtime_call

runtime_call("cudaMallocHost")(memory_calls.cuMemAllocHost)
for _name in ("Create", "Clone", "ExecUpdate", "NodeGetType", "DestroyNode", "GetRootNodes"):
    runtime_call(f"cudaGraph{_name}")(getattr(graph, f"cuGraph{_name}"))
runtime_call("cudaGraphAddDependencies")(graph.add_edges)
runtime_call("cudaGraphNodeSetEnabled")(executable_nodes.cuGraphNodeSetEnabled)


def _register_adding(kind: str) -> None:
    @runtime_call(f"cudaGraphAdd{kind}Node")
    def add(out: Out, owner: Graph, after: int, count: int, argument: int) -> None:
        node.add_work(out, owner, node.READERS[kind](argument), after, 0, count)


for _kind in ("Kernel", "Memset", "Host", "ChildGraph", "Empty", "EventRecord", "EventWait", "MemAlloc", "MemFree"):
    _register_adding(_kind)


@runtime_call()
def cudaGraphAddMemcpyNode1D(
    out: Out, owner: Graph, after: int, count: int, dst: int, src: int, nbytes: int, kind: Int
) -> None:
    node.add_work(out, owner, copy_of(dst, src, nbytes, kind), after, 0, count)


class _CopySide(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in ("array", "x", "y", "z", "address", "pitch", "width", "height")]


class _Copy(ctypes.Structure):
    _fields_ = [("sides", _CopySide * 2), ("extent", ctypes.c_uint64 * 3), ("kind", ctypes.c_int)]


@runtime_call()
def cudaGraphAddMemcpyNode(out: Out, owner: Graph, after: int, count: int, given: _Copy) -> None:
    sides = []
    for side, kind in zip(given.sides, COPY_KINDS[given.kind], strict=True):
        require(not side.array, abi.Code.NOT_SUPPORTED)
        address = {"host" if kind == abi.MemoryType.HOST else "device": side.address}
        sides.append(abi.CopySide(side.x, side.y, side.z, 0, kind, pitch=side.pitch, height=side.height, **address))
    node.add_work(out, owner, work.Memcpy(abi.MemcpyParams(*sides, *given.extent)), after, 0, count)
