"""What each pool holds, against what its graphs need."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..model.location import Location
from ..model.steps import Allocation
from ..model.usage import PoolUse
from .allocator import kept_by, peak_of


class PooledGraph(NamedTuple):
    """`reserved` is what its pool held after its capture. It `is_in_use` unless the run went on after it was gone."""

    number: int
    name: str
    site: Location | None
    pool: str
    reserved: int
    allocations: Sequence[Allocation]
    replays: int
    streams: frozenset[int | None]
    device: int
    is_in_use: bool
    is_compiled: bool
    # A compiler has its copies of the inputs in the pool too.
    input_bytes: int = 0
    # Whether a graph was replayed between the capture before and this one.
    follows_replay: bool = False


def by_pool(graphs: Iterable[PooledGraph]) -> list[list[PooledGraph]]:
    pools: dict[str, list[PooledGraph]] = {}
    for graph in graphs:
        pools.setdefault(graph.pool, []).append(graph)
    return list(pools.values())


def pools_of(graphs: list[PooledGraph], parents: Mapping[int, int | None]) -> list[PoolUse]:
    """`parents` is the tree of the compiled ones."""
    found = []
    for pool in by_pool(graphs):
        sizes = [0, *itertools.accumulate((each.reserved for each in pool), max)]
        growth = [(each.number, sizes[at + 1] - sizes[at]) for at, each in enumerate(pool)]
        needed = min(_needed(pool, parents), sizes[-1]) if any(each.allocations for each in pool) else None
        found.append(PoolUse(pool[0].pool, sizes[-1], needed, growth))
    return found


def _needed(pool: list[PooledGraph], parents: Mapping[int, int | None]) -> int:
    """One graph runs at a time, beside what the others have left. In a tree, only its ancestors count."""
    kept = {each.number: kept_by(each.allocations) + each.input_bytes for each in pool}
    total, above = sum(kept.values()), dict[int | None, int]()
    for each in pool:
        parent = parents.get(each.number)
        above[each.number] = above.get(parent, 0) + kept.get(parent, 0) if parent is not None else 0
    return max(
        peak_of(each.allocations)
        + each.input_bytes
        + (above[each.number] if each.number in parents else total - kept[each.number])
        for each in pool
    )
