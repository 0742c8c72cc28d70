"""A graph's event nodes. A launch marks its recorded events as pending at once, and notes what its waits wait for."""

from collections.abc import Iterator

from . import streams
from .computations import PendingWork
from .graphs import Child, Graph, Node
from .handles import CallError
from .streams import Event, Ticket
from .work import EventRecord, EventWait, Work


class EventNodes:
    """The state of one launch's event nodes."""

    def __init__(self, graph: Graph, ordered_elsewhere: set[Event]) -> None:
        # Both dictionaries are keyed by the id of a node's work.
        self._records: dict[int, Ticket] = {}
        self._waits: dict[int, list[Ticket]] = {}
        for node in _event_nodes(graph):
            assert isinstance(node.work, EventRecord | EventWait)
            try:
                event = Event.from_handle(node.work.event)
            except CallError:
                continue
            if event in ordered_elsewhere:
                continue
            if isinstance(node.work, EventWait):
                self._waits[id(node.work)] = event.tickets
            else:
                self._records[id(node.work)] = ticket = Ticket(Work(), [])
                event.capture, event.tickets = None, [ticket]

    def reach(self, work: Work) -> PendingWork | None:
        if ticket := self._records.pop(id(work), None):
            ticket.finish()
        awaited = self._waits.get(id(work), [])
        return None if streams.all_done(awaited) else PendingWork(lambda: streams.all_done(awaited), lambda: None)

    def finish(self) -> None:
        """Complete the remaining records.

        A fault skips the rest of a graph, and nothing may wait for those nodes for ever.
        """
        while self._records:
            self._records.popitem()[1].finish()


def _event_nodes(graph: Graph) -> Iterator[Node]:
    if not graph.inert and any(isinstance(node.work, EventRecord | EventWait | Child) for node in graph.nodes):
        for node in graph.in_order():
            if isinstance(node.work, Child):
                yield from _event_nodes(node.work.graph)
            elif isinstance(node.work, EventRecord | EventWait):
                yield node
