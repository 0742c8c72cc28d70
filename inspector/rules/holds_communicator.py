"""A process group is destroyed while a graph with its collectives is alive, and NCCL waits for that graph for ever.

    with torch.cuda.graph(graph):
        dist.all_reduce(x)
    dist.destroy_process_group()   # hangs

Instead, call `graph.reset()` or drop every reference to the graph first.
"""

from collections.abc import Iterator

from ..model import wording
from ..model.collectives import Group
from ..model.events import Captured, Destroyed, Event, GraphId, GroupDestroyed, Replayed
from ..model.findings import ERROR, Finding, Places
from ..model.location import Location
from .rule import Rule

RULE = Rule("holds-communicator", ERROR)


class RunCheck:
    def __init__(self) -> None:
        self._holders: dict[int, tuple[GraphId, Location | None, set[Group]]] = {}

    def see(self, event: Event) -> Iterator[tuple[Finding, GraphId]]:
        if type(event) is Replayed and event.graph.number in self._holders:
            # It may have got its name since the capture.
            self._holders[event.graph.number] = event.graph, *self._holders[event.graph.number][1:]
        elif type(event) is Captured and event.collectives:
            # With one rank, NCCL puts nothing of its communicator into a graph.
            groups = {each.collective.group for each in event.collectives if each.collective.group.size > 1}
            self._holders[event.graph.number] = event.graph, event.origin.place, groups
        elif type(event) is Destroyed:
            self._holders.pop(event.graph.number, None)
        elif type(event) is GroupDestroyed:
            holders = [each for each in self._holders.values() if event.group in each[2]]
            for graph, site, _ in holders[:1]:
                names = wording.listed([*{f"`{each[0].name}`": None for each in holders}])
                alive = f"the graph {names} is" if len(holders) == 1 else f"{len(holders):,} graphs ({names}) are"
                message = (
                    f"`destroy_process_group` would wait for ever: {alive} alive, with collectives of {event.group}."
                )
                remedy = "Call reset() on each such graph, or drop every reference to it, before destroying the group."
                about = {"subject": graph.name, "places": Places(captured=site)}
                yield RULE.finding_at(event.origin.place, message, remedy, **about), graph
