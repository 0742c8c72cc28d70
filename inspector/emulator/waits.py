"""The emulator's one wait function, through which it can tell when every thread of the process is blocked."""

import threading
from collections.abc import Callable

from .handles import lock

# This maps each waiting thread to the condition that it waits for.
waiting: dict[int, Callable[[], bool]] = {}
stream_threads: set[int | None] = set()


def until(is_over: Callable[[], bool]) -> None:
    me = threading.get_ident()
    with lock:
        # The wait has a timeout, because a finalizer can run between the test and the wait and consume the wake-up.
        while not is_over():
            waiting[me] = is_over
            try:
                lock.wait(0.05)
            finally:
                waiting.pop(me, None)


def blocked_threads() -> set[int]:
    return {thread for thread, is_over in waiting.items() if not is_over()}
