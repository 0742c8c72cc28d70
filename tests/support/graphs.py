"""Snapshots made by hand."""

import itertools

import networkx as nx

from cudagraph_inspector.model.nodes import PLAIN_EDGE, new_node
from cudagraph_inspector.model.snapshot import Snapshot, build_graph


def kernel(name, **attributes):
    return new_node(
        "kernel", name, **{"symbol": name, "grid": (1, 1, 1), "block": (32, 1, 1), "args": (), **attributes}
    )


def snapshot_of(nodes, edges, **fields):
    return Snapshot(build_graph(nodes, [(a, b, PLAIN_EDGE) for a, b in edges]), **fields)


def chain(names, **fields):
    return snapshot_of([kernel(str(name)) for name in names], [(n - 1, n) for n in range(1, len(names))], **fields)


def tree_of_sums(length, rank):
    """Nine chains that join in threes, with an allocation for each result and a free after its last use."""
    graph, names = nx.DiGraph(), itertools.count()

    def result(name, inputs):
        made, work = (("mem_alloc", next(names)), (name, next(names)))
        graph.add_edges_from([(made, work), *((each, end) for each in inputs for end in (made, work))])
        graph.add_edges_from((user, ("mem_free", each)) for each in inputs for user in (each, work))
        return work

    def chain_of(length):
        return result("add", [chain_of(length - 1)] if length > 1 else [])

    result("where", [result("where", [chain_of(length) for _ in range(3)]) for _ in range(3)])
    ranks = {node: rank(at, node) for at, node in enumerate(graph)}
    numbers = {node: at for at, node in enumerate(nx.lexicographical_topological_sort(graph, ranks.get))}
    nodes = [new_node(kind) if kind.startswith("mem") else kernel(kind) for kind, _ in numbers]
    return snapshot_of(nodes, [(numbers[a], numbers[b]) for a, b in graph.edges])


def is_contained(old, new):
    """Whether `new` has all of `old`, and at most more keys."""
    if isinstance(old, dict):
        return all(key in new and is_contained(value, new[key]) for key, value in old.items())
    return len(old) == len(new) and all(map(is_contained, old, new)) if isinstance(old, list) else old == new
