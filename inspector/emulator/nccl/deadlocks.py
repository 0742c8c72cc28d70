"""Tell ranks that would wait for ever from ranks that are slow."""

import threading
from typing import TypedDict

from .. import waits

# The program's threads that have called NCCL, any of which may yet make the call that another rank waits for.
callers: set[threading.Thread] = set()


class Standstill(TypedDict):
    """What a process says of itself while only a message could move it on. The keys are addresses."""

    time: float
    waits: list[str]
    awaited: list[str]
    sent: dict[str, int]
    received: dict[str, int]


def note_caller() -> None:
    callers.update(each for each in threading.enumerate() if each.ident == threading.get_ident() and _is_pythons(each))


def _is_pythons(thread: threading.Thread) -> bool:
    return not isinstance(thread, threading._DummyThread)


def nothing_moves() -> bool:
    """Whether every busy stream waits, and the program waits too."""
    blocked, threads = waits.blocked_threads(), set(filter(_is_pythons, threading.enumerate()))
    on_host = blocked - waits.stream_threads
    if not on_host or not waits.stream_threads <= blocked:
        return False
    # The thread that calls `backward` sleeps while one of autograd's own works for it.
    in_backward = on_host - {each.ident for each in threads}
    return sum(each.ident not in blocked for each in callers & threads) <= len(in_backward)


def find(start: str, standstills: dict[str, Standstill]) -> list[str]:
    """The processes that `start` waits for, directly or not, and itself, if none of them can ever move.

    Their reports are of different moments. If each has received all that the others had sent it, none was woken since.
    """
    found = [start]
    for address in found:
        if address not in standstills:
            return []
        found += sorted(set(standstills[address]["awaited"]) - set(found))
    is_quiet = all(
        standstills[one]["sent"].get(other, 0) == standstills[other]["received"].get(one, 0)
        for one in found
        for other in found
    )
    return found if is_quiet else []
