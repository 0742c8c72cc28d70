"""Distinguish deadlocked ranks from slow ones."""

import threading
from typing import TypedDict

from .. import waits

# These threads of the program have called NCCL, so any of them may yet make the call that another rank waits for.
callers: set[threading.Thread] = set()


class StallReport(TypedDict):
    """A process's report while only a message could unblock it. The dictionaries are keyed by process address."""

    time: float
    waits: list[str]
    awaited: list[str]
    sent: dict[str, int]
    received: dict[str, int]


def note_caller() -> None:
    me = threading.get_ident()
    callers.update(thread for thread in threading.enumerate() if thread.ident == me and _is_pythons(thread))


def _is_pythons(thread: threading.Thread) -> bool:
    return not isinstance(thread, threading._DummyThread)


def nothing_moves() -> bool:
    """Tell whether every busy stream is waiting, and the program is waiting too."""
    blocked, threads = waits.blocked_threads(), set(filter(_is_pythons, threading.enumerate()))
    on_host = blocked - waits.stream_threads
    if not on_host or not waits.stream_threads <= blocked:
        return False
    # The thread that calls `backward` sleeps while one of autograd's own works for it.
    in_backward = on_host - {thread.ident for thread in threads}
    return sum(thread.ident not in blocked for thread in callers & threads) <= len(in_backward)


def find(start: str, standstills: dict[str, StallReport]) -> list[str]:
    """Return `start` and the processes that it waits for, directly or not, if they are deadlocked.

    Their reports are from different moments. If each has received all that the others had sent it, none was woken
    since.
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
