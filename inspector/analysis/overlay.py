"""Overlays two graphs. Each node or edge that differs has a `change`: added, removed or changed."""

from typing import Any

from ..model.findings import Report
from ..model.nodes import Node
from ..model.snapshot import EMULATED, Snapshot, build_graph
from .comparison import Comparison
from .fold_tree import FoldTree
from .numbering import layers_by_repeats
from .siblings import siblings

# A slot is a node of the overlay, as its number in the old graph and its number in the new one.
Slot = tuple[int | None, int | None]


def overlay(diff: Comparison, notes: list[str]) -> Snapshot:
    before, after = diff.before, diff.after
    details = {change.after: tuple(map(str, change.fields)) for change in diff.changed}
    nodes: list[Node] = []
    from_before: dict[int, int] = {}
    from_after: dict[int, int] = {}
    inside_before, inside_after = siblings(before), siblings(after)
    top_level = _interleaved(diff, inside_before.get(None, []), inside_after.get(None, []))
    pending: list[tuple[Slot, int | None]] = [(slot, None) for slot in reversed(top_level)]
    while pending:
        (old, new), parent = pending.pop()
        if new is not None:
            from_after[new] = len(nodes)
            change = "changed" if new in details else None
            if old is None:
                change = "added"
            node: Node = {**after.nodes[new], "change": change, "changes": details.get(new), "number": new}
        elif old is not None:
            node = _removed(diff, old, nodes[-1]["line"] if nodes else None)
        if old is not None:
            from_before[old] = len(nodes)
        old_contents = [] if old is None else inside_before.get(old, [])
        new_contents = [] if new is None else inside_after.get(new, [])
        pending += [(slot, len(nodes)) for slot in reversed(_interleaved(diff, old_contents, new_contents))]
        nodes.append({**node, "parent": parent})
    _number_layers(nodes, (before, from_before), (after, from_after))
    lost, gained = set(diff.removed_edges), set(diff.added_edges)
    edges: list[tuple[int, int, dict[str, Any]]] = [
        (from_before[a], from_before[b], {**data, "change": "removed"})
        for a, b, data in before.graph.edges(data=True)
        if (a, b) in lost or a not in diff.partner or b not in diff.partner
    ]
    for a, b, data in after.graph.edges(data=True):
        ends = from_after[a], from_after[b]
        is_new = (a, b) in gained or any(nodes[end]["change"] == "added" for end in ends)
        edges.append((*ends, {**data, "change": "added"} if is_new else data))
    return Snapshot(
        build_graph(nodes, edges),
        device=EMULATED if EMULATED in (before.device, after.device) else after.device,
        name=after.name if before.name == after.name else f"{before.name} → {after.name}",
        source=after.source,
        buffers=after.buffers + before.buffers,
        notes=notes,
        file=after.file,
        cell=after.cell,
        report=Report(),
    )


def _number_layers(nodes: list[Node], *graphs: tuple[Snapshot, dict[int, int]]) -> None:
    """Set each node's layer. A change breaks the repeat that gives the layers, so use the graph that numbers more."""
    counted = (
        {places[n]: layer for n, (layer, _) in layers_by_repeats(FoldTree(graph)).items()} for graph, places in graphs
    )
    layers = max(counted, key=len)
    for number, node in enumerate(nodes):
        if node["change"] in ("added", "removed") and number not in layers and number - 1 in layers:
            layers[number] = layers[number - 1]
        if number in layers:
            node["layer"] = layers[number]


def _interleaved(diff: Comparison, old: list[int], new: list[int]) -> list[Slot]:
    """Return the slots in the new graph's order, with each removed node after the node that it used to follow."""
    removed_after: dict[int | None, list[Slot]] = {}
    origin: dict[int, int] = {}
    anchor = None
    for number in old:
        if number in diff.partner:
            anchor = diff.partner[number]
            origin[anchor] = number
        else:
            removed_after.setdefault(anchor, []).append((number, None))
    slots = removed_after.get(None, [])
    for number in new:
        slots += [(origin.get(number), number), *removed_after.get(number, ())]
    return slots


def _removed(diff: Comparison, number: int, neighbours_line: int | None) -> Node:
    """Return the overlay's copy of a removed node."""
    node = diff.before.nodes[number]
    line = node["line"]
    old_text = diff.before.source.get(line or 0)
    # The overlay lists the old graph's buffers after the new graph's.
    shift = len(diff.after.buffers)
    # The picture shows the new source, in which that line number may now hold other code.
    was = () if old_text == diff.after.source.get(line or 0) else (f"was line {line}: {(old_text or '').strip()}",)
    uses = tuple(use._replace(buffer=use.buffer + shift) for use in node["uses"])
    line = neighbours_line if was else line
    return {**node, "change": "removed", "changes": was, "number": number, "uses": uses, "line": line}
