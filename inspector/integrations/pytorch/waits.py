"""Report the waits that a program makes through torch, in Python calls or in operators known to wait.

A wait that an extension makes in C++, or that the program makes through the driver, is not seen.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch

from ...model.facts import DEVICE_WAIT
from ..events import wrapped
from . import private
from .compiler import hide_from_compiler
from .hooks import Operator
from .values import flattened, is_tensor

_COPIES = ("aten._to_copy", "aten.copy_")
# These operators read a status or a size on the host, and have no tag that says so.
CHECK_ON_HOST = {
    f"aten.{name}" for name in ("_linalg_check_errors", "_linalg_svd", "_linalg_eigh", "linalg_eig", "linalg_lstsq")
}
_MAY_WAIT = {*_COPIES, *CHECK_ON_HOST, "aten.index_put_", "aten.index_put", "aten._index_put_impl_"}
# The events that stand for the work of a backward pass and of the collectives in flight.
_BACKWARD, _COLLECTIVES = -1, -2


class Waits(Protocol):
    """A receiver of waits, by handle. None means the host in `event_awaited`, and every stream in `synchronized`."""

    def event_recorded(self, event: int, stream: int) -> None: ...

    def event_awaited(self, event: int, stream: int | None = None) -> None: ...

    def synchronized(self, stream: int | None = None) -> None: ...


def current_stream() -> int:
    return private.current_stream(private.current_device())


def _handle(stream: Any) -> int | None:
    """Return a stream's handle, or None for a stream of another kind of device."""
    if stream is None or isinstance(stream, torch.cuda.Stream):
        return current_stream() if stream is None else stream.cuda_stream
    names = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
    return torch.cuda.Stream(**names).cuda_stream if stream.device.type == "cuda" else None


def _key_of(event: Any) -> int:
    """Return an event's driver handle, which graph nodes also use. An event gets one when it is first recorded."""
    return getattr(event, "cuda_event", None) or getattr(event, "event_id", None) or id(event)


def waits_for_gpu(operator: Operator, given: dict[str, Any]) -> bool:
    """Tell whether an operator on the GPU makes the host wait for its stream."""
    if not (operator.has_waiting_tag or operator.name in _MAY_WAIT):
        return False
    with private.no_torch_function():
        if operator.name in _COPIES:
            source = given.get("src", given["self"])
            target = given["self"].device if "src" in given else given.get("device") or source.device
            is_between = is_tensor(source) and source.is_cuda != (target.type == "cuda")
            return is_between and not given.get("non_blocking")
        if type(indices := given.get("indices")) is list:
            tensors = [index for index in flattened(indices) if is_tensor(index)]
            fill: Any = given.get("values")
            is_fill = len(tensors) == 1 and is_tensor(fill) and fill.is_cpu and not fill.dim()
            has_mask = any(index.dtype in (torch.bool, torch.uint8) for index in tensors)
            return (has_mask and not is_fill) or any(index.is_cpu and index.dim() for index in tensors)
        if not any(is_tensor(value) and value.is_cuda for value in flattened([*given.values()])):
            return False
        return (operator.has_waiting_tag and given.get("output_size") is None) or operator.name in CHECK_ON_HOST


@contextlib.contextmanager
def reporting(waits: Waits, host_waited: Callable[[], None]) -> Iterator[None]:
    """Report torch's stream and event calls to `waits`, and those that block the host also to `host_waited`."""

    def after(report: Callable[..., object], blocks: bool = False) -> Callable[..., Any]:
        def wrapper(method: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
            __tracebackhide__ = True
            result = method(*args, **kwargs)
            if torch.cuda.is_initialized():
                if blocks:
                    host_waited()
                report(instance, result, *args, *kwargs.values())
            return result

        hide_from_compiler(wrapper)
        return wrapper

    def record(event: Any, stream: Any) -> None:
        if (handle := _handle(stream)) is not None:
            waits.event_recorded(_key_of(event), handle)

    def wait(event: Any, stream: Any) -> None:
        if (handle := _handle(stream)) is not None:
            waits.event_awaited(_key_of(event), handle)

    def follow(stream: Any, _: None, other: Any) -> None:
        record(other, other)
        wait(other, stream)

    def finished(stream: Any) -> None:
        if (handle := _handle(stream)) is not None:
            waits.synchronized(handle)

    of_events = {
        "record": after(lambda event, _, stream=None: record(event, stream)),
        "wait": after(lambda event, _, stream=None: wait(event, stream)),
        "synchronize": after(lambda event, _: waits.event_awaited(_key_of(event)), blocks=True),
        "query": after(lambda event, is_done: waits.event_awaited(_key_of(event)) if is_done else None),
    }
    of_streams = {
        "synchronize": after(lambda stream, _: finished(stream), blocks=True),
        "query": after(lambda stream, is_done: finished(stream) if is_done else None),
    }
    # torch.cuda.Stream makes these of its events' methods, and torch.Stream makes them in C++.
    of_any_stream = {
        "record_event": after(lambda stream, event, *_: record(event, stream)),
        "wait_event": after(lambda stream, _, event: wait(event, stream)),
        "wait_stream": after(follow),
    }
    of_device = after(lambda *_: waits.synchronized(), blocks=True)
    devices = {name: of_device for name in private.DEVICE_WAITS if hasattr(private.EXTENSION, name)}
    with (
        wrapped(torch.cuda.Event, **of_events),
        wrapped(torch.Event, **of_events),
        wrapped(torch.cuda.Stream, **of_streams),
        wrapped(torch.Stream, **of_streams, **of_any_stream),
        wrapped(private.EXTENSION, **devices),
    ):
        yield


@contextlib.contextmanager
def reporting_refused_waits(callback: Callable[[str, Exception], None]) -> Iterator[None]:
    """Call `callback` with the name and the error of each wait or query that raises, in any thread."""

    def wrapper(name: str, method: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            return method(*args, **kwargs)
        except Exception as error:
            callback(name, error)
            raise

    hide_from_compiler(wrapper)
    with contextlib.ExitStack() as stack:
        for kind in (torch.cuda.Event, torch.Event, torch.cuda.Stream, torch.Stream):
            methods = {name: functools.partial(wrapper, f"{kind.__name__}.{name}") for name in ("synchronize", "query")}
            stack.enter_context(wrapped(kind, **methods))
        for name in (name for name in private.DEVICE_WAITS if hasattr(private.EXTENSION, name)):
            stack.enter_context(wrapped(private.EXTENSION, **{name: functools.partial(wrapper, DEVICE_WAIT)}))
        yield


class ImpliedWaits:
    """The waits that autograd and c10d are documented to make in C++."""

    def __init__(self, waits: Waits) -> None:
        self._waits = waits
        self._backward_stream: int | None = None
        self._collective_streams: set[int] = set()

    def before_backward_operator(self) -> None:
        """Order a backward operator after the last.

        Autograd waits for each one's inputs, so a pass counts as a chain.
        """
        if (stream := current_stream()) != self._backward_stream:
            self._move_backward_to(stream)

    def _move_backward_to(self, stream: int) -> None:
        if self._backward_stream is not None:
            self._waits.event_recorded(_BACKWARD, self._backward_stream)
            self._waits.event_awaited(_BACKWARD, stream)
        self._backward_stream = stream

    def collective_launched(self) -> None:
        self._collective_streams.add(stream := current_stream())
        self._waits.event_recorded(_COLLECTIVES - stream, stream)

    def _backward(self, run: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        """Run a backward pass, which waits for the caller's stream and is then awaited by it."""
        __tracebackhide__ = True
        if not torch.cuda.is_initialized():
            return run(*args, **kwargs)
        self._backward_stream = current_stream()
        try:
            return run(*args, **kwargs)
        finally:
            self.before_backward_operator()

    def work_awaited(self, wait: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        """Report that `Work.wait` makes the current stream wait for the streams that collectives were called on."""
        __tracebackhide__ = True
        result = wait(*args, **kwargs)
        for stream in list(self._collective_streams):
            self._waits.event_awaited(_COLLECTIVES - stream, current_stream())
        return result

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        hide_from_compiler(ImpliedWaits.work_awaited)
        has_ranks = torch.distributed.is_available()
        with (
            wrapped(torch.autograd, **{private.BACKWARD_RUNNER: self._backward}),
            wrapped(torch.distributed.Work, wait=self.work_awaited) if has_ranks else contextlib.nullcontext(),
        ):
            yield
