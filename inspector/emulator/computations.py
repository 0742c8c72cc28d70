"""`Computation`, the base class of the CPU code that runs in place of a library's compiled kernel."""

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
# Only one computation runs at a time, because an interpreter may patch its library while it runs.
running = threading.RLock()
_exiting = threading.Event()
_reported: set[str] = set()
# The keys are the signals that arrived during a driver call. shim.c delivers them when the call returns.
held_signals: dict[int, object] = {}
_GRACE_SECONDS = 1.0
# These are the times at which a kernel first saw, and last saw, that the program is being interrupted.
_interruption = [0.0, 0.0]


class FailedAssertion(Exception):
    """An assert in the kernel would have failed on a GPU."""


class KernelFault(Exception):
    """The kernel faulted, and leaves its context with this sticky error."""

    def __init__(self, code: Code) -> None:
        self.code = code


class Launch(NamedTuple):
    grid: tuple[int, ...]
    arguments: list[bytes]
    context: Context
    block: tuple[int, ...] = (1, 1, 1)
    shared_bytes: int = 0
    is_cooperative: bool = False


class PendingWork(NamedTuple):
    """The unfinished part of work that is waiting for another rank or for an event."""

    is_ready: Callable[[], bool]
    finish: Callable[[], None]


class Computation(abc.ABC):
    """The CPU code for one kernel.

    If it meets something unsupported, it logs that and computes nothing from then on.
    """

    runs_alone = True

    def __init__(self, name: str) -> None:
        self.name = name
        self._failure: str | None = None

    @property
    def obstacle(self) -> str | None:
        """Return the reason why the kernel computes nothing, if that is known."""
        return self._failure

    @property
    def works(self) -> bool:
        return self.obstacle is None

    @abc.abstractmethod
    def run(self, launch: Launch) -> None:
        """Read and write the device's memory as the kernel would."""

    def perform(self, launch: Launch) -> PendingWork | None:
        with running if self.runs_alone else contextlib.nullcontext(), np.errstate(all="ignore"):
            try:
                if not _exiting.is_set() and self._failure is None:
                    self.run(launch)
            except (Fault, FailedAssertion, KernelFault):
                raise
            except Exception as error:
                reason = str(error).partition("\n")[0]
                if self.works:
                    # A graph's kernel that never worked was already reported at its capture.
                    report_uncomputed(self.name, reason)
                self._failure = reason
                _say_once(self.name[:120], reason)
        return None


class NoStandIn(Computation):
    """The placeholder for a library's kernel that has no stand-in."""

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
    """Fault the running kernel if the program has been interrupted for longer than the grace period.

    A signal is held until the driver call returns, and that call may be waiting for a kernel that never ends.
    """
    if _exiting.is_set():
        raise KernelFault(Code.LAUNCH_TIMEOUT)
    # A single alarm is a time limit. A repeating alarm belongs to a profiler or a scheduler.
    is_time_limit = signal.SIGALRM in held_signals and not signal.getitimer(signal.ITIMER_REAL)[1]
    if not (is_time_limit or signal.SIGINT in held_signals or signal.SIGTERM in held_signals):
        # The program has handled the last signal, so the next one gets a new grace period.
        _interruption[:] = 0.0, 0.0
        return
    now, (first, last) = time.monotonic(), _interruption
    _interruption[:] = first if now - last < _GRACE_SECONDS else now, now
    if now - _interruption[0] > _GRACE_SECONDS:
        _log.warning("The emulated device ended `%s` for an interrupt. Restart Python to use CUDA.", short_name(symbol))
        raise KernelFault(Code.LAUNCH_TIMEOUT)


def _say_once(name: str, reason: str) -> None:
    # While Python exits, torch tears down operators that unawaited work still uses. Those failures are not logged.
    if name not in _reported and threading.main_thread().is_alive():
        _reported.add(name)
        _log.warning(
            "The emulated device computes nothing for %s (%s). Check what depends on it on a GPU.", name, reason
        )


@atexit.register
def _finish() -> None:
    """Wait for the running computation, because a thread that is inside torch when Python exits aborts the process."""
    _exiting.set()
    if running.acquire(timeout=60):
        running.release()
