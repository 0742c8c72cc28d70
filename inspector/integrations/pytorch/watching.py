"""Report the graphs that torch's users and its compiler make, and the operators and waits around them."""

import contextlib
import functools
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...model.compiled import RECORDED, REPLAYED
from ...model.events import OutputValue
from ...model.steps import COPY
from .. import triton
from ..events import CaptureSource, FinishedCapture, GraphEvents, WorkEvents, wrapped
from . import accesses, copies, graphed_callables, hooks, private
from .collectives import watching_ranks
from .compiler import hide_from_compiler
from .hooks import Operator
from .inductor import calls, kernels
from .inductor.hooking import once_imported, safely
from .inductor.outputs import OUTPUTS
from .inductor.trees import running
from .unset_values import UnsetValues
from .values import pools_of
from .waits import ImpliedWaits, current_stream, reporting, waits_for_gpu

_SAVING = "torch.save"


def _capture_source(mode: str, graph: object) -> CaptureSource | None:
    """Return a capture's origin, or None for a graph that the compiler makes to hold its pool or time a kernel."""
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if str(frame.f_globals.get("__name__")).startswith(private.COMPILER_PACKAGE):
            return calls.capture_source_in(frame, mode)
        if graphed_callables.is_making(frame):
            return CaptureSource(
                "torch", mode, "make_graphed_callables", graphed=graphed_callables.callable_of(frame, graph)
            )
    return CaptureSource("torch", mode)


def _handles_of(graph: Any) -> tuple[int, int]:
    """Return the graph and executable handles. The first needs `keep_graph`, and the second needs instantiation."""
    handles = [0, 0]
    for at, getter in enumerate(("raw_cuda_graph", "raw_cuda_graph_exec")):
        with contextlib.suppress(RuntimeError, AttributeError):
            handles[at] = getattr(graph, getter)()
    return handles[0], handles[1]


@contextlib.contextmanager
def watching_graphs(events: GraphEvents) -> Iterator[None]:
    """Wrap CUDAGraph's methods in every release, since torch's own hooks are recent and report no failed capture."""
    streams: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
    launch, compilers_own = torch.cuda.CUDAGraph.replay, weakref.WeakSet[Any]()

    def capture_begin(method: Callable[..., None], graph: Any, args: Any, kwargs: Any) -> None:
        method(*args, **kwargs)
        streams[graph] = current_stream()
        if capture_source := _capture_source(kwargs.get("capture_error_mode", (*args[1:], "global")[0]), graph):
            events.captures.began(streams[graph], capture_source)
        else:
            compilers_own.add(graph)

    def capture_end(method: Callable[..., None], graph: Any, args: Any, kwargs: Any) -> None:
        events.captures.ending(stream := streams.pop(graph, 0))
        try:
            method(*args, **kwargs)
        except BaseException as error:
            events.captures.ended(stream, error)
            raise
        events.captures.ended(stream, FinishedCapture(graph, launch, pools_of(graph), _handles_of))

    def replay(method: Callable[..., None], graph: Any, args: Any, kwargs: Any) -> None:
        if compilers_own and graph in compilers_own:
            return method(*args, **kwargs)
        if running.call:
            running.call.replays += 1
        events.replays.launching(graph, current_stream())
        hooks.hook_host_operators(events.work.tracks_host_memory)
        method(*args, **kwargs)
        return events.steps.replayed()

    def reset(method: Callable[..., None], graph: Any, args: Any, kwargs: Any) -> None:
        method(*args, **kwargs)
        events.captures.reset(graph)

    hide_from_compiler(capture_begin, capture_end, replay, reset)
    methods = {wrapper.__name__: wrapper for wrapper in (capture_begin, capture_end, replay, reset)}
    with (
        wrapped(torch.cuda.CUDAGraph, **methods),
        graphed_callables.following_calls(events),
        calls.watching_compiler(events.compiler, events.work),
    ):
        yield


@contextlib.contextmanager
def watching_work(events: WorkEvents) -> Iterator[None]:
    steps = events.steps
    stale = OUTPUTS.stale
    implied = ImpliedWaits(events)
    unset = UnsetValues(events)

    def report_accesses(
        operator: Operator, given: dict[str, Any], written: set[str], on_gpu: bool
    ) -> OutputValue | None:
        with events.shield:
            found = accesses.of_operator(operator.schema, given, written, events.at_risk)
            if operator.schema.copies_into and given.get("non_blocking"):
                found += accesses.of_staging_copy(given, found)
            if found:
                return events.touching(operator.name, current_stream() if on_gpu else None, found)
        return None

    def report_wait(operator: Operator, given: dict[str, Any]) -> None:
        with events.shield:
            if waits_for_gpu(operator, given):
                steps.waited()
                events.synchronized(current_stream())

    def inside_custom_operator(operator: Operator, given: dict[str, Any], result: Any) -> None:
        if events.at_risk[True] and not operator.schema.launches_nothing:
            report_accesses(operator, given, operator.schema.written(given), True)
        report_wait(operator, given)

    def triton_launching(name: str, arguments: list[tuple[Any, bool, bool]]) -> None:
        with events.shield:
            steps.kernel_launched()
            if found := accesses.of_kernel(arguments, events.at_risk):
                events.touching(name, current_stream(), found)

    def around(operator: Operator, given: dict[str, Any], call: Callable[[], Any], on_gpu: bool) -> Any:
        __tracebackhide__ = True
        schema = operator.schema
        written, source = schema.written(given), None
        if on_gpu and private.is_in_backward():
            implied.before_backward_operator()
        kind = schema.launch_kind if on_gpu else None
        # A copy is judged by the shadow memory as it was before the copy's own write.
        if kind is not None and (stale or schema.copies_into):
            with events.shield:
                _follow(operator, given, written, events)
        if not schema.launches_nothing and (on_gpu or events.tracks_host_memory) and events.at_risk[True]:
            source = report_accesses(operator, given, written, on_gpu)
        if on_gpu and operator.is_collective:
            implied.collective_launched()
        elif on_gpu and not operator.is_aten:
            call = functools.partial(hooks.call_reporting_inner_operators, call, inside_custom_operator)
        result = call()
        if kind is not None and (source or unset.sources):
            safely(events.failed, unset.follow, operator, given, result, source)
        if on_gpu or schema.pins(given):
            kind = COPY if schema.converts and copies.changes_device(given["self"], result) else kind
            events.launched(*_new_memory(None if written else result), kind)
        if on_gpu:
            report_wait(operator, given)
        return result

    def pickled(method: Callable[..., Any], tensor: Any, args: Any, kwargs: Any) -> Any:
        """Report pickling as a read of the tensor. Only its storage is copied, which does not identify the call."""
        if not (stale or events.at_risk[True]):
            return method(*args, **kwargs)
        with events.shield:
            given, schema = {"self": tensor}, _clone().schema
            with private.no_torch_function():
                OUTPUTS.check_operands(_SAVING, schema, given, set())
            if found := accesses.of_operator(schema, given, set(), events.at_risk):
                events.touching(_SAVING, current_stream(), found)
        return method(*args, **kwargs)

    def around_compiled_kernel(call: Callable[[], Any], *_: object) -> Any:
        __tracebackhide__ = True
        steps.kernel_launched()
        return call()

    with (
        hooks.listening(around, on_host=False),
        watching_ranks(events),
        once_imported(
            {private.LAUNCHER: lambda m: kernels.intercepting_launches(m, around_compiled_kernel)}, events.failed
        ),
        wrapped(torch.Tensor, __reduce_ex__=pickled),
        once_imported({triton.JIT: lambda m: triton.intercepting_launches(m, triton_launching)}, events.failed),
        reporting(events, steps.waited),
        implied.reporting(),
    ):
        yield


@functools.cache
def _clone() -> Operator:
    return Operator("aten::clone", False)


def _follow(operator: Operator, given: dict[str, Any], written: set[str], events: WorkEvents) -> None:
    """Report the stale outputs that an operator reads, and its copies into the inputs of graphs."""
    with private.no_torch_function():
        if OUTPUTS.stale:
            OUTPUTS.check_operands(operator.name, operator.schema, given, written)
        if operator.schema.copies_into:
            is_managed = bool(running.call and running.call.outcome in (RECORDED, REPLAYED))
            copies.report_copies(given, events.at_risk[True], is_managed, events.steps)


def _new_memory(result: Any) -> tuple[int, int]:
    with private.no_torch_function():
        try:
            return (result.data_ptr(), result.nbytes) if type(result) is torch.Tensor else (0, 0)
        except RuntimeError:
            return 0, 0
