"""Run eagerly the code that a program once captured."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...driver import memory
from ..events import wrapped
from ..values import Array
from . import hooks, private
from .hooks import Operator
from .inductor.kernels import reporting_allocations
from .values import describe, flattened, is_module, is_tensor

_EMPTY = {f"aten.{name}" for name in ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")}


def modes_now() -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Return a function that re-enters this thread's current modes, and skips every capture in its block."""
    return functools.partial(
        _repeating,
        is_inferring=torch.is_inference_mode_enabled(),
        has_gradients=torch.is_grad_enabled(),
        dtype=torch.get_autocast_dtype("cuda"),
        is_casting=torch.is_autocast_enabled("cuda"),
    )


@contextlib.contextmanager
def _repeating(is_inferring: bool, has_gradients: bool, dtype: Any, is_casting: bool) -> Iterator[None]:
    thread = threading.get_ident()

    def left_out(method: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        return None if threading.get_ident() == thread else method(*args, **kwargs)

    with (
        torch.inference_mode(is_inferring),
        torch.set_grad_enabled(has_gradients),
        torch.autocast("cuda", dtype, is_casting, cache_enabled=False),
        wrapped(torch.cuda.graph, __enter__=left_out, __exit__=left_out),
        wrapped(torch.cuda.CUDAGraph, capture_begin=left_out, capture_end=left_out),
    ):
        yield


@contextlib.contextmanager
def guarding(fill: int, before_write: Callable[[Array], None] | None) -> Iterator[None]:
    thread = threading.get_ident()

    def around(operator: Operator, given: dict[str, Any], call: Callable[[], Any], on_gpu: bool) -> Any:
        __tracebackhide__ = True
        if not on_gpu or not (threading.get_ident() == thread or private.is_in_backward()):
            return call()
        written = flattened([given.get(key) for key in operator.schema.written(given)]) if before_write else ()
        for array in filter(None, map(describe, filter(is_tensor, written))):
            before_write(array)  # type: ignore[misc]
        result = call()
        # Uninitialised memory holds different garbage than in the graph, so it gets a recognisable byte.
        if operator.name in _EMPTY and result.layout is torch.strided and not torch.cuda.is_current_stream_capturing():
            result.untyped_storage().fill_(fill)
        return result

    def fill_compiled(tensor: Any) -> None:
        """Compiled code allocates past the dispatcher. An operator here would show up in the rerun's trace."""
        is_rerun = threading.get_ident() == thread or private.is_in_backward()
        if is_rerun and (array := describe(tensor)) and not torch.cuda.is_current_stream_capturing():
            memory.fill(*array.range, fill, private.current_stream(tensor.device.index))

    def audit(open_file: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        """Raise the audit event for `torch.save`, which opens its file in C++."""
        if isinstance(args[0], str | os.PathLike):
            sys.audit("open", args[0], "w", os.O_WRONLY)
        return open_file(*args, **kwargs)

    with (
        hooks.listening(around, on_host=False),
        reporting_allocations(fill_compiled),
        wrapped(torch.serialization, **{private.FILE_OPENER: audit}),
    ):
        yield


def ungraphed(function: Any) -> Callable[..., Any]:
    """Return a module's original `forward`, which `make_graphed_callables` hides behind one that replays."""
    return functools.partial(type(function).forward, function) if is_module(function) else function


def factory_of(value: Any) -> Callable[[], object] | None:
    kind: Any = type(value)
    if kind is torch.cuda.Stream:
        # A new stream would take the next of torch's pool, and so change those that the program gets.
        ids = {name: getattr(value, name) for name in ("stream_id", "device_index", "device_type")}
        return functools.partial(kind, **ids)
    return kind if kind is torch.cuda.Event else None
