"""`make_graphed_callables`: which callable a graph is of, and which call each tensor that it hands out came from."""

import contextlib
import functools
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ...model.events import Replayed
from ...model.nodes import BACKWARD, FORWARD
from ..events import GraphedCallable, GraphEvents
from . import private
from .inductor.callers import Callers, is_search_due
from .values import is_tensor, weakly

# Each call's tensors are new objects over the same static memory. By such a tensor, or by the call's autograd node.
_given_by = WeakIdKeyDictionary()


def is_making(frame: types.FrameType) -> bool:
    return frame.f_code is torch.cuda.make_graphed_callables.__code__


def callable_of(frame: types.FrameType, graph: object) -> GraphedCallable | None:
    """`frame` is that of `make_graphed_callables`, which is capturing `graph`."""
    names = {} if private.NAMES.lacks(private.CALLABLES) else frame.f_locals
    for phase, key in zip((FORWARD, BACKWARD), private.GRAPHED_GRAPHS, strict=True):
        for index in (at for at, each in enumerate(names.get(key, ())) if each is graph):
            function, arguments = names["callables"][index], names[private.GRAPHED_ARGUMENTS][index]
            return GraphedCallable(weakly(function), phase, weakly(tuple(arguments)))
    return None


def given_by(tensor: Any, base: Any, is_written: bool) -> Replayed | None:
    """Once the user has written it, it is theirs."""
    if not _given_by:
        return None
    found = _given_by.pop(tensor, None) if is_written else _given_by.get(tensor)
    return found or (None if base is None else _given_by.get(base))


@contextlib.contextmanager
def following_calls(events: GraphEvents) -> Iterator[None]:
    """Each callable gets an autograd function of its own, which is wrapped as it is defined."""
    is_on = [True]

    def on_subclass(kind: Any, **options: Any) -> None:
        super(torch.autograd.Function, kind).__init_subclass__(**options)
        if kind.__qualname__.startswith(f"{torch.cuda.make_graphed_callables.__name__}.") and is_on:
            _wrap(kind, events, is_on)

    torch.autograd.Function.__init_subclass__ = classmethod(on_subclass)
    try:
        yield
    finally:
        is_on.clear()
        del torch.autograd.Function.__init_subclass__


class _Aliases:
    """A `.detach()` or the `.data` of an output is made unseen, so it is looked for among the user's variables."""

    def __init__(self, events: GraphEvents) -> None:
        self._events, self._times_shared = events, 0
        self._outputs: list[tuple[weakref.ref[Any], weakref.ref[Any]]] = []
        # By address, how many tensors torch itself has on an output's storage.
        self._torchs_own: dict[int, int] = {}

    def note_outputs(self, tensors: list[Any]) -> None:
        storages = [each.untyped_storage() for each in tensors]
        self._outputs = list(zip(map(weakref.ref, tensors), map(weakref.ref, storages), strict=True))
        for storage in storages:
            self._torchs_own.setdefault(storage.data_ptr(), private.views_of(storage) - 1)

    def find(self, replay: Replayed) -> None:
        """Just before the next call overwrites what that replay gave."""
        shared = {
            storage.data_ptr()
            for output, reference in self._outputs
            if (storage := reference()) is not None
            and private.views_of(storage) > self._torchs_own.get(storage.data_ptr(), 0) + (output() is not None)
        }
        self._times_shared += bool(shared)
        if shared and is_search_due(self._times_shared):
            for each in Callers(self._events.compiler).tensors():
                if each.range and is_tensor(each.value) and each.value.untyped_storage().data_ptr() in shared:
                    _given_by.setdefault(each.value, replay)


def _wrap(kind: Any, events: GraphEvents, is_on: list[bool]) -> None:
    forward, backward = kind.forward, kind.backward
    forward_graph, backward_graph = _graph_in(forward), _graph_in(backward)
    aliases = _Aliases(events)

    def shielded(note: Callable[[Any], None], what: object) -> None:
        try:
            with private.no_torch_function():
                note(what)
        except Exception as error:
            events.compiler.failed(error)

    @functools.wraps(forward)
    def noting_outputs(node: Any, *inputs: Any) -> Any:
        if is_on and (replay := events.latest_replay(forward_graph())):
            shielded(aliases.find, replay)
        outputs = forward(node, *inputs)
        if is_on and (replay := events.latest_replay(forward_graph())):
            _given_by.update((each, replay) for each in (node, *outputs) if each is node or is_tensor(each))
            shielded(aliases.note_outputs, [each for each in outputs if is_tensor(each)])
        return outputs

    @functools.wraps(backward)
    def noting_gradients(node: Any, *gradients: Any) -> Any:
        if is_on and (replay := _given_by.get(node)):
            events.continuing(backward_graph(), replay)
        # Autograd takes a static gradient for a missing `.grad`, without a copy.
        if is_on and (replay := events.latest_replay(backward_graph())):
            leaves = (getattr(each, "variable", None) for each, _ in node.next_functions)
            _given_by.update((each.grad, replay) for each in leaves if each is not None and each.grad is not None)
        return backward(node, *gradients)

    kind.forward, kind.backward = staticmethod(noting_outputs), staticmethod(noting_gradients)


def _graph_in(function: Any) -> Callable[[], object]:
    held = (cell.cell_contents for cell in getattr(function, "__wrapped__", function).__closure__ or ())
    return next((weakref.ref(each) for each in held if isinstance(each, torch.cuda.CUDAGraph)), type(None))
