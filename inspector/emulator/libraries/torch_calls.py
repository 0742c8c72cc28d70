"""One call of a torch operator, stored as its kernels store it: as addresses, layouts and scalars, with no tensors."""

import copy
import functools
import itertools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ...integrations.pytorch.dispatch import Schema
from .. import memory, modules
from ..computations import Computation, FailedAssertion, Launch
from ..work import Memcpy
from . import torch_indices, torch_random
from .torch_cuda_only import replacement
from .torch_noise import with_noise

_NARROW = (torch.float16, torch.bfloat16)
# These operators are not widened to float32, because they depend on the exact type or only move values.
_KEEP_THEIR_TYPE = re.compile(r"copy_|fill_|uniform_|random_|bernoulli|exponential_|cat$|index|_index|gather|scatter")
# The CPU raises these errors where a GPU kernel has an assert.
_ASSERTION = re.compile(
    r"out of (range|bounds)|should be between|invalid multinomial|probability tensor", re.IGNORECASE
)
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


@functools.cache
def schema_of(op: Any) -> Schema:
    return Schema(op._schema)


def has_cpu_kernel(op: Any) -> bool:
    return torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU")


@functools.cache
def on_cpu(op: Any) -> Callable[..., Any]:
    if not has_cpu_kernel(op):
        name = op._schema.name
        raise NotImplementedError(f'torch has it only for CUDA: register it with @cgi.emulator.operator("{name}")')
    kernel = torch.library.get_kernel(op, "CPU")
    return lambda *args, **kwargs: schema_of(op).call(kernel.call_boxed, _CPU, args, kwargs)


class _Operand:
    """A tensor as a kernel sees it."""

    def __init__(self, tensor: Any) -> None:
        self.address, self.dtype = tensor.data_ptr(), tensor.dtype
        self.shape, self.strides = tuple(tensor.shape), tensor.stride()
        self.is_conj, self.is_neg = tensor.is_conj(), tensor.is_neg()

    @property
    def nbytes(self) -> int:
        count = 1 + sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return count * self.dtype.itemsize

    def view(self) -> Any:
        if 0 in self.shape:
            return torch.empty(self.shape, dtype=self.dtype, device="cpu")
        raw = memory.device_bytes(self.address, self.nbytes)
        view = torch.frombuffer(raw, dtype=self.dtype).as_strided(self.shape, self.strides)
        view = view.conj() if self.is_conj else view
        return view._neg_view() if self.is_neg else view


def _has_other_layout(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (
        value.layout is not torch.strided or value.is_nested or value.is_quantized
    )


def _frozen(value: Any) -> Any:
    """Return an argument in the form that a launch would keep."""
    if isinstance(value, torch.Tensor):
        if not value.is_cuda:
            # A CPU tensor's value goes into the kernel's arguments.
            return value.detach().clone()
        return None if _has_other_layout(value) else _Operand(value)
    if isinstance(value, list | tuple):
        return [_frozen(item) for item in value]
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return None if isinstance(value, torch.Generator) else value


def _moved(value: Any, moves: dict[int, int]) -> Any:
    """Return the operands at their new addresses. An address in `moves` may point into the middle of an operand."""
    if isinstance(value, list):
        return [_moved(item, moves) for item in value]
    if not isinstance(value, _Operand):
        return value
    inside = [old for old in moves if value.address <= old < value.address + value.nbytes]
    moved = copy.copy(value)
    moved.address += moves[min(inside)] - min(inside) if inside else 0
    return moved


class OperatorCall(Computation):
    """The computation of a whole operator, which is attached to the operator's last kernel."""

    def __init__(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        super().__init__(str(op.overloadpacket))
        self.op = op
        self.random_state: torch_random.State | None = None
        # These are the operator's own copies that follow its last kernel in a graph.
        self.later_copies: list[Memcpy] = []
        self._is_dense = not any(map(_has_other_layout, tree_leaves((args, kwargs, result))))
        self._arguments = {name: _frozen(value) for name, value in schema_of(op).by_name(args, kwargs).items()}
        self._outputs = [
            _frozen(output) if isinstance(output, torch.Tensor) and output.is_cuda else None
            for output in tree_leaves(result)
        ]

    @property
    def works(self) -> bool:
        return super().works and self._is_dense and bool(has_cpu_kernel(self.op) or replacement(self.op))

    @property
    def scalars(self) -> dict[str, Any]:
        """Return the call's arguments, with each CPU scalar tensor as a number."""
        given = self._arguments.items()
        return {
            name: value.item() if isinstance(value, torch.Tensor) and not value.dim() else value
            for name, value in given
        }

    @property
    def result_dtype(self) -> str:
        tensors = (value for value in tree_leaves((self._outputs, self._arguments)) if isinstance(value, _Operand))
        return next((str(tensor.dtype).removeprefix("torch.") for tensor in tensors), "")

    def changed(self, moves: dict[int, int], scalars: dict[str, Any], later_copies: list[Memcpy]) -> "OperatorCall":
        """Return a copy of the call with moved operands and other scalars."""
        call = copy.copy(self)
        call._arguments = {name: _moved(value, moves) for name, value in self._arguments.items()} | scalars
        call._outputs, call.later_copies = _moved(self._outputs, moves), later_copies
        return call

    def run(self, launch: Launch) -> None:
        if not self._is_dense:
            raise NotImplementedError("it has a sparse, nested or quantised tensor")
        widened: list[tuple[Any, Any]] = []
        arguments = {
            name: self._thawed(value, widened if name in schema_of(self.op).written(self._arguments) else [])
            for name, value in self._arguments.items()
        }
        if self.random_state:
            arguments["generator"] = self.random_state.generator()
        results = with_noise(self.op, lambda: self._compute(arguments), arguments)
        for view, wide in widened:
            view.copy_(wide)
        for output, value in zip(self._outputs, tree_leaves(results), strict=False):
            # Some outputs are scratch for the backward pass, which the CPU's form leaves empty.
            view = output.view() if output and value is not None else None
            if view is not None and value.numel() == view.numel() and value.data_ptr() != view.data_ptr():
                view.copy_(value.reshape(view.shape))
        for later in reversed(self.later_copies):
            # The later copy would overwrite the result with a temporary that no kernel filled, so its source gets the
            # result.
            if not any(later.on_host):
                source, target = (
                    memory.device_bytes(side.device, later.params.width)
                    for side in (later.params.src, later.params.dst)
                )
                source[:] = target

    def _compute(self, arguments: dict[str, Any]) -> Any:
        if not torch_indices.are_in_bounds(self.op, arguments):
            raise memory.Fault
        try:
            return (replacement(self.op) or on_cpu(self.op))(**arguments)
        except (IndexError, RuntimeError) as error:
            if self.name == "aten._assert_async" or _ASSERTION.search(str(error)):
                raise FailedAssertion from error
            raise

    def _widens(self) -> bool:
        return _widens(self.op)

    def _thawed(self, value: Any, widened: list[tuple[Any, Any]]) -> Any:
        """Return an argument for the CPU operator.

        Half precision becomes float32, and `widened` gets each view and its copy.
        """
        if isinstance(value, list):
            return [self._thawed(item, widened) for item in value]
        if isinstance(value, torch.dtype) and value in _NARROW and self._widens():
            return torch.float32
        if not isinstance(value, _Operand):
            return value
        view = value.view()
        if view.dtype in _NARROW and self._widens():
            widened.append((view, view.float()))
            return widened[-1][1]
        return view


class RegisteredCall(OperatorCall):
    """A call of an operator for which the program registered a function. The function gets the real dtypes."""

    @property
    def works(self) -> bool:
        return self.obstacle is None and self._is_dense

    def _widens(self) -> bool:
        return False

    def _compute(self, arguments: dict[str, Any]) -> Any:
        schema = self.op._schema
        # The dispatcher leaves out the arguments that have their default values.
        given = {argument.name: arguments.get(argument.name, argument.default_value) for argument in schema.arguments}
        by_position = [given.pop(argument.name) for argument in schema.arguments if not argument.kwarg_only]
        results = modules.operators[schema.name](*by_position, **given)
        shapes = [getattr(result, "shape", None) for result in tree_leaves(results)]
        for output, shape in itertools.zip_longest(self._outputs, shapes):
            if output and shape != output.shape:
                raise ValueError(f"its registered function does not return the tensor of shape {list(output.shape)}")
        return results


class EarlierStep(Computation):
    """The empty computation of an operator's earlier kernels, whose work its last kernel does."""

    def __init__(self, call: OperatorCall) -> None:
        super().__init__(call.name)
        self._call = call

    @property
    def works(self) -> bool:
        return self._call.works

    def run(self, launch: Launch) -> None:
        pass


@functools.cache
def _widens(op: Any) -> bool:
    return torch.Tag.pointwise not in op.tags and not _KEEP_THEIR_TYPE.match(op.overloadpacket.__name__)
