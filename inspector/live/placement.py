"""Where a cell runs: the context, the stream, and the libraries that follow that stream."""

import contextlib
import importlib
from collections.abc import Iterator

from .. import frameworks
from ..driver import availability, streams
from ..driver.api import CudaError, label
from ..driver.context import Context
from ..errors import CaptureError, OptionError
from ..model import wording
from . import resources, running
from .options import Options


class Placement:
    """The cell runs on `stream`: the user's, or else `own_stream`, which is leased until `release`.

    A capture begins and ends on `origin`. That is `stream` too, unless a library needs the default stream at the start.
    """

    def __init__(self, options: Options, imports: set[str], context: Context | None = None) -> None:
        given = _given_stream(options.stream)
        try:
            self.context = _context(options.device, given, context)
            with self.context.unobtrusive():
                self.own_stream = resources.lease_stream(self.context)
                if code := streams.fault(self.own_stream):
                    raise CudaError(code)
        except CudaError as error:
            raise CaptureError(
                f"Nothing ran, because CUDA no longer works in this thread ({label(error.code)}). If the context was "
                "destroyed, make another one current; after a GPU fault, restart the notebook kernel."
            ) from None
        self.stream = self.origin = given or self.own_stream
        self.device_name = availability.device_name(self.context.device)
        self.sessions: list[frameworks.Session] = []
        try:
            if self.context.shares_primary_memory:
                with self.context.current():
                    self.sessions = _wake_libraries(imports, self.context.device)
                    if any(session.begins_with_default_stream for session in self.sessions):
                        self.origin = resources.lease_stream(self.context, blocking=False)
        except BaseException:
            self.release()
            raise

    @contextlib.contextmanager
    def libraries_on(self, stream: int) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for session in self.sessions:
                stack.enter_context(session.on_stream(stream))
            yield

    @contextlib.contextmanager
    def running_cell(self) -> Iterator[None]:
        with self.context.current(), running.cell(self.stream), self.libraries_on(self.stream):
            yield

    def wait_until_idle(self) -> None:
        with self.context.unobtrusive():
            resources.wait_until_idle(self.context, self.own_stream)

    def release(self) -> None:
        resources.return_stream(self.context, self.own_stream)
        if self.origin != self.stream:
            resources.return_stream(self.context, self.origin, blocking=False)
        for session in self.sessions:
            session.release()
        self.sessions = []


def _given_stream(stream: object) -> int | None:
    if stream is None:
        return None
    handle = streams.handle_of(stream)
    if (stream if isinstance(stream, int) else handle) in streams.DEFAULT_STREAMS:
        raise OptionError("The default stream cannot be captured: give --stream another one, or leave the option out.")
    if handle is None:
        # A made-up handle would crash the driver.
        advice = ": wrap a raw handle in CUstream(...)" if isinstance(stream, int) else ""
        raise OptionError(f"--stream needs a CUDA stream, and got a value of type {type(stream).__name__}{advice}.")
    return handle


def _context(device: int | None, stream: int | None, required: Context | None) -> Context:
    count = availability.device_count()
    if device is not None and device >= count:
        raise OptionError(
            f"There is no device {device}: this machine has {wording.count(count, 'GPU')}, counted from 0."
        )
    if stream is None:
        return required or Context.choose(device)
    try:
        context = streams.context_of(stream)
    except CudaError as error:
        raise OptionError(f"The stream given to --stream is not a live stream ({error}).") from None
    if device not in (None, context.device):
        raise OptionError(f"The stream given to --stream is on device {context.device}, not on device {device}.")
    if streams.is_capturing(stream):
        raise OptionError("The stream given to --stream is being captured already: end that capture first.")
    return context


def _wake_libraries(imports: set[str], device: int) -> list[frameworks.Session]:
    # A cell that does its own importing would otherwise launch before its library is on our stream.
    for library in imports.intersection(frameworks.LIBRARIES):
        with contextlib.suppress(ImportError):
            importlib.import_module(library)
    return frameworks.wake(device)
