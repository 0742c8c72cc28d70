"""Read and restore the state of random number generators."""

import functools
import pickle
import random
from typing import Any

import numpy as np

from . import loaded
from .values import Mutable


def state_of(value: Any) -> Mutable | None:
    """Return the accessors of a generator's state, or None for any other value."""
    kind = type(value)
    if kind is random.Random:
        return Mutable(value.getstate, value.setstate)
    if kind is np.random.RandomState:
        return Mutable(functools.partial(value.get_state, legacy=False), value.set_state, _same_pickle)
    if kind is np.random.Generator or issubclass(kind, np.random.BitGenerator):
        bits = getattr(value, "bit_generator", value)
        return Mutable(lambda: bits.state, functools.partial(setattr, bits, "state"), _same_pickle)
    return next((state for library in loaded() if (state := library.generator_state(value))), None)


def global_states() -> dict[str, Mutable]:
    found = {
        "Python's random generator": Mutable(random.getstate, random.setstate),
        "NumPy's random generator": Mutable(np.random.get_state, np.random.set_state, _same_pickle),
    }
    for library in loaded():
        found.update(
            {name: state for name, generator in library.generators().items() if (state := state_of(generator))}
        )
    return found


def _same_pickle(one: object, other: object) -> bool:
    """Compare two states by their pickles, since `==` fails on the arrays inside them."""
    return pickle.dumps(one) == pickle.dumps(other)
