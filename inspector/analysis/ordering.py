"""Whether one node must finish before another starts, without comparing all pairs.

The graph is cut into chains, and each node has a clock: how far along each chain its ancestors reach. Where all work
meets in one node the clocks start afresh, so they stay about as long as the graph is wide.
"""

import networkx as nx

from ..model.snapshot import Snapshot
from .siblings import siblings


def launch_order(snapshot: Snapshot) -> list[int]:
    """One order that a launch could take, with nested nodes after their holder. A cycle raises NetworkXUnfeasible."""
    graph = snapshot.graph
    in_order = all(source < target for source, target in graph.edges)
    levels = siblings(snapshot, None if in_order else nx.lexicographical_topological_sort(graph))
    order, pending = [], levels.get(None, [])[::-1]
    while pending:
        order.append(pending.pop())
        pending += reversed(levels.get(order[-1], ()))
    return order


class Ordering:
    """The order that a graph's edges impose. `rank` is each node's place in `launch_order`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._nodes = snapshot.nodes
        self._epoch: dict[int, int] = {}
        self._place: dict[int, tuple[int, int]] = {}
        self._clock: dict[int, dict[int, int]] = {}
        self.rank = {number: place for place, number in enumerate(launch_order(snapshot))}
        for level in siblings(snapshot, self.rank).values():
            self._measure(snapshot.graph, level)

    def _measure(self, graph: nx.DiGraph, level: list[int]) -> None:
        sources = {number: list(graph.predecessors(number)) for number in level}
        meeting_points = _meeting_points(level, sources)
        epoch = 0
        lengths: list[int] = []
        for number in level:
            if number in meeting_points:
                # It has an epoch to itself: everything so far comes before it, and all the rest after.
                self._epoch[number], epoch, lengths = epoch + 1, epoch + 2, []
                continue
            near = [source for source in sources[number] if self._epoch[source] == epoch]
            chain = next((c for c, at in map(self._place.__getitem__, near) if lengths[c] == at), None)
            # Along a chain the clock is shared, not copied.
            clock = self._clock[near[0]] if len(near) == 1 and chain is not None else self._merged(near)
            if chain is None:
                chain = next((c for c, at in clock.items() if lengths[c] == at), len(lengths))
            if chain == len(lengths):
                lengths.append(0)
            lengths[chain] += 1
            self._epoch[number], self._place[number], self._clock[number] = epoch, (chain, lengths[chain]), clock

    def _merged(self, sources: list[int]) -> dict[int, int]:
        clock: dict[int, int] = {}
        for source in sources:
            for chain, at in (*self._clock[source].items(), self._place[source]):
                if at > clock.get(chain, 0):
                    clock[chain] = at
        return clock

    def precedes(self, first: int, second: int) -> bool:
        first, second = self._as_siblings(first, second)
        if first == second or self._epoch[first] != self._epoch[second]:
            return self._epoch[first] < self._epoch[second]
        (chain, at), (own_chain, own_at) = self._place[first], self._place[second]
        return at <= (own_at if chain == own_chain else self._clock[second].get(chain, 0))

    def excludes(self, first: int, second: int) -> bool:
        """Whether they are in different branches of one conditional, so that only one of them runs."""
        first, second = self._as_siblings(first, second)
        return self._nodes[first].get("branch") != self._nodes[second].get("branch")

    def _as_siblings(self, first: int, second: int) -> tuple[int, int]:
        # A holder's number is below those of the nodes inside it, so the larger parent is the one to climb to.
        while (a := self._nodes[first]["parent"]) != (b := self._nodes[second]["parent"]):
            if a is not None and (b is None or a > b):
                first = a
            elif b is not None:
                second = b
        return first, second


def _meeting_points(level: list[int], sources: dict[int, list[int]]) -> set[int]:
    """The nodes that are ordered against every other one."""
    position = {number: index for index, number in enumerate(level)}
    loose_ends: set[int] = set()
    follows_all = []
    for number in level:
        loose_ends.difference_update(sources[number])
        follows_all.append(not loose_ends)
        loose_ends.add(number)
    found, earliest_anchor = set(), len(level)
    for index in reversed(range(len(level))):
        if follows_all[index] and earliest_anchor >= index:
            found.add(level[index])
        earliest_anchor = min(earliest_anchor, max(map(position.__getitem__, sources[level[index]]), default=-1))
    return found
