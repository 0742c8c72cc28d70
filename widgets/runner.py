"""Run long work a slice at a time on the notebook's loop, with progress and a Stop button."""

import time
from collections.abc import Callable, Generator
from typing import Any

import ipywidgets as widgets

from .. import interrupts
from ..errors import ReplayError
from .panel import Panel
from .parts import set_visible

_SLICE_SECONDS, _PROGRESS_SECONDS, _SEEMS_HUNG_SECONDS = 0.02, 0.2, 5
_STILL_RUNNING = "Stopping ends only the wait: if a kernel hangs on the GPU, restart the notebook kernel."


class Runner:
    """One job at a time. `buttons` are disabled while it runs, and `afterwards` is called however it ends."""

    def __init__(self, panel: Panel, afterwards: Callable[[], None]) -> None:
        self._panel, self._afterwards = panel, afterwards
        self._work: Generator[float, None, Any] | None = None
        self._stop_requested = False
        self.buttons: list[widgets.Button] = []
        self.stop_button = widgets.Button(description="Stop", button_style="danger", layout={"display": "none"})
        self.stop_button.add_class("cgi-stop")
        # Not through the loop, which may be the very thing that is busy.
        self.stop_button.on_click(lambda _: self.stop())

    def stop(self) -> None:
        self._stop_requested = True

    @property
    def is_running(self) -> bool:
        return self._work is not None

    def start(
        self, work: Generator[float, None, Any], where: Callable[[bool], str], done: Callable[[Any], None]
    ) -> None:
        """`where` says how far the work has got, and is told whether it has stopped. `done` gets its result."""
        if self._work:
            return
        self._work, self._where, self._done, self._stop_requested = work, where, done, False
        self._began = self._told_at = time.perf_counter()
        self._show_running(True)
        self._panel.say("Running…", "busy")

        def step() -> float | None:
            pause = self._panel.guarded(self._advance) if self._work is work else None
            if pause is None and self._work is work:
                self.end()
            return pause

        self._panel.home.repeat(step)

    def end(self) -> None:
        """Closing the work lets it put back whatever it had changed."""
        if work := self._work:
            self._panel.guarded(interrupts.deferred()(work.close))
            self._work = None
            self._show_running(False)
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
                self._told_at, hung = now, f" {_STILL_RUNNING}" if now - self._began > _SEEMS_HUNG_SECONDS else ""
                self._panel.say(f"Running for {now - self._began:.0f} s, {self._where(False)}.{hung}", "busy")
            if now + pause > slice_ends:
                return pause
            time.sleep(pause)
        self._panel.say(f"Stopped {self._where(True)}. {_STILL_RUNNING}", "warning")
        return None

    def _show_running(self, running: bool) -> None:
        set_visible(self.stop_button, running)
        for button in self.buttons:
            button.disabled = running
