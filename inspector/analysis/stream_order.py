"""Which work on different streams is ordered by waits, and which races. Each stream has a vector clock."""

import itertools
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ..model import events
from ..model.addresses import AddressSet
from ..model.events import Event, GraphId, GraphMemory, Launch

# For each stream, the time of its latest work that is known to come first.
Clock = dict[int, int]
_MOST_PENDING = 2048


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


class StreamOrder:
    """A stream of None is the host, which all later launches follow."""

    def __init__(self) -> None:
        self._times = itertools.count(1)
        self._graphs: dict[int, GraphMemory] = {}
        self._host: Clock = {}
        self._clocks: dict[int, Clock] = {}
        self._events: dict[int, Clock] = {}
        # By stream, the latest of each kind of work, oldest first.
        self._pending: dict[int, dict[Hashable, _Pending]] = {}

    def _clock(self, stream: int | None) -> Clock:
        return self._host if stream is None else _join(self._clocks.setdefault(stream, {}), self._host)

    def see(self, event: Event) -> list[tuple[Launch, int]]:
        """The earlier work that it races with, each with an address at stake."""
        stream = event.origin.stream
        match event:
            case events.Replayed() if memory := self._graphs.get(event.graph.number):
                return self._add(event.graph.number, Footprint(memory.used, memory.written), event)
            case events.OperatorRan():
                # The CPU can only race for host memory.
                accesses = (each for each in event.accesses if stream is not None or each.on_host)
                return [race for each in accesses for race in self._add((each.range, each.writes), _of(each), event)]
            case events.EventRecorded():
                self._events[event.handle] = dict(self._clock(stream))
            case events.EventAwaited():
                _join(self._clock(stream), self._events.get(event.handle, {}))
            case events.EventDestroyed():
                self._events.pop(event.handle, None)
            case events.Synchronized():
                for each in list(self._clocks) if stream is None else [stream]:
                    _join(self._host, self._clocks.get(each, {}))
            case events.Captured() if event.memory:
                self._graphs[event.graph.number] = event.memory
            case events.Destroyed():
                self._graphs.pop(event.graph.number, None)
                for pending in self._pending.values():
                    pending.pop(event.graph.number, None)
        return []

    def name_at(self, address: int, graphs: list[GraphId]) -> str | None:
        names = (each for graph in graphs for each in self._graphs[graph.number].names)
        return next((name for span, name in names if span.holds(address)), None)

    def _add(self, key: Hashable, footprint: Footprint, launch: Launch) -> list[tuple[Launch, int]]:
        """Work of one `key` has one footprint."""
        stream = launch.origin.stream
        clock = self._clock(stream)
        races = list(self._races(clock, key, footprint, isinstance(launch, events.Replayed)))
        if stream is not None:
            clock[stream], pending = next(self._times), self._pending.setdefault(stream, {})
            pending.pop(key, None)
            pending[key] = _Pending(clock[stream], footprint, launch)
            if len(pending) > _MOST_PENDING:
                del pending[next(iter(pending))]
        return races

    def _races(
        self, clock: Clock, key: Hashable, footprint: Footprint, is_replay: bool
    ) -> Iterator[tuple[Launch, int]]:
        for stream, pending in self._pending.items():
            for other, earlier in reversed(pending.items()):
                if earlier.time <= clock.get(stream, 0):
                    break
                # CUDA orders the launches of one graph itself, and two operators are no business of a graph's.
                is_ours = other != key and (is_replay or isinstance(earlier.launch, events.Replayed))
                if is_ours and (address := footprint.conflict_with(earlier.footprint)):
                    yield earlier.launch, address


def _of(access: events.Access) -> Footprint:
    span = AddressSet([access.range])
    return Footprint(span, span if access.writes else AddressSet())


def _join(clock: Clock, other: Clock) -> Clock:
    for stream, time in list(other.items()):
        clock[stream] = max(clock.get(stream, 0), time)
    return clock
