"""Run a kernel's own combine function on whole blocks. Triton's interpreter would call it once for each element."""

from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

_one_by_one = interpreter.ReduceOps.generic_reduce


class _Branches(Exception):
    """The combine function branches on its arguments, so it needs scalars."""


def _truth(tensor: Any) -> bool:
    if tensor.handle.data.size > 1:
        raise _Branches
    return bool(tensor.handle.data.item())


def reduce(reduction: Any, tensors: tuple[Any, ...]) -> list[Any]:
    shape = tensors[0].handle.data.shape
    axes = range(len(shape)) if reduction.axis is None else [reduction.axis % len(shape)]
    ends = range(-len(axes), 0)
    # Each result gets one row. A row's length is a power of two, like every size of a block.
    length = int(np.prod([shape[axis] for axis in axes]))
    rows = [np.moveaxis(tensor.handle.data, axes, ends).reshape(-1, length) for tensor in tensors]
    try:
        with mock.patch.object(tl.tensor, "__bool__", _truth):
            while rows[0].shape[1] > 1:
                rows = _combine_neighbours(reduction, rows, [tensor.dtype for tensor in tensors])
    except _Branches:
        return _one_by_one(reduction, tensors)
    left = [1 if axis in axes else size for axis, size in enumerate(shape) if reduction.keep_dims or axis not in axes]
    return [reduction.to_tensor(row.reshape(left), given.dtype) for row, given in zip(rows, tensors, strict=True)]


def _combine_neighbours(reduction: Any, rows: list[np.ndarray], dtypes: list[Any]) -> list[np.ndarray]:
    pairs = list(zip(rows, dtypes, strict=True))
    halves = [reduction.to_tensor(row[:, first::2], dtype) for first in (0, 1) for row, dtype in pairs]
    results = reduction.combine_fn(*halves)
    results = results if isinstance(results, tuple | tl.tuple) else (results,)
    shape = halves[0].handle.data.shape
    return [np.broadcast_to(interpreter.interpreter_semantic.to_tensor(part).handle.data, shape) for part in results]
