"""With `install(noise=True)`, sums that a GPU takes with atomics differ in their last bits from run to run."""

import numpy as np

from . import contexts

_ROUNDINGS = 2
_source = np.random.default_rng(0)


def add_to(values: np.ndarray, where: np.ndarray | bool = True) -> None:
    """Add noise in place. Only float32 and float64 are changed, since narrower sums are taken in float32."""
    if contexts.machine.is_noisy and values.dtype in (np.float32, np.float64):
        error = _source.uniform(-_ROUNDINGS, _ROUNDINGS, values.shape) * np.finfo(values.dtype).eps
        np.multiply(values, 1 + error, out=values, where=where, casting="same_kind")
