"""Locates a fault: a clone of the graph marks each finished node in pinned memory, which stays readable afterwards."""

import ctypes
from collections.abc import Callable
from typing import Any

import networkx as nx

from . import graphs
from .api import CudaError, check, cuda
from .context import Context
from .executable import Executable

_DEVICE_MAPPED = 2


class MarkedCopy:
    """A clone of a graph with a marker (a memset node) after each node.

    The constructor raises CudaError for a graph with allocation or conditional nodes, which cannot be cloned.
    """

    def __init__(self, handle: int, graph: nx.DiGraph, context: Context, extend: Callable[[int], None]) -> None:
        """Clone and instantiate the graph. `extend` may add nodes to the clone before the markers are added."""
        self._graph, self._context = graph, context
        self._clone = int(check(cuda.cuGraphClone(handle)))
        self._address = 0
        self._marked: set[int] = set()
        try:
            self._address = int(check(cuda.cuMemHostAlloc(4 * len(graph), _DEVICE_MAPPED)))
            ctypes.memset(self._address, 0, 4 * len(graph))
            extend(self._clone)
            self._add_markers()
            self.executable = Executable(self._clone)
        except CudaError:
            self._free()
            raise

    def find_in_clone(self, node: int) -> int:
        return graphs.find_in_clone(self._clone, node)

    def _add_markers(self) -> None:
        cloned_nodes, graph_by_parent = self._find_cloned_nodes()
        # Each launch clears the marks first, so that a fault in a later launch is located too.
        clear = self._memset(self._clone, [], 0, len(self._graph), value=0)
        for number, cloned in cloned_nodes.items():
            parent = self._graph.nodes[number]["parent"]
            if parent is None and not self._graph.in_degree(number):
                graphs.add_edge(self._clone, clear, cloned)
            marker = self._memset(graph_by_parent[parent], [cuda.CUgraphNode(cloned)], number, 1, value=1)
            for successor in self._graph.successors(number):
                graphs.add_edge(graph_by_parent[parent], marker, cloned_nodes[successor])
        self._marked = set(cloned_nodes)

    def _find_cloned_nodes(self) -> tuple[dict[int, int], dict[int | None, int]]:
        """Return each node's counterpart in the clone, and the graph inside each child-graph node of the clone."""
        cloned_nodes: dict[int, int] = {}
        graph_by_parent: dict[int | None, int] = {None: self._clone}
        for number, node in self._graph.nodes(data=True):
            parent_graph = graph_by_parent.get(node["parent"])
            error, cloned = cuda.cuGraphNodeFindInClone(node["handle"], parent_graph) if parent_graph else (1, 0)
            if error and node["parent"] is None:
                raise CudaError(int(error))
            # If the driver cannot find a nested node in the clone, the marker of its child-graph node covers it.
            if not error:
                cloned_nodes[number] = int(cloned)
                if node["kind"] == "child_graph":
                    graph_by_parent[number] = graphs.child_graph(int(cloned))
        return cloned_nodes, graph_by_parent

    def _memset(self, graph: int, after: list[Any], first: int, count: int, value: int) -> int:
        params = cuda.CUDA_MEMSET_NODE_PARAMS()
        params.dst, params.value = self._address + 4 * first, value
        params.elementSize, params.width, params.height = 4, count, 1
        return int(check(cuda.cuGraphAddMemsetNode(graph, after or None, len(after), params, self._context.handle)))

    def unfinished(self) -> list[int]:
        """Return the innermost nodes that could start and did not finish. Parallel branches can give several."""
        if not self._address:
            return []
        done = list((ctypes.c_uint32 * len(self._graph)).from_address(self._address))
        started: set[int | None] = {None}
        for number, parent in self._graph.nodes(data="parent"):
            could_start = parent in started and all(
                done[predecessor] for predecessor in self._graph.predecessors(number)
            )
            if could_start and number in self._marked and not done[number]:
                started.add(number)
        parents = {self._graph.nodes[number]["parent"] for number in started if number is not None}
        return sorted(number for number in started - parents if number is not None)

    def destroy(self) -> None:
        self.executable.destroy()
        self._free()

    def _free(self) -> None:
        graphs.destroy(self._clone)
        if self._address:
            cuda.cuMemFreeHost(self._address)
        self._address = 0
