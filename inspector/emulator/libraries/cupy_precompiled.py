"""Stand-ins for the parts of CuPy that were compiled with a CUDA runtime of their own: sorting, and `default_rng`."""

import math
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from cupy.cuda import thrust
from cupy_backends.cuda.api import runtime

from .. import memory
from ..runtime import stand_ins


def install() -> None:
    thrust.sort, thrust.argsort = _sort, _argsort
    cupy.random.default_rng = _default_rng


def _rows(address: int, dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
    return memory.device_bytes(address, math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)


def _launch(pointers: list[int | bytes], action: Callable[[], None]) -> None:
    if code := stand_ins.launch_from_python("emulated_sort", cupy.cuda.get_current_stream().ptr, pointers, action):
        raise runtime.CUDARuntimeError(code)


def _order(rows: np.ndarray, descending: bool) -> np.ndarray:
    """Return the indices of a stable sort in which NaNs come last in either direction."""
    if not descending:
        return rows.argsort(kind="stable")
    ranks = np.unique(rows, return_inverse=True)[1].reshape(rows.shape)
    return np.lexsort((-ranks, rows != rows))


def _sort(dtype: Any, values: int, keys: int, shape: tuple[int, ...], descending: bool = False) -> None:
    def sort() -> None:
        rows = _rows(values, dtype, shape)
        rows[...] = np.take_along_axis(rows, _order(rows, descending), -1)

    _launch([values], sort)


def _argsort(
    dtype: Any, indices: int, values: int, keys: int, shape: tuple[int, ...], descending: bool = False
) -> None:
    def fill() -> None:
        _rows(indices, np.intp, shape)[...] = _order(_rows(values, dtype, shape), descending)

    _launch([indices, values], fill)


class _NumPyGenerator:
    """A stand-in for cupy.random.Generator, which draws with NumPy and copies the numbers to the device."""

    def __init__(self, seed: Any) -> None:
        self._on_host = np.random.default_rng(seed)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        getattr(cupy.random.Generator, name)

        def draw(*args: Any, out: Any = None, **kwargs: Any) -> Any:
            if cupy.cuda.get_current_stream().is_capturing():
                raise NotImplementedError("The emulated device cannot capture a cupy.random.Generator, as a GPU can.")
            args = tuple(map(_on_host, args))
            kwargs = {key: _on_host(value) for key, value in kwargs.items()}
            if out is None:
                return cupy.asarray(getattr(self._on_host, name)(*args, **kwargs))
            out.set(getattr(self._on_host, name)(*args, out=out.get(), **kwargs))
            return out

        return draw


def _on_host(value: Any) -> Any:
    return value.get() if isinstance(value, cupy.ndarray) else value


def _default_rng(seed: Any = None) -> _NumPyGenerator:
    return seed if isinstance(seed, _NumPyGenerator) else _NumPyGenerator(seed)
