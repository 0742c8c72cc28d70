"""Track the captures in progress in this process, which waiting for the GPU or freeing memory would break."""

import contextlib
import gc
from collections.abc import Iterator

from .. import integrations
from ..driver import streams
from ..errors import InspectorError

# One entry for each capture in progress, True if it is the inspector's own.
_announced: list[bool] = []


@contextlib.contextmanager
def announced(is_ours: bool = True) -> Iterator[None]:
    """Count a capture that the inspector runs or observes as in progress during the block."""
    _announced.append(is_ours)
    try:
        yield
    finally:
        _announced.remove(is_ours)


@contextlib.contextmanager
def no_garbage_collection() -> Iterator[None]:
    """Disable garbage collection, since a finalizer that frees GPU memory would break the capture on a random line."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def in_progress() -> bool:
    """Tell whether a capture is running: an announced one, or one on a blocking stream or a library's stream.

    The driver cannot list captures, so one on a non-blocking stream of the user's own stays unknown.
    """
    if _announced or streams.is_any_blocking_stream_capturing():
        return True
    return any(streams.is_capturing(stream) for library in integrations.loaded() for stream in library.streams_in_use())


def refuse_during_user_capture(action: str) -> None:
    """Raise if the user's own capture is running.

    The inspector's captures in other threads are safe from each other.
    """
    if not any(_announced) and in_progress():
        raise InspectorError(
            f"{action} is refused, because your own capture is running and it would break that. Do it afterwards."
        )
