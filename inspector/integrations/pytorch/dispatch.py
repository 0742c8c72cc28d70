"""Call a torch kernel from inside the dispatcher, and say which arguments an operator reads and writes."""

import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from ...model.steps import COPY, KERNEL
from . import private

# A kernel that is called directly refuses a number where it takes a tensor, as in x + 1, unless the call is made from
# inside an operator of `prims`. This one does nothing but make it.
_pending: Any = threading.local()
_prims = torch.library.Library("prims", "FRAGMENT")
_prims.define("cudagraph_inspector_call() -> ()")
# torch would undefine it at exit, while a daemon thread may still be calling it.
for _reference in weakref.getweakrefs(_prims):
    if isinstance(_reference.__callback__, weakref.finalize):
        _reference.__callback__.atexit = False
# The dtype of the tensor in which torch wraps each type of number.
_NUMBERS = {int: torch.int64, float: torch.float64, bool: torch.bool, complex: torch.complex128}
_NUMBER_TYPES = frozenset(_NUMBERS)
# Some operators wrap a number on the device, and torch asserts where it would hand such a tensor to Python. The number
# of 2 ** x reaches only this operator, which is left alone.
CANNOT_BE_HOOKED = "aten::pow.Tensor_Tensor_out"
# These operators pass their wrapped number on to others, so they get a plain tensor instead. A row has the names of the
# number and the tensor, and whether the number is converted to their common type.
_WRAP_ON_DEVICE = {
    "aten::isin": ("element", "test_elements", False),
    "aten::bucketize": ("self", "boundaries", True),
    "aten::searchsorted": ("self", "sorted_sequence", True),
}
# The emulator's kernels, by operator and dispatch key. Under a dispatch mode torch calls an operator's latest Python
# kernel in place of any earlier one, so a hook that called these through torch would call itself.
EMULATORS_KERNELS: dict[tuple[str, str], Callable[..., Any]] = {}


def _make_pending_call() -> None:
    __tracebackhide__ = True
    call, results = _pending.call
    results.append(call())


_prims.impl("cudagraph_inspector_call", _make_pending_call, "CompositeExplicitAutograd")
_call_pending = torch.ops.prims.cudagraph_inspector_call.default


def _named(namespace: str, names: str) -> set[str]:
    return {f"{namespace}::{name}" for name in names.split()}


# Facts that no schema or tag gives. The names are qualified, so that a custom operator of the same name never matches.
_LAUNCH_NOTHING = _named(
    "aten",
    """empty empty_like empty_permuted empty_strided empty_quantized new_empty new_empty_strided _empty_affine_quantized
    _empty_per_channel_affine_quantized _resize_output _unsafe_view record_stream _fused_sdp_choice is_coalesced
    is_pinned is_same_size is_set_to _has_same_storage_numel _assert_tensor_metadata _nnz dense_dim sparse_dim""",
) | {"inductor::resize_storage_bytes_"}
_FILL_SELF = _named(
    "aten",
    """copy_ fill_ zero_ _foreach_copy_ _foreach_zero_ bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_
    random_ uniform_""",
)
_COPY_INTO = _named("aten", "copy_ _foreach_copy_")
_COPIES = _COPY_INTO | _named("aten", "clone _local_scalar_dense")
_UPDATE_STATISTICS = _named(
    "aten",
    """native_batch_norm cudnn_batch_norm miopen_batch_norm batch_norm_update_stats batch_norm_gather_stats
    batch_norm_gather_stats_with_counts""",
)
# Collectives that write their first argument, though their schemas declare it as read; first those that also read it.
_UPDATE_FIRST = _named("c10d", "allreduce_ allreduce_coalesced_ reduce_")
_WRITE_FIRST = _UPDATE_FIRST | {
    "_c10d_functional::irecv",
    *_named(
        "c10d",
        """allgather_ _allgather_base_ allgather_coalesced_ allgather_into_tensor_coalesced_ alltoall_ alltoall_base_
        broadcast_ gather_ gather_into_tensor_ recv_ recv_any_source_ reduce_scatter_ _reduce_scatter_base_
        reduce_scatter_tensor_coalesced_ scatter_""",
    ),
}


class Schema:
    """An operator's arguments, and what it does to them."""

    def __init__(self, schema: Any) -> None:
        self._name = schema.name
        arguments = schema.arguments
        is_aten = schema.name.startswith("aten::")
        self.names = tuple(argument.name for argument in arguments)
        self._tensors = [
            argument.name for argument in arguments if str(argument.type) in ("Tensor", "Optional[Tensor]")
        ]
        written = [argument for argument in arguments if argument.alias_info and argument.alias_info.is_write]
        self._written = {argument.name for argument in written}
        if self._name in _WRITE_FIRST:
            self._written.update(self.names[:1])
        if self._name == "fsdp::all_gather_copy_in":
            self._written.add("all_gather_output")
        # The written arguments that are known to be read first. A custom operator may only fill its argument.
        self.updated = {
            argument.name for argument in written if is_aten and not argument.is_out and self._name not in _FILL_SELF
        }
        if self._name in _UPDATE_STATISTICS:
            self.updated |= {"running_mean", "running_var"}
        if self._name in _UPDATE_FIRST:
            self.updated.update(self.names[:1])
        self.launches_nothing = self._name in _LAUNCH_NOTHING
        self.copies_into, self.converts = self._name in _COPY_INTO, self._name == "aten::_to_copy"
        self.launch_kind = None if self.launches_nothing else COPY if self._name in _COPIES else KERNEL
        self._wraps = _WRAP_ON_DEVICE.get(self._name) if schema.overload_name.startswith("Scalar") else None
        self._is_factory = is_aten and "pin_memory" in self.names
        # A factory such as zeros_like takes only a shape and a type from its tensor, unless it is a conversion.
        shape_only = "self" if self._is_factory and "non_blocking" not in self.names else None
        # The arguments whose memory it uses.
        self.operands = [
            argument.name for argument in arguments if "Tensor" in str(argument.type) and argument.name != shape_only
        ]

    def by_name(self, args: Iterable[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.names, args), **kwargs)  # noqa: B905 (a keyword makes it slower)

    def written(self, given: dict[str, Any]) -> set[str]:
        """Return the arguments that a call writes, including batch norm's statistics, which its schema omits."""
        if self._name in _UPDATE_STATISTICS and given.get("training", True):
            return self._written | self.updated
        return self._written

    def pins(self, given: dict[str, Any]) -> bool:
        """Tell whether the call's result is in new pinned memory."""
        return bool(given.get("pin_memory")) if self._is_factory else self._name == "aten::_pin_memory"

    def call(self, kernel: Callable[..., Any], keys: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if self._wraps and self.by_name(args, kwargs)[self._wraps[1]].is_cuda:
            return self._call_with_plain_tensor(list(args), kwargs, *self._wraps)
        has_no_number = not kwargs and _NUMBER_TYPES.isdisjoint(map(type, args))
        if has_no_number or _NUMBER_TYPES.isdisjoint(map(type, map(self.by_name(args, kwargs).get, self._tensors))):
            return kernel(keys, *args, **kwargs)
        results: list[Any] = []
        try:
            _pending.call = functools.partial(kernel, keys, *args, **kwargs), results
            with private.no_torch_function():
                _call_pending()
        finally:
            _pending.call = None
        return results.pop()

    def _call_with_plain_tensor(
        self, args: list[Any], kwargs: dict[str, Any], number_name: str, tensor_name: str, converts: bool
    ) -> Any:
        """Call the overload for two tensors, which launches the same kernels as the scalar overload."""
        __tracebackhide__ = True
        position, tensor = self.names.index(number_name), args[self.names.index(tensor_name)]
        with private.no_torch_function():
            number = args[position]
            plain = torch.scalar_tensor(number, dtype=_NUMBERS[type(number)], device=tensor.device)
            args[position] = plain.to(torch.result_type(tensor, number)) if converts else plain
            return getattr(torch.ops.aten, self._name.removeprefix("aten::"))(*args, **kwargs)
