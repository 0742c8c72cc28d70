"""Pair the arrays of an eager run with those of a replay, and say how far apart they are."""

import functools
from typing import NamedTuple

import numpy as np

from .. import integrations
from ..analysis.users import possible_writers
from ..capturing.program import Program
from ..errors import OptionError
from ..integrations.values import UNWRITTEN_BYTE, Array
from ..model import wording
from ..model.addresses import AddressSet
from ..model.buffers import OUTPUT
from ..variables.checkpoints.contents import Contents
from ..variables.scan import Scan, scan_variables
from ..variables.usage import Usage
from .numbers import as_numbers, storage_type
from .saved_state import Checkpoint
from .target import DebugTarget

# Relative and absolute, by dtype. Integers must be equal.
_TOLERANCES = {"float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5), "float32": (1e-5, 1e-6), "float64": (1e-9, 1e-12)}
_TOLERANCES |= {"complex64": _TOLERANCES["float32"], "complex128": _TOLERANCES["float64"]}
# The share of an array's largest value up to which two eager runs may differ by the order of their sums alone.
_ROUNDING = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-4, "float64": 1e-9, "complex64": 1e-4, "complex128": 1e-9}
# Two runs give only one sample of that noise.
NOISE_MARGIN = 4

Values = dict[str, Contents]
# Relative and absolute; None for the default.
Tolerances = tuple[float | None, float | None]


class Difference(NamedTuple):
    """An array that differs. `replay` counts from 1, and `largest` is the largest gap among the values that are off."""

    name: str
    replay: int
    values_off: int
    largest: float

    @property
    def how(self) -> str:
        amount = f"by up to {self.largest:.4g}" if np.isfinite(self.largest) else "in shape, or by a NaN or Inf"
        return f"{wording.count(self.values_off, 'value')}, {amount}"

    def __str__(self) -> str:
        return f"`{self.name}` differs after run {self.replay}: {self.how}"


class Comparer:
    """For a graph of the inspector's own, whose cell gives its results the same names each time."""

    def __init__(self, target: DebugTarget, saved: Checkpoint, tolerances: Tolerances) -> None:
        self._target, self._saved, self._tolerances = target, saved, tolerances
        buffers = enumerate(target.snapshot.buffers)
        self._written = [
            each.range for index, each in buffers if each.is_named and possible_writers(target.snapshot, index)
        ]
        self.expected: list[Values] = []
        self.noise: dict[str, float] = {}
        # Each name, and where it was in the latest run.
        self.compared: dict[str, Array] = {}

    def replayed(self, run: int) -> Values:
        return self.values(self._target.graph.output)

    def values(self, output: object) -> Values:
        target, usage = self._target, self._target.dependencies.usage
        extra = {f"{target.snapshot.name}.output": output}
        # A function that only a later run calls has variables too.
        roots = [*usage.names, *sorted(self._saved.reach.globals.get(id(target.variables.namespace), ()))]
        scan = scan_variables(target.variables, roots, extra, only_first=True)
        raw = {path.name: array for path, array in scan.addresses}
        buffers = [each for each in target.snapshot.buffers if each.name in raw and each.nbytes and each.dtype is None]
        arrays = {each.name: Array(each.address, each.nbytes or 0, on_host=each.space != "device") for each in buffers}
        arrays = {
            name: array
            for name, array in arrays.items()
            if raw[name].address == array.address and array.range in self._saved.contents
        }
        arrays |= {
            path.name: array for path, array in scan.arrays if path.root not in usage.reads or path.is_read(usage)
        }
        found: Values = {}
        for name, array in arrays.items():
            data, start = target.read(array), self._saved.contents.get(array.range)
            # Most arrays never change, and need no copy of their own.
            found[name] = (array._replace(owner=None), start if start is not None and data == start else data)
        return found

    def measure_noise(self, values: Values, run: int) -> None:
        """`values` are of a second eager run."""
        for name, (array, data) in self.expected[run - 1].items():
            if array.dtype in _ROUNDING and name in values and (off := values_off((array, data), values[name], (0, 0))):
                sizes = np.abs(as_numbers(array, data))
                if off[1] <= _ROUNDING[array.dtype] * sizes.max(where=np.isfinite(sizes), initial=0):
                    self.noise[name] = max(off[1], self.noise.get(name, 0))

    def tolerances_for(self, name: str, dtype: str | None) -> tuple[float, float]:
        pairs = zip(self._tolerances, _TOLERANCES.get(dtype or "", (0, 0)), strict=True)
        rtol, atol = (default if given is None else given for given, default in pairs)
        return rtol, max(atol, NOISE_MARGIN * self.noise.get(name, 0))

    def differences(self, values: Values, run: int, known: set[str]) -> list[Difference]:
        expected, found = self.expected[run - 1], []
        assigned_first = sorted(
            values.keys() & expected.keys(),
            key=lambda name: (name not in self._target.dependencies.usage.assigns, name),
        )
        for name in assigned_first:
            if self._could_differ(*values[name]) or self._could_differ(*expected[name]):
                self.compared[name] = values[name][0]
            tolerances = self.tolerances_for(name, expected[name][0].dtype)
            if name not in known and (off := values_off(expected[name], values[name], tolerances)):
                found.append(Difference(name, run, *off))
        return found

    def _could_differ(self, array: Array, data: bytes | bytearray) -> bool:
        """An input that nothing wrote is equal on both sides whatever the graph does, and so proves nothing."""
        return data is not self._saved.contents.get(array.range) or any(
            each.overlaps(array.range) for each in self._written
        )


class ComparerByMemory(Comparer):
    """For other code than the graph's own cell. What it changes in place is compared where it lies, and each array
    that it makes with the graph's result of that name, or else with the closest of the same size and type."""

    def __init__(self, target: DebugTarget, saved: Checkpoint, tolerances: Tolerances, program: Program) -> None:
        super().__init__(target, saved, tolerances)
        self._program, buffers = program, list(enumerate(target.snapshot.buffers))
        self._named = {each.name: target.dependencies.arrays[index] for index, each in buffers if each.role == OUTPUT}
        self._results = [*self._named.values(), *target.dependencies.results]
        results = AddressSet(each.range for each in self._results)
        # Memory of no known type is compared byte for byte, if the graph itself uses it under a name.
        named = {each.range for _, each in buffers if each.is_named}
        self._in_place = {
            each.name: each.array._replace(owner=None)
            for each in saved.copies
            if results.first_in(each.array.range) is None and (each.array.dtype or each.array.range in named)
        }
        self._old = AddressSet(saved.contents)
        # By name, where in its block an array of the eager run lay: its offset, and the block's size.
        self._places: dict[str, tuple[int, int]] = {}

    def _lasting(self) -> Values:
        found: Values = {}
        with self._target.reading_together():
            for name, array in self._in_place.items():
                data, start = self._target.read(array), self._saved.contents[array.range]
                found[name] = (array, start if data == start else data)
        return found

    def values(self, output: object) -> Values:
        if not isinstance(scan := output, Scan):
            scan = scan_variables(
                self._program.variables, Usage.of(self._program).names, {"result": output}, only_first=True
            )
        made: dict[Array, str] = {}
        for path, array in (each for each in scan.arrays if each[1].dtype and not self._old.holds(each[1].address)):
            self._places[path.name] = _place_in_block(array)
            if self._candidates(path.name, array):
                made.setdefault(_flat(array), path.name)
        return self._lasting() | {name: (array, self._target.read(array)) for array, name in made.items()}

    def _candidates(self, name: str, array: Array) -> list[Array]:
        """A result may be a view of what an operator made, and is then compared with that part of the graph's."""
        offset, whole = self._places[name]
        results = [each for each in self._results if (each.dtype, each.on_host) == (array.dtype, array.on_host)]
        alike = [each for each in results if each.nbytes == array.nbytes]
        if self._named.get(name) in alike:
            return [_flat(self._named[name])]
        parts = (e._replace(address=e.address + offset, nbytes=array.nbytes) for e in results if e.nbytes == whole)
        return list(dict.fromkeys(map(_flat, [*alike, *parts])))

    def replayed(self, run: int) -> Values:
        found, read = self._lasting(), functools.cache(self._target.read)
        for name, expected in self.expected[run - 1].items():
            if name not in self._in_place or expected[0] != self._in_place[name]:
                candidates = (
                    (each, without_unwritten(expected, read(each))) for each in self._candidates(name, expected[0])
                )
                found[name] = min(candidates, key=lambda each: _distance(values_off(expected, each, (0, 0))))
        return found


def _distance(off: tuple[int, float] | None) -> float:
    return 0 if off is None else np.inf if np.isnan(off[1]) else off[1]


def _place_in_block(array: Array) -> tuple[int, int]:
    span = next(filter(None, (each.whole_memory_of(array.owner) for each in integrations.loaded())), array.range)
    return array.address - span.address, span.nbytes


def _flat(array: Array) -> Array:
    return array._replace(shape=None, strides=None, owner=None)


def without_unwritten(eager: Contents, data: bytes | bytearray) -> bytes:
    """The graph's bytes, with the eager run's wherever that wrote nothing."""
    try:
        kind = np.dtype(f"u{min(storage_type(eager[0].dtype or 'uint8').itemsize, 8)}")
    except OptionError:
        return bytes(data)
    theirs, unwritten = np.frombuffer(eager[1], kind), np.frombuffer(bytes([UNWRITTEN_BYTE]) * kind.itemsize, kind)[0]
    return np.where(theirs == unwritten, theirs, np.frombuffer(data, kind)).tobytes()


def values_off(
    expected: Contents,
    actual: Contents,
    tolerances: tuple[float, float],
) -> tuple[int, float] | None:
    if expected[1] == actual[1]:
        return None
    try:
        wanted, got = as_numbers(*expected), as_numbers(*actual)
    except OptionError:
        wanted, got = (np.frombuffer(data, np.uint8) for _, data in (expected, actual))
    if wanted.shape != got.shape:
        return max(wanted.size, got.size), float("nan")
    is_inexact = any(tolerances) or expected[0].dtype in _TOLERANCES
    with np.errstate(all="ignore"):
        off = ~np.isclose(got, wanted, *tolerances, equal_nan=True) if is_inexact else got != wanted
        gaps = np.abs(got[off].astype(complex) - wanted[off].astype(complex))
    return (int(off.sum()), float(gaps.max())) if off.any() else None
