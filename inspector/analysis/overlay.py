"""Two graphs laid over each other. Nodes and edges that differ carry `change`: added, removed or changed."""

from typing import Any

from ..model.findings import Report
from ..model.nodes import Node
from ..model.snapshot import EMULATED, Snapshot, build_graph
from .comparison import Comparison
from .fold_tree import FoldTree
from .numbering import layers_by_repeats
from .siblings import siblings

# A node of the overlay: its number before, and its number after.
Slot = tuple[int | None, int | None]


def overlay(diff: Comparison, notes: list[str]) -> Snapshot:
    before, after = diff.before, diff.after
    details = {change.after: tuple(map(str, change.fields)) for change in diff.changed}
    nodes: list[Node] = []
    from_before: dict[int, int] = {}
    from_after: dict[int, int] = {}
    inside = siblings(before), siblings(after)
    pending: list[tuple[Slot, int | None]] = [
        (slot, None) for slot in _interleaved(diff, *(e.get(None, []) for e in inside))
    ]
    pending.reverse()
    while pending:
        (old, new), parent = pending.pop()
        if new is not None:
            from_after[new] = len(nodes)
            change = "added" if old is None else "changed" if new in details else None
            node: Node = {**after.nodes[new], "change": change, "changes": details.get(new), "number": new}
        elif old is not None:
            node = _removed(diff, old, nodes[-1]["line"] if nodes else None)
        if old is not None:
            from_before[old] = len(nodes)
        contents = [
            [] if number is None else each.get(number, []) for each, number in zip(inside, (old, new), strict=True)
        ]
        pending += [(slot, len(nodes)) for slot in reversed(_interleaved(diff, *contents))]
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
    """A change breaks the repeat that layers are counted by, so use the graph in which more of it is left."""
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
    """The new graph's order, with each removed node after what came before it."""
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
    node, shift = diff.before.nodes[number], len(diff.after.buffers)
    line, old_text = node["line"], diff.before.source.get(node["line"] or 0)
    # The frames show the new source, where that line number may now be something else.
    was = () if old_text == diff.after.source.get(line or 0) else (f"was line {line}: {(old_text or '').strip()}",)
    uses = tuple(use._replace(buffer=use.buffer + shift) for use in node["uses"])
    line = neighbours_line if was else line
    return {**node, "change": "removed", "changes": was, "number": number, "uses": uses, "line": line}
