"""Report each call of a compiled function that asked for graphs, and what became of it."""

import contextlib
import dataclasses
import functools
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.weak import WeakIdKeyDictionary

from ....model.compiled import RECORDED, REPLAYED, CompiledFunction, Piece, Reason, ReasonKind, Run
from ...events import CaptureSource, CompilerEvents, WorkEvents, wrapped
from .. import accesses, private
from ..waits import current_stream
from . import skips
from .callers import Callers
from .generated import GeneratedCode
from .hooking import Hook, once_imported, safely
from .outputs import OUTPUTS
from .trees import RunningCall, Trees, running


@dataclasses.dataclass
class _Compilation:
    """The facts that are available only while a graph is compiled or loaded from the cache."""

    asked: bool
    messages: list[str]
    # The scheduler's reasons for partitioning (none after a cache hit), and the settings that cause partitions.
    splits: list[str]
    settings: list[str]
    # An object that a forward pass shares with its backward pass.
    pair: object


@dataclasses.dataclass
class _Compiled:
    """One compiled graph of a function, which may have several."""

    function: CompiledFunction
    launches: int
    pieces: tuple[Piece, ...]
    skip: Reason | None


class _CompilerLog(threading.local):
    """The skip messages and partition reasons logged since this thread's last compilation ended."""

    def __init__(self) -> None:
        self.messages: list[str] = []
        self.splits: list[str] = []


_compilations, _compiled, _forwards = (WeakIdKeyDictionary() for _ in range(3))


@contextlib.contextmanager
def watching_compiler(events: CompilerEvents, work: WorkEvents) -> Iterator[None]:
    calls = _CompilerHooks(events, work)
    trees = Trees(events, calls.callers, calls.around)
    hooks: dict[str, Hook] = {
        private.COMPILED_GRAPHS: lambda m: wrapped(m.CompiledFxGraph, __call__=calls.call, post_compile=calls.compiled),
        private.SCHEDULER: calls.logging_splits,
        private.TREES: trees.hooks,
    }
    hearing = dict.fromkeys(private.SKIP_LOGGERS, calls.logging_skips)
    with (
        once_imported(hooks, events.failed),
        once_imported(hearing, events.failed),
        OUTPUTS.reporting(events, calls.callers),
    ):
        yield


def capture_source_in(frame: types.FrameType, mode: str) -> CaptureSource | None:
    """Describe the capture that Inductor's innermost `frame` begins, or return None if it is not of the user's code."""
    module = frame.f_globals["__name__"]
    if module.startswith(private.GENERATED_MODULES):
        # Generated code captures nothing itself. It has called a partition wrapper or an operator of the user's.
        return CaptureSource("torch", mode)
    if frame.f_code.co_qualname == private.POOL_HOLDER or private.TUNERS in module:
        return None
    if call := running.call:
        call.has_captured = True
    function = call.function if call and call.outcome == RECORDED else None
    return CaptureSource("torch", mode, "torch.compile", checks_memory=True, compiled=function)


class _CompilerHooks:
    """The hooks around Inductor's compilations and compiled calls."""

    def __init__(self, events: CompilerEvents, work: WorkEvents) -> None:
        self._events, self._work, self.callers, self._log = events, work, Callers(events), _CompilerLog()
        self._safely = functools.partial(safely, events.failed)

    def logging_skips(self, module: Any) -> contextlib.AbstractContextManager[Any]:
        def callback(log: Callable[..., None], _: object, args: Any, kwargs: Any) -> None:
            self._safely(self._skipped, module.__name__, *args, *kwargs.values())
            log(*args, **kwargs)

        return wrapped(module, **{private.LOG_SKIP: callback} if hasattr(module, private.LOG_SKIP) else {})

    def _skipped(self, module: str, message: str) -> None:
        if module == private.PLAIN_BACKEND:
            # Calls of this backend then pass through nothing that can be hooked.
            function = CompiledFunction("a compiled function", place := self.callers.place())
            self._events.compiled_call(
                function, place, [Run.without_graph(skips.reason_in(message, function.file))], ()
            )
        else:
            (running.call.messages if running.call else self._log.messages).append(message)

    def logging_splits(self, module: Any) -> contextlib.AbstractContextManager[Any]:
        def callback(decide: Callable[..., object], _: object, args: Any, kwargs: Any) -> object:
            if type(reason := decide(*args, **kwargs)) is str and reason not in self._log.splits:
                self._log.splits.append(reason)
            return reason

        return wrapped(
            module.Scheduler, **{"should_partition": callback} if hasattr(module.Scheduler, "should_partition") else {}
        )

    def compiled(self, post_compile: Callable[..., Any], graph: Any, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            return post_compile(*args, **kwargs)
        finally:
            self._safely(self._note_compilation, graph, (*args, *kwargs.values())[-1])

    def _note_compilation(self, graph: Any, options: Any) -> None:
        messages, splits = self._log.messages, self._log.splits
        self._log.messages, self._log.splits = [], []
        asked = private.compiler_setting("triton.cudagraphs") or graph.cudagraph_info or messages
        settings = [setting for setting in private.SPLITTING_SETTINGS if private.compiler_setting(setting)]
        pair = options.get("boxed_forward_device_index")
        _compilations[graph] = _Compilation(bool(asked), messages, splits, settings, pair)

    def call(self, method: Callable[..., Any], graph: Any, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        inputs = (*args, *kwargs.values())[0]
        compiled = self._safely(self._about, graph)
        ids = self._safely(self._note_inputs, graph, inputs)
        try:
            return self.around(compiled, method, args, kwargs) if compiled else method(*args, **kwargs)
        except RuntimeError:
            # torch takes the memory from an earlier step's outputs only as the call begins.
            self._safely(OUTPUTS.check_inputs, ids or ())
            raise

    def _note_inputs(self, graph: Any, inputs: list[Any]) -> list[int]:
        OUTPUTS.check_inputs(ids := list(map(id, inputs)))
        # No hook sees the arguments of generated kernels, so the call as a whole counts as one kernel.
        if self._work.at_risk[True]:
            mutated = graph.mutated_input_idxs
            arguments = ((value, at not in mutated, at in mutated) for at, value in enumerate(inputs))
            if found := accesses.of_kernel(arguments, self._work.at_risk):
                self._work.touching("torch.compile", current_stream(), found)
        return ids

    def around(self, compiled: _Compiled | None, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Run and report one call. `compiled` is None for backend="cudagraphs", which generates no code."""
        __tracebackhide__ = True
        outer = running.call
        function = compiled.function if compiled else self._safely(self.callers.function)
        running.call = call = RunningCall(function, self._safely(self.callers.place))
        try:
            result = method(*args, **kwargs)
        finally:
            running.call = outer
        self._safely(self._report, call, compiled or _Compiled(function, 0, (), None))
        return result

    def _report(self, call: RunningCall, compiled: _Compiled) -> None:
        graphs = sum(not piece.reasons for piece in compiled.pieces) if compiled.pieces else 1
        runs = call.runs
        if not runs and call.replays:
            # With cudagraph_trees off, there is one plain graph.
            runs = [Run(RECORDED if call.has_captured else REPLAYED)]
        elif compiled.skip:
            runs = [Run.without_graph(compiled.skip)]
        elif len(runs) < graphs and compiled.launches:
            has_sizes = private.compiler_setting("triton.cudagraph_capture_sizes") is not None
            runs = [*runs, Run.without_graph(skips.chosen("cudagraph_capture_sizes") if has_sizes else _UNEXPLAINED)]
        self._events.compiled_call(call.function, call.place, runs, compiled.pieces, compiled.launches)

    def _about(self, graph: Any) -> _Compiled | None:
        """Return the cached description of a compiled graph, or None unless it asked for CUDA graphs."""
        if graph not in _compiled:
            # If this fails, it is not tried again at each call.
            _compiled[graph] = None
            before_the_watch = _Compilation(
                graph.cudagraph_info is not None, [], [], [], graph.fx_kwargs.get("boxed_forward_device_index")
            )
            compilation = _compilations.get(graph, before_the_watch)
            function = self._function_of(graph, compilation.pair) if compilation.asked else None
            _compiled[graph] = function and _describe(graph, function, compilation)
        return _compiled[graph]

    def _function_of(self, graph: Any, pair: object) -> CompiledFunction:
        if graph.fx_kwargs.get("is_backward"):
            forward = None if pair is None else _forwards.get(pair)
            return (forward or self.callers.function())._replace(is_backward=True)
        function = self.callers.function()
        if pair is not None:
            _forwards[pair] = function
        return function


_UNEXPLAINED = Reason(ReasonKind.UNKNOWN, "nothing")


def _describe(graph: Any, function: CompiledFunction, compilation: _Compilation) -> _Compiled:
    own_file = function.file
    code = GeneratedCode(graph, own_file, function.place)
    if "cuda" not in graph.device_types:
        return _Compiled(function, 0, (), Reason(ReasonKind.CPU_WORK, is_harmless=True))
    refusals = graph.cudagraph_info.cudagraph_fail_reasons if graph.cudagraph_info else ()
    messages = list(filter(None, (graph.disabled_cudagraphs_reason, *refusals)))
    if not graph.cudagraph_info or any("bisector" in message for message in compilation.messages):
        messages += compilation.messages
    if messages:
        return _Compiled(function, code.launches, (), skips.reason_in(messages[0], own_file))
    if not graph.cudagraph_info and function.is_backward:
        # torch leaves out the backward pass of a forward pass that it left out, and that one has the finding.
        reason = Reason(ReasonKind.FORWARD_SKIPPED, is_harmless=True)
        return _Compiled(function, code.launches, (), reason)
    chosen = [skips.chosen(setting.rpartition(".")[2]) for setting in compilation.settings]
    explanations = [*chosen, *map(skips.unknown, compilation.splits)]
    pieces = code.pieces(explanations[0] if explanations else _UNEXPLAINED)
    return _Compiled(function, code.launches, _judged(pieces, chosen), None)


def _judged(pieces: tuple[Piece, ...], chosen: list[Reason]) -> tuple[Piece, ...]:
    """Mark the harmless reasons: copies and CPU work cost no launch if they come before or after all graphs."""

    def judged(reason: Reason, piece: Piece, at: int) -> Reason:
        if chosen and reason.kind is ReasonKind.UNCAPTURABLE:
            return dataclasses.replace(chosen[0], place=reason.place)
        is_at_an_end = at in (0, len(pieces) - 1) and not piece.launches
        is_harmless = reason.is_harmless or (
            is_at_an_end and reason.kind in (ReasonKind.CPU_WORK, ReasonKind.DEVICE_COPY)
        )
        return dataclasses.replace(reason, is_harmless=is_harmless)

    return tuple(
        Piece(piece.launches, tuple(judged(reason, piece, at) for reason in piece.reasons))
        for at, piece in enumerate(pieces)
    )
