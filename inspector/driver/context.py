"""The context that a graph lives in."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from .api import check, cuda, optional

_INVALID_CONTEXT = 201
_CONTEXT_DESTROYED = 709


@dataclass(frozen=True)
class Context:
    """A CUDA context."""

    handle: int
    # The driver reuses handles but not ids, so the id tells a destroyed context from its successor.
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
        """Return the thread's current context if it is on `device`, or else the device's primary context."""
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
        """Tell whether this is the primary context or a green one. torch and CuPy work in no other."""
        _, active = check(cuda.cuDevicePrimaryCtxGetState(self.device))
        return self.is_green or (bool(active) and _primary_handle(self.device) == self.handle)

    @property
    def is_destroyed(self) -> bool:
        error, found = cuda.cuCtxGetId(self.handle)
        return int(error) in (_INVALID_CONTEXT, _CONTEXT_DESTROYED) or (not error and int(found) != self.id)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        check(cuda.cuCtxPushCurrent(self.handle))
        try:
            yield
        finally:
            cuda.cuCtxPopCurrent()

    @contextlib.contextmanager
    def relaxed_capture_mode(self) -> Iterator[None]:
        """Make the context current, and keep this thread's calls from invalidating a global-mode capture."""
        with relaxed_thread(), self.current():
            yield


@contextlib.contextmanager
def relaxed_thread() -> Iterator[None]:
    """Put the thread in relaxed capture mode, so that event queries and allocations do not invalidate a capture."""
    previous = optional("cuThreadExchangeStreamCaptureMode", cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        if previous is not None:
            cuda.cuThreadExchangeStreamCaptureMode(previous)


@functools.cache
def _is_green(context_id: int) -> bool:
    """Tell whether the current context is a green context. `context_id` is only the cache key.

    The query uses a new stream, because on an existing stream it could invalidate a capture.
    """
    stream = optional("cuStreamCreate", int(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))
    if stream is None:
        return False
    try:
        return bool(int(optional("cuStreamGetGreenCtx", stream) or 0))
    finally:
        cuda.cuStreamDestroy(stream)


@functools.cache
def _retain_primary(device: int) -> None:
    """Retain the device's primary context for the life of the process, as the runtime API does."""
    check(cuda.cuDevicePrimaryCtxRetain(device))


def _primary_handle(device: int) -> int:
    _retain_primary(device)
    handle = int(check(cuda.cuDevicePrimaryCtxRetain(device)))
    check(cuda.cuDevicePrimaryCtxRelease(device))
    return handle
