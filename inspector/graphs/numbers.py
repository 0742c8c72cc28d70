"""Decode an array's bytes into numbers, and summarise them in a form small enough to send to a browser."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..errors import OptionError
from ..integrations.values import Array

FLOATS = ("float16", "bfloat16", "float32", "float64")
_MOST_CELLS = (24, 48)
_BINS = 24
_FIRST_VALUES = 8
_SAMPLE_PER_CHUNK = 100_000


def storage_type(dtype: str) -> np.dtype:
    """Return the NumPy dtype that stores `dtype`. NumPy has no bfloat16, so that is stored as uint16."""
    try:
        found = np.dtype("uint16" if dtype == "bfloat16" else dtype)
    except TypeError:
        found = np.dtype("void")
    if found.kind not in "biufc":
        raise OptionError(f"Values of type {dtype} cannot be read as numbers: choose a dtype such as float32 or uint8.")
    return found


def elements(array: Array, data: bytes | bytearray) -> np.ndarray:
    """Return a view of `data` with the array's shape, strides and storage type."""
    kind = storage_type(array.dtype or "uint8")
    if array.shape is None:
        return np.frombuffer(data, kind, len(data) // kind.itemsize)
    first = -sum((size - 1) * step for size, step in zip(array.shape, array.strides or (), strict=False) if step < 0)
    return np.ndarray(array.shape, kind, data, first, array.strides)


def as_numbers(array: Array, data: bytes | bytearray) -> np.ndarray:
    """Return the array's values, with bfloat16 widened to float32."""
    values = elements(array, data)
    return np.asarray(values.astype(np.uint32) << 16).view(np.float32) if array.dtype == "bfloat16" else values


def _in_shape(start: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Reshape an array's leading values. If they are only a part of it, keep the whole matrices or rows."""
    if start.size == math.prod(shape):
        return start.reshape(shape)
    inner = next(dims for dims in (shape[-2:], shape[-1:], ()) if math.prod(dims) <= start.size)
    return start[: start.size - start.size % math.prod(inner)].reshape(-1, *inner)


def heat_map(start: np.ndarray, shape: tuple[int, ...]) -> dict[str, Any] | None:
    """Return a heat map of an array's last two dimensions. `start` is the array, or its leading values.

    The map shows the first slice with a NaN, or else the first slice. A large slice is drawn in blocks, each by its
    highest value, and one NaN marks its whole block.
    """
    if start.size < 2 or start.dtype.kind == "c":
        return None
    values = _in_shape(start, shape)
    leading = values.shape[:-2]
    index = np.unravel_index(np.isnan(values).any(axis=(-2, -1)).argmax(), leading) if leading else ()
    matrix = np.atleast_2d(values[index]).astype(np.float64)

    def pooled(cells: np.ndarray) -> np.ndarray:
        for axis, most in enumerate(_MOST_CELLS):
            cells = np.fmax.reduceat(cells, np.arange(0, cells.shape[axis], -(-cells.shape[axis] // most)), axis)
        return cells

    highest = pooled(np.where(np.isfinite(matrix), matrix / 2, np.nan))
    low, high = np.fmin.reduce(highest, None), np.fmax.reduce(highest, None)
    cells = np.nan_to_num((highest - low) / ((high - low) or 1) * 100).astype(int).astype(object)
    cells[pooled(np.isinf(matrix))] = "inf"
    cells[pooled(np.isnan(matrix))] = "nan"
    where = f"[{', '.join(map(str, index))}, :, :]" if leading else "all"
    where = where if values.shape == shape else f"{where} of its first {values.size:,} values"
    blocks = ", in blocks" if cells.shape != matrix.shape else ""
    return {"cells": cells.tolist(), "caption": f"{where}{blocks} · darker is higher, NaN red, Inf amber"}


def summarize(chunks: Iterable[np.ndarray]) -> dict[str, Any]:
    """Return an array's statistics.

    The counts are exact, as are the extremes and mean of its finite values. The histogram comes from an evenly spaced
    sample.
    """
    nans = infinities = count = 0
    first: list[float] = []
    total, extremes, samples = 0.0, [], []
    for chunk in chunks:
        first += chunk.reshape(-1)[: _FIRST_VALUES - len(first)].tolist()
        values = (np.abs(chunk) if chunk.dtype.kind == "c" else chunk).reshape(-1)
        finite = values[np.isfinite(values)].astype(np.float64)
        nans += int(np.isnan(values).sum())
        infinities += int(np.isinf(values).sum())
        if finite.size:
            with np.errstate(over="ignore", invalid="ignore"):
                count += finite.size
                total += float(finite.sum())
            extremes += [float(finite.min()), float(finite.max())]
            samples.append(finite[:: 1 + finite.size // _SAMPLE_PER_CHUNK].copy())
    summary: dict[str, Any] = {"nan": nans, "inf": infinities, "first": [f"{value:.5g}" for value in first]}
    if not count:
        return {**summary, "histogram": []}
    low, high = min(extremes), max(extremes)
    # The values are halved so that the width of their range cannot overflow.
    places = (np.concatenate(samples) / 2 - low / 2) / ((high / 2 - low / 2) or 1)
    histogram = np.histogram(places, _BINS, (0, 1))[0].tolist()
    return {
        **summary,
        "min": f"{low:.5g}",
        "max": f"{high:.5g}",
        "mean": f"{total / count:.5g}",
        "histogram": histogram,
    }
