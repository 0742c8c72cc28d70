"""Finds races between streams. Each stream has a vector clock, which event waits and synchronizes advance."""

import itertools
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from . import events
from .addresses import AddressSet
from .events import Event, GraphHistory, Launch

# A clock maps each stream to the time of its latest work that is known to have finished first.
Clock = dict[int, int]


class Footprint(NamedTuple):
    """The memory that some work uses, and the part of it that it writes."""

    used: AddressSet
    written: AddressSet

    def conflict_with(self, other: "Footprint") -> int | None:
        return self.written.first_shared(other.used) or self.used.first_shared(other.written)


class _Pending(NamedTuple):
    time: int
    footprint: Footprint
    launch: Launch


class StreamClocks:
    """The vector clocks of all streams. The stream None is the host, which all later launches follow."""

    def __init__(self, graphs: Mapping[int, GraphHistory]) -> None:
        self._times = itertools.count(1)
        self._graphs = graphs
        self._host: Clock = {}
        self._clocks: dict[int, Clock] = {}
        self._events: dict[int, Clock] = {}
        # For each stream, this has the latest work with each footprint key, oldest first.
        self._pending: dict[int, dict[Hashable, _Pending]] = {}

    def _clock(self, stream: int | None) -> Clock:
        return self._host if stream is None else _join(self._clocks.setdefault(stream, {}), self._host)

    def _graph_of(self, event: Event) -> GraphHistory | None:
        return self._graphs.get(event.graph.number) if type(event) is events.Replayed else None

    def _after_waits(self, clock: Clock, graph: GraphHistory) -> Clock:
        """Advance the clock past the graph's event waits.

        A graph's wait nodes count as coming before all its work, and its record nodes as coming after it.
        """
        for handle in graph.awaited:
            _join(clock, self._events.get(handle, {}))
        return clock

    def _footprints(self, event: Event) -> Iterator[tuple[Hashable, Footprint]]:
        """Yield the event's footprints, each with a key. Equal keys mean equal footprints."""
        if type(event) is events.Replayed and (graph := self._graphs.get(event.graph.number)) and graph.memory:
            yield event.graph.number, Footprint(graph.memory.used, graph.memory.written)
        elif type(event) is events.OperatorRan:
            for access in event.accesses:
                # The CPU can only race for host memory.
                if event.origin.stream is not None or access.on_host:
                    yield (access.range, access.writes), _of(access)

    def races_of(self, event: Launch) -> list[tuple[Launch, int]]:
        """Return the earlier launches that the event would race with, each with a conflicting address."""
        # A write with no name is to memory that feeds a graph.
        stream, has_graph = event.origin.stream, not (isinstance(event, events.OperatorRan) and event.name)
        if all(other == stream or not pending for other, pending in self._pending.items()):
            return []
        clock = self._clock(stream)
        if (graph := self._graph_of(event)) and graph.awaited:
            clock = self._after_waits(dict(clock), graph)
        return [race for key, used in self._footprints(event) for race in self._races(clock, key, used, has_graph)]

    def see(self, event: Event) -> None:
        stream = event.origin.stream
        match event:
            case events.Replayed() | events.OperatorRan() if stream is not None:
                time = self._clocks.setdefault(stream, {})[stream] = next(self._times)
                pending = self._pending.setdefault(stream, {})
                for key, footprint in self._footprints(event):
                    pending.pop(key, None)
                    pending[key] = _Pending(time, footprint, event)
                if graph := self._graph_of(event):
                    self._after_waits(self._clocks[stream], graph)
                    for handle in graph.recorded:
                        self._events[handle] = dict(self._clock(stream))
            case events.EventRecorded():
                self._events[event.handle] = dict(self._clock(stream))
            case events.EventAwaited():
                _join(self._clock(stream), self._events.get(event.handle, {}))
            case events.Synchronized():
                for finished in list(self._clocks) if stream is None else [stream]:
                    _join(self._host, self._clocks.get(finished, {}))
                    self._pending.pop(finished, None)
            case events.Destroyed():
                for pending in self._pending.values():
                    pending.pop(event.graph.number, None)

    def _races(
        self, clock: Clock, key: Hashable, footprint: Footprint, has_graph: bool
    ) -> Iterator[tuple[Launch, int]]:
        for stream, pending in self._pending.items():
            for other, earlier in reversed(pending.items()):
                if earlier.time <= clock.get(stream, 0):
                    break
                # CUDA orders the launches of one graph itself, and a race between two eager operators involves no
                # graph.
                is_ours = other != key and (has_graph or isinstance(earlier.launch, events.Replayed))
                if is_ours and (address := footprint.conflict_with(earlier.footprint)):
                    yield earlier.launch, address


def _of(access: events.Access) -> Footprint:
    span = AddressSet([access.range])
    return Footprint(span, span if access.writes else AddressSet())


def _join(clock: Clock, other: Clock) -> Clock:
    for stream, time in list(other.items()):
        clock[stream] = max(clock.get(stream, 0), time)
    return clock
