"""Watch torch's operators during a capture: which nodes each launched, and what it read and wrote."""

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...model import wording
from ...model.nodes import READ, WRITE
from ..observations import BlockAllocation, Frontier, Observations, Operation
from ..values import Array
from .compiler import hide_from_compiler
from .values import describe

_MODULE_CALL = torch.nn.Module._call_impl.__code__
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_SHOWN = (bool, int, float, complex, str, torch.dtype)


class _Signature(NamedTuple):
    name: str
    arguments: tuple[str, ...]
    written: frozenset[str]
    # As zeros_like does, which never reads its tensor.
    takes_only_shapes: bool
    only_manages_memory: bool


def observing_operators(seen: Observations, device: int) -> contextlib.AbstractContextManager[Any]:
    return OperatorWatch(seen, lambda: torch._C._cuda_getCurrentRawStream(device))


class OperatorWatch(TorchDispatchMode):
    # Without this, torch.cond and flex attention refuse to run under the watch.
    supports_higher_order_operators = True

    def __init__(self, seen: Observations, current_stream: Callable[[], int]) -> None:
        super().__init__()
        self._seen, self._current_stream = seen, current_stream
        self._born: set[int] = set()
        hide_from_compiler(OperatorWatch.__torch_dispatch__)

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise torch.compile gives up on the watched code, for good."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch's own way of skipping imports its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        if getattr(func, "is_view", True):
            return func(*args, **kwargs)
        # Compiled and Triton kernels pass unseen, so the frontier before counts as much as the one after.
        stream = self._current_stream()
        before = self._seen.frontier(stream)
        result = func(*args, **kwargs)
        after = self._seen.frontier(stream)
        signature = _signature(func)
        given = dict(zip(signature.arguments, args, strict=False), **kwargs)
        # Some tensors have no storage to ask about, which must not fail the user's operator.
        with contextlib.suppress(RuntimeError):
            if before is None:
                self._note_escape(signature, given, result)
            elif after is not None:
                self._note(signature, given, result, before, after)
        return result

    def _note(
        self, signature: _Signature, given: dict[str, Any], result: Any, before: Frontier, after: Frontier
    ) -> None:
        arrays: list[tuple[Array, str]] = []
        storages = set()
        for key, value in () if signature.takes_only_shapes else given.items():
            for tensor in _tensors(value):
                storages.add(storage := tensor.untyped_storage().data_ptr())
                array = describe(tensor, with_owner=False)
                arrays.append((array, WRITE if key in signature.written else READ))
                if storage not in self._born and before != after and array.range not in self._seen.inputs:
                    self._seen.inputs[array.range] = describe(tensor)
        for tensor in _tensors(result):
            if (storage := tensor.untyped_storage().data_ptr()) not in storages and tensor.is_cuda:
                self._born.add(storage)
                arrays.append((describe(tensor, with_owner=False), WRITE))
                self._seen.allocations.append(BlockAllocation(arrays[-1][0], before, is_empty=before == after))
        if before != after:
            operands = {key: text for key, value in given.items() if (text := _operand_text(value))}
            self._seen.operations.append(
                Operation(signature.name, before, after, arrays, _calling_module(), operands, self._seen.stack())
            )

    def _note_escape(self, signature: _Signature, given: dict[str, Any], result: Any) -> None:
        if signature.only_manages_memory:
            return
        # An operator may hand back what it was given, which is no new work.
        inputs = {tensor.untyped_storage().data_ptr() for value in given.values() for tensor in _tensors(value)}
        made = [each for each in _tensors(result) if each.untyped_storage().data_ptr() not in inputs]
        written = [tensor for key in signature.written for tensor in _tensors(given.get(key))]
        self._seen.escaped += [describe(each, with_owner=False) for each in made + written if each.is_cuda]


@functools.cache
def _signature(func: Any) -> _Signature:
    name, arguments = str(func.overloadpacket), func._schema.arguments
    written = frozenset(each.name for each in arguments if each.alias_info and each.alias_info.is_write)
    takes_only_shapes = bool(re.search(r"_like$|\.new_", name)) and not written
    only_manages_memory = bool(re.search("empty|resize|record_stream|set_$", name))
    return _Signature(name, tuple(each.name for each in arguments), written, takes_only_shapes, only_manages_memory)


def _operand_text(value: Any) -> str | None:
    """Never the repr of a tensor, which would wait for the GPU."""
    kind = type(value)
    if kind in _PLAIN_TENSORS and value.is_cpu and not value.dim():
        # Its value goes into the kernel's arguments.
        return repr(value.item())
    if kind in _PLAIN_TENSORS:
        is_strided = value.layout is torch.strided and not value.is_contiguous()
        strides = f" with strides {list(value.stride())}" if is_strided else ""
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}{strides}"
    if kind in (list, tuple):
        if all(type(each) in _SHOWN for each in value):
            return wording.clipped(repr(list(value)), 200)
        return wording.count(sum(each is not None for each in value), "tensor")
    return repr(value) if kind in _SHOWN else None


def _tensors(value: Any) -> Iterator[Any]:
    for each in value if type(value) in (list, tuple) else (value,):
        if type(each) in _PLAIN_TENSORS and each.layout is torch.strided and not each.is_nested:
            yield each


def _calling_module() -> int | None:
    """Found on the stack, because module hooks make torch leave its fast paths."""
    frame = sys._getframe(2).f_back
    while frame and frame.f_code is not _MODULE_CALL:
        frame = frame.f_back
    return id(frame.f_locals["self"]) if frame else None
