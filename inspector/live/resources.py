"""Streams to reuse, and releases that wait until they can disturb nothing."""

import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..driver import streams
from ..driver.api import NOT_READY, CudaError
from ..driver.context import Context
from . import running


class _Release(NamedTuple):
    context: Context
    after_stream: int
    action: Callable[[], None]


# A new stream for each capture would leak 33 MiB of cuBLAS workspace, and graphs that share one free each other's.
_spare_streams: dict[tuple[Context, bool], list[int]] = {}
_waiting: deque[_Release] = deque()
_flushing = threading.Lock()


def lease_stream(context: Context, blocking: bool = True) -> int:
    """The context must be current."""
    spare = _spare_streams.get((context, blocking))
    return spare.pop() if spare else streams.create(blocking)


def return_stream(context: Context, stream: int, blocking: bool = True) -> None:
    _spare_streams.setdefault((context, blocking), []).append(stream)


def release_later(context: Context, after_stream: int, action: Callable[[], None]) -> None:
    """Queue `action` for when no capture is active and the stream is idle. Safe to call from a finalizer."""
    _waiting.append(_Release(context, after_stream, action))


def flush() -> None:
    if running.is_any_capture_active() or not _flushing.acquire(blocking=False):
        return
    try:
        for _ in range(len(_waiting)):
            _try_release(_waiting.popleft())
    finally:
        _flushing.release()


def _try_release(release: _Release) -> None:
    # Handles of a destroyed context crash the driver, and its memory has gone with it.
    if release.context.is_destroyed:
        return
    with release.context.unobtrusive():
        status = streams.status(release.after_stream)
        if status == NOT_READY or streams.is_capturing(release.after_stream):
            _waiting.append(release)
            return
        try:
            release.action()
        except Exception as error:
            # After a fault every library call fails, and there is nothing left to free.
            if not status:
                warnings.warn(f"cudagraph-inspector could not release a graph: {error}", stacklevel=2)


def pause_after(waited: float) -> float:
    """How long to sleep between polls: too little to show in a timing, and never so long that Stop feels slow."""
    return min(waited / 200, 0.02) if waited > 0.002 else 0.0


def pauses_until_idle(context: Context, stream: int) -> Iterator[float]:
    """How long to sleep before each next look at the stream. Raises CudaError if its work failed."""
    start = time.perf_counter()
    while True:
        with context.current():
            status = streams.status(stream)
        if status != NOT_READY:
            break
        yield pause_after(time.perf_counter() - start)
    if status:
        raise CudaError(status)


def wait_until_idle(context: Context, stream: int, limit: float = float("inf")) -> bool:
    """Wait up to `limit` seconds for all work so far in the context. Unlike a synchronize, this can be interrupted."""
    deadline = time.perf_counter() + limit
    streams.hold_back(stream, context)
    for pause in pauses_until_idle(context, stream):
        if time.perf_counter() > deadline:
            return False
        time.sleep(pause)
    return True
