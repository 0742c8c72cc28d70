"""The captures in progress in this process. Waiting for the GPU or freeing memory would break them."""

import contextlib
import gc
from collections.abc import Iterator

from .. import integrations
from ..driver import streams
from ..errors import InspectorError

# For each, whether it is the inspector's own.
_announced: list[bool] = []


@contextlib.contextmanager
def announced(is_ours: bool = True) -> Iterator[None]:
    """Around a capture that the inspector runs or observes."""
    _announced.append(is_ours)
    try:
        yield
    finally:
        _announced.remove(is_ours)


@contextlib.contextmanager
def no_garbage_collection() -> Iterator[None]:
    """A finalizer that frees GPU memory would break the capture from a line that has nothing to do with it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def in_progress() -> bool:
    """Besides announced ones, this sees a capture on any blocking stream or on a stream that a library has in use.

    The driver cannot list captures, so one on a non-blocking stream of the user's own stays unknown.
    """
    if _announced or streams.is_any_blocking_stream_capturing():
        return True
    return any(streams.is_capturing(stream) for library in integrations.loaded() for stream in library.streams_in_use())


def refuse_during_users_own(action: str) -> None:
    """Captures of the inspector's in other threads are safe from each other."""
    if not any(_announced) and in_progress():
        raise InspectorError(
            f"{action} is refused, because your own capture is running and it would break that. Do it afterwards."
        )
