"""The adapter for Warp, which keeps the modules and allocations of its graphs alive itself."""

import contextlib
import functools
import inspect
import itertools
import operator
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import warp

from . import OLDEST
from .events import CaptureSource, FinishedCapture, GraphEvents, WorkEvents, report_refills, wrapped
from .imported_names import wrapped_everywhere
from .library import Library, require_version
from .owners import Owner
from .private_names import PrivateNames
from .setup import CaptureSetup
from .values import Array, PathStep, attribute_step, extent

_MODES = ("global", "thread_local", "relaxed")

Function = Callable[..., Any]


def _owner_of(array: Any) -> Any:
    """Return the array that owns a view's memory, through `_ref`, or None if another library owns it."""
    while array.deleter is None and isinstance(whole := vars(array).get("_ref"), warp.array):
        array = whole
    return array if array.deleter else None


def _capture_stream(function: Function, args: Any, kwargs: Any) -> tuple[int | None, dict[str, Any]]:
    """Return a capture call's stream, or None on the CPU, and the call's arguments by name."""
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    device = given["stream"].device if given.get("stream") else warp.get_device(given.get("device"))
    return (given.get("stream") or device.stream).cuda_stream if device.is_cuda else None, given


def _handles_of(graph: Any) -> tuple[int, int]:
    return getattr(graph.graph, "value", None) or 0, getattr(graph.graph_exec, "value", None) or 0


class Warp(Library):
    """The adapter for Warp."""

    private_names = PrivateNames(f"Warp {warp.__version__}")
    intrusive_package = "warp"

    def is_array(self, value: object) -> bool:
        return issubclass(type(value), warp.array)

    def describe(self, array: Any) -> Array | None:
        if not getattr(array, "ptr", None) or array.device is None:
            return None
        # A vector or a matrix adds dimensions of its own, and a struct has no dtype.
        size, inner = warp.types.type_size_in_bytes(array.dtype), tuple(getattr(array.dtype, "_shape_", ()))
        scalar = getattr(array.dtype, "_wp_scalar_type_", array.dtype)
        dtype = getattr(scalar, "__name__", "")
        address, nbytes = extent(array.ptr, array.shape, array.strides, size)
        found = Array(address, nbytes, on_host=array.device.is_cpu, owner=_owner_of(array))
        if dtype not in np.sctypeDict and dtype != "bfloat16":
            return found
        steps = (size // int(np.prod(inner[: at + 1])) for at in range(len(inner)))
        strides = None if array.is_contiguous else (*array.strides, *steps)
        return found._replace(dtype=dtype, shape=(*array.shape, *inner), strides=strides)

    def address_reader(self, kind: type) -> Callable[[Any], int] | None:
        return operator.attrgetter("ptr") if kind is warp.array else None

    def is_graph(self, value: object) -> bool:
        return type(value).__name__ == "Graph" and type(value).__module__.startswith("warp.")

    def owner_of(self, graph: Any) -> Owner:
        launch = functools.partial(inspect.unwrap(warp.capture_launch), graph)
        return Owner("Warp", lambda: _handles_of(graph)[0], launch)

    def parts(self, value: Any) -> Iterator[tuple[PathStep, object]] | None:
        if not self.is_array(value):
            return None
        # Each kernel is given the gradient's address too, which only a backward one uses.
        step = attribute_step(value, "_grad", loose=False)._replace(text=".grad", word="grad")
        return iter([(step, gradient)] if (gradient := vars(value).get("_grad")) is not None else [])

    def guards_its_memory(self, owner: object) -> bool:
        return self.is_array(owner)

    def modes_now(self) -> Callable[[], contextlib.AbstractContextManager[Any]]:
        return _leaving_captures_out

    def watching(self, events: GraphEvents) -> contextlib.AbstractContextManager[Any]:
        watched: set[int] = set()
        launch = warp.capture_launch

        def capture_begin(function: Function, _: object, args: Any, kwargs: Any) -> None:
            function(*args, **kwargs)
            stream, given = _capture_stream(function, args, kwargs)
            # An external capture is reported by whoever began it.
            if stream and not given.get("external"):
                watched.add(stream)
                events.captures.began(
                    stream, CaptureSource("Warp", _MODES[given.get("capture_mode", 1)], frees_allocations=True)
                )

        def capture_end(function: Function, _: object, args: Any, kwargs: Any) -> Any:
            stream = _capture_stream(function, args, kwargs)[0] if watched else None
            if stream is None or stream not in watched:
                return function(*args, **kwargs)
            watched.remove(stream)
            events.captures.ending(stream)
            try:
                graph = function(*args, **kwargs)
            except BaseException as error:
                events.captures.ended(stream, error)
                raise
            events.captures.ended(stream, FinishedCapture(graph, launch, handles=_handles_of))
            return graph

        def capture_launch(function: Function, _: object, args: Any, kwargs: Any) -> None:
            __tracebackhide__ = True
            graph = args[0] if args else kwargs.get("graph")
            # Warp does not report its waits, so the stream would only raise false alarms.
            if self.is_graph(graph) and graph.device.is_cuda:
                events.replays.launching(graph, None)
            function(*args, **kwargs)

        return wrapped_everywhere(
            warp, **{wrapper.__name__: wrapper for wrapper in (capture_begin, capture_end, capture_launch)}
        )

    def watching_work(self, events: WorkEvents) -> contextlib.AbstractContextManager[Any]:
        """Report every array passed to a kernel, and a copy's destination, as possibly written."""

        def writing(arrays_in: Callable[[Any, Any, Any], Iterable[Any]]) -> Function:
            def call(function: Function, instance: Any, args: Any, kwargs: Any) -> Any:
                arrays = (self.describe(value) for value in arrays_in(instance, args, kwargs) if self.is_array(value))
                report_refills(events, function.__name__, arrays)
                return function(*args, **kwargs)

            return call

        def of_launch(_: object, args: Any, kwargs: Any) -> Iterable[Any]:
            return itertools.chain(*args[2:4], kwargs.get("inputs", ()), kwargs.get("outputs", ()))

        itself = writing(lambda array, *_: [array])
        copy = writing(lambda _, args, kwargs: [*args[:1], kwargs.get("dest")])
        hooks = contextlib.ExitStack()
        hooks.enter_context(wrapped_everywhere(warp, launch=writing(of_launch), copy=copy))
        hooks.enter_context(wrapped(warp.array, assign=itself, fill_=itself, zero_=itself))
        return hooks

    def set_up(self, device: int) -> CaptureSetup | None:
        if device >= warp.get_cuda_device_count():
            return None
        require_version("Warp", warp.__version__, OLDEST["warp"])
        return WarpSetup(device)


def _leaving_captures_out() -> contextlib.AbstractContextManager[Any]:
    thread = threading.get_ident()

    def left_out(method: Function, scope: Any, args: Any, kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return method(*args, **kwargs)
        # Only `__exit__` has arguments.
        return None if args else scope

    return wrapped(warp.ScopedCapture, __enter__=left_out, __exit__=left_out)


class WarpSetup(CaptureSetup):
    """Warp's stream for one capture, and its own graph object for that, which keeps the kernels' modules loaded."""

    def __init__(self, device: int) -> None:
        self._device = warp.get_cuda_device(device)
        self._stream_of = functools.cache(lambda handle: warp.Stream(warp.get_cuda_device(device), cuda_stream=handle))
        self._graph: object = None

    def on_stream(self, handle: int) -> contextlib.AbstractContextManager[Any]:
        # Waiting for Warp's own stream would break the capture.
        return warp.ScopedStream(self._stream_of(handle), sync_enter=False)

    @contextlib.contextmanager
    def allocating(self) -> Iterator[None]:
        stream = self._device.stream
        warp.capture_begin(stream=stream, external=True)
        try:
            yield
        finally:
            # `capture_end` fails for a broken capture, which the inspector explains.
            with contextlib.suppress(RuntimeError):
                self._graph = warp.capture_end(stream=stream)

    def release(self) -> None:
        self._graph = None
        self._stream_of.cache_clear()


LIBRARY = Warp()
