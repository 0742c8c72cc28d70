"""Tells whether one node must finish before another starts, without comparing all pairs.

The graph is cut into chains, and each node has a vector clock: how far along each chain its ancestors reach. The clocks
restart at a node where all work meets, so their length stays near the width of the graph.
"""

import networkx as nx

from ..model.snapshot import Snapshot
from .siblings import siblings


def launch_order(snapshot: Snapshot) -> list[int]:
    """Return a topological order, with nested nodes after their container. A cycle raises NetworkXUnfeasible."""
    graph = snapshot.graph
    in_order = all(source < target for source, target in graph.edges)
    levels = siblings(snapshot, None if in_order else nx.lexicographical_topological_sort(graph))
    order = []
    pending = levels.get(None, [])[::-1]
    while pending:
        order.append(pending.pop())
        pending += reversed(levels.get(order[-1], ()))
    return order


class Ordering:
    """The order that a graph's edges impose. `rank` is each node's index in `launch_order`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._nodes = snapshot.nodes
        self._epoch: dict[int, int] = {}
        self._place: dict[int, tuple[int, int]] = {}
        self._clock: dict[int, dict[int, int]] = {}
        self.rank = {number: place for place, number in enumerate(launch_order(snapshot))}
        for level in siblings(snapshot, self.rank).values():
            self._measure(snapshot.graph, level)

    def _measure(self, graph: nx.DiGraph, level: list[int]) -> None:
        """Give each node of one nesting level its epoch, its position in a chain and its clock."""
        sources = {number: list(graph.predecessors(number)) for number in level}
        meeting_points = _meeting_points(level, sources)
        epoch = 0
        lengths: list[int] = []
        for number in level:
            if number in meeting_points:
                # This node gets its own epoch, because all earlier nodes precede it and all later nodes follow it.
                self._epoch[number] = epoch + 1
                epoch += 2
                lengths = []
                continue
            near = [source for source in sources[number] if self._epoch[source] == epoch]
            chain = next(
                (
                    candidate
                    for candidate, position in map(self._place.__getitem__, near)
                    if lengths[candidate] == position
                ),
                None,
            )
            # The nodes along a chain share one clock, to avoid copying it.
            clock = self._clock[near[0]] if len(near) == 1 and chain is not None else self._merged(near)
            if chain is None:
                chain = next(
                    (candidate for candidate, position in clock.items() if lengths[candidate] == position), len(lengths)
                )
            if chain == len(lengths):
                lengths.append(0)
            lengths[chain] += 1
            self._epoch[number] = epoch
            self._place[number] = chain, lengths[chain]
            self._clock[number] = clock

    def _merged(self, sources: list[int]) -> dict[int, int]:
        clock: dict[int, int] = {}
        for source in sources:
            for chain, position in (*self._clock[source].items(), self._place[source]):
                if position > clock.get(chain, 0):
                    clock[chain] = position
        return clock

    def precedes(self, first: int, second: int) -> bool:
        """Tell whether `first` must finish before `second` starts."""
        first, second = self._as_siblings(first, second)
        if first == second or self._epoch[first] != self._epoch[second]:
            return self._epoch[first] < self._epoch[second]
        chain, at = self._place[first]
        own_chain, own_at = self._place[second]
        return at <= (own_at if chain == own_chain else self._clock[second].get(chain, 0))

    def excludes(self, first: int, second: int) -> bool:
        """Tell whether the nodes are in different branches of one conditional, so that only one of them runs."""
        first, second = self._as_siblings(first, second)
        return self._nodes[first].get("branch") != self._nodes[second].get("branch")

    def _as_siblings(self, first: int, second: int) -> tuple[int, int]:
        """Replace nested nodes by their containers until both have the same parent."""
        # A container's number is below those of its contents, so the node with the larger parent climbs first.
        while (a := self._nodes[first]["parent"]) != (b := self._nodes[second]["parent"]):
            if a is not None and (b is None or a > b):
                first = a
            elif b is not None:
                second = b
        return first, second


def _meeting_points(level: list[int], sources: dict[int, list[int]]) -> set[int]:
    """Return the nodes that either precede or follow every other node of the level."""
    position = {number: index for index, number in enumerate(level)}
    loose_ends: set[int] = set()
    follows_all = []
    for number in level:
        loose_ends.difference_update(sources[number])
        follows_all.append(not loose_ends)
        loose_ends.add(number)
    found = set()
    earliest_anchor = len(level)
    for index in reversed(range(len(level))):
        if follows_all[index] and earliest_anchor >= index:
            found.add(level[index])
        earliest_anchor = min(earliest_anchor, max(map(position.__getitem__, sources[level[index]]), default=-1))
    return found
