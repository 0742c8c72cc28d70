"""Compares the memory that each pool reserves with what its graphs need."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..model.location import Location
from ..model.steps import PoolAllocation
from ..model.usage import PoolUse
from .allocator import kept_bytes, peak_bytes


class PooledGraph(NamedTuple):
    """A graph and its use of a memory pool.

    `reserved` is the pool's size after the capture. `is_in_use` is False if the run continued after the graph was gone.
    """

    number: int
    name: str
    site: Location | None
    pool: str
    reserved: int
    allocations: Sequence[PoolAllocation]
    replays: int
    streams: frozenset[int | None]
    device: int
    is_in_use: bool
    is_compiled: bool
    # A compiler keeps its static copies of the inputs in the pool too.
    input_bytes: int = 0
    # This is True if any graph was replayed between the previous capture and this one.
    follows_replay: bool = False


def by_pool(graphs: Iterable[PooledGraph]) -> list[list[PooledGraph]]:
    pools: dict[str, list[PooledGraph]] = {}
    for graph in graphs:
        pools.setdefault(graph.pool, []).append(graph)
    return list(pools.values())


def pools_of(graphs: list[PooledGraph], parents: Mapping[int, int | None]) -> list[PoolUse]:
    """Return each pool's size, need and growth. `parents` gives each compiled graph's parent in its tree."""
    found = []
    for pool in by_pool(graphs):
        sizes = [0, *itertools.accumulate((graph.reserved for graph in pool), max)]
        growth = [(graph.number, sizes[index + 1] - sizes[index]) for index, graph in enumerate(pool)]
        needed = min(_needed(pool, parents), sizes[-1]) if any(graph.allocations for graph in pool) else None
        found.append(PoolUse(pool[0].pool, sizes[-1], needed, growth))
    return found


def _needed(pool: list[PooledGraph], parents: Mapping[int, int | None]) -> int:
    """Return the bytes that the pool needs if one graph runs at a time, beside the outputs that the others keep.

    For a graph in a tree of compiled graphs, only the outputs of its ancestors count.
    """
    kept = {graph.number: kept_bytes(graph.allocations) + graph.input_bytes for graph in pool}
    total = sum(kept.values())
    kept_by_ancestors: dict[int | None, int] = {}
    for graph in pool:
        parent = parents.get(graph.number)
        kept_by_ancestors[graph.number] = (
            kept_by_ancestors.get(parent, 0) + kept.get(parent, 0) if parent is not None else 0
        )
    return max(
        peak_bytes(graph.allocations)
        + graph.input_bytes
        + (kept_by_ancestors[graph.number] if graph.number in parents else total - kept[graph.number])
        for graph in pool
    )
