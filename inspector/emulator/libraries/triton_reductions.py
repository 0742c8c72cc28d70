"""Reductions with a function of the kernel's own, on whole blocks. The interpreter calls it once for each element."""

from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

_one_by_one = interpreter.ReduceOps.generic_reduce


class _Branches(Exception):
    """The function takes its arguments for scalars."""


def _truth(tensor: Any) -> bool:
    if tensor.handle.data.size > 1:
        raise _Branches
    return bool(tensor.handle.data.item())


def reduce(reduction: Any, tensors: tuple[Any, ...]) -> list[Any]:
    shape = tensors[0].handle.data.shape
    axes = range(len(shape)) if reduction.axis is None else [reduction.axis % len(shape)]
    ends = range(-len(axes), 0)
    # A row for each result. Its length is a power of two, as each size of a block is.
    length = int(np.prod([shape[axis] for axis in axes]))
    rows = [np.moveaxis(each.handle.data, axes, ends).reshape(-1, length) for each in tensors]
    try:
        with mock.patch.object(tl.tensor, "__bool__", _truth):
            while rows[0].shape[1] > 1:
                rows = _combine_neighbours(reduction, rows, [each.dtype for each in tensors])
    except _Branches:
        return _one_by_one(reduction, tensors)
    left = [1 if axis in axes else size for axis, size in enumerate(shape) if reduction.keep_dims or axis not in axes]
    return [reduction.to_tensor(row.reshape(left), each.dtype) for row, each in zip(rows, tensors, strict=True)]


def _combine_neighbours(reduction: Any, rows: list[np.ndarray], dtypes: list[Any]) -> list[np.ndarray]:
    pairs = list(zip(rows, dtypes, strict=True))
    halves = [reduction.to_tensor(row[:, first::2], dtype) for first in (0, 1) for row, dtype in pairs]
    results = reduction.combine_fn(*halves)
    results = results if isinstance(results, tuple | tl.tuple) else (results,)
    shape = halves[0].handle.data.shape
    return [np.broadcast_to(interpreter.interpreter_semantic.to_tensor(each).handle.data, shape) for each in results]
