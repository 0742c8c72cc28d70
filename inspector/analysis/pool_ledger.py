"""Whose values are in the shared pools' memory, after the events so far."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..model.addresses import AddressRange
from ..model.events import (
    Access,
    Captured,
    Destroyed,
    Event,
    GraphId,
    GraphMemory,
    OperatorRan,
    PoolValue,
    Replayed,
    ReplayRequested,
)

_MOST_VALUES = 100_000
_ACTIVATIONS = PoolValue(-1, "", "what was saved for the backward pass", AddressRange(0, 0))


class Overwrite(NamedTuple):
    """A value that `writer` had written was overwritten by a replay: another graph's, or else its own next."""

    value: PoolValue
    writer: GraphId
    overwriter: Replayed
    read: Access | None = None
    given_by: Replayed | None = None


@dataclass(eq=False)
class _Graph:
    id: GraphId
    memory: GraphMemory
    last_replay: Replayed | None = None
    replayed_at: int = 0


@dataclass(eq=False)
class _Value:
    value: PoolValue
    producer: _Graph
    refilled_at: int = 0
    # The other graphs that have memory of their own there, of the first `compared` in the pool.
    rivals: list[_Graph] = field(default_factory=list)
    compared: int = 0


class PoolLedger:
    """Neither a capture nor a replay costs more for there being many, since a value is judged only when it is read."""

    def __init__(self) -> None:
        self._times = itertools.count(1)
        self._graphs: dict[int, _Graph] = {}
        self._pools: dict[object, list[_Graph]] = {}
        self._values: dict[int, _Value] = {}

    def see(self, event: Event) -> list[Overwrite]:
        """The values that it reads, and that have been overwritten."""
        match event:
            case OperatorRan():
                used = [each for each in event.accesses if each.value is not None]
                found = [overwrite for each in used if each.reads for overwrite in self._spoiled_for(each)]
                self._refill(each.value for each in used if not each.reads)
                return found
            case ReplayRequested() if graph := self._graphs.get(event.graph.number):
                return self._spoiled(graph.memory.reads) or self._outdated(event.continues, _ACTIVATIONS)
            case Replayed() if graph := self._graphs.get(event.graph.number):
                graph.id, graph.replayed_at, graph.last_replay = event.graph, next(self._times), event
                self._refill(graph.memory.overwrites)
            case Captured(memory=GraphMemory() as memory):
                self._graphs[event.graph.number] = graph = _Graph(event.graph, memory)
                self._pools.setdefault(memory.pool, []).append(graph)
                self._values |= {each.number: _Value(each, graph) for each in memory.leaves}
            case Destroyed() if graph := self._graphs.pop(event.graph.number, None):
                self._remove(graph)
        return []

    def _remove(self, graph: _Graph) -> None:
        """What it has overwritten stays overwritten, and its own values stay for as long as their pool has a graph."""
        pool = self._pools[graph.memory.pool]
        values = [each for each in self._values.values() if each.producer.memory.pool == graph.memory.pool]
        place = pool.index(graph)
        for value in values:
            value.rivals += [graph] if value.compared <= place and _is_rival(graph, value) else []
            value.compared -= value.compared > place
        pool.remove(graph)
        if not pool:
            del self._pools[graph.memory.pool]
        stale = [each.value.number for each in values if not pool] + list(self._values)[:-_MOST_VALUES]
        for number in stale:
            self._values.pop(number, None)

    def _known(self, numbers: Iterable[int | None]) -> list[_Value]:
        return [self._values[each] for each in numbers if each in self._values]

    def _refill(self, numbers: Iterable[int | None]) -> None:
        for value in self._known(numbers):
            value.refilled_at = next(self._times)

    def _spoiled_for(self, access: Access) -> list[Overwrite]:
        values = self._known([access.value])
        own = [
            each.value for each in values if access.given_by and each.producer.id.number == access.given_by.graph.number
        ]
        found = (self._outdated(access.given_by, own[0]) if own else []) or self._spoiled([access.value])
        return [each._replace(read=access) for each in found]

    def _outdated(self, replay: Replayed | None, value: PoolValue) -> list[Overwrite]:
        """Whether the graph has been replayed since."""
        graph = self._graphs.get(replay.graph.number) if replay else None
        if replay and graph and graph.last_replay and graph.last_replay.count > replay.count:
            return [Overwrite(value, graph.id, graph.last_replay, given_by=replay)]
        return []

    def _spoiled(self, numbers: Iterable[int | None]) -> list[Overwrite]:
        found = []
        for value in self._known(numbers):
            pool, producer = self._pools[value.producer.memory.pool], value.producer
            value.rivals += [each for each in pool[value.compared :] if _is_rival(each, value)]
            value.compared = len(pool)
            rival = max(value.rivals, key=lambda each: each.replayed_at, default=producer)
            if rival.last_replay and 0 < max(producer.replayed_at, value.refilled_at) < rival.replayed_at:
                found.append(Overwrite(value.value, producer.id, rival.last_replay))
        return found


def _is_rival(graph: _Graph, value: _Value) -> bool:
    return graph is not value.producer and graph.memory.own.first_in(value.value.range) is not None
