"""Report the graphs that torch's users and its compiler make, and the operators and waits around them."""

import contextlib
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..events import ArrayAccess, Finished, GraphEvents, Maker, WorkEvents, wrapped
from . import hooks
from .compiler import hide_from_compiler
from .hooks import Operator
from .values import describe, is_tensor, pools_of
from .waits import reporting


def _current_stream() -> int:
    return torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice())


def _maker(mode: str) -> Maker:
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if str(frame.f_globals.get("__name__")).startswith("torch._inductor"):
            return Maker("torch", mode, "torch.compile", checks_memory=True)
        if frame.f_code is torch.cuda.make_graphed_callables.__code__:
            return Maker("torch", mode, "make_graphed_callables")
    return Maker("torch", mode)


def watching_graphs(events: GraphEvents) -> contextlib.AbstractContextManager[None]:
    """The methods are wrapped in every release: torch's own hooks are recent, and tell of no capture that fails."""
    streams: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
    launch = torch.cuda.CUDAGraph.replay

    def capture_begin(method: Callable[..., None], graph: Any, args: Any, kwargs: Any) -> None:
        method(*args, **kwargs)
        streams[graph] = _current_stream()
        events.capture_began(streams[graph], _maker(kwargs.get("capture_error_mode", (*args[1:], "global")[0])))

    def capture_end(method: Callable[..., None], graph: Any, args: Any, kwargs: Any) -> None:
        events.capture_ending(stream := streams.pop(graph, 0))
        try:
            method(*args, **kwargs)
        except BaseException as error:
            events.capture_ended(stream, error)
            raise
        events.capture_ended(stream, Finished(graph, launch, pools_of(graph)))

    def replay(method: Callable[..., None], graph: Any, args: Any, kwargs: Any) -> None:
        events.replaying(graph, _current_stream())
        return method(*args, **kwargs)

    def reset(method: Callable[..., None], graph: Any, args: Any, kwargs: Any) -> None:
        method(*args, **kwargs)
        events.graph_reset(graph)

    hide_from_compiler(capture_begin, capture_end, replay, reset)
    return wrapped(
        torch.cuda.CUDAGraph, capture_begin=capture_begin, capture_end=capture_end, replay=replay, reset=reset
    )


@contextlib.contextmanager
def watching_work(events: WorkEvents) -> Iterator[None]:
    def around(operator: Operator, given: dict[str, Any], call: Callable[[], Any], on_gpu: bool) -> Any:
        __tracebackhide__ = True
        try:
            with torch._C.DisableTorchFunction():
                touches = list(_touches(operator, given, events.is_tracked))
            if touches:
                events.touching(operator.name, _current_stream() if on_gpu else None, touches)
        except Exception as error:
            events.failed(error)
        result = call()
        if on_gpu or given.get("pin_memory") or operator.name == "aten._pin_memory":
            is_new = not operator.schema.written(given)
            with torch._C.DisableTorchFunction():
                address = _address(result) if is_new else 0
                events.launched((address, result.nbytes) if address else None)
        return result

    def stream_query(method: Callable[..., bool], stream: Any, args: Any, kwargs: Any) -> bool:
        if is_done := method(*args, **kwargs):
            events.synchronized(stream.cuda_stream)
        return is_done

    def event_query(method: Callable[..., bool], event: Any, args: Any, kwargs: Any) -> bool:
        if is_done := method(*args, **kwargs):
            events.event_awaited(event.cuda_event)
        return is_done

    with (
        hooks.listening(around),
        wrapped(torch.cuda.Stream, query=stream_query),
        wrapped(torch.cuda.Event, query=event_query),
        reporting(
            EventRecord=events.event_recorded,
            EventWait=events.event_awaited,
            EventSynchronization=events.event_awaited,
            EventDeletion=events.event_deleted,
            StreamSynchronization=events.synchronized,
            DeviceSynchronization=events.synchronized,
        ),
    ):
        yield


def _address(value: Any) -> int:
    is_plain = is_tensor(value) and value.layout is torch.strided and not value.is_nested and not value.is_meta
    return value.data_ptr() if is_plain and torch._C._has_storage(value) and not _is_wrapper(value) else 0


def _is_wrapper(tensor: Any) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _touches(operator: Operator, given: dict[str, Any], is_tracked: Callable[[int], bool]) -> Iterator[ArrayAccess]:
    if operator.takes_only_shapes or operator.launches_nothing:
        return
    for key, value in given.items():
        for each in value if type(value) in (list, tuple) else (value,):
            if (address := _address(each)) and is_tracked(address) and (array := describe(each)):
                writes = key in operator.schema.written(given)
                yield ArrayAccess(array, not (writes and operator.overwrites), writes)
