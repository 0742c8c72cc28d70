"""Follow torch's tree of recordings: which way each run of a function goes, and why it is not a plain replay."""

import contextlib
import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from ....model.addresses import AddressRange, AddressSet
from ....model.compiled import RECORDED, REPLAYED, WARMED_UP, CallSite, CompiledFunction, Reason, ReasonKind, Run
from ....model.location import Location
from ...events import CompilerEvents, wrapped
from .. import private
from ..values import is_tensor
from . import skips
from .callers import Callers
from .hooking import safely
from .outputs import OUTPUTS
from .sources import place_in


@dataclasses.dataclass
class RunningCall:
    """A call of a compiled function that is under way. It has a run for each of its graphs."""

    function: CompiledFunction
    place: Location | None
    runs: list[Run] = dataclasses.field(default_factory=list)
    # torch's skip messages, and its status for each recording that it refused to reuse.
    messages: list[str] = dataclasses.field(default_factory=list)
    refusals: dict[Any, Any] = dataclasses.field(default_factory=dict)
    # The replays and captures that the hooks on CUDAGraph saw during the call.
    replays: int = 0
    has_captured: bool = False
    # `is_managed` is true inside the tree's manager, where `outcome` is WARMED_UP, RECORDED or REPLAYED.
    is_managed: bool = False
    outcome: str | None = None


class _Running(threading.local):
    call: RunningCall | None = None


running = _Running()


class _Tree:
    """Our record of one device's CUDAGraphTreeManager."""

    def __init__(self) -> None:
        # The functions on the current path, each with its first parameter's address, which tells layers apart.
        self.on_path: set[tuple[Any, int | None]] = set()
        # For each function, why it was skipped, and why it was last recorded again.
        self.skips: dict[Any, Reason] = {}
        self.refusals: dict[Any, Reason] = {}
        # For code that several sizes share, its first function and that function's input shapes.
        self.first_sizes: dict[int, tuple[Any, list[object]]] = {}


class Trees:
    """The hooks on torch's tree managers. `as_a_call` reports a run that has no compiled graph around it."""

    def __init__(self, events: CompilerEvents, callers: Callers, as_a_call: Callable[..., Any]) -> None:
        self._events, self._callers, self._as_a_call = events, callers, as_a_call
        self._safely = functools.partial(safely, events.failed)
        self._trees: weakref.WeakKeyDictionary[Any, _Tree] = weakref.WeakKeyDictionary()

    @contextlib.contextmanager
    def hooks(self, module: Any) -> Iterator[None]:
        of_manager: dict[str, Callable[..., Any]] = {
            private.TREE_RUN: self._run,
            "run_eager": functools.partial(self._go, WARMED_UP),
            "record_function": functools.partial(self._go, RECORDED),
            "execute_node": functools.partial(self._go, REPLAYED),
            "dealloc_current_path_weakrefs": self._invalidate,
        }
        with (
            wrapped(module.CUDAGraphTreeManager, **of_manager),
            wrapped(module.CUDAGraphNode, check_invariants=_note_refusal),
        ):
            yield

    def _run(self, run: Callable[..., Any], manager: Any, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        if (call := running.call) is None:
            return self._as_a_call(None, self._run, (run, manager, args, kwargs), {})
        # `_run` calls itself after it ends a path.
        if call.is_managed:
            return run(*args, **kwargs)
        inputs, function = args + tuple(kwargs.values())
        mutated, count = self._safely(_mutated_inputs, manager, function, inputs), len(call.runs)
        call.is_managed = True
        try:
            result = run(*args, **kwargs)
        finally:
            call.is_managed = False
            call.refusals.clear()
        if len(call.runs) == count:
            self._safely(self._note_skip, call, manager, function, mutated or {})
        return result

    def _note_skip(self, call: RunningCall, manager: Any, function: Any, mutated: dict[int, AddressRange]) -> None:
        """Record a run without a graph. The reason is kept, since torch logs it only the first time."""
        tree, own_file = self._tree(manager), call.function.file
        known = tree.skips
        if call.messages or function not in known:
            reason = skips.reason_in(call.messages.pop(), own_file) if call.messages else None
            if mutated and (reason.kind is ReasonKind.MUTATED_INPUT if reason else function in manager.warned_mutation):
                named = self._callers.tensors_in(AddressSet(mutated.values()), as_parameters=True)
                stack = manager.ids_to_funcs[function].placeholders[min(mutated)].mutating_use_stack_trace
                reason = Reason(
                    ReasonKind.MUTATED_INPUT, f"`{named[0].name}`" if named else "tensor", place_in(stack, own_file)
                )
            elif reason and reason.kind is ReasonKind.RECORDING_LIMIT and (cause := tree.refusals.get(function)):
                reason = dataclasses.replace(cause, has_reached_limit=True)
            known[function] = reason or Reason(ReasonKind.UNKNOWN, "nothing")
        call.runs.append(Run.without_graph(known[function]))

    def _tree(self, manager: Any) -> _Tree:
        return self._trees.get(manager) or self._trees.setdefault(manager, _Tree())

    def _invalidate(self, invalidate: Callable[..., None], manager: Any, args: Any, kwargs: Any) -> None:
        site = CallSite(running.call.function, running.call.place) if running.call else None
        with (site and self._safely(OUTPUTS.invalidating, manager, site)) or contextlib.nullcontext():
            invalidate(*args, **kwargs)

    def _go(self, outcome: str, method: Callable[..., Any], manager: Any, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        if (call := running.call) is None:
            return method(*args, **kwargs)
        run = self._safely(self._begin, call, outcome, manager, *args, *kwargs.values())
        call.outcome = outcome
        try:
            outputs = method(*args, **kwargs)
        finally:
            call.outcome = None
        self._safely(self._end, call, run or Run(outcome), manager, outputs)
        return outputs

    def _begin(self, call: RunningCall, outcome: str, manager: Any, first: Any, second: Any) -> Run:
        """Explain a run that is about to start. A replay passes (node, inputs), and the others (inputs, function)."""
        tree, parent = self._tree(manager), first.parent if outcome == REPLAYED else manager.current_node
        if parent is None:
            tree.on_path.clear()
            OUTPUTS.step_ended(manager)
        if outcome == REPLAYED:
            OUTPUTS.replaying(first)
            return Run(outcome)
        inputs, function = first, second
        wrapped_function = manager.ids_to_funcs[function]
        static = [inputs[at] for at in wrapped_function.static_input_idxs if _address_of(inputs[at])]
        key = function, static[0].data_ptr() if static else None
        is_stuck = key in tree.on_path
        tree.on_path.add(key)
        if refusal := self._why_refused(call, wrapped_function, inputs, parent):
            tree.refusals[function] = refusal
        reason = (
            refusal or (_why_stuck(manager) if is_stuck else None) or self._new_size(tree, wrapped_function, inputs)
        )
        if private.compiler_setting("triton.force_cudagraphs_warmup"):
            reason = skips.chosen("force_cudagraphs_warmup")
        is_weight = static and not call.function.is_backward and outcome == RECORDED
        return Run(
            outcome,
            reason,
            parent=self._events.number_of(getattr(parent, "graph", None)),
            weight=weakref.ref(static[0].untyped_storage()) if is_weight else None,
        )

    def _end(self, call: RunningCall, run: Run, manager: Any, outputs: list[Any]) -> None:
        node = manager.current_node
        graph = None if run.outcome == WARMED_UP else self._events.number_of(node.graph)
        call.runs.append(run._replace(graph=graph))
        OUTPUTS.handing_out(manager, outputs, CallSite(call.function, call.place, graph), run.outcome)

    def _why_refused(self, call: RunningCall, function: Any, inputs: list[Any], parent: Any) -> Reason | None:
        """Explain why torch could reuse no earlier recording at this point of the tree."""
        siblings = [node for node in call.refusals if node.parent is parent]
        if not siblings:
            return None
        latest, status = siblings[-1], call.refusals[siblings[-1]]
        if status.name == "ExpectedDeadIndicesBeforeGraphMismatch":
            outputs = (latest.path_weakrefs[depth][at] for depth, at in latest.expected_dead_indices_before_graph)
            named = self._callers.tensors_in(AddressSet(AddressRange(e.data_ptr(), 1) for e in outputs if e and e()))
            return Reason(ReasonKind.OUTPUT_ALIVE, f"`{named[0].name.partition('[')[0]}`" if named else "that it kept")
        kinds = {"StaticInputIdxMismatch": ReasonKind.MOVED, "CudagraphManagedIdxMismatch": ReasonKind.POOL_INPUT_MOVED}
        moved = [_moved_inputs(node, inputs) for node in siblings]
        if status.name not in kinds or not moved[-1]:
            return skips.unknown(str(status))
        index = min(set.intersection(*moved) or moved[-1])
        named = self._callers.tensors_in(
            AddressSet([_range_of(inputs[index])]), as_parameters=kinds[status.name] is not ReasonKind.MOVED
        )
        if kinds[status.name] is ReasonKind.MOVED:
            # Prefer a module's attribute to the variable that was assigned to it.
            named.sort(key=lambda variable: not variable.holder or variable.name.endswith("]"))
        if named:
            return Reason(kinds[status.name], f"`{named[0].name}`", holder=named[0].holder)
        users = function.placeholders[index].users if function.placeholders else ()
        place = next(filter(None, (place_in(user.stack_trace, call.function.file) for user in users)), None)
        return Reason(
            kinds[status.name],
            f"a {str(inputs[index].dtype).removeprefix('torch.')}{list(inputs[index].shape)} tensor",
            place,
        )

    def _new_size(self, tree: _Tree, function: Any, inputs: list[Any]) -> Reason | None:
        """Explain a run caused by a new size. torch treats each set of integer inputs as a separate function."""
        shapes: list[object] = [
            list(value.shape) if is_tensor(value) else value if type(value) is int else None for value in inputs
        ]
        first, first_shapes = tree.first_sizes.setdefault(id(function.model), (function.id, shapes))
        changed = [at for at, pair in enumerate(zip(shapes, first_shapes, strict=False)) if pair[0] != pair[1]]
        if first == function.id or not changed:
            return None
        index = next((at for at in changed if is_tensor(inputs[at])), changed[0])
        if not is_tensor(inputs[index]):
            return Reason(ReasonKind.NEW_SIZE, "an integer input", detail=str(shapes[index]))
        named = self._callers.tensors_in(AddressSet([_range_of(inputs[index])]), as_parameters=True)
        return Reason(ReasonKind.NEW_SIZE, f"`{named[0].name}`" if named else "an input", detail=str(shapes[index]))


def _note_refusal(check: Callable[..., Any], node: Any, args: Any, kwargs: Any) -> Any:
    """Record the result of torch's check. We never call it ourselves, since success changes its arguments."""
    __tracebackhide__ = True
    result = check(*args, **kwargs)
    with contextlib.suppress(TypeError, AttributeError):
        if running.call and result[0].name != "SUCCESS":
            running.call.refusals[node] = result[0]
    return result


def _why_stuck(manager: Any) -> Reason | None:
    """Explain why torch counts a repeated call of a function as part of the same step."""
    if manager.user_invoked_mark_step():
        return Reason(ReasonKind.STEP_NOT_MARKED)
    is_waiting = manager.running_forwards_with_pending_backwards and manager.in_new_torch_compile_invocation()
    return Reason(ReasonKind.PENDING_BACKWARD) if is_waiting else None


def _mutated_inputs(manager: Any, function: Any, inputs: list[Any]) -> dict[int, AddressRange]:
    """Return the mutated inputs that are not static, as addresses, since holding one would change the recording."""
    about = manager.ids_to_funcs[function]
    indices = set(about.mutated_input_idxs).difference(about.static_input_idxs) if about.mutated_input_idxs else ()
    return {at: _range_of(inputs[at]) for at in indices if is_tensor(inputs[at])}


def _moved_inputs(node: Any, inputs: list[Any]) -> set[int]:
    addresses = enumerate(node.static_input_data_ptrs)
    return {at for at, address in addresses if address is not None and _address_of(inputs[at]) != address}


def _range_of(tensor: Any) -> AddressRange:
    return AddressRange(_address_of(tensor), 1)


def _address_of(value: Any) -> int:
    """Return a tensor's address, or 0 for other values and for an invalidated output, on which torch will raise."""
    try:
        return value.data_ptr() if is_tensor(value) else 0
    except RuntimeError:
        return 0
