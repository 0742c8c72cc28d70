"""Snapshots made by hand."""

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


def is_contained(old, new):
    """Whether `new` has all of `old`, and at most more keys."""
    if isinstance(old, dict):
        return all(key in new and is_contained(value, new[key]) for key, value in old.items())
    return len(old) == len(new) and all(map(is_contained, old, new)) if isinstance(old, list) else old == new
