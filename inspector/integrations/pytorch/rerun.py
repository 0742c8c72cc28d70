"""Running eagerly what a program once captured."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..events import wrapped
from ..values import UNWRITTEN_BYTE, Array
from . import hooks, private
from .hooks import Operator
from .values import describe, flattened, is_module, is_tensor

_EMPTY = {f"aten.{name}" for name in ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")}


def modes_now() -> Callable[[], contextlib.AbstractContextManager[None]]:
    """What enters this thread's present modes again, with every capture in the block left out."""
    autocast = (torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled("cuda"))
    return functools.partial(_repeating, torch.is_inference_mode_enabled(), torch.is_grad_enabled(), *autocast)


@contextlib.contextmanager
def _repeating(is_inferring: bool, has_gradients: bool, dtype: Any, is_casting: bool) -> Iterator[None]:
    thread, marking = threading.get_ident(), hooks.listening(_marking_unwritten, on_host=False)

    def left_out(method: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        return None if threading.get_ident() == thread else method(*args, **kwargs)

    with (
        torch.inference_mode(is_inferring),
        torch.set_grad_enabled(has_gradients),
        torch.autocast("cuda", dtype, is_casting, cache_enabled=False),
        wrapped(torch.cuda.graph, __enter__=left_out, __exit__=left_out),
        wrapped(torch.cuda.CUDAGraph, capture_begin=left_out, capture_end=left_out),
        contextlib.nullcontext() if torch.cuda.is_current_stream_capturing() else marking,
    ):
        yield


def _marking_unwritten(operator: Operator, given: dict[str, Any], call: Callable[[], Any], on_gpu: bool) -> Any:
    """What is never filled holds other garbage than it does in the graph."""
    result = call()
    if operator.name in _EMPTY and on_gpu and result.layout is torch.strided:
        result.untyped_storage().fill_(UNWRITTEN_BYTE)
    return result


def hearing_results(hear: Callable[[str, list[Array]], None]) -> contextlib.AbstractContextManager[None]:
    def around(operator: Operator, given: dict[str, Any], call: Callable[[], Any], on_gpu: bool) -> Any:
        result = call()
        if on_gpu and not operator.schema.launches_nothing:
            written = [given.get(key) for key in operator.schema.operands if key in operator.schema.written(given)]
            with private.no_torch_function():
                arrays = [describe(each, with_owner=False) for each in flattened([written, result]) if is_tensor(each)]
            hear(operator.name, list(dict.fromkeys(filter(None, arrays))))
        return result

    return hooks.listening(around)


def ungraphed(function: Any) -> Callable[..., Any]:
    """`make_graphed_callables` hides a module's `forward` behind one that replays."""
    return functools.partial(type(function).forward, function) if is_module(function) else function
