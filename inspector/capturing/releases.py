"""Defer releasing resources until that can disturb no capture and no running work."""

import threading
import warnings
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from ..driver import streams
from ..driver.api import NOT_READY
from ..driver.context import Context
from . import captures


class _PendingRelease(NamedTuple):
    context: Context
    after_stream: int | None
    action: Callable[[], None]


_waiting: deque[_PendingRelease] = deque()
_flushing = threading.Lock()


def release_later(context: Context, after_stream: int | None, action: Callable[[], None]) -> None:
    """Queue `action` for when no capture is active and the stream is idle. Safe to call from a finalizer."""
    _waiting.append(_PendingRelease(context, after_stream, action))


def release_soon(context: Context, action: Callable[[], None]) -> None:
    """Run `action` now, or queue it if a capture is active. This runs no other release, so finalizers may call it."""
    release = _PendingRelease(context, None, action)
    if captures.in_progress():
        _waiting.append(release)
    else:
        _try_release(release)


def flush() -> None:
    if not _waiting or captures.in_progress() or not _flushing.acquire(blocking=False):
        return
    try:
        for _ in range(len(_waiting)):
            _try_release(_waiting.popleft())
    finally:
        _flushing.release()


def _try_release(release: _PendingRelease) -> None:
    # Handles of a destroyed context crash the driver, and its memory has gone with it.
    if release.context.is_destroyed:
        return
    with release.context.relaxed_capture_mode():
        stream = release.after_stream
        status = 0 if stream is None else streams.status(stream)
        if status == NOT_READY or (stream is not None and streams.is_capturing(stream)):
            _waiting.append(release)
            return
        try:
            release.action()
        except Exception as error:
            # After a fault every library call fails, and there is nothing left to free.
            if not status:
                warnings.warn(f"cudagraph-inspector could not release a graph: {error}", stacklevel=2)
