"""One replay or debugging tool runs at a time in a process, since a tool puts back what the others have done."""

import threading
from collections.abc import Generator
from typing import TypeVar

from ..errors import ReplayError

T = TypeVar("T")

_POLL_SECONDS = 0.005
# The thread whose turn it is, and what it is doing.
_turn: dict[str, tuple[int, str]] = {}


def in_turn(what: str, work: Generator[float, None, T]) -> Generator[float, None, T]:
    """Wait for another thread's work. This thread's own cannot go on while we wait, so that is refused."""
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
