"""What runs on the CPU in place of a library's compiled kernel."""

import abc
import atexit
import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..integrations.uncomputed import report_uncomputed, short_name
from .abi import Code
from .contexts import Context
from .memory import Fault

_log = logging.getLogger("cudagraph_inspector.emulator")
# One computation runs at a time: an interpreter may patch its library while it does.
running = threading.RLock()
_exiting = threading.Event()
_reported: set[str] = set()
# The signals that have come during a driver call, as keys. shim.c hands them to the program when the call returns.
held_signals: dict[int, object] = {}
_GRACE_SECONDS = 1.0
# When a kernel first saw that the program is being interrupted, and when one last did.
_interruption = [0.0, 0.0]


class FailedAssertion(Exception):
    """On a GPU, an assert in the kernel would have failed."""


class KernelFault(Exception):
    """The kernel ends its context with this error."""

    def __init__(self, code: Code) -> None:
        self.code = code


class Launch(NamedTuple):
    grid: tuple[int, ...]
    arguments: list[bytes]
    context: Context
    block: tuple[int, ...] = (1, 1, 1)
    shared_bytes: int = 0
    is_cooperative: bool = False


class Outstanding(NamedTuple):
    """The rest of a kernel that waits for other ranks."""

    is_ready: Callable[[], bool]
    finish: Callable[[], None]


class Computation(abc.ABC):
    """It stops working when it turns out to be beyond the emulator. Its kernel then computes nothing, and says so."""

    runs_alone = True

    def __init__(self, name: str) -> None:
        self.name = name
        self._failure: str | None = None

    @property
    def obstacle(self) -> str | None:
        """Why it computes nothing, if that is known."""
        return self._failure

    @property
    def works(self) -> bool:
        return self.obstacle is None

    @abc.abstractmethod
    def run(self, launch: Launch) -> None:
        """Read and write the device's memory as the kernel would."""

    def perform(self, launch: Launch) -> Outstanding | None:
        with running if self.runs_alone else contextlib.nullcontext(), np.errstate(all="ignore"):
            try:
                if not _exiting.is_set() and self._failure is None:
                    self.run(launch)
            except (Fault, FailedAssertion, KernelFault):
                raise
            except Exception as error:
                reason = str(error).partition("\n")[0]
                if self.works:
                    # A graph's kernel that never worked was named at its capture.
                    report_uncomputed(self.name, reason)
                self._failure = reason
                _say_once(self.name[:120], reason)
        return None


class Missing(Computation):
    """For a library's kernel that has no stand-in."""

    def __init__(self, name: str, reason: str | None = None) -> None:
        super().__init__(name)
        self._reason = reason

    @property
    def obstacle(self) -> str | None:
        return self._reason

    @property
    def works(self) -> bool:
        return False

    def run(self, launch: Launch) -> None:
        raise NotImplementedError(self._reason or "it has no stand-in")


def stop_if_interrupted(symbol: str) -> None:
    """A signal waits for the driver call, which may be waiting for an endless kernel. That gets a moment to finish."""
    if _exiting.is_set():
        raise KernelFault(Code.LAUNCH_TIMEOUT)
    # A single alarm is a time limit. One that repeats is a profiler's or a scheduler's.
    is_time_limit = signal.SIGALRM in held_signals and not signal.getitimer(signal.ITIMER_REAL)[1]
    if not (is_time_limit or signal.SIGINT in held_signals or signal.SIGTERM in held_signals):
        # The program has dealt with the last signal, so the next one gets a moment of its own.
        _interruption[:] = 0.0, 0.0
        return
    now, (first, last) = time.monotonic(), _interruption
    _interruption[:] = first if now - last < _GRACE_SECONDS else now, now
    if now - _interruption[0] > _GRACE_SECONDS:
        _log.warning("The emulated device ended `%s` for an interrupt. Restart Python to use CUDA.", short_name(symbol))
        raise KernelFault(Code.LAUNCH_TIMEOUT)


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
