"""Which memory has been given new contents since a graph was last replayed, after the events so far."""

import itertools

from ..model.addresses import AddressRange, AddressSet
from ..model.events import Captured, Destroyed, Event, OperatorRan, Replayed

_MOST_WRITES = 4096


class Refills:
    """The replays of other graphs count too. An update in place, such as an optimiser's, is no refill."""

    def __init__(self) -> None:
        self._times = itertools.count(1)
        # By a range or a graph's number, the time of its latest write; oldest first.
        self._writes: dict[AddressRange | int, int] = {}
        self._written_by: dict[int, AddressSet] = {}
        self._ran_at: dict[int, int] = {}

    def see(self, event: Event) -> None:
        match event:
            case OperatorRan():
                for each in (each for each in event.accesses if not each.reads):
                    self._note(each.range)
            case Replayed():
                self._ran_at[event.graph.number] = self._note(event.graph.number)
            case Captured():
                self._ran_at[event.graph.number] = next(self._times)
                self._written_by[event.graph.number] = event.memory.written if event.memory else AddressSet()
            case Destroyed():
                del self._ran_at[event.graph.number], self._written_by[event.graph.number]
                self._writes.pop(event.graph.number, None)

    def _note(self, key: AddressRange | int) -> int:
        self._writes.pop(key, None)
        self._writes[key] = time = next(self._times)
        if len(self._writes) > _MOST_WRITES:
            del self._writes[next(iter(self._writes))]
        return time

    def was_written(self, graph: int, span: AddressRange) -> bool:
        return any(
            self._written_by[key].first_in(span) is not None if isinstance(key, int) else key.overlaps(span)
            for key in self._since(graph)
        )

    def by_eager_work(self, graph: int) -> AddressSet:
        return AddressSet(key for key in self._since(graph) if not isinstance(key, int))

    def _since(self, graph: int) -> list[AddressRange | int]:
        ran_at = self._ran_at.get(graph, 0)
        return list(itertools.takewhile(lambda key: self._writes[key] > ran_at, reversed(self._writes)))
