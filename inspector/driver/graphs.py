"""Reads and edits the structure of a CUgraph: its nodes, its edges and its DOT dump."""

import ctypes
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from ..model.nodes import PLAIN_EDGE
from .api import CudaError, check, cuda, entry_point, optional

_INSUFFICIENT_DRIVER = 35
_VERBOSE = 1
_EDGE_TYPES = {0: "default", 1: "programmatic"}
_runtime_works = True


def exists(graph: int) -> bool:
    """Tell whether the graph is still alive.

    The driver recognises a destroyed graph, but a made-up handle can crash it.
    """
    return bool(graph) and optional("cuGraphGetNodes", graph, 0) is not None


def id_of(graph: int) -> int | None:
    """Return the graph's unique id, or None if the graph is destroyed.

    The driver reuses the handle of a destroyed graph, but never its id. Before CUDA 13.1 only a dump shows the id.
    """
    if not exists(graph):
        return None
    if (number := optional("cuGraphGetId", graph)) is not None:
        return int(number)
    found = re.search(r"cluster_(\d+)", dump(graph, verbose=False))
    return int(found[1]) if found else 0


def create() -> int:
    return int(check(cuda.cuGraphCreate(0)))


def clone(graph: int) -> int | None:
    """Return a clone, or None if the driver refuses, as it does for a graph with allocation or conditional nodes."""
    return int(optional("cuGraphClone", graph) or 0) or None


def find_in_clone(clone: int, node: int) -> int:
    return int(check(cuda.cuGraphNodeFindInClone(node, clone)))


def tools_id(node: int) -> int | None:
    """Return the node's tools id, or None before CUDA 13.1.

    Profilers report the lower half of this id, and that half is the same in every executable of the graph.
    """
    return optional("cuGraphNodeGetToolsId", node)


def node_count(graph: int) -> int:
    return check(cuda.cuGraphGetNodes(graph, 0))[1]


def nodes(graph: int) -> list[int]:
    """Return the node handles.

    Every driver seen so far gives them in creation order, though CUDA does not promise it.
    """
    global _runtime_works
    if _runtime_works:
        from cuda.bindings import runtime

        error, _, count = runtime.cudaGraphGetNodes(graph, 0)
        if not error:
            return [int(node) for node in check(runtime.cudaGraphGetNodes(graph, count))[0]] if count else []
        # The runtime refuses a driver older than itself, and the emulated driver. Any other error may be left over from
        # an earlier call, so the runtime is tried again next time.
        _runtime_works = int(error) != _INSUFFICIENT_DRIVER
    count = node_count(graph)
    return [int(node) for node in check(cuda.cuGraphGetNodes(graph, count))[0]] if count else []


def edges(graph: int) -> list[tuple[int, int, dict[str, Any]]]:
    """Return the edges as (source, target, edge data).

    The edges into a node are in the order of its dependencies, because that order decides whether cuGraphExecUpdate
    accepts an update.
    """
    # Bindings before 12.9.11 and 13.3 return the edge data from memory that they have freed.
    get_edges = entry_point("cuGraphGetEdges", 12030, 5)
    count = ctypes.c_size_t()
    code = get_edges(graph, None, None, None, ctypes.addressof(count))
    sources, targets, data = ((ctypes.c_uint64 * count.value)() for _ in range(3))
    if not code and count.value:
        code = get_edges(graph, sources, targets, data, ctypes.addressof(count))
    if code:
        raise CudaError(code)
    positions = {
        (source, target): position
        for target, fan_in in Counter(targets).items()
        if fan_in > 1
        for position, source in enumerate(_dependencies(target, fan_in))
    }
    found = zip(sources, targets, map(_edge_data, data), strict=True)
    return sorted(found, key=lambda edge: positions.get(edge[:2], 0))


def _dependencies(node: int, fan_in: int) -> list[int]:
    sources, data, count = (ctypes.c_uint64 * fan_in)(), (ctypes.c_uint64 * fan_in)(), ctypes.c_size_t(fan_in)
    if code := entry_point("cuGraphNodeGetDependencies", 12030, 4)(node, sources, data, ctypes.addressof(count)):
        raise CudaError(code)
    return list(sources)


def _edge_data(packed: int) -> dict[str, Any]:
    if not packed:
        return PLAIN_EDGE
    from_port, to_port, kind = packed.to_bytes(8, "little")[:3]
    return {"type": _EDGE_TYPES.get(kind, f"type {kind}"), "from_port": from_port, "to_port": to_port}


def add_edge(graph: int, source: int, target: int) -> None:
    # The bindings' signature differs between 12 and 13; the C one does not.
    ends = [ctypes.byref(ctypes.c_uint64(node)) for node in (source, target)]
    if code := entry_point("cuGraphAddDependencies", 12030, 5)(graph, *ends, None, 1):
        raise CudaError(code)


def leaves(graph: int) -> set[int]:
    return set(nodes(graph)) - {source for source, _, _ in edges(graph)}


def is_conditional(node: int) -> bool:
    return check(cuda.cuGraphNodeGetType(node)) == cuda.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL


def is_allocation(node: int) -> bool:
    return check(cuda.cuGraphNodeGetType(node)) == cuda.CUgraphNodeType.CU_GRAPH_NODE_TYPE_MEM_ALLOC


def child_graph(node: int) -> int:
    return int(check(cuda.cuGraphChildGraphNodeGetGraph(node)))


def dump(graph: int, verbose: bool = True) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.dot")
        check(cuda.cuGraphDebugDotPrint(graph, bytes(path), _VERBOSE if verbose else 0))
        return path.read_text(errors="replace")


def destroy(graph: int) -> None:
    cuda.cuGraphDestroy(graph)
