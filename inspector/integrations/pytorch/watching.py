"""Report the graphs that torch's users and its compiler make, and the operators and waits around them."""

import contextlib
import functools
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from ...model.addresses import AddressSet
from ...model.compiled import RECORDED, REPLAYED
from ...model.steps import COPY
from ..events import ArrayAccess, Finished, GraphEvents, Maker, WorkEvents, wrapped
from . import copies, graphed_callables, hooks, private
from .collectives import watching_ranks
from .compiler import hide_from_compiler
from .dispatch import Schema
from .hooks import Operator
from .inductor import calls, kernels
from .inductor.hooking import once_imported
from .inductor.outputs import OUTPUTS
from .inductor.trees import running
from .values import describe, flattened, is_tensor, pools_of
from .waits import reporting

_SAVING = "torch.save"
_PLAIN = {torch.Tensor, torch.nn.Parameter}


def _current_stream() -> int:
    return private.current_stream(private.current_device())


def _maker(mode: str, graph: object) -> Maker | None:
    """None for a graph that the compiler makes for itself, to hold its pool or to time a kernel."""
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if str(frame.f_globals.get("__name__")).startswith(private.COMPILER_PACKAGE):
            return calls.maker_in(frame, mode)
        if graphed_callables.is_making(frame):
            return Maker("torch", mode, "make_graphed_callables", graphed=graphed_callables.callable_of(frame, graph))
    return Maker("torch", mode)


def _handles_of(graph: Any) -> tuple[int, int]:
    """torch has the graph only with `keep_graph`, and then the executable only once it is instantiated."""
    handles = [0, 0]
    for at, getter in enumerate(("raw_cuda_graph", "raw_cuda_graph_exec")):
        with contextlib.suppress(RuntimeError, AttributeError):
            handles[at] = getattr(graph, getter)()
    return handles[0], handles[1]


@contextlib.contextmanager
def watching_graphs(events: GraphEvents) -> Iterator[None]:
    """The methods are wrapped in every release: torch's own hooks are recent, and tell of no capture that fails."""
    streams: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
    launch, compilers_own = torch.cuda.CUDAGraph.replay, weakref.WeakSet[Any]()

    def capture_begin(method: Callable[..., None], graph: Any, args: Any, kwargs: Any) -> None:
        method(*args, **kwargs)
        streams[graph] = _current_stream()
        if maker := _maker(kwargs.get("capture_error_mode", (*args[1:], "global")[0]), graph):
            events.capture_began(streams[graph], maker)
        else:
            compilers_own.add(graph)

    def capture_end(method: Callable[..., None], graph: Any, args: Any, kwargs: Any) -> None:
        events.capture_ending(stream := streams.pop(graph, 0))
        try:
            method(*args, **kwargs)
        except BaseException as error:
            events.capture_ended(stream, error)
            raise
        events.capture_ended(stream, Finished(graph, launch, pools_of(graph), _handles_of))

    def replay(method: Callable[..., None], graph: Any, args: Any, kwargs: Any) -> None:
        if compilers_own and graph in compilers_own:
            return method(*args, **kwargs)
        if running.call:
            running.call.replays += 1
        events.replaying(graph, _current_stream())
        hooks.hear_host(events.tracks_host_memory)
        method(*args, **kwargs)
        return events.steps.replayed()

    def reset(method: Callable[..., None], graph: Any, args: Any, kwargs: Any) -> None:
        method(*args, **kwargs)
        events.graph_reset(graph)

    hide_from_compiler(capture_begin, capture_end, replay, reset)
    methods = {each.__name__: each for each in (capture_begin, capture_end, replay, reset)}
    with (
        wrapped(torch.cuda.CUDAGraph, **methods),
        graphed_callables.following_calls(events),
        calls.watching_compiler(events.compiler),
    ):
        yield


@contextlib.contextmanager
def watching_work(events: WorkEvents) -> Iterator[None]:
    steps, stale = events.steps, OUTPUTS.stale

    def around(operator: Operator, given: dict[str, Any], call: Callable[[], Any], on_gpu: bool) -> Any:
        __tracebackhide__ = True
        schema = operator.schema
        written = schema.written(given)
        if not schema.launches_nothing and (on_gpu or events.tracks_host_memory) and events.at_risk[True]:
            try:
                if accesses := _accesses(schema, given, written, events.at_risk):
                    events.touching(operator.name, _current_stream() if on_gpu else None, accesses)
            except Exception as error:
                events.failed(error)
        kind = schema.launch_kind if on_gpu else None
        if kind is not None and (stale or (written and (schema.copies_into or steps.follows_copies))):
            try:
                _follow(operator, given, written, events)
            except Exception as error:
                events.failed(error)
        result = call()
        if on_gpu or schema.pins(given):
            kind = COPY if schema.converts and copies.changes_device(given["self"], result) else kind
            events.launched(*_new_memory(None if written else result), kind)
        return result

    def pickled(method: Callable[..., Any], tensor: Any, args: Any, kwargs: Any) -> Any:
        """Only its storage is copied, which cannot tell which call gave the tensor."""
        if not (stale or events.at_risk[True]):
            return method(*args, **kwargs)
        try:
            given, schema = {"self": tensor}, _clone().schema
            with private.no_torch_function():
                OUTPUTS.check_operands(_SAVING, schema, given, set())
            if accesses := [each for each in _accesses(schema, given, set(), events.at_risk) if each.given_by]:
                events.touching(_SAVING, _current_stream(), accesses)
        except Exception as error:
            events.failed(error)
        return method(*args, **kwargs)

    def around_compiled_kernel(call: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        steps.kernel_launched()
        return call()

    def waiting(report: Callable[..., None]) -> Callable[..., None]:
        def waited(*args: Any) -> None:
            steps.waited()
            report(*args)

        return waited

    def stream_query(method: Callable[..., bool], stream: Any, args: Any, kwargs: Any) -> bool:
        if is_done := method(*args, **kwargs):
            events.synchronized(stream.cuda_stream)
        return is_done

    def event_query(method: Callable[..., bool], event: Any, args: Any, kwargs: Any) -> bool:
        if is_done := method(*args, **kwargs):
            events.event_awaited(event.cuda_event)
        return is_done

    with (
        hooks.listening(around, on_host=False),
        watching_ranks(events),
        once_imported({private.LAUNCHER: lambda m: kernels.hearing_launches(m, around_compiled_kernel)}, events.failed),
        wrapped(torch.Tensor, __reduce_ex__=pickled),
        wrapped(torch.cuda.Stream, query=stream_query),
        wrapped(torch.cuda.Event, query=event_query),
        reporting(
            EventRecord=events.event_recorded,
            EventWait=events.event_awaited,
            EventSynchronization=waiting(events.event_awaited),
            EventDeletion=events.event_deleted,
            StreamSynchronization=waiting(events.synchronized),
            DeviceSynchronization=waiting(events.synchronized),
        ),
    ):
        yield


@functools.cache
def _clone() -> Operator:
    return Operator("aten::clone", False)


def _follow(operator: Operator, given: dict[str, Any], written: set[str], events: WorkEvents) -> None:
    """The stale outputs that an operator reads, and what it does to the tensors that are copied into graphs."""
    with private.no_torch_function():
        if OUTPUTS.stale:
            OUTPUTS.check_operands(operator.name, operator.schema, given, written)
        if operator.schema.copies_into:
            is_managed = bool(running.call and running.call.outcome in (RECORDED, REPLAYED))
            copies.report_copies(given, events.at_risk[True], is_managed, events.steps)
        elif events.steps.follows_copies:
            copies.report_writes([given.get(key) for key in written], events.steps)


def _new_memory(result: Any) -> tuple[int, int]:
    with private.no_torch_function():
        try:
            return (result.data_ptr(), result.nbytes) if type(result) is torch.Tensor else (0, 0)
        except RuntimeError:
            return 0, 0


def _accesses(
    schema: Schema, given: dict[str, Any], written: set[str], at_risk: Sequence[AddressSet]
) -> list[ArrayAccess]:
    """Every operator comes by here. Describing a tensor costs more than all the rest, so its bounds are tried first."""
    found = []
    with private.no_torch_function():
        for key in schema.operands:
            value: Any = given.get(key)
            for each in flattened(value) if type(value) is list else (value,):
                if type(each) not in _PLAIN and not _has_memory(each):
                    continue
                try:
                    nbytes = each.nbytes if each.is_contiguous() else each.untyped_storage().nbytes()
                    if not at_risk[writes := key in written].overlaps(each.data_ptr(), nbytes):
                        continue
                except RuntimeError:
                    # It is made of other tensors, as a sparse one is.
                    continue
                if array := describe(each):
                    ids = (id(each),) if (base := private.base_of(each)) is None else (id(each), id(base))
                    given_by = graphed_callables.given_by(each, base, writes)
                    found.append(ArrayAccess(array, not writes or key in schema.updated, writes, ids, given_by))
    return found


def _has_memory(value: object) -> bool:
    kind: Any = type(value)
    return is_tensor(value) and kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
