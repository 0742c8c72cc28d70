"""A process group is destroyed while a graph with its collectives is alive, and NCCL waits for that graph for ever.

    with torch.cuda.graph(graph):
        dist.all_reduce(x)
    dist.destroy_process_group()   # hangs

Instead, call `graph.reset()` or drop every reference to the graph first.
"""

from collections.abc import Iterator

from ..model import wording
from ..model.events import Event, GraphId, GroupDestroyed
from ..model.findings import ERROR, Finding, Places
from ..model.shadow import Shadow
from .rule import Rule, RuleKind

RULE = Rule("holds-communicator", ERROR, kind=RuleKind.RUN, events=(GroupDestroyed,))


def check_event(event: Event, shadow: Shadow) -> Iterator[tuple[Finding, GraphId]]:
    assert isinstance(event, GroupDestroyed)
    # With one rank, NCCL puts nothing of its communicator into a graph.
    holders = [graph for graph in shadow.graphs.values() if event.group in graph.groups and event.group.size > 1]
    if holders:
        first = holders[0]
        names = wording.listed(list(dict.fromkeys(f"`{graph.id.name}`" for graph in holders)))
        alive = f"the graph {names} is" if len(holders) == 1 else f"{len(holders):,} graphs ({names}) are"
        message = f"`destroy_process_group` would wait for ever: {alive} alive, with collectives of {event.group}."
        remedy = "Call reset() on each such graph, or drop every reference to it, before destroying the group."
        places = Places(captured=first.site)
        yield RULE.finding_at(event.origin.place, message, remedy, subject=first.id.name, places=places), first.id
