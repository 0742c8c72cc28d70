"""cuRAND cannot start on the emulated device. NumPy draws in its place, from the generator's seed and offset."""

import functools
import itertools
import struct
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .. import memory
from ..entry_points import Out, entry
from .stand_ins import Arguments, launch, offer

_LAUNCH_FAILURE = 201
# A draw function receives NumPy's generator, the count, and the distribution's mean and deviation.
_Draw = Callable[[np.random.Generator, int, float, float], np.ndarray]


def _bits(size: int) -> _Draw:
    return lambda source, count, *_: source.integers(0, 2**size, count, np.uint64)


def _uniform(source: np.random.Generator, count: int, *_: float) -> np.ndarray:
    """Draw from (0, 1], as cuRAND does."""
    return 1 - source.random(count)


def _normal(source: np.random.Generator, count: int, mean: float, deviation: float) -> np.ndarray:
    return source.normal(mean, deviation, count)


def _log_normal(source: np.random.Generator, count: int, mean: float, deviation: float) -> np.ndarray:
    return source.lognormal(mean, deviation, count)


# rand.c passes the calls that have floats among their arguments on to the names that end in Bits.
_DRAWS: dict[str, tuple[str, _Draw]] = {
    "curandGenerate": ("u4", _bits(32)),
    "curandGenerateLongLong": ("u8", _bits(64)),
    "curandGenerateUniform": ("f4", _uniform),
    "curandGenerateUniformDouble": ("f8", _uniform),
    "curandGenerateNormalBits": ("f4", _normal),
    "curandGenerateNormalDoubleBits": ("f8", _normal),
    "curandGenerateLogNormalBits": ("f4", _log_normal),
    "curandGenerateLogNormalDoubleBits": ("f8", _log_normal),
}


@dataclass
class _CurandGenerator:
    stream: int = 0
    seed: int = 0
    offset: int = 0


_generators: dict[int, _CurandGenerator] = {}
_numbers = itertools.count(1)


@entry()
def curandCreateGenerator(out: Out) -> None:
    _generators[number := next(_numbers)] = _CurandGenerator()
    out.set(number)


@entry()
def curandDestroyGenerator(generator: int) -> None:
    _generators.pop(generator, None)


@entry()
def curandSetStream(generator: int, stream: int) -> None:
    _generators[generator].stream = stream


@entry()
def curandSetPseudoRandomGeneratorSeed(generator: int, seed: int) -> None:
    _generators[generator].seed = seed


@entry()
def curandSetGeneratorOffset(generator: int, offset: int) -> None:
    _generators[generator].offset = offset


@entry()
def curandSetGeneratorOrdering() -> None:
    pass


def _generate(dtype: str, draw: _Draw, given: Arguments) -> None:
    generator, count = _generators[given["generator"]], given["count"]
    state = [generator.seed, generator.offset]
    generator.offset += count
    shape = struct.unpack("2d", struct.pack("2Q", given["mean"], given["deviation"]))

    def fill() -> None:
        target = memory.device_bytes(given["out"], count * np.dtype(dtype).itemsize).view(dtype)
        target[:] = draw(np.random.default_rng(state), count, *shape)

    if count:
        launch("emulated_curand", generator.stream, [given["out"]], fill)


for _name, _form in _DRAWS.items():
    offer(_name, "generator out count mean deviation", _LAUNCH_FAILURE, functools.partial(_generate, *_form))
