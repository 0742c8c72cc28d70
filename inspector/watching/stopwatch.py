"""Time a few steps on the GPU with CUDA events around each replay, without ever waiting.

Eager kernels are not timed one by one: two events add 6 µs, which is twice what a usual kernel takes.
"""

import contextlib
from dataclasses import dataclass

from ..capturing import captures
from ..driver.api import CudaError
from ..driver.streams import TimedEvent
from ..model.steps import ReplayInterval

_FEWEST_STRETCHES, _MOST_EVENTS = 4, 16_384


@dataclass
class _Lap:
    stretch: ReplayInterval
    start: TimedEvent
    graph_done: TimedEvent | None = None


class Stopwatch:
    """A timer for one stream, which gives up when a replay goes to another, since the times would then overlap."""

    def __init__(self, stream: int, graphs: int) -> None:
        self._stream, self._stretches = stream, max(2 * graphs, _FEWEST_STRETCHES)
        self._events: list[TimedEvent] = []
        self._laps: list[_Lap] = []
        self._is_abandoned = False

    def abandon(self) -> None:
        self._is_abandoned = True

    def _mark(self, stream: int | None) -> TimedEvent | None:
        self._is_abandoned |= stream != self._stream or len(self._events) > _MOST_EVENTS or captures.in_progress()
        if not self._is_abandoned:
            try:
                self._events.append(event := TimedEvent())
                event.record(self._stream)
                return event
            except CudaError:
                self.abandon()
        return None

    def replaying(self, stretch: ReplayInterval, stream: int | None) -> bool:
        """Mark a replay's start, and tell whether timing continues. The last mark only ends the previous lap."""
        if start := self._mark(stream):
            self._laps.append(_Lap(stretch, start))
        return not self._is_abandoned and len(self._laps) <= self._stretches

    def replayed(self) -> None:
        if self._laps and not self._laps[-1].graph_done:
            self._laps[-1].graph_done = self._mark(self._stream)

    def read(self) -> bool:
        """Store the times in their intervals, or return False if they are not ready."""
        if captures.in_progress():
            return False
        with contextlib.suppress(CudaError):
            if self._events and not self._events[-1].is_done():
                return False
            for lap, following in zip(self._laps, self._laps[1:], strict=False):
                if lap.graph_done:
                    in_graph = lap.graph_done.seconds_since(lap.start)
                    lap.stretch.seconds = in_graph, following.start.seconds_since(lap.graph_done)
        while self._events:
            self._events.pop().destroy()
        return True
