"""The base class for what a library does around a capture of ours, and while that graph lives."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any

from .observations import Observations

PoolId = Hashable


class CaptureSetup:
    """One library's part in one capture: its stream, its private pool and its generators.

    The methods are in the order of their calls. Each does nothing unless a library needs it to.
    """

    # The private pool that the capture allocates from.
    pool: PoolId | None = None
    # True if `begin` uses the default stream, which it cannot once a blocking stream is part of the capture.
    begins_with_default_stream = False

    def on_stream(self, handle: int) -> contextlib.AbstractContextManager[Any]:
        """Send the library's work to our stream: for warm-ups, the capture, eager runs and launches."""
        return contextlib.nullcontext()

    def detached(self, value: object) -> object:
        """Return a substitute for a value that the cell will replace, if the old value would break the capture."""
        return value

    def forget_stream(self, stream: int) -> None:
        """Drop the workspaces that earlier work left with this stream of ours, so that the graph gets its own."""

    def prepare(self, stream: int, end_capture: Callable[[], None]) -> None:
        """Begin a throwaway capture on the cell's stream, if the library needs one. `end_capture` discards it."""

    def begin(self, stream: int, mode: str, generators: list[Any]) -> bool:
        """Begin the capture and return True, if the library has to do that itself. `generators` are the user's."""
        return False

    def allocating(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context, around the captured code, that sends allocations to the private pool."""
        return contextlib.nullcontext()

    def end(self, stream: int, begin_empty_capture: Callable[[], None]) -> None:
        """Clean up after the driver has ended the capture, whether or not it succeeded."""

    def hide_unwritten_state(self, seen: Observations) -> None:
        """Take state that only a launch initialises out of the user's way until then."""

    def before_launch(self) -> None:
        """Prepare for a launch. The caller has entered `on_stream`."""

    def release(self) -> None:
        """Release the pool and everything else kept for the graph, which is gone."""
