"""What runs on the CPU in place of a library's compiled kernel."""

import abc
import atexit
import logging
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..integrations.uncomputed import report_uncomputed
from .contexts import Context
from .memory import Fault

_log = logging.getLogger("cudagraph_inspector.emulator")
# One computation runs at a time: an interpreter may patch its library while it does.
running = threading.RLock()
_exiting = threading.Event()
_reported: set[str] = set()


class FailedAssertion(Exception):
    """On a GPU, an assert in the kernel would have failed."""


class Launch(NamedTuple):
    grid: tuple[int, ...]
    arguments: list[bytes]
    context: Context


class Outstanding(NamedTuple):
    """The rest of a kernel that waits for other ranks."""

    is_ready: Callable[[], bool]
    finish: Callable[[], None]


class Computation(abc.ABC):
    """It stops working when it turns out to be beyond the emulator. Its kernel then computes nothing, and says so."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._has_failed = False

    @property
    def works(self) -> bool:
        return not self._has_failed

    @abc.abstractmethod
    def run(self, launch: Launch) -> None:
        """Read and write the device's memory as the kernel would."""

    def perform(self, launch: Launch) -> Outstanding | None:
        with running, np.errstate(all="ignore"):
            try:
                if not _exiting.is_set() and not self._has_failed:
                    self.run(launch)
            except (Fault, FailedAssertion):
                raise
            except Exception as error:
                if self.works:
                    # A graph's kernel that never worked was named at its capture.
                    report_uncomputed(self.name)
                self._has_failed = True
                _say_once(self.name[:120], str(error).partition("\n")[0])
        return None


class Missing(Computation):
    """For a library's kernel that has no stand-in."""

    @property
    def works(self) -> bool:
        return False

    def run(self, launch: Launch) -> None:
        raise NotImplementedError("it has no stand-in")


def _say_once(name: str, reason: str) -> None:
    # As Python exits, torch takes its operators apart under work that nobody waits for.
    if name not in _reported and threading.main_thread().is_alive():
        _reported.add(name)
        _log.warning(
            "The emulated device computes nothing for %s (%s). Check what depends on it on a GPU.", name, reason
        )


@atexit.register
def _finish() -> None:
    """A thread that is inside torch when Python exits aborts the process."""
    _exiting.set()
    if running.acquire(timeout=60):
        running.release()
