"""The driver's verdict on cuGraphExecUpdate, with no driver.

It pairs the two graphs' exit nodes in creation order and then each pair's dependencies by position, and reports
topology before anything else. So the order in which branches were launched matters to it.
"""

from typing import NamedTuple

from ..model.nodes import Node, is_device_updatable
from ..model.snapshot import Snapshot
from .siblings import siblings


class Prediction(NamedTuple):
    """The verdict that the driver should give, and the node that it should blame."""

    result: str
    node: int | None = None


def predict_update(a: Snapshot, b: Snapshot) -> Prediction:
    if any(map(is_device_updatable, (*a.nodes, *b.nodes))):
        return Prediction(
            "NOT_SUPPORTED", next((at for at, node in enumerate(b.nodes) if is_device_updatable(node)), None)
        )
    inside_a, inside_b = siblings(a), siblings(b)
    pairs: list[tuple[int, int]] = []
    levels: list[tuple[int | None, int | None]] = [(None, None)]
    while levels:
        holder_a, holder_b = levels.pop()
        level: list[tuple[int, int]] = []
        if mismatch := _match(a, b, inside_a.get(holder_a, []), inside_b.get(holder_b, []), level):
            return mismatch
        pairs += level
        holders = [(old, new) for old, new in level if old in inside_a or new in inside_b]
        levels += [(old, new) for old, new in holders if a.nodes[old]["kind"] == b.nodes[new]["kind"]]
    refusals = (Prediction(reason, new) for old, new in pairs if (reason := _refusal(a.nodes[old], b.nodes[new])))
    return next(refusals, Prediction("SUCCESS"))


def _match(a: Snapshot, b: Snapshot, old: list[int], new: list[int], pairs: list[tuple[int, int]]) -> Prediction | None:
    old_exits, new_exits = ([n for n, degree in s.graph.out_degree(ns) if not degree] for s, ns in ((a, old), (b, new)))
    if (len(old), len(old_exits)) != (len(new), len(new_exits)):
        return Prediction("TOPOLOGY_CHANGED")
    pending = list(zip(old_exits, new_exits, strict=True))
    forward, backward = dict(pending), dict(zip(new_exits, old_exits, strict=True))
    old_sources, new_sources = a.graph.pred, b.graph.pred
    while pending:
        pairs.append(pair := pending.pop())
        before, after = old_sources[pair[0]], new_sources[pair[1]]
        if len(before) != len(after):
            return Prediction("TOPOLOGY_CHANGED", pair[1])
        # Where one side does not tell the order of the dependencies, the other's is no difference.
        is_ordered = not (a.nodes[pair[0]].get("lacks_edge_order") or b.nodes[pair[1]].get("lacks_edge_order"))
        sources = (each.items() if is_ordered else sorted(each.items()) for each in (before, after))
        for (one, edge), (other, new_edge) in zip(*sources, strict=True):
            if one not in forward:
                pending.append((one, other))
            is_paired = forward.setdefault(one, other) == other and backward.setdefault(other, one) == one
            if not is_paired or edges_differ(edge, new_edge):
                return Prediction("TOPOLOGY_CHANGED", pair[1])
    return None


def edges_differ(one: dict[str, object], other: dict[str, object]) -> bool:
    """A dump does not know its edges' types."""
    return one != other and None not in (one["type"], other["type"])


def _refusal(old: Node, new: Node) -> str | None:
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
    """What the prediction could not see."""
    notes = []
    if any(kind is None for each in (a, b) for _, _, kind in each.graph.edges(data="type")):
        notes.append("A dump does not show edge types, and the driver refuses an update that changes one.")
    nodes = [node for each in (a, b) for node in each.nodes]
    if any(node["kind"] == "kernel" and node.get("args") is None for node in nodes):
        notes.append("A dump does not show kernel arguments or cluster sizes, so changes to them are not listed.")
    if any(node.get({"kernel": "attributes", "memset": "height"}.get(node["kind"], "kind")) is None for node in nodes):
        notes.append(
            "A plain dump does not show `cooperative`, 2-D memset sizes or the order of dependencies, and the driver "
            "refuses changes to those. Write a verbose one."
        )
    return notes
