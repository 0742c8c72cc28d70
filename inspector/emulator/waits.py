"""Every wait inside the emulator, so that it can tell when nothing in this process will move by itself."""

import threading
from collections.abc import Callable

from .handles import lock

# By thread, what it waits for.
waiting: dict[int, Callable[[], bool]] = {}
stream_threads: set[int | None] = set()


def until(is_over: Callable[[], bool]) -> None:
    me = threading.get_ident()
    with lock:
        # With a timeout: a finalizer can run between the test and the wait, and take the wake-up for itself.
        while not is_over():
            waiting[me] = is_over
            try:
                lock.wait(0.05)
            finally:
                waiting.pop(me, None)


def blocked_threads() -> set[int]:
    return {thread for thread, is_over in waiting.items() if not is_over()}
