"""The graphs' pools hold at least 1 MiB more than they would with another way of capturing.

A pool never gives memory back while one of its graphs lives, and a block fits only into a segment that is large enough.
The advice names graphs that were captured from small to large, graphs with a pool each that never run at the same time,
graphs that are never replayed, blocks that `record_stream` keeps from being used again, and the pool of a compiled
model that has been dropped.

The bytes come from playing the captures' allocations through a model of torch's allocator. Nothing is promised unless
that model also gives what the pools really hold, which it does not with `expandable_segments`.

    for size in (1, 2, 4, 8):
        with torch.cuda.graph(graphs[size], pool=pool):

Instead, capture the largest first:

    for size in (8, 4, 2, 1):
"""

from collections.abc import Iterator, Sequence

from ..analysis.allocator import peak_bytes, reserved_bytes
from ..analysis.pool_use import PooledGraph, by_pool
from ..model import wording
from ..model.findings import INFO
from .advice import Review, Saving
from .rule import Kind, Rule

RULE = Rule("pool-waste", INFO, kind=Kind.ADVICE)
_SMALLEST, _TOLERANCE = 1 << 20, 0.1


class _Pool:
    """`keeps_outputs` is the assumption under which the model gives the pool's real size; None if neither does."""

    def __init__(self, graphs: list[PooledGraph]) -> None:
        self.graphs, self.reserved = graphs, max(each.reserved for each in graphs)
        self.keeps_outputs = next(
            (each for each in (True, False) if abs(_size(graphs, each) - self.reserved) <= _TOLERANCE * self.reserved),
            None,
        )

    def saved_by(self, graphs: Sequence[PooledGraph]) -> int:
        """If only these were captured, in this order."""
        if self.keeps_outputs is None or not graphs:
            return 0 if graphs else self.reserved
        return _size(self.graphs, self.keeps_outputs) - _size(graphs, self.keeps_outputs)


def advise(review: Review) -> Iterator[Saving]:
    in_use = [each for each in by_pool(review.graphs) if any(graph.is_in_use and graph.reserved for graph in each)]
    pools = [_Pool(each) for each in in_use if not each[0].is_compiled]
    found = [
        *map(_order, pools),
        *map(_recording, pools),
        *_sharing(pools),
        *map(_dropped, in_use if review.has_dropped_models else ()),
    ]
    if any(each.replays for each in review.graphs):
        found.append(_idle(pools))
    yield from (each for each in found if each and each.nbytes >= _SMALLEST)


def _size(graphs: Sequence[PooledGraph], keeps_outputs: bool) -> int:
    return reserved_bytes((each.allocations for each in graphs), keeps_outputs)


def _largest_first(graphs: Sequence[PooledGraph]) -> list[PooledGraph]:
    return sorted(graphs, key=lambda each: -peak_bytes(each.allocations))


def _names(graphs: Sequence[PooledGraph]) -> str:
    return wording.listed([f"`{each.name}`" for each in graphs])


def _saving(graph: PooledGraph, subject: str, message: str, remedy: str, nbytes: int) -> Saving:
    remedy = remedy.format(f"which would save {wording.size(nbytes)}")
    return Saving(RULE.finding_at(graph.site, message, remedy, subject=subject, graph=graph.name), nbytes=nbytes)


def _order(pool: _Pool) -> Saving | None:
    """Only among the graphs of one statement. Others may have to be captured in the order in which they run."""
    site = max(pool.graphs, key=lambda each: peak_bytes(each.allocations)).site
    family = [each for each in pool.graphs if each.site == site]
    better = iter(_largest_first(family))
    order = [next(better) if each.site == site else each for each in pool.graphs]
    if order == pool.graphs:
        return None
    message = (
        f"{_names(family)} share a pool of {wording.size(pool.reserved)}. A larger one was captured after a smaller, "
        "and so did not fit into the memory which that had freed."
    )
    return _saving(family[0], "order", message, "Capture the largest first, {}.", pool.saved_by(order))


def _recording(pool: _Pool) -> Saving | None:
    recorded = [(graph, block) for graph in pool.graphs for block in graph.allocations if block.recorded_at]
    if not recorded:
        return None
    graph, largest = max(recorded, key=lambda pair: pair[1].nbytes)
    without = [
        each._replace(allocations=[block._replace(recorded_at=None) for block in each.allocations])
        for each in pool.graphs
    ]
    message = (
        f"`record_stream` was called on {wording.count(len(recorded), 'block')} of a pool of "
        f"{wording.size(pool.reserved)}. A capture never uses such a block again."
    )
    remedy = "Leave it out, and keep each tensor until its own stream has waited for the other, {}."
    return _saving(graph._replace(site=largest.recorded_at), "record_stream", message, remedy, pool.saved_by(without))


def _sharing(pools: list[_Pool]) -> Iterator[Saving]:
    """Graphs that are all replayed on one stream never overlap."""
    groups: dict[tuple[int, frozenset[int | None]], list[_Pool]] = {}
    for pool in (each for each in pools if each.keeps_outputs is not None):
        streams = frozenset().union(*(each.streams for each in pool.graphs))
        if len(streams) == 1:
            groups.setdefault((pool.graphs[0].device, streams), []).append(pool)
    for group in (each for each in groups.values() if each[1:]):
        graphs = sorted((graph for pool in group for graph in pool.graphs), key=lambda each: each.number)
        is_family = len({each.site for each in graphs}) == 1
        order = _largest_first(graphs) if is_family else graphs
        reserved = sum(each.reserved for each in group)
        message = f"{_names(graphs)} never overlap, and have {len(group):,} pools of {wording.size(reserved)} in all."
        remedy = (
            f"Capture them{', the largest first,' * (order != graphs)} with one pool=torch.cuda.graph_pool_handle(), "
            "{}. Then replay them in the order of their capture, or use each one's outputs before another is replayed."
        )
        yield _saving(graphs[0], "sharing", message, remedy, reserved - _size(order, keeps_outputs=True))


def _idle(pools: list[_Pool]) -> Saving | None:
    savings = {
        pool: pool.saved_by([each for each in pool.graphs if each.replays])
        for pool in pools
        if not all(e.replays for e in pool.graphs)
    }
    idle = [each for pool, saved in savings.items() if saved > 0 for each in pool.graphs if not each.replays]
    if not idle:
        return None
    message = f"{_names(idle)} {'were' if idle[1:] else 'was'} never replayed in this run."
    remedy = "If that is typical, capture a graph only when it is first needed, {}."
    return _saving(idle[0], "idle", message, remedy, sum(max(each, 0) for each in savings.values()))


def _dropped(graphs: list[PooledGraph]) -> Saving | None:
    if not graphs[0].is_compiled:
        return None
    reserved = max(each.reserved for each in graphs)
    message = f"The model behind {_names(graphs)} has been dropped, but torch.compile keeps its graphs and their pool."
    return _saving(graphs[0], "dropped", message, "Call torch.compiler.reset() after dropping it, {}.", reserved)
