"""Pairs the nodes of two graphs, and lists how they differ."""

from collections.abc import Container
from typing import NamedTuple

import networkx as nx

from ..model.snapshot import Snapshot
from . import prediction
from .alignment import align
from .fields import ADDRESS, FieldChange, field_changes


class NodeChange(NamedTuple):
    """A node that changed, by its number in each graph."""

    before: int
    after: int
    fields: tuple[FieldChange, ...]


class Comparison:
    """The differences between two graphs.

    `removed` and `removed_edges` use the node numbers of `before`, and the other lists those of `after`. An edge is not
    listed if it only makes way for an added node or closes the gap of a removed one. A node whose only change is the
    address of an output or of unnamed memory is in `moved`, not in `changed`.
    """

    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        self.before, self.after = before, after
        self.partner, self.is_coarse = align(before, after)
        origin = {new: old for old, new in self.partner.items()}
        self.removed = [number for number in before.graph if number not in self.partner]
        self.added = [number for number in after.graph if number not in origin]
        self.changed: list[NodeChange] = []
        self.moved: list[int] = []
        for new, old in sorted(origin.items()):
            fields = tuple(field_changes(before, before.nodes[old], after, after.nodes[new]))
            if significant := tuple(field for field in fields if field.about != ADDRESS):
                self.changed.append(NodeChange(old, new, significant))
            elif fields:
                self.moved.append(new)
        self.removed_edges = _lost_edges(before.graph, after.graph, self.partner, origin)
        self.added_edges = _lost_edges(after.graph, before.graph, origin, self.partner)


def _lost_edges(
    own: nx.DiGraph, other: nx.DiGraph, partner: dict[int, int], paired_in_other: Container[int]
) -> list[tuple[int, int]]:
    """Return the edges between paired nodes that the other graph lacks, even as a path through unpaired nodes."""
    lost = []
    for source, target, data in own.edges(data=True):
        if source in partner and target in partner:
            counterpart = other.get_edge_data(partner[source], partner[target])
            if counterpart is not None:
                if prediction.edges_differ(data, counterpart):
                    lost.append((source, target))
            elif not _bridged(other, partner[source], partner[target], paired_in_other):
                lost.append((source, target))
    return lost


def _bridged(graph: nx.DiGraph, source: int, target: int, paired: Container[int]) -> bool:
    """Tell whether a path leads from `source` to `target` through unpaired nodes only."""
    pending, seen = [source], {source}
    while pending:
        for successor in graph.successors(pending.pop()):
            if successor == target:
                return True
            if successor not in paired and successor not in seen:
                seen.add(successor)
                pending.append(successor)
    return False
