"""Which work on different streams is ordered by waits, and which races. Each stream has a vector clock."""

import itertools
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ..model.addresses import AddressSet
from ..model.facts import Work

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
    work: Work
    is_replay: bool


class StreamOrder:
    """A stream of None is the host, which all later launches follow."""

    def __init__(self) -> None:
        self._times = itertools.count(1)
        self._host: Clock = {}
        self._clocks: dict[int, Clock] = {}
        self._events: dict[int, Clock] = {}
        # By stream, the latest of each kind of work, oldest first.
        self._pending: dict[int, dict[Hashable, _Pending]] = {}

    def _clock(self, stream: int | None) -> Clock:
        return self._host if stream is None else _join(self._clocks.setdefault(stream, {}), self._host)

    def event_recorded(self, event: int, stream: int) -> None:
        self._events[event] = dict(self._clock(stream))

    def event_awaited(self, event: int, stream: int | None = None) -> None:
        _join(self._clock(stream), self._events.get(event, {}))

    def event_deleted(self, event: int) -> None:
        self._events.pop(event, None)

    def synchronized(self, stream: int | None = None) -> None:
        for each in list(self._clocks) if stream is None else [stream]:
            _join(self._host, self._clocks.get(each, {}))

    def forget(self, key: Hashable) -> None:
        for pending in self._pending.values():
            pending.pop(key, None)

    def add(self, key: Hashable, footprint: Footprint, work: Work, is_replay: bool) -> list[tuple[Work, int]]:
        """The earlier work that it races with, each with an address at stake. Work of one `key` has one footprint."""
        clock = self._clock(work.stream)
        races = list(self._races(clock, key, footprint, is_replay))
        if work.stream is not None:
            clock[work.stream], pending = next(self._times), self._pending.setdefault(work.stream, {})
            pending.pop(key, None)
            pending[key] = _Pending(clock[work.stream], footprint, work, is_replay)
            if len(pending) > _MOST_PENDING:
                del pending[next(iter(pending))]
        return races

    def _races(self, clock: Clock, key: Hashable, footprint: Footprint, is_replay: bool) -> Iterator[tuple[Work, int]]:
        for stream, pending in self._pending.items():
            for other, earlier in reversed(pending.items()):
                if earlier.time <= clock.get(stream, 0):
                    break
                # CUDA orders the launches of one graph itself, and two operators are no business of a graph's.
                is_ours = other != key and (is_replay or earlier.is_replay)
                if is_ours and (address := footprint.conflict_with(earlier.footprint)):
                    yield earlier.work, address


def _join(clock: Clock, other: Clock) -> Clock:
    for stream, time in list(other.items()):
        clock[stream] = max(clock.get(stream, 0), time)
    return clock
