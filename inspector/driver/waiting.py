"""Waiting for a stream by polling, which unlike a synchronize can be interrupted."""

import math
import time
from collections.abc import Iterator

from ..interrupts import interruptible
from . import streams
from .api import NOT_READY, CudaError
from .context import Context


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


def wait_until_idle(context: Context, stream: int, limit: float = math.inf) -> bool:
    """Wait up to `limit` seconds for all work so far in the context."""
    deadline = time.perf_counter() + limit
    streams.hold_back(stream, context)
    for pause in pauses_until_idle(context, stream):
        if time.perf_counter() > deadline:
            return False
        interruptible(time.sleep, pause)
    return True
