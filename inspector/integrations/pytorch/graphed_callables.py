"""Follow `make_graphed_callables`: the callable behind each graph, and the call that returned each tensor."""

import contextlib
import functools
import inspect
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ...model.nodes import BACKWARD, FORWARD
from ..events import GraphedCallable, GraphEvents
from . import private
from .values import describe, is_tensor, weakly

# The replay of each call, by the call's autograd node.
_replay_of = WeakIdKeyDictionary()


def is_making(frame: types.FrameType) -> bool:
    return frame.f_code is torch.cuda.make_graphed_callables.__code__


def callable_of(frame: types.FrameType, graph: object) -> GraphedCallable | None:
    """Return the callable whose `graph` is being captured by `make_graphed_callables`, running in `frame`."""
    names = {} if private.NAMES.lacks(private.CALLABLES) else frame.f_locals
    for phase, key in zip((FORWARD, BACKWARD), private.GRAPHED_GRAPHS, strict=True):
        for index in (at for at, candidate in enumerate(names.get(key, ())) if candidate is graph):
            function, arguments = names["callables"][index], names[private.GRAPHED_ARGUMENTS][index]
            return GraphedCallable(weakly(function), phase, weakly(tuple(arguments)))
    return None


@contextlib.contextmanager
def following_calls(events: GraphEvents) -> Iterator[None]:
    """Wrap the autograd function that torch defines for each graphed callable."""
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


def _wrap(kind: Any, events: GraphEvents, is_on: list[bool]) -> None:
    forward, backward = kind.forward, kind.backward
    forward_graph, backward_graph = _graph_in(forward), _graph_in(backward)
    static_inputs = weakly(tuple(_in_closure(forward).get(private.GRAPHED_INPUTS, ())))

    def hand_out(tensors: Iterable[Any]) -> None:
        """Report a call's tensors, which are new objects over the same static memory."""
        for tensor in filter(is_tensor, tensors):
            if array := describe(tensor):
                events.work.handed_out(tensor, array)

    @functools.wraps(forward)
    def noting_outputs(node: Any, *inputs: Any) -> Any:
        with private.no_torch_function():
            pairs = zip(inputs, static_inputs() or (), strict=False) if is_on else ()
            shapes = [(given.shape, static.shape) for given, static in pairs if given.shape != static.shape]
        outputs = forward(node, *inputs)
        if is_on and (replay := events.replays.latest(forward_graph())):
            _replay_of[node] = replay
            hand_out(outputs)
            for given, static in shapes[:1]:
                events.work.broadcast_into(forward_graph(), tuple(given), tuple(static))
        return outputs

    @functools.wraps(backward)
    def noting_gradients(node: Any, *gradients: Any) -> Any:
        if is_on and (replay := _replay_of.get(node)):
            events.replays.continuing(backward_graph(), replay)
        # Autograd takes a static gradient for a missing `.grad`, without a copy.
        if is_on and events.replays.latest(backward_graph()):
            leaves = (getattr(function, "variable", None) for function, _ in node.next_functions)
            hand_out(leaf.grad for leaf in leaves if leaf is not None)
        return backward(node, *gradients)

    kind.forward, kind.backward = staticmethod(noting_outputs), staticmethod(noting_gradients)


def _in_closure(function: Any) -> dict[str, Any]:
    return dict(inspect.getclosurevars(inspect.unwrap(function)).nonlocals)


def _graph_in(function: Any) -> Callable[[], object]:
    graphs = (value for value in _in_closure(function).values() if isinstance(value, torch.cuda.CUDAGraph))
    return next(map(weakref.ref, graphs), type(None))
