"""Run long work a slice at a time on the notebook's loop, with progress, until it ends or is stopped."""

import time
from collections.abc import Callable, Generator
from typing import Any

from .. import interrupts
from ..errors import ReplayError
from .panel import Panel

_SLICE_SECONDS = 0.02
_PROGRESS_SECONDS = 0.2
_SEEMS_HUNG_SECONDS = 5
_STILL_RUNNING = "Stopping ends only the wait: if a kernel hangs on the GPU, restart the notebook kernel."


class Runner:
    """Runs one job at a time for a panel, and calls `afterwards` however the job ends."""

    def __init__(self, panel: Panel, afterwards: Callable[[], None]) -> None:
        self._panel, self._afterwards = panel, afterwards
        self._work: Generator[float, None, Any] | None = None
        self._stop_requested = False

    def stop(self) -> None:
        self._stop_requested = True

    @property
    def is_running(self) -> bool:
        return self._work is not None

    def start(
        self, work: Generator[float, None, Any], where: Callable[[bool], str], done: Callable[[Any], None]
    ) -> None:
        """Start a job. `where(has_stopped)` describes its progress, and `done` receives its result."""
        panel = self._panel
        self._work = work
        self._where = where
        self._done = done
        self._stop_requested = False
        self._began = self._told_at = time.perf_counter()
        panel.say("Running…", "busy")
        panel.draw()

        def step() -> float | None:
            pause = panel.guarded(self._advance) if self._work is work else None
            if pause is None and self._work is work:
                self.end()
            return pause

        # Yield only if cell runs are reported: an unreported cell would see the user's state half changed.
        panel.dispatcher.repeat(step, yields=panel.follows_cells)

    def end(self) -> None:
        """End the job by closing its generator, which lets it restore what it changed."""
        if work := self._work:
            self._panel.guarded(interrupts.deferred()(work.close))
            self._work = None
            self._panel.guarded(self._afterwards)

    @interrupts.deferred()
    def _advance(self) -> float | None:
        assert self._work
        slice_ends = time.perf_counter() + _SLICE_SECONDS
        while not self._stop_requested:
            try:
                pause = next(self._work)
            except StopIteration as finished:
                self._done(finished.value)
                return None
            except ReplayError as error:
                self._panel.select(error.node)
                raise
            now = time.perf_counter()
            if now - self._told_at > _PROGRESS_SECONDS:
                self._told_at = now
                hung = f" {_STILL_RUNNING}" if now - self._began > _SEEMS_HUNG_SECONDS else ""
                self._panel.say(f"Running for {now - self._began:.0f} s, {self._where(False)}.{hung}", "busy")
            if now + pause > slice_ends:
                return pause
            time.sleep(pause)
        self._panel.say(f"Stopped {self._where(True)}. {_STILL_RUNNING}", "warning")
        return None
