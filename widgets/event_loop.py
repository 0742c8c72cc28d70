"""Run button callbacks where cells run, and know whether any panel still has work to do.

Recent kernels handle widget messages on another thread, even while a cell is running, and CUDA's context, the
libraries' streams and the capture mode all belong to a thread.
"""

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable

# This holds the unfinished callbacks and threads of all panels. Browsers poll until it is empty.
_unfinished: set[object] = set()


def has_work() -> bool:
    return bool(_unfinished)


def _counted(action: Callable[[], object]) -> Callable[[], None]:
    def run() -> None:
        try:
            action()
        finally:
            _unfinished.discard(run)

    _unfinished.add(run)
    return run


def in_background(action: Callable[[], object], name: str) -> threading.Thread:
    thread = threading.Thread(target=_counted(action), name=f"cudagraph {name}", daemon=True)
    thread.start()
    return thread


class LoopDispatcher:
    """Runs callbacks on the event loop of the cell that created it, or at once if there is no loop."""

    def __init__(self) -> None:
        try:
            self._loop: asyncio.AbstractEventLoop | None = asyncio.get_running_loop()
        except RuntimeError:
            self._loop = None
        self._thread = threading.current_thread()
        # The kernel keeps the cell that output belongs to in a context variable.
        self._context = contextvars.copy_context()

    @property
    def is_here(self) -> bool:
        return threading.current_thread() is self._thread

    @property
    def has_loop(self) -> bool:
        return self._loop is not None and not self._loop.is_closed()

    def call(self, action: Callable[[], object]) -> None:
        if self._loop and self.has_loop:
            self._loop.call_soon_threadsafe(_counted(action), context=self._context.copy())
        else:
            action()

    def repeat(self, step: Callable[[], float | None], yields: bool) -> None:
        """Call `step` until it returns None, pausing for the seconds that it returns.

        If `yields` is true, cells can run during the pauses.
        """
        while (pause := step()) is not None:
            if yields and self._loop and self.has_loop:
                self._loop.call_later(pause, _counted(lambda: self.repeat(step, yields)))
                return
            time.sleep(pause)
