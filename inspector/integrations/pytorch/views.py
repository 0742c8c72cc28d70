"""Find the tensors that use some memory.

`.detach()`, `.data` and other views are made where no hook can safely see them. But a storage counts its tensors, and a
tensor that was made lately is among the garbage collector's young objects.
"""

import contextlib
import gc
from collections.abc import Callable, Container
from typing import Any

import torch

from ..values import Array
from . import private
from .values import describe


def _tensors(is_wanted: Callable[[Any], bool], generations: tuple[int | None, ...]) -> list[Any]:
    found = []
    with private.no_torch_function():
        for generation in generations:
            for tensor in [value for value in gc.get_objects(generation) if issubclass(type(value), torch.Tensor)]:
                # A sparse tensor has no storage, and one that torch has invalidated raises.
                with contextlib.suppress(RuntimeError, NotImplementedError):
                    if is_wanted(tensor):
                        found.append(tensor)
    return found


def tensors_on(storage_id: int, known: Container[int], count: int | None) -> list[Any]:
    """Return a storage's tensors whose ids are not `known`. Search all objects only if the young ones lack `count`."""

    def is_wanted(tensor: Any) -> bool:
        return id(tensor) not in known and private.storage_id_of(tensor) == storage_id

    found = _tensors(is_wanted, (0,))
    if count is None or len(found) < count:
        found += _tensors(is_wanted, (1,))
    if count is not None and len(found) < count and len(everywhere := _tensors(is_wanted, (None,))) <= count:
        return everywhere
    return found


def borrowers_at(addresses: Container[int]) -> list[Array]:
    """Return the young tensors that start at one of the addresses and do not own their memory."""
    found = _tensors(lambda tensor: tensor.is_cuda and tensor.data_ptr() in addresses, (0, 1))
    return [array for tensor in found if not tensor.untyped_storage().resizable() and (array := describe(tensor))]
