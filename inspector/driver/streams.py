"""Streams, events and stream capture."""

import contextlib
import ctypes
from typing import NamedTuple

from .api import NOT_READY, STICKY_CODES, CudaError, check, cuda, entry_point, optional
from .context import Context, relaxed_thread

DEFAULT_STREAMS = (0, 1, 2)
_BLOCKING, _NON_BLOCKING, _TIMED, _UNTIMED = 0, 1, 0, 2
_ACTIVE, _INVALIDATED = 1, 2
_CAPTURE_IMPLICIT = 906


def handle_of(stream: object) -> int | None:
    """Return the handle of a stream of cuda.bindings, torch, CuPy or any library with `__cuda_stream__`."""
    if type(stream).__name__ in ("CUstream", "cudaStream_t") and hasattr(stream, "__int__"):
        return int(stream.__int__())
    if protocol := getattr(stream, "__cuda_stream__", None):
        return int((protocol() if callable(protocol) else protocol)[1])
    if "stream" in type(stream).__name__.lower():
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", None))
        return handle if isinstance(handle, int) else None
    return None


def create(blocking: bool) -> int:
    """Create a stream. While a blocking stream is captured, work on the default stream fails instead of escaping."""
    return int(check(cuda.cuStreamCreate(_BLOCKING if blocking else _NON_BLOCKING)))


def context_of(stream: int) -> Context:
    return Context.of(int(check(cuda.cuStreamGetCtx(stream))))


def status(stream: int) -> int:
    """Return 0 if the stream is idle, NOT_READY if it is busy, or else its error. The call never waits."""
    return int(cuda.cuStreamQuery(stream)[0])


def fault(stream: int) -> int | None:
    """Return the sticky error of the stream's context, or None if there is none."""
    code = 0 if is_capturing(stream) else status(stream)
    return code if code in STICKY_CODES else None


def still_works(stream: int, context: Context) -> bool:
    """Tell whether the stream can still be queried without an error, whatever the last error was."""
    if context.is_destroyed:
        return False
    with contextlib.suppress(CudaError), context.relaxed_capture_mode():
        return is_capturing(stream) or status(stream) in (0, NOT_READY)
    return False


class TimedEvent:
    """A CUDA event with timing enabled."""

    def __init__(self) -> None:
        self._handle = check(cuda.cuEventCreate(_TIMED))

    def record(self, stream: int) -> None:
        check(cuda.cuEventRecord(self._handle, stream))

    def is_done(self) -> bool:
        with relaxed_thread():
            code = int(cuda.cuEventQuery(self._handle)[0])
        if code not in (0, NOT_READY):
            raise CudaError(code)
        return not code

    def seconds_since(self, start: "TimedEvent") -> float:
        # cuda-bindings 13 asks for the CUDA 12.8 version of this function, which older drivers refuse.
        milliseconds = ctypes.c_float()
        with relaxed_thread():
            code = entry_point("cuEventElapsedTime", 2000, 3)(
                ctypes.byref(milliseconds), int(start._handle), int(self._handle)
            )
        if code:
            raise CudaError(code)
        return milliseconds.value / 1000

    def destroy(self) -> None:
        cuda.cuEventDestroy(self._handle)


def wait_for_context(stream: int, context: Context) -> None:
    """Order `stream` after all work so far in the context. Drivers before CUDA 12.5 need a synchronize for this."""
    # A green context's own event would leave out the primary context's work; the primary's covers both.
    whole = context.primary if context.is_green else context
    with whole.current():
        event = check(cuda.cuEventCreate(_UNTIMED))
        try:
            if optional("cuCtxRecordEvent", whole.handle, event) is None:
                check(cuda.cuCtxSynchronize())
            else:
                check(cuda.cuStreamWaitEvent(stream, event, 0))
        finally:
            cuda.cuEventDestroy(event)


def follow(stream: int, other: int) -> None:
    """Order `stream` after the work so far on `other`. In a capture, this forks or joins."""
    event = check(cuda.cuEventCreate(_UNTIMED))
    try:
        check(cuda.cuEventRecord(event, other))
        check(cuda.cuStreamWaitEvent(stream, event, 0))
    finally:
        cuda.cuEventDestroy(event)


class CaptureState(NamedTuple):
    """The graph that a stream is capturing into, and the frontier: the nodes that its next node will depend on."""

    graph: int
    frontier: tuple[int, ...]


def begin_capture(stream: int, mode: str) -> None:
    capture_mode = getattr(cuda.CUstreamCaptureMode, f"CU_STREAM_CAPTURE_MODE_{mode.upper()}")
    check(cuda.cuStreamBeginCapture(stream, capture_mode))


def add_capture_dependency(stream: int, node: int) -> None:
    """Make the capturing stream's next work, and the end of its capture, follow a node that was added by hand."""
    nodes = ctypes.byref(ctypes.c_uint64(node))
    add = 0  # CU_STREAM_ADD_CAPTURE_DEPENDENCIES
    if code := entry_point("cuStreamUpdateCaptureDependencies", 12030, 5)(stream, nodes, None, 1, add):
        raise CudaError(code)


def end_capture(stream: int) -> int:
    return int(check(cuda.cuStreamEndCapture(stream)))


def _capture_status(stream: int) -> int:
    error, found = cuda.cuStreamIsCapturing(stream)
    return 0 if error else int(found)


def is_capturing(stream: int) -> bool:
    """Tell whether the stream is capturing. An invalidated capture counts until it is ended."""
    return _capture_status(stream) != 0


def is_any_blocking_stream_capturing() -> bool:
    """Tell whether a blocking stream of the current context is capturing.

    A query of the default stream then fails, without invalidating the capture. CUDA cannot list captures, so
    one on a non-blocking stream can be found only by asking that stream.
    """
    return int(cuda.cuStreamIsCapturing(0)[0]) == _CAPTURE_IMPLICIT


def is_recording(stream: int) -> bool:
    """Tell whether the stream has a capture that is still valid."""
    return _capture_status(stream) == _ACTIVE


def is_broken(stream: int) -> bool:
    """Tell whether the stream's capture was invalidated."""
    return _capture_status(stream) == _INVALIDATED


def capture_state(stream: int) -> CaptureState | None:
    """Return the stream's capture graph and frontier, or None unless it has a valid capture."""
    error, found, _, graph, frontier, *_ = cuda.cuStreamGetCaptureInfo(stream)
    if error or int(found) != _ACTIVE:
        return None
    return CaptureState(int(graph), tuple(map(int, frontier or ())))
