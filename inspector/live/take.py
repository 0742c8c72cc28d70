"""One run of the program inside a stream capture, which is ended whatever happens."""

import contextlib
import gc
import sys
import threading
from collections.abc import Iterator
from typing import Any

from ..driver import graphs, streams
from ..driver.api import CudaError
from ..driver.walk import Walk
from ..errors import CaptureError
from ..frameworks.session import Observations
from . import running, tracing
from .lines import LineTracker
from .placement import Placement
from .program import Program


class Take:
    """After `run`, `graph` is the captured graph if all went well. `walk` has the nodes even if it did not."""

    lines: LineTracker

    def __init__(
        self, program: Program, placement: Placement, mode: str, seen: Observations, generators: list[Any]
    ) -> None:
        self._program, self._placement, self._seen, self._generators = program, placement, seen, generators
        self._stream, self._origin = placement.stream, placement.origin
        self.mode = mode
        self.output: Any = None
        self.error: BaseException | None = None
        self.end_code: int | None = None
        self.graph: int | None = None
        self.walk: Walk | None = None
        self.unjoined: set[int] = set()

    def run(self) -> None:
        with running.capture(), _no_garbage_collection():
            try:
                self._run_captured(self._begin())
            finally:
                self._end()
        if self.graph is not None:
            self.walk = Walk(self.graph)

    def _begin(self) -> int:
        if not any(each.begin(self._origin, self.mode, self._generators) for each in self._placement.sessions):
            streams.begin_capture(self._origin, self.mode)
        if self._origin != self._stream:
            streams.follow(self._stream, self._origin)
        state = streams.capture_state(self._stream)
        if state is None:
            raise CaptureError("Another thread broke the capture as it began. Pause that thread and try again.")
        return state.graph

    def _run_captured(self, graph: int) -> None:
        self.lines = LineTracker(self._program, self._stream, graph)
        with contextlib.ExitStack() as stack:
            for session in self._placement.sessions:
                stack.enter_context(session.recording(self._seen))
            stack.enter_context(_noting_new_threads(self.lines.threads))
            try:
                with tracing.listening(self.lines):
                    self.output = self._program.call()
            except BaseException as error:
                self.error = error
        self.lines.finish_line()
        if state := streams.capture_state(self._stream):
            self.unjoined = graphs.leaves(graph) - set(state.frontier)
        # Ending a failed capture destroys its graph, so this is the last chance to read it.
        is_doomed = self.unjoined or self.error or self.lines.broken
        if is_doomed and streams.is_capturing(self._stream) and not isinstance(self.error, KeyboardInterrupt):
            self.walk = Walk(graph)

    def _end(self) -> None:
        if self._origin != self._stream and streams.is_recording(self._stream):
            # If this fails, so does ending the capture, which then says why.
            with contextlib.suppress(CudaError):
                streams.follow(self._origin, self._stream)
        try:
            self.graph = streams.end_capture(self._origin)
        except CudaError as error:
            self.end_code = error.code
        if self.graph is not None and self.error:
            graphs.destroy(self.graph)
            self.graph = None
        try:
            for session in self._placement.sessions:
                session.end(self._origin, lambda: streams.begin_capture(self._origin, "relaxed"))
        finally:
            if streams.is_capturing(self._origin):
                with contextlib.suppress(CudaError):
                    graphs.destroy(streams.end_capture(self._origin))


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A finalizer that frees GPU memory would break the capture from a line that has nothing to do with it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _noting_new_threads(names: set[str]) -> Iterator[None]:
    """A thread that breaks the capture may have ended by the time that this is noticed."""
    previous = threading.gettrace()

    def note(*event: Any) -> None:
        names.add(threading.current_thread().name)
        sys.settrace(previous)

    threading.settrace(note)
    try:
        yield
    finally:
        threading.settrace(previous)
