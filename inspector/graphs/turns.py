"""Let one replay or debugging tool run at a time, since a tool's restore would undo the others' work."""

import threading
from collections.abc import Generator
from typing import TypeVar

from ..errors import ReplayError

T = TypeVar("T")

_POLL_SECONDS = 0.005
# The key "now" holds the running thread's id and task. `setdefault` takes the turn atomically.
_turn: dict[str, tuple[int, str]] = {}


def in_turn(what: str, work: Generator[float, None, T]) -> Generator[float, None, T]:
    """Run `work` after any other thread's work ends. Raise if this thread is busy, which would deadlock."""
    __tracebackhide__ = True
    mine = (threading.get_ident(), what)
    while (current := _turn.setdefault("now", mine)) is not mine:
        if current[0] == mine[0]:
            raise ReplayError(
                f"Nothing ran, because {current[1]} is still running. Wait for it, or press Stop in its panel."
            )
        yield _POLL_SECONDS
    try:
        return (yield from work)
    finally:
        del _turn["now"]
