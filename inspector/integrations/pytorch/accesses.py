"""Pick out the operands of eager work that lie in memory which a watch follows."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from ...model.addresses import AddressSet
from ..events import ArrayAccess
from . import private
from .dispatch import Schema
from .values import describe, flattened, is_tensor

_PLAIN = {torch.Tensor, torch.nn.Parameter}


def of_operator(
    schema: Schema, given: dict[str, Any], written: set[str], at_risk: Sequence[AddressSet]
) -> list[ArrayAccess]:
    found = []
    with private.no_torch_function():
        for key in schema.operands:
            value: Any = given.get(key)
            writes = key in written
            for tensor in flattened(value) if type(value) is list else (value,):
                if access := _of_tensor(tensor, not writes or key in schema.updated, writes, at_risk):
                    found.append(access)
    return found


def of_kernel(arguments: Iterable[tuple[Any, bool, bool]], at_risk: Sequence[AddressSet]) -> list[ArrayAccess]:
    """Return the accesses of compiled code. Each argument comes with whether it is read and whether it is written."""
    with private.no_torch_function():
        used = (_of_tensor(value, reads, writes, at_risk) for value, reads, writes in arguments if reads or writes)
        return list(filter(None, used))


def of_staging_copy(given: dict[str, Any], known: list[ArrayAccess]) -> list[ArrayAccess]:
    """Return an asynchronous copy's pinned target, or its pinned source if it refills a graph's input."""
    with private.no_torch_function():
        for key in ("self", "src") if known else ("self",):
            tensor = given[key]
            is_host = type(tensor) is torch.Tensor and tensor.is_cpu and all(a.view is not tensor for a in known)
            if is_host and tensor.is_contiguous() and tensor.is_pinned() and (array := describe(tensor)):
                return [ArrayAccess(array, reads=key == "src", writes=key == "self")]
    return []


def _of_tensor(tensor: Any, reads: bool, writes: bool, at_risk: Sequence[AddressSet]) -> ArrayAccess | None:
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
