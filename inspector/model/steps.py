"""A run as the intervals from one replay to the next, and the allocations of each capture."""

from dataclasses import dataclass, field
from typing import NamedTuple

from .location import Location

KERNEL, COPY, WAIT = range(3)
# A line is a file, line number and function, or None for a thread that runs none of the user's code.
Line = tuple[str, int, str] | None


class UnchangedCopy(NamedTuple):
    """A copy into a graph's input of the same data as last time. `is_managed` means that a compiler made the copy."""

    name: str
    place: Location | None
    nbytes: int
    is_managed: bool


@dataclass(slots=True, eq=False)
class ReplayInterval:
    """A replay and the eager work up to the next. `graph` is None for a compiled call that ran with no graph."""

    graph: int | None
    place: Location | None = None
    # These describe the copies into the graph's inputs since the last replay. `filled` is the share that was refilled.
    copies: int = 0
    copied_bytes: int = 0
    filled: float | None = None
    unchanged: tuple[UnchangedCopy, ...] = ()
    # This maps each line to its counts, indexed by KERNEL, COPY and WAIT.
    lines: dict[Line, list[int]] = field(default_factory=dict)
    # This is True if anything was captured or warmed up in the interval.
    is_setup: bool = False
    # If timed on a GPU, these are the seconds in the graph, and from its end to the next replay.
    seconds: tuple[float, float] | None = None


class PoolAllocation(NamedTuple):
    """A block that a capture took from its pool. It was freed before allocation number `freed_before`, if at all.

    A `record_stream` call at `recorded_at` keeps the block from being reused until the capture ends.
    """

    nbytes: int
    freed_before: int | None
    recorded_at: Location | None = None
