"""The graph allocates memory and never frees it.

The allocation outlives the launch, and the graph too. A second launch fails unless the graph was instantiated with
auto-free, as the inspector's are. This is intended when another graph or a later call frees it. A watch of
cuda.bindings or cuda.core therefore reports it only at a launch that would fail. Warp frees what its graphs allocate.

    scratch = cuMemAllocAsync(n, stream)

Instead, end with `cuMemFreeAsync(scratch, stream)`, or allocate before the cell.
"""

from collections.abc import Iterator

from ..model import wording
from ..model.facts import Facts
from ..model.findings import WARNING, Finding
from ..model.mentions import describe_nodes
from ..model.snapshot import Snapshot
from .rule import Rule
from .touches import traffic_of

RULE = Rule("unfreed-allocation", WARNING)

_REMEDY = "It outlives the graph, and a second launch needs auto-free. Free it in the graph, or allocate it beforehand."


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    if facts.frees_allocations:
        return
    lifetimes = traffic_of(snapshot).lifetimes
    if unfreed := [lifetime for lifetime in lifetimes if lifetime.free is None]:
        nodes, size = (
            [lifetime.node for lifetime in unfreed],
            wording.size(sum(lifetime.nbytes for lifetime in unfreed)),
        )
        message = f"The graph never frees the {size} allocated by {describe_nodes(snapshot, nodes)}."
        yield RULE.finding(snapshot, message, _REMEDY, nodes)
    # A plain dump has no addresses, but its nodes can still be counted.
    allocations = (
        [] if lifetimes else [number for number, node in enumerate(snapshot.nodes) if node["kind"] == "mem_alloc"]
    )
    if allocations and len(allocations) > (frees := sum(node["kind"] == "mem_free" for node in snapshot.nodes)):
        message = f"The graph has {wording.count(len(allocations), 'allocation')} and {wording.count(frees, 'free')}."
        yield RULE.finding(snapshot, message, _REMEDY, () if frees else allocations)
