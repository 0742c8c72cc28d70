"""Lease and reuse streams.

A new stream for each capture would leak 33 MiB of cuBLAS workspace, and graphs that share one free each other's.
"""

from ..driver import streams
from ..driver.context import Context

_spare: dict[tuple[Context, bool], list[int]] = {}


def lease(context: Context, blocking: bool = True) -> int:
    """Return a spare stream, or a new one. The context must be current."""
    spare = _spare.get((context, blocking))
    return spare.pop() if spare else streams.create(blocking)


def give_back(context: Context, stream: int, blocking: bool = True) -> None:
    _spare.setdefault((context, blocking), []).append(stream)
