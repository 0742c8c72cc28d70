"""Saving and restoring the state of random number generators."""

import functools
import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from . import loaded

Restore = Callable[[], object]


def is_generator(value: object) -> bool:
    kinds = (random.Random, np.random.RandomState, np.random.Generator)
    return type(value) in (*kinds, getattr(sys.modules.get("torch"), "Generator", None))


def save_generator(generator: Any) -> Restore:
    if isinstance(generator, np.random.Generator):
        return functools.partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    if hasattr(generator, "getstate"):
        return functools.partial(generator.setstate, generator.getstate())
    return functools.partial(generator.set_state, generator.get_state())


def save_global_generators() -> list[Restore]:
    generators: list[Any] = [random, np.random, *(each for library in loaded() for each in library.generators())]
    return [save_generator(each) for each in generators]
