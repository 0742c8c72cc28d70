"""A copy of a graph that marks each finished node in pinned memory, which stays readable after a fault."""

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
    """A clone with a marker after each node. Raises CudaError for a graph with allocation or conditional nodes."""

    def __init__(self, handle: int, graph: nx.DiGraph, context: Context, extend: Callable[[int], None]) -> None:
        """`extend` is given the clone first, and may add nodes to it."""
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

    def twin_of(self, node: int) -> int:
        return graphs.twin_in(self._clone, node)

    def _add_markers(self) -> None:
        twins, holders = self._find_twins()
        # Each launch clears the marks first, so that a fault in a later one is placed as well.
        clear = self._memset(self._clone, [], 0, len(self._graph), value=0)
        for number, twin in twins.items():
            parent = self._graph.nodes[number]["parent"]
            if parent is None and not self._graph.in_degree(number):
                graphs.add_edge(self._clone, clear, twin)
            marker = self._memset(holders[parent], [cuda.CUgraphNode(twin)], number, 1, value=1)
            for later in self._graph.successors(number):
                graphs.add_edge(holders[parent], marker, twins[later])
        self._marked = set(twins)

    def _find_twins(self) -> tuple[dict[int, int], dict[int | None, int]]:
        """Each node's counterpart in the clone, and the graph inside each child-graph node of the clone."""
        twins: dict[int, int] = {}
        holders: dict[int | None, int] = {None: self._clone}
        for number, node in self._graph.nodes(data=True):
            holder = holders.get(node["parent"])
            error, twin = cuda.cuGraphNodeFindInClone(node["handle"], holder) if holder else (1, 0)
            if error and node["parent"] is None:
                raise CudaError(int(error))
            # Where the driver does not trace nested nodes, their holder's marker stands for them.
            if not error:
                twins[number] = int(twin)
                if node["kind"] == "child_graph":
                    holders[number] = graphs.child_graph(int(twin))
        return twins, holders

    def _memset(self, graph: int, after: list[Any], first: int, count: int, value: int) -> int:
        params = cuda.CUDA_MEMSET_NODE_PARAMS()
        params.dst, params.value = self._address + 4 * first, value
        params.elementSize, params.width, params.height = 4, count, 1
        return int(check(cuda.cuGraphAddMemsetNode(graph, after or None, len(after), params, self._context.handle)))

    def unfinished(self) -> list[int]:
        """The innermost nodes that could start and have not finished: one, unless branches run side by side."""
        if not self._address:
            return []
        done = list((ctypes.c_uint32 * len(self._graph)).from_address(self._address))
        started: set[int | None] = {None}
        for number, parent in self._graph.nodes(data="parent"):
            could_start = parent in started and all(done[before] for before in self._graph.predecessors(number))
            if could_start and number in self._marked and not done[number]:
                started.add(number)
        holders = {self._graph.nodes[number]["parent"] for number in started if number is not None}
        return sorted(number for number in started - holders if number is not None)

    def destroy(self) -> None:
        self.executable.destroy()
        self._free()

    def _free(self) -> None:
        graphs.destroy(self._clone)
        if self._address:
            cuda.cuMemFreeHost(self._address)
        self._address = 0
