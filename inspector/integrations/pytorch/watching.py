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
from ...model.events import OutputValue
from ...model.steps import COPY
from .. import triton
from ..events import ArrayAccess, CaptureSource, FinishedCapture, GraphEvents, WorkEvents, wrapped
from . import copies, graphed_callables, hooks, private
from .collectives import watching_ranks
from .compiler import hide_from_compiler
from .dispatch import Schema
from .hooks import Operator
from .inductor import calls, kernels
from .inductor.hooking import once_imported, safely
from .inductor.outputs import OUTPUTS
from .inductor.trees import running
from .unset_values import UnsetValues
from .values import describe, flattened, is_tensor, pools_of
from .waits import ImpliedWaits, current_stream, reporting, waits_for_gpu

_SAVING = "torch.save"
_PLAIN = {torch.Tensor, torch.nn.Parameter}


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
        calls.watching_compiler(events.compiler),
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
            accesses = _accesses(operator.schema, given, written, events.at_risk)
            if operator.schema.copies_into and given.get("non_blocking"):
                accesses += _staging_accesses(given, accesses)
            if accesses:
                return events.touching(operator.name, current_stream() if on_gpu else None, accesses)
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
            used = (
                _access(value, reads, writes, events.at_risk) for value, reads, writes in arguments if reads or writes
            )
            with private.no_torch_function():
                accesses = list(filter(None, used))
            if accesses:
                events.touching(name, current_stream(), accesses)

    def around(operator: Operator, given: dict[str, Any], call: Callable[[], Any], on_gpu: bool) -> Any:
        __tracebackhide__ = True
        schema = operator.schema
        written, source = schema.written(given), None
        if on_gpu and private.is_in_backward():
            implied.before_backward_operator()
        if not schema.launches_nothing and (on_gpu or events.tracks_host_memory) and events.at_risk[True]:
            source = report_accesses(operator, given, written, on_gpu)
        if on_gpu and operator.is_collective:
            implied.collective_launched()
        elif on_gpu and not operator.is_aten:
            call = functools.partial(hooks.call_reporting_inner_operators, call, inside_custom_operator)
        kind = schema.launch_kind if on_gpu else None
        if kind is not None and (stale or (written and (schema.copies_into or steps.follows_copies))):
            with events.shield:
                _follow(operator, given, written, events)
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
            if accesses := _accesses(schema, given, set(), events.at_risk):
                events.touching(_SAVING, current_stream(), accesses)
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
    """Report the stale outputs that an operator reads, and its writes to tensors that are copied into graphs."""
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
    found = []
    with private.no_torch_function():
        for key in schema.operands:
            value: Any = given.get(key)
            writes = key in written
            for tensor in flattened(value) if type(value) is list else (value,):
                if access := _access(tensor, not writes or key in schema.updated, writes, at_risk):
                    found.append(access)
    return found


def _staging_accesses(given: dict[str, Any], known: list[ArrayAccess]) -> list[ArrayAccess]:
    """Return an asynchronous copy's pinned target, or its pinned source if it refills a graph's input."""
    with private.no_torch_function():
        for key in ("self", "src") if known else ("self",):
            tensor = given[key]
            is_host = type(tensor) is torch.Tensor and tensor.is_cpu and all(a.view is not tensor for a in known)
            if is_host and tensor.is_contiguous() and tensor.is_pinned() and (array := describe(tensor)):
                return [ArrayAccess(array, reads=key == "src", writes=key == "self")]
    return []


def _access(tensor: Any, reads: bool, writes: bool, at_risk: Sequence[AddressSet]) -> ArrayAccess | None:
    """Return an operand's access if it is at risk. Every operand comes here, so the cheap bounds are tested first."""
    if type(tensor) not in _PLAIN and not _has_memory(tensor):
        return None
    try:
        nbytes = tensor.nbytes if tensor.is_contiguous() else tensor.untyped_storage().nbytes()
        if not at_risk[writes].overlaps(tensor.data_ptr(), nbytes):
            return None
    except RuntimeError:
        # The tensor is made of other tensors, as a sparse one is.
        return None
    return ArrayAccess(array, reads, writes, tensor, private.base_of(tensor)) if (array := describe(tensor)) else None


def _has_memory(value: object) -> bool:
    kind: Any = type(value)
    return is_tensor(value) and kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
