"""NumPy forms of the kernels behind CuPy's masks and running sums, whose threads work together."""

from collections.abc import Callable
from typing import Any

import numpy as np

_CHUNK = 512


def _chunks(operation: np.ufunc, values: np.ndarray, totals: np.ndarray) -> None:
    totals[:] = operation.reduceat(values, np.arange(0, values.size, _CHUNK), dtype=totals.dtype)


def _scan(operation: np.ufunc, totals: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    out.flat[:] = operation.accumulate(values, dtype=out.dtype)


def _nonzero(operation: np.ufunc, values: np.ndarray, totals: np.ndarray, out: np.ndarray) -> None:
    out[:] = np.argwhere(values)[: len(out)]


# Each takes the operation, a sum or a product, and then the kernel's arrays.
KERNELS: dict[str, Callable[..., Any]] = {
    "bsum_shfl": _chunks,
    "bsum_smem": _chunks,
    "scan_naive": _scan,
    "scan_btree": _scan,
    "nonzero_kernel_incomplete_scan": _nonzero,
}
