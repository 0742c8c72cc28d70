"""The context that a graph lives in."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from .api import check, cuda, optional


@dataclass(frozen=True)
class Context:
    """A CUDA context."""

    handle: int
    # Handles are reused and ids are not, so the id is what tells a destroyed context from its successor.
    id: int
    device: int
    # A green context has some of the device's multiprocessors, and the primary context's memory.
    is_green: bool = False

    @classmethod
    def of(cls, handle: int) -> "Context":
        check(cuda.cuCtxPushCurrent(handle))
        try:
            number = int(check(cuda.cuCtxGetId(handle)))
            return cls(handle, number, int(check(cuda.cuCtxGetDevice())), _is_green(number))
        finally:
            cuda.cuCtxPopCurrent()

    @classmethod
    def choose(cls, device: int | None) -> "Context":
        """The thread's current context if it is on that device, else the device's primary one."""
        if handle := int(check(cuda.cuCtxGetCurrent())):
            current = cls.of(handle)
            if device in (None, current.device):
                return current
        return cls.of(_primary_handle(device or 0))

    @property
    def primary(self) -> "Context":
        return Context.of(_primary_handle(self.device))

    @property
    def shares_primary_memory(self) -> bool:
        """Only there can torch and CuPy work."""
        _, active = check(cuda.cuDevicePrimaryCtxGetState(self.device))
        return self.is_green or (bool(active) and _primary_handle(self.device) == self.handle)

    @property
    def is_destroyed(self) -> bool:
        error, found = cuda.cuCtxGetId(self.handle)
        return int(error) in (201, 709) or (not error and int(found) != self.id)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        check(cuda.cuCtxPushCurrent(self.handle))
        try:
            yield
        finally:
            cuda.cuCtxPopCurrent()

    @contextlib.contextmanager
    def relaxed_capture_mode(self) -> Iterator[None]:
        """Current, and with this thread's calls unable to break a global-mode capture elsewhere."""
        with relaxed_thread(), self.current():
            yield


@contextlib.contextmanager
def relaxed_thread() -> Iterator[None]:
    """In this block, even a query of an event or an allocation leaves a global-mode capture whole."""
    previous = optional("cuThreadExchangeStreamCaptureMode", cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        if previous is not None:
            cuda.cuThreadExchangeStreamCaptureMode(previous)


@functools.cache
def _is_green(context_id: int) -> bool:
    """Of the current context. A new stream is asked, since the question could break a capture on any other."""
    stream = optional("cuStreamCreate", int(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))
    if stream is None:
        return False
    try:
        return bool(int(optional("cuStreamGetGreenCtx", stream) or 0))
    finally:
        cuda.cuStreamDestroy(stream)


@functools.cache
def _retain_primary(device: int) -> None:
    """Held for the life of the process, as the runtime API holds it."""
    check(cuda.cuDevicePrimaryCtxRetain(device))


def _primary_handle(device: int) -> int:
    _retain_primary(device)
    handle = int(check(cuda.cuDevicePrimaryCtxRetain(device)))
    check(cuda.cuDevicePrimaryCtxRelease(device))
    return handle
