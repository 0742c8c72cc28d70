"""Predicts the result of cuGraphExecUpdate without a driver.

The driver pairs the two graphs' exit nodes in creation order, and then each pair's dependencies by position. It reports
a topology change before anything else. The order in which branches were launched therefore matters.
"""

from typing import NamedTuple

from ..model.nodes import Node, is_device_updatable
from ..model.snapshot import Snapshot
from .siblings import siblings


class Prediction(NamedTuple):
    """The result that the driver should give for an update, and the node that it should report."""

    result: str
    node: int | None = None


def predict_update(a: Snapshot, b: Snapshot) -> Prediction:
    if any(map(is_device_updatable, (*a.nodes, *b.nodes))):
        return Prediction(
            "NOT_SUPPORTED", next((number for number, node in enumerate(b.nodes) if is_device_updatable(node)), None)
        )
    inside_a, inside_b = siblings(a), siblings(b)
    pairs: list[tuple[int, int]] = []
    levels: list[tuple[int | None, int | None]] = [(None, None)]
    while levels:
        parent_a, parent_b = levels.pop()
        level: list[tuple[int, int]] = []
        if mismatch := _match(a, b, inside_a.get(parent_a, []), inside_b.get(parent_b, []), level):
            return mismatch
        pairs += level
        containers = [(old, new) for old, new in level if old in inside_a or new in inside_b]
        levels += [(old, new) for old, new in containers if a.nodes[old]["kind"] == b.nodes[new]["kind"]]
    refusals = (Prediction(reason, new) for old, new in pairs if (reason := _refusal(a.nodes[old], b.nodes[new])))
    return next(refusals, Prediction("SUCCESS"))


def _match(a: Snapshot, b: Snapshot, old: list[int], new: list[int], pairs: list[tuple[int, int]]) -> Prediction | None:
    """Pair one nesting level's nodes into `pairs` as the driver does. Return the refusal if the topology differs."""
    old_exits = [number for number, degree in a.graph.out_degree(old) if not degree]
    new_exits = [number for number, degree in b.graph.out_degree(new) if not degree]
    if (len(old), len(old_exits)) != (len(new), len(new_exits)):
        return Prediction("TOPOLOGY_CHANGED")
    pending = list(zip(old_exits, new_exits, strict=True))
    forward, backward = dict(pending), dict(zip(new_exits, old_exits, strict=True))
    old_sources, new_sources = a.graph.pred, b.graph.pred
    while pending:
        pair = pending.pop()
        pairs.append(pair)
        before, after = old_sources[pair[0]], new_sources[pair[1]]
        if len(before) != len(after):
            return Prediction("TOPOLOGY_CHANGED", pair[1])
        # If either graph lacks the order of a node's dependencies, they are compared in sorted order.
        is_ordered = not (a.nodes[pair[0]].get("lacks_edge_order") or b.nodes[pair[1]].get("lacks_edge_order"))
        sources = (edges.items() if is_ordered else sorted(edges.items()) for edges in (before, after))
        for (one, edge), (other, new_edge) in zip(*sources, strict=True):
            if one not in forward:
                pending.append((one, other))
            is_paired = forward.setdefault(one, other) == other and backward.setdefault(other, one) == one
            if not is_paired or edges_differ(edge, new_edge):
                return Prediction("TOPOLOGY_CHANGED", pair[1])
    return None


def edges_differ(one: dict[str, object], other: dict[str, object]) -> bool:
    """Tell whether two edges' data differ. An edge from a dump has no type, and matches any edge."""
    return one != other and None not in (one["type"], other["type"])


def _refusal(old: Node, new: Node) -> str | None:
    """Return the reason why the driver refuses to update `old` to `new`, or None if it accepts."""
    if old["kind"] != new["kind"]:
        return "NODE_TYPE_CHANGED"
    if old["kind"] == "kernel":
        cooperative = {(node.get("attributes") or {}).get("cooperative") for node in (old, new)}
        return "ATTRIBUTES_CHANGED" if cooperative == {True, False} else None
    if old["kind"] == "memset":
        shapes = [(node.get("height"), node.get("width"), node.get("pitch")) for node in (old, new)]
        heights = [height for height, _, _ in shapes if height is not None]
        return "PARAMETERS_CHANGED" if len(heights) == 2 and max(heights) > 1 and shapes[0] != shapes[1] else None
    return None


def blind_spots(a: Snapshot, b: Snapshot) -> list[str]:
    """Return notes on what the prediction could not check."""
    notes = []
    if any(kind is None for snapshot in (a, b) for _, _, kind in snapshot.graph.edges(data="type")):
        notes.append("A dump does not show edge types, and the driver refuses an update that changes one.")
    nodes = [node for snapshot in (a, b) for node in snapshot.nodes]
    if any(node["kind"] == "kernel" and node.get("args") is None for node in nodes):
        notes.append("A dump does not show kernel arguments or cluster sizes, so changes to them are not listed.")
    lacks_attributes = any(node["kind"] == "kernel" and node.get("attributes") is None for node in nodes)
    lacks_sizes = any(node["kind"] == "memset" and node.get("height") is None for node in nodes)
    if lacks_attributes or lacks_sizes:
        notes.append(
            "A plain dump does not show `cooperative`, 2-D memset sizes or the order of dependencies, and the driver "
            "refuses changes to those. Write a verbose one."
        )
    return notes
