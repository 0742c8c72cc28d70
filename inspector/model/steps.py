"""A run as the stretches from one replay to the next, and what each capture allocated. Both are plain counts."""

from dataclasses import dataclass, field
from typing import NamedTuple

from .location import Location

KERNEL, COPY, WAIT = range(3)
# A file, a line and a function; or None for a thread with none of the user's code.
Line = tuple[str, int, str] | None


class UnchangedCopy(NamedTuple):
    """A copy into a graph's input of what was copied there last time. A compiler made it if it `is_managed`."""

    name: str
    place: Location | None
    nbytes: int
    is_managed: bool


@dataclass(slots=True, eq=False)
class Stretch:
    """A replay and the eager work up to the next. `graph` is None for a compiled call that ran with no graph."""

    graph: int | None
    place: Location | None = None
    # What was copied into its inputs since the last replay, and the share of them that this refilled.
    copies: int = 0
    copied_bytes: int = 0
    filled: float | None = None
    unchanged: tuple[UnchangedCopy, ...] = ()
    # By line, the counts of KERNEL, COPY and WAIT.
    lines: dict[Line, list[int]] = field(default_factory=dict)
    # Whether something was captured or warmed up in it.
    is_setup: bool = False
    # If it was timed on a GPU: in the graph, and from there to the next replay.
    seconds: tuple[float, float] | None = None


class Allocation(NamedTuple):
    """A block that a capture took from its pool. It was given back before allocation `freed_before`, if at all.

    A `record_stream` call at `recorded_at` keeps the block from being used again until the capture ends.
    """

    nbytes: int
    freed_before: int | None
    recorded_at: Location | None = None
