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
from .rule import Rule, RuleKind

RULE = Rule("pool-waste", INFO, kind=RuleKind.ADVICE)
_SMALLEST, _TOLERANCE = 1 << 20, 0.1


class _Pool:
    """The graphs that share one pool.

    `keeps_outputs` is the assumption under which the allocator model gives the pool's real size, or None if neither
    assumption does.
    """

    def __init__(self, graphs: list[PooledGraph]) -> None:
        self.graphs = graphs
        self.reserved = max(graph.reserved for graph in graphs)
        self.keeps_outputs = next(
            (
                keeps
                for keeps in (True, False)
                if abs(_size(graphs, keeps) - self.reserved) <= _TOLERANCE * self.reserved
            ),
            None,
        )

    def saved_by(self, graphs: Sequence[PooledGraph]) -> int:
        """Return the bytes saved by capturing only `graphs`, in that order."""
        if self.keeps_outputs is None or not graphs:
            return 0 if graphs else self.reserved
        return _size(self.graphs, self.keeps_outputs) - _size(graphs, self.keeps_outputs)


def advise(review: Review) -> Iterator[Saving]:
    in_use = [
        graphs for graphs in by_pool(review.graphs) if any(graph.is_in_use and graph.reserved for graph in graphs)
    ]
    pools = [_Pool(graphs) for graphs in in_use if not graphs[0].is_compiled]
    found = [*map(_order, pools), *map(_recording, pools), *_sharing(pools)]
    if review.has_dropped_models:
        found += map(_dropped, in_use)
    if any(graph.replays for graph in review.graphs):
        found.append(_idle(pools))
    yield from (saving for saving in found if saving and saving.nbytes >= _SMALLEST)


def _size(graphs: Sequence[PooledGraph], keeps_outputs: bool) -> int:
    return reserved_bytes((graph.allocations for graph in graphs), keeps_outputs)


def _largest_first(graphs: Sequence[PooledGraph]) -> list[PooledGraph]:
    return sorted(graphs, key=lambda graph: -peak_bytes(graph.allocations))


def _names(graphs: Sequence[PooledGraph]) -> str:
    return wording.listed([f"`{graph.name}`" for graph in graphs])


def _saving(graph: PooledGraph, subject: str, message: str, remedy: str, nbytes: int) -> Saving:
    remedy = remedy.format(f"which would save {wording.size(nbytes)}")
    return Saving(RULE.finding_at(graph.site, message, remedy, subject=subject, graph=graph.name), nbytes=nbytes)


def _order(pool: _Pool) -> Saving | None:
    """Advise capturing the largest graph first.

    Only the graphs of one statement are reordered, because others may have to be captured in the order in which they
    run.
    """
    site = max(pool.graphs, key=lambda graph: peak_bytes(graph.allocations)).site
    family = [graph for graph in pool.graphs if graph.site == site]
    better = iter(_largest_first(family))
    order = [next(better) if graph.site == site else graph for graph in pool.graphs]
    if order == pool.graphs:
        return None
    message = (
        f"{_names(family)} share a pool of {wording.size(pool.reserved)}. A larger one was captured after a smaller, "
        "and so did not fit into the memory which that had freed."
    )
    return _saving(family[0], "order", message, "Capture the largest first, {}.", pool.saved_by(order))


def _recording(pool: _Pool) -> Saving | None:
    """Advise against `record_stream`, which keeps a capture from reusing a block."""
    recorded = [(graph, block) for graph in pool.graphs for block in graph.allocations if block.recorded_at]
    if not recorded:
        return None
    graph, largest = max(recorded, key=lambda pair: pair[1].nbytes)
    without = [
        pooled._replace(allocations=[block._replace(recorded_at=None) for block in pooled.allocations])
        for pooled in pool.graphs
    ]
    message = (
        f"`record_stream` was called on {wording.count(len(recorded), 'block')} of a pool of "
        f"{wording.size(pool.reserved)}. A capture never uses such a block again."
    )
    remedy = "Leave it out, and keep each tensor until its own stream has waited for the other, {}."
    return _saving(graph._replace(site=largest.recorded_at), "record_stream", message, remedy, pool.saved_by(without))


def _sharing(pools: list[_Pool]) -> Iterator[Saving]:
    """Advise one pool for graphs that are all replayed on one stream, and so never overlap."""
    groups: dict[tuple[int, frozenset[int | None]], list[_Pool]] = {}
    for pool in pools:
        if pool.keeps_outputs is None:
            continue
        streams = frozenset().union(*(graph.streams for graph in pool.graphs))
        if len(streams) == 1:
            groups.setdefault((pool.graphs[0].device, streams), []).append(pool)
    for group in groups.values():
        if len(group) < 2:
            continue
        graphs = sorted((graph for pool in group for graph in pool.graphs), key=lambda graph: graph.number)
        is_family = len({graph.site for graph in graphs}) == 1
        order = _largest_first(graphs) if is_family else graphs
        reserved = sum(pool.reserved for pool in group)
        message = f"{_names(graphs)} never overlap, and have {len(group):,} pools of {wording.size(reserved)} in all."
        ordering = ", the largest first," if order != graphs else ""
        remedy = (
            f"Capture them{ordering} with one pool=torch.cuda.graph_pool_handle(), "
            "{}. Then replay them in the order of their capture, or use each one's outputs before another is replayed."
        )
        yield _saving(graphs[0], "sharing", message, remedy, reserved - _size(order, keeps_outputs=True))


def _idle(pools: list[_Pool]) -> Saving | None:
    """Advise against capturing graphs that are never replayed."""
    savings = {
        pool: pool.saved_by([graph for graph in pool.graphs if graph.replays])
        for pool in pools
        if not all(graph.replays for graph in pool.graphs)
    }
    idle = [graph for pool, saved in savings.items() if saved > 0 for graph in pool.graphs if not graph.replays]
    if not idle:
        return None
    message = f"{_names(idle)} {'were' if idle[1:] else 'was'} never replayed in this run."
    remedy = "If that is typical, capture a graph only when it is first needed, {}."
    return _saving(idle[0], "idle", message, remedy, sum(max(saved, 0) for saved in savings.values()))


def _dropped(graphs: list[PooledGraph]) -> Saving | None:
    """Advise releasing the pool of a compiled model that has been dropped."""
    if not graphs[0].is_compiled:
        return None
    reserved = max(graph.reserved for graph in graphs)
    message = f"The model behind {_names(graphs)} has been dropped, but torch.compile keeps its graphs and their pool."
    return _saving(graphs[0], "dropped", message, "Call torch.compiler.reset() after dropping it, {}.", reserved)
