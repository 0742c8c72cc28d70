"""Reads a CUgraph, with its child graphs and conditional bodies, into the model's networkx graph."""

import functools
import itertools
from typing import Any

import networkx as nx

from ..errors import InspectorError
from ..model.formats.dump import read_dump
from ..model.nodes import EDGE_OF_UNKNOWN_TYPE, Node
from ..model.snapshot import build_graph
from . import graphs
from .api import cuda, optional
from .context import Context
from .kernels import Function
from .nodes import read_node


class GraphWalk:
    """The nodes and edges read from a CUgraph, as `graph`. `functions` describes what its kernels launch."""

    # A watch sets this to False when the graph's owner has destroyed it, so that the driver is not asked again.
    is_readable = True

    def __init__(self, handle: int) -> None:
        self.functions: dict[int, Function] = {}
        self._handle = handle
        self._nodes: list[Node] = []
        self._edges = graphs.edges(handle)
        # A stack instead of recursion: child graphs nest to any depth.
        pending: list[tuple[int, int | None, str | None]] = [(node, None, None) for node in graphs.nodes(handle)[::-1]]
        while pending:
            node_handle, parent, branch = pending.pop()
            node = read_node(node_handle, self.functions)
            node["handle"], node["parent"] = node_handle, parent
            if branch:
                node["branch"] = branch
            nested, own_index = self._read_nested(node, node_handle), len(self._nodes)
            pending += [(inner, own_index, label) for inner, label in reversed(nested)]
            self._nodes.append(node)
        index_of = {node["handle"]: index for index, node in enumerate(self._nodes)}
        self.graph = build_graph(self._nodes, [(index_of[a], index_of[b], data) for a, b, data in self._edges])

    def _read_nested(self, node: Node, handle: int) -> list[tuple[int, str | None]]:
        """Return the handle and branch label of each node nested in `node`, and record the edges among them."""
        if node["kind"] == "child_graph":
            child = graphs.child_graph(handle)
            self._edges += graphs.edges(child)
            return [(inner, None) for inner in graphs.nodes(child)]
        return self._conditional_bodies(node) if node["kind"] == "conditional" else []

    def _conditional_bodies(self, node: Node) -> list[tuple[int, str | None]]:
        """Return the nodes in a conditional node's bodies, and fill in its name and condition.

        No driver call gives the bodies before CUDA 13.2, so on every driver their handles come from the DOT dump.
        """
        dump, numbers, contents = self._dump
        number = numbers.get(node["handle"])
        if number is None:
            return []
        node["name"], node["condition"] = dump.nodes[number]["name"], dump.nodes[number]["condition"]
        inside = {inner: dump.nodes[inner] for inner in contents.get(number, [])}
        # A dump that lacks a handle cannot be followed, and the node then has no bodies.
        if not all(body_node.get("handle") for body_node in inside.values()):
            return []
        self._edges += [
            (inside[a]["handle"], inside[b]["handle"], EDGE_OF_UNKNOWN_TYPE) for a, b in dump.edges(list(inside))
        ]
        return [(body_node["handle"], body_node["branch"]) for body_node in inside.values()]

    @functools.cached_property
    def _dump(self) -> tuple[nx.DiGraph, dict[Any, int], dict[int, list[int]]]:
        """Return the parsed DOT dump, its node numbers by handle, and its nested nodes by parent."""
        try:
            dump = read_dump(graphs.dump(self._handle)).graph
        except InspectorError:
            dump = nx.DiGraph()
        contents: dict[int, list[int]] = {}
        for number, parent in dump.nodes(data="parent"):
            contents.setdefault(parent, []).append(number)
        return dump, {handle: number for number, handle in dump.nodes(data="handle")}, contents


def context_of(graph: nx.DiGraph) -> Context | None:
    """Return the context of the graph's first kernel, or else of the first device memory that the graph writes."""
    nodes = [node for _, node in graph.nodes(data=True)]
    kernels = (optional("cuGraphKernelNodeGetParams", node["handle"]) for node in nodes if node["kind"] == "kernel")
    key = cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_CONTEXT
    targets = (optional("cuPointerGetAttribute", key, node["dst"]) for node in nodes if node.get("dst"))
    handles = itertools.chain((params and params.ctx for params in kernels), targets)
    return next((Context.of(int(handle)) for handle in handles if handle is not None and int(handle)), None)
