"""Waits for a stream by polling, which unlike a synchronize can be interrupted."""

import math
import time
from collections.abc import Iterator

from ..interrupts import interruptible
from . import streams
from .api import NOT_READY, CudaError
from .context import Context


def pause_after(waited: float) -> float:
    """Return the seconds to sleep between polls: too few to skew a timing or to make Stop feel slow."""
    return min(waited / 200, 0.02) if waited > 0.002 else 0.0


def pauses_until_idle(context: Context, stream: int) -> Iterator[float]:
    """Poll the stream until it is idle, and yield each time to sleep. Raise CudaError if its work failed."""
    start = time.perf_counter()
    while True:
        with context.current():
            status = streams.status(stream)
        if status != NOT_READY:
            break
        yield pause_after(time.perf_counter() - start)
    if status:
        raise CudaError(status)


def wait_until_idle(context: Context, stream: int, limit: float = math.inf) -> bool:
    """Wait up to `limit` seconds for all work so far in the context. Return False on a timeout."""
    deadline = time.perf_counter() + limit
    streams.wait_for_context(stream, context)
    for pause in pauses_until_idle(context, stream):
        if time.perf_counter() > deadline:
            return False
        interruptible(time.sleep, pause)
    return True
