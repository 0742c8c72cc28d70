"""Choose the context and the stream that a cell runs on, and bind the libraries to that stream."""

import contextlib
import importlib
from collections.abc import Iterator

from .. import integrations
from ..driver import availability, graphs, streams, waiting
from ..driver.api import CudaError, label
from ..driver.context import Context
from ..errors import CaptureError, OptionError
from ..integrations.setup import CaptureSetup, PoolId
from ..model import wording
from . import current, releases, stream_pool
from .options import Options


class BoundStream:
    """A stream in one context, with each loaded library set up to launch on it.

    The cell runs on `stream`: the user's, or else `own_stream`, which is leased until `release`.
    A capture begins and ends on `origin`. That is `stream` too, unless a library needs the default stream at the start.
    """

    def __init__(
        self, options: Options, imports: set[str], context: Context | None = None, blocking: bool = True
    ) -> None:
        given = _given_stream(options.stream)
        try:
            self.context = _context(options.device, given, context)
            with self.context.relaxed_capture_mode():
                self.own_stream, self._is_blocking = stream_pool.lease(self.context, blocking), blocking
                if code := streams.fault(self.own_stream):
                    raise CudaError(code)
        except CudaError as error:
            raise CaptureError(
                f"Nothing ran, because CUDA no longer works in this thread ({label(error.code)}). If the context was "
                "destroyed, make another one current; after a GPU fault, restart the process."
            ) from None
        self.stream = self.origin = given or self.own_stream
        self.device_name = availability.device_name(self.context.device)
        self.setups: list[CaptureSetup] = []
        try:
            if self.context.shares_primary_memory:
                with self.context.current():
                    self.setups = _set_up_libraries(imports, self.context.device)
                    if (given or blocking) and any(setup.begins_with_default_stream for setup in self.setups):
                        self.origin = stream_pool.lease(self.context, blocking=False)
        except BaseException:
            self.release()
            raise

    @property
    def pools(self) -> list[PoolId]:
        return [setup.pool for setup in self.setups if setup.pool is not None]

    @contextlib.contextmanager
    def libraries_on(self, stream: int) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for setup in self.setups:
                stack.enter_context(setup.on_stream(stream))
            yield

    @contextlib.contextmanager
    def running_cell(self) -> Iterator[None]:
        with self.context.current(), current.cell(self.stream), self.libraries_on(self.stream):
            yield

    def prepare_capture(self) -> None:
        for setup in self.setups:
            if self.stream == self.origin == self.own_stream:
                setup.forget_stream(self.stream)
            setup.prepare(self.stream, lambda: graphs.destroy(streams.end_capture(self.stream)))

    def prepare_launch(self) -> None:
        """Advance the libraries' generators for a launch. The caller must be inside `libraries_on`."""
        for setup in self.setups:
            setup.before_launch()

    def wait_until_idle(self) -> None:
        with self.context.relaxed_capture_mode():
            waiting.wait_until_idle(self.context, self.own_stream)

    def release_later(self) -> None:
        releases.release_later(self.context, self.own_stream, self.release)

    def release(self) -> None:
        stream_pool.give_back(self.context, self.own_stream, self._is_blocking)
        if self.origin != self.stream:
            stream_pool.give_back(self.context, self.origin, blocking=False)
        for setup in self.setups:
            setup.release()
        self.setups = []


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


def _set_up_libraries(imports: set[str], device: int) -> list[CaptureSetup]:
    # A cell that does its own importing would otherwise launch before its library is on our stream.
    for library in imports.intersection(integrations.NAMES):
        with contextlib.suppress(ImportError):
            importlib.import_module(library)
    wanted = (library for library in integrations.loaded() if library.intrusive_package in (None, *imports))
    return [setup for library in wanted if (setup := library.set_up(device))]
