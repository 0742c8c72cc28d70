"""The memory that each node accesses, and the order of those accesses, for the rules about races and allocations."""

import bisect
import functools
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import networkx as nx

from ..analysis.ordering import Ordering
from ..model.findings import Gap
from ..model.nodes import accesses
from ..model.snapshot import Snapshot


class Touch(NamedTuple):
    """One node's access to memory.

    A kernel's extent is unknown, so it counts as touching only the byte that it points at.
    """

    node: int
    address: int
    nbytes: int
    mode: str | None
    certain: bool = True
    argument: int | None = None


@dataclass
class Lifetime:
    """One allocation node, with the accesses to its memory and the node that frees it."""

    node: int
    address: int
    nbytes: int
    touches: list[Touch] = field(default_factory=list)
    free: int | None = None


class Traffic:
    """One snapshot's memory accesses and their order, each worked out when a rule first asks."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = weakref.proxy(snapshot)

    @functools.cached_property
    def ordering(self) -> Ordering | None:
        """Return the order of the nodes, or None if the graph has a cycle."""
        try:
            return Ordering(self._snapshot)
        except nx.NetworkXUnfeasible:
            return None

    @functools.cached_property
    def touches(self) -> list[Touch]:
        found = []
        for number, node in enumerate(self._snapshot.nodes):
            if node["kind"] == "kernel":
                found += [Touch(number, use.address, 1, use.access, use.certain, use.argument) for use in node["uses"]]
            else:
                found += [Touch(number, *access[:3]) for access in accesses(node, by_row=True)]
        return found

    @functools.cached_property
    def lifetimes(self) -> list[Lifetime]:
        """Return the graph's allocations.

        Addresses are reused, so an access or a free belongs to the latest one that covers it.
        """
        nodes = self._snapshot.nodes
        if not any(node["kind"] == "mem_alloc" and node.get("address") for node in nodes) or not self.ordering:
            return []
        by_node: dict[int, list[Touch]] = {}
        for touch in self.touches:
            by_node.setdefault(touch.node, []).append(touch)
        latest = _LatestAllocations()
        for number in self.ordering.rank:
            node = nodes[number]
            if node["kind"] == "mem_alloc" and node.get("address"):
                latest.add(Lifetime(number, node["address"], node.get("nbytes") or 1))
            elif node["kind"] == "mem_free" and (freed := latest.at(node.get("address") or 0)):
                freed.free = number
            for touch in by_node.get(number, ()):
                if lifetime := latest.at(touch.address):
                    lifetime.touches.append(touch)
        return latest.all

    def buffer_at(self, touch: Touch) -> str:
        """Return the wording for the accessed memory in a sentence."""
        uses = [use for use in self._snapshot.nodes[touch.node]["uses"] if use.address <= touch.address]
        nearest = max(uses, key=lambda use: use.address, default=None)
        return self._snapshot.buffers[nearest.buffer].mention if nearest else f"the memory at {touch.address:#x}"


class _LatestAllocations:
    """The most recent allocation at each address, during a walk of the graph in order."""

    def __init__(self) -> None:
        self.all: list[Lifetime] = []
        self._current: list[Lifetime] = []

    def _position(self, address: int) -> int:
        return bisect.bisect_right(self._current, address, key=lambda lifetime: lifetime.address)

    def add(self, lifetime: Lifetime) -> None:
        self.all.append(lifetime)
        first, last = self._position(lifetime.address - 1), self._position(lifetime.address + lifetime.nbytes - 1)
        self._current[first:last] = [lifetime]

    def at(self, address: int) -> Lifetime | None:
        found = self._current[self._position(address) - 1] if self._position(address) else None
        return found if found and address < found.address + found.nbytes else None


_traffic: "weakref.WeakKeyDictionary[Snapshot, Traffic]" = weakref.WeakKeyDictionary()


def traffic_of(snapshot: Snapshot) -> Traffic:
    if snapshot not in _traffic:
        _traffic[snapshot] = Traffic(snapshot)
    return _traffic[snapshot]


def forget_traffic(snapshot: Snapshot) -> None:
    """Drop the cached accesses of a snapshot whose nodes have been edited."""
    _traffic.pop(snapshot, None)


def unchecked(snapshot: Snapshot) -> Iterator[Gap]:
    """Yield the gaps that kept the accesses from being checked."""
    if any(node["kind"] == "mem_alloc" and not node.get("address") for node in snapshot.nodes):
        yield Gap(
            "A plain dump has no addresses, so allocations were not paired with frees. Write a verbose one.", "limit"
        )
    has_addresses = any(node.get("dst") or node.get("address") for node in snapshot.nodes)
    if has_addresses and traffic_of(snapshot).ordering is None:
        yield Gap("The graph has a cycle, so the order of its accesses was not checked.", "skipped-check")
