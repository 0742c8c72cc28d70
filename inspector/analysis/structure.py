"""Prepares a graph for drawing: drops implied edges, and cuts the graph into sequences and branches.

A set of nodes is *sealed* if it has one way in and one way out: any other node is before all of it, after all of it, or
unordered with all of it. Only such a set can be drawn as one box without implying or hiding an order.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import networkx as nx

from ..model.nodes import CONTAINER_KINDS
from ..model.snapshot import Snapshot

_MEMORY_KINDS = ("mem_alloc", "mem_free")
_MOST_MARKS_ON_A_SIDE = 4
# Branches nested deeper than this, as in a chain with a dead end at each step, read better as one tangle.
_DEEPEST = 16


class Mark(NamedTuple):
    """An allocation or free node that is drawn as a badge on a neighbour, its host.

    A loose mark has no edge but the one to its host, and the host has other neighbours on that side.
    """

    node: int
    is_before: bool
    is_loose: bool


class CompoundStep(NamedTuple):
    """A step with several nodes: independent `branches`, or a tangle if it cannot be split into any."""

    nodes: list[int]
    branches: list[list["Step"]]


Step = int | CompoundStep


class _TooDeep(Exception):
    pass


class Structure:
    """A graph's transitive reduction. `before` and `after` list each node's neighbours, leaving out the marks."""

    def __init__(self, snapshot: Snapshot) -> None:
        graph, self._nodes = snapshot.graph, snapshot.nodes
        self.rank = _ranks(graph)
        self.before: list[list[int]] = [[] for _ in self._nodes]
        self.after: list[list[int]] = [[] for _ in self._nodes]
        # These edges are drawn even if others imply them: changed, programmatic and backward ones. The key is the
        # source.
        self.special_edges: dict[int, list[tuple[int, str | None]]] = {}
        for source, target, edge in graph.edges(data=True):
            kind = edge.get("change") or edge["type"]
            is_forward = self.rank[source] < self.rank[target]
            if is_forward:
                self.before[target].append(source)
                self.after[source].append(target)
            if kind not in (None, "default") or not is_forward:
                self.special_edges.setdefault(source, []).append((target, kind))
        self._drop_implied_edges()
        self.marks: dict[int, list[Mark]] = {}
        self.host_of: dict[int, int] = {}
        self._make_marks()

    def in_order(self, nodes: Iterable[int]) -> list[int]:
        """Return the nodes that are not marks, in topological order."""
        return sorted((number for number in nodes if number not in self.host_of), key=self.rank.__getitem__)

    def _drop_implied_edges(self) -> None:
        """Remove the edges that other paths imply.

        Only an edge from a fork to a join can be implied, so each node's ancestors are kept as one bit per such fork.
        """
        forks = [
            number
            for number, successors in enumerate(self.after)
            if len(successors) > 1 and any(len(self.before[successor]) > 1 for successor in successors)
        ]
        if not forks:
            return
        bits = {number: index for index, number in enumerate(forks)}
        ancestors: dict[int, int] = {}
        unvisited = list(map(len, self.after))
        for number in sorted(range(len(self._nodes)), key=self.rank.__getitem__):
            sources = self.before[number]
            indirect = direct = 0
            for source in sources:
                unvisited[source] -= 1
                indirect |= ancestors[source] if unvisited[source] else ancestors.pop(source)
                direct |= 1 << bits[source] if source in bits else 0
            ancestors[number] = indirect | direct if unvisited[number] else 0
            if indirect & direct:
                self.before[number] = [
                    source for source in sources if not (source in bits and indirect >> bits[source] & 1)
                ]
        self.after = [[] for _ in self._nodes]
        for number, sources in enumerate(self.before):
            for source in sources:
                self.after[source].append(number)

    def _make_marks(self) -> None:
        special = {end for source, edges in self.special_edges.items() for edge in edges for end in (source, edge[0])}
        memory = [
            number
            for number, node in enumerate(self._nodes)
            if node["kind"] in _MEMORY_KINDS and number not in special and not node.get("change")
        ]
        memory.sort(key=self.rank.__getitem__)
        for number in memory:
            self._try_mark(number, self._nodes[number]["kind"] == "mem_alloc", is_loose=True)
        for number in memory:
            if self._nodes[number]["kind"] == "mem_free":
                self._try_mark(number, is_before=False, is_loose=False)
        for number in reversed(memory):
            if self._nodes[number]["kind"] == "mem_alloc":
                self._try_mark(number, is_before=True, is_loose=False)

    def _try_mark(self, number: int, is_before: bool, is_loose: bool) -> None:
        """Turn the node into a mark on its only neighbour on one side, if that hides no order."""
        toward, away = (self.after, self.before) if is_before else (self.before, self.after)
        if number in self.host_of or len(toward[number]) != 1:
            return
        host = toward[number][0]
        is_alone = len(away[host]) == 1
        fits = not is_alone and not away[number] if is_loose else is_alone
        on_this_side = sum(mark.is_before == is_before for mark in self.marks.get(host, ()))
        if not fits or on_this_side >= _MOST_MARKS_ON_A_SIDE or not self._may_use(host, number):
            return
        away[host].remove(number)
        away[host] += away[number]
        for neighbour in away[number]:
            toward[neighbour][toward[neighbour].index(number)] = host
        self.host_of[number] = host
        marks = self.marks.setdefault(host, [])
        marks.insert(0 if is_before else len(marks), Mark(number, is_before, is_loose))

    def _may_use(self, host: int, number: int) -> bool:
        """Tell whether the host may use the node's memory. A dump does not say which memory a kernel uses."""
        user = self._nodes[host]
        memory = {use.buffer for use in self._nodes[number]["uses"]}
        if user["kind"] in (*_MEMORY_KINDS, *CONTAINER_KINDS):
            return False
        return not memory or not user["uses"] or any(use.buffer in memory for use in user["uses"])

    def is_sealed(self, nodes: list[int]) -> bool:
        """Tell whether nodes of one nesting level have one way in and one way out."""
        inside = set(nodes)
        for edges in (self.before, self.after):
            ways = {frozenset(edges[n]) for n in nodes if inside.isdisjoint(edges[n])}
            is_entered_midway = (not inside.isdisjoint(edges[n]) and not inside.issuperset(edges[n]) for n in nodes)
            if len(ways) > 1 or any(is_entered_midway):
                return False
        return True

    def steps(self, nodes: list[int]) -> list[Step]:
        """Cut topologically sorted nodes into steps, each of which waits for the whole of the previous step."""
        steps: list[Step] = []
        for part in self._sequence(nodes):
            try:
                steps.append(self._step(part, 0))
            except _TooDeep:
                steps.append(CompoundStep(part, []))
        return steps

    def _step(self, nodes: list[int], depth: int) -> Step:
        if len(nodes) == 1:
            return nodes[0]
        if depth > _DEEPEST:
            raise _TooDeep
        branches = self._branches(nodes)
        if len(branches) == 1:
            return CompoundStep(nodes, [])
        return CompoundStep(
            nodes, [[self._step(part, depth + 1) for part in self._sequence(branch)] for branch in branches]
        )

    def _sequence(self, nodes: list[int]) -> Iterator[list[int]]:
        """Yield the nodes of each step. A step ends where every ready node depends on every last node so far."""
        if all(self.after[one] == [other] for one, other in itertools.pairwise(nodes)):
            yield from ([number] for number in nodes)
            return
        inside = set(nodes)
        waits = {number: sum(source in inside for source in self.before[number]) for number in nodes}
        ready = {number for number in nodes if not waits[number]}
        last: set[int] = set()
        start = crossing = 0
        for stop, number in enumerate(nodes, 1):
            ready.remove(number)
            last.difference_update(self.before[number])
            last.add(number)
            crossing -= sum(source in inside for source in self.before[number])
            for successor in self.after[number]:
                if successor in inside:
                    crossing += 1
                    waits[successor] -= 1
                    if not waits[successor]:
                        ready.add(successor)
            if crossing == len(last) * len(ready) and all(last.issubset(self.before[node]) for node in ready):
                yield nodes[start:stop]
                start = stop

    def _branches(self, nodes: list[int]) -> list[list[int]]:
        """Return the connected components of the nodes."""
        branch_of: dict[int, int | None] = dict.fromkeys(nodes)
        branches: dict[int | None, list[int]] = {}
        for first in nodes:
            pending = [first]
            while pending:
                number = pending.pop()
                if number in branch_of and branch_of[number] is None:
                    branch_of[number] = first
                    pending += [*self.before[number], *self.after[number]]
            branches.setdefault(branch_of[first], []).append(first)
        return list(branches.values())

    def by_chain(self, nodes: list[int]) -> list[int]:
        """Return the nodes in a topological order that keeps each unbranched chain together."""
        heads: dict[int, int] = {}
        for number in nodes:
            sources = self.before[number]
            goes_on = len(sources) == 1 and sources[0] in heads and len(self.after[sources[0]]) == 1
            heads[number] = heads[sources[0]] if goes_on else self.rank[number]
        return sorted(nodes, key=heads.__getitem__)

    def rows(self, nodes: list[int]) -> list[list[int]]:
        """Arrange the nodes in rows, each one row below the last of its predecessors."""
        row_of: dict[int, int] = {}
        for number in nodes:
            row_of[number] = 1 + max((row_of[source] for source in self.before[number]), default=-1)
        return [[number for number in nodes if row_of[number] == row] for row in set(row_of.values())]


def _ranks(graph: nx.DiGraph) -> list[int]:
    """Return each node's index in a topological order. Only a damaged dump or a diff has a cycle, and is not sorted."""
    ranks = list(graph)
    if any(source > target for source, target in graph.edges) and nx.is_directed_acyclic_graph(graph):
        for rank, number in enumerate(nx.lexicographical_topological_sort(graph)):
            ranks[number] = rank
    return ranks
