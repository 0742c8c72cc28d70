"""Pair the arrays of an eager run with those of a replay, and say how far apart they are."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from .. import integrations
from ..analysis.users import possible_writers
from ..capturing.operator_trace import OperatorTrace, align
from ..capturing.program import Program
from ..errors import OptionError
from ..graphs.numbers import as_numbers, storage_type
from ..integrations.values import Array
from ..model import wording
from ..model.addresses import AddressRange, AddressSet
from ..model.buffers import OUTPUT, TEMPORARY
from ..model.nodes import BACKWARD
from ..variables.checkpoints.contents import Contents
from ..variables.scan import Scan, scan_variables
from ..variables.usage import VariableUsage
from .saved_state import Checkpoint, EagerRun
from .target import DebugTarget

# Maps a dtype to its default rtol and atol. Integers must be equal.
_TOLERANCES = {"float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5), "float32": (1e-5, 1e-6), "float64": (1e-9, 1e-12)}
_TOLERANCES |= {"complex64": _TOLERANCES["float32"], "complex128": _TOLERANCES["float64"]}
# Summation order alone can make two eager runs differ by up to this share of an array's largest value.
_ROUNDING = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-4, "float64": 1e-9, "complex64": 1e-4, "complex128": 1e-9}
# Two runs give only one sample of that noise, so the graph is allowed this multiple of it.
NOISE_MARGIN = 4
_FLOATS = ("float16", "bfloat16", "float32", "float64")

Values = dict[str, Contents]
# The user's rtol and atol, where None means the default.
Tolerances = tuple[float | None, float | None]


class Difference(NamedTuple):
    """An array that differs. `replay` counts from 1, and `largest` is the largest absolute difference."""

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
    """Compares a captured graph with its own cell, pairing their arrays by variable name."""

    def __init__(self, target: DebugTarget, saved: Checkpoint, tolerances: Tolerances) -> None:
        self._target, self._saved, self._tolerances = target, saved, tolerances
        buffers = enumerate(target.snapshot.buffers)
        self._written = [
            buffer.range for index, buffer in buffers if buffer.is_named and possible_writers(target.snapshot, index)
        ]
        self.expected: list[Values] = []
        self.noise: dict[str, float] = {}
        # Maps a name and run to a mask of the elements that the code leaves unwritten.
        self._unwritten: dict[tuple[str, int], np.ndarray] = {}
        # These arrays of the eager run have no counterpart in the graph.
        self.unpaired: set[str] = set()
        # Under autocast, wider arrays hold values that were rounded to the narrowest type along the way.
        types = {buffer.dtype for buffer in target.snapshot.buffers}
        self._narrowest = next((dtype for dtype in ("bfloat16", "float16") if dtype in types), None)
        self._has_backward = any(node.get("phase") == BACKWARD for node in target.snapshot.nodes)
        # Maps each compared name to its array in the latest run.
        self.compared: dict[str, Array] = {}

    def replayed(self, run: int) -> Values:
        return self._named_values(self._target.graph.output)

    def values(self, run: EagerRun) -> Values:
        return self._named_values(run.output)

    def _named_values(self, output: object) -> Values:
        target, usage = self._target, self._target.dependencies.usage
        extra = {f"{target.snapshot.name}.output": output}
        # Include the globals that the code can reach, since a later run may call a function that uses them.
        roots = [*usage.names, *sorted(self._saved.reach.globals.get(id(target.variables.namespace), ()))]
        scan = scan_variables(target.variables, roots, extra, only_first=True)
        raw = {path.name: array for path, array in scan.addresses}
        buffers = [
            buffer
            for buffer in target.snapshot.buffers
            if buffer.name in raw and buffer.nbytes and buffer.dtype is None
        ]
        arrays = {
            buffer.name: Array(buffer.address, buffer.nbytes or 0, on_host=buffer.space != "device")
            for buffer in buffers
        }
        arrays = {
            name: array
            for name, array in arrays.items()
            if raw[name].address == array.address and array.range in self._saved.contents
        }
        arrays |= {
            path.name: array for path, array in scan.arrays if path.root not in usage.reads or usage.may_read(path)
        }
        found: Values = {}
        for name, array in arrays.items():
            data, start = target.read(array), self._saved.contents.get(array.range)
            # Most arrays never change, and need no copy of their own.
            found[name] = (array._replace(owner=None), start if start is not None and data == start else data)
        return found

    def find_unwritten(self, values: Values, run: int, with_derived: bool) -> None:
        """Mark the elements that the code never writes.

        `values` come from a second eager run, whose new memory was filled with zeros instead of 0xFF. An element that
        kept its fill in both runs was not written. `with_derived` also marks the part of an array that was computed
        from such elements, as a padding row is. That part is NaN only in the first run.
        """
        for name, first in self.expected[run - 1].items():
            if name in values and len(values[name][1]) == len(first[1]) and first[1] != values[name][1]:
                one, other = _as_words(first), _as_words((first[0], values[name][1]))
                unwritten = (one == np.iinfo(one.dtype).max) & (other == 0)
                if with_derived and first[0].dtype in _FLOATS:
                    was_nan, is_nan = (np.isnan(_flat_numbers(first[0], data)) for data in (first[1], values[name][1]))
                    unwritten |= was_nan & ~is_nan & ~was_nan.all()
                self._unwritten[name, run] = unwritten

    def _written_part(self, name: str, run: int, actual: Contents) -> Contents:
        """Return `actual` with the first eager run's bytes in the unwritten elements, so that those match."""
        expected, unwritten = self.expected[run - 1][name], self._unwritten.get((name, run))
        if unwritten is None or len(actual[1]) != len(expected[1]):
            return actual
        return actual[0], np.where(unwritten, _as_words(expected), _as_words((expected[0], actual[1]))).tobytes()

    def measure_noise(self, values: Values, run: int) -> None:
        """Record how far a second eager run's `values` are from the first's, where rounding explains it."""
        for name, (array, data) in self.expected[run - 1].items():
            second = self._written_part(name, run, values[name]) if name in values else (array, data)
            if array.dtype in _ROUNDING and (off := values_off((array, data), second, (0, 0))):
                is_rounding = off[1] <= _ROUNDING[self._narrowest or array.dtype] * largest((array, data))
                if is_rounding:
                    self.noise[name] = max(off[1], self.noise.get(name, 0))

    def tolerances_for(self, name: str, expected: Contents) -> tuple[float, float]:
        """Return the rtol and atol for an array, widened for autocast and for measured noise."""
        dtype = expected[0].dtype or ""
        rtol, atol = _TOLERANCES.get(dtype, (0, 0))
        # Two eager runs may agree by chance, and a sum that cancels is off by a rounding of its largest term.
        if self._narrowest and dtype in _TOLERANCES and (self._has_backward or self.noise):
            rtol = _TOLERANCES[self._narrowest][0]
            atol = max(atol, rtol * largest(expected) / 2)
        given_rtol, given_atol = self._tolerances
        atol = atol if given_atol is None else given_atol
        return rtol if given_rtol is None else given_rtol, max(atol, NOISE_MARGIN * self.noise.get(name, 0))

    def differences(self, values: Values, run: int, known: set[str]) -> list[Difference]:
        expected, found = self.expected[run - 1], []
        assigned_first = sorted(
            values.keys() & expected.keys(),
            key=lambda name: (name not in self._target.dependencies.usage.assigns, name),
        )
        for name in assigned_first:
            if self._could_differ(*values[name]) or self._could_differ(*expected[name]):
                self.compared[name] = values[name][0]
            if name in known or expected[name][1] == values[name][1]:
                continue
            actual = self._written_part(name, run, values[name])
            if off := values_off(expected[name], actual, self.tolerances_for(name, expected[name])):
                found.append(Difference(name, run, *off))
        return found

    def _could_differ(self, array: Array, data: bytes | bytearray) -> bool:
        """Tell whether comparing an array proves anything. An input that nothing wrote is always equal."""
        return data is not self._saved.contents.get(array.range) or any(
            span.overlaps(array.range) for span in self._written
        )


class ComparerByMemory(Comparer):
    """Compares a graph with code other than its own cell. Arrays changed in place are paired by address.

    A new array is paired with the graph's result of that name, or else with the output of the same operator.
    """

    def __init__(self, target: DebugTarget, saved: Checkpoint, tolerances: Tolerances, program: Program) -> None:
        super().__init__(target, saved, tolerances)
        self._program, dependencies, buffers = program, target.dependencies, target.snapshot.buffers
        outputs = [dependencies.arrays[index] for index, buffer in enumerate(buffers) if buffer.role == OUTPUT]
        self._results = [*outputs, *dependencies.results]
        # Other graphs' outputs may lie in this one's temporaries, which an eager run has elsewhere.
        own = AddressSet(buffer.range for buffer in buffers if buffer.role in (OUTPUT, TEMPORARY))
        # Untyped memory is compared byte for byte, if the graph uses it under a name.
        named = {buffer.range for buffer in buffers if buffer.is_named}
        self._in_place = {
            copy.name: copy.array._replace(owner=None)
            for copy in saved.copies
            if not own.overlaps(*copy.array.range) and (copy.array.dtype or copy.array.range in named)
        }
        self._old = AddressSet(saved.contents)
        # Maps the name of an array in the eager run to its counterpart in the graph.
        self._partners: dict[str, Array] = {}

    def _in_place_values(self) -> Values:
        found: Values = {}
        with self._target.reading_together():
            for name, array in self._in_place.items():
                data, start = self._target.read(array), self._saved.contents[array.range]
                found[name] = (array, start if data == start else data)
        return found

    def values(self, run: EagerRun) -> Values:
        if not isinstance(scan := run.output, Scan):
            names = VariableUsage.of(self._program).names
            scan = scan_variables(self._program.variables, names, {"result": run.output}, only_first=True)
        # The keys have no owner, since a CuPy array cannot be hashed.
        made: dict[Array, tuple[Array, str]] = {}
        for path, array in scan.arrays:
            # A new NumPy array cannot be a graph's result.
            if isinstance(array.owner, np.ndarray):
                continue
            if array.dtype and not self._old.holds(array.address) and not self._saved.is_protected(array):
                made.setdefault(array._replace(owner=None), (array, path.name))
        if not self.expected:
            self._pair(made.values(), run.trace)
        found = {
            name: (array._replace(owner=None), self._target.read(array))
            for array, name in made.values()
            if name in self._partners
        }
        return self._in_place_values() | found

    def _pair(self, made: Collection[tuple[Array, str]], trace: OperatorTrace) -> None:
        named, by_operator = self._target.dependencies.named_results, self._by_operator(trace)
        for array, name in made:
            block = _block_of(array)
            if name in named:
                self._partners[name] = named[name]
            elif partner := by_operator.get(block.address):
                # A result may be a view of what its operator made.
                address = partner.address + array.address - block.address
                self._partners[name] = array._replace(address=address, owner=None)
        taken = {partner.address for partner in self._partners.values()}
        # Pair the remaining results of equal size and type in the order in which they were made.
        order = {array.address: index for index, op in enumerate(trace.operators) for array in op.written}
        graph_results: dict[object, dict[int, Array]] = {}
        eager_results: dict[object, list[tuple[Array, str]]] = {}
        for result in (result for result in self._results if result.address not in taken):
            graph_results.setdefault((result.dtype, result.nbytes, result.on_host), {}).setdefault(
                result.address, result
            )
        for array, name in sorted(made, key=lambda pair: order.get(_block_of(pair[0]).address, 0)):
            if name not in self._partners and (_block_of(array).address in order or not order):
                eager_results.setdefault((array.dtype, array.nbytes, array.on_host), []).append((array, name))
        for kind, arrays in eager_results.items():
            if len(results := graph_results.get(kind, {})) == len(arrays):
                for (array, name), address in zip(arrays, results, strict=True):
                    self._partners[name] = array._replace(address=address, owner=None)
            elif results:
                self.unpaired.update(name for _, name in arrays)

    def _by_operator(self, trace: OperatorTrace) -> dict[int, Array]:
        """Map the address of each eager result to the live output of the same operator in the graph."""
        graph_ops = self._target.graph.trace.operators if self._target.graph.trace else []
        eager_ops = trace.operators
        alive = {result.address for result in self._results}
        last_writers = {array.address: index for index, operator in enumerate(graph_ops) for array in operator.written}
        found: dict[int, Array] = {}
        for index, partner in align(graph_ops, eager_ops):
            if partner is None:
                continue
            for position, eager in enumerate(eager_ops[partner].written):
                found.pop(eager.address, None)
                if index is None or position >= len(graph_ops[index].written):
                    continue
                array = graph_ops[index].written[position]
                if array.address in alive and last_writers[array.address] == index and array.nbytes == eager.nbytes:
                    found[eager.address] = array
        return found

    def replayed(self, run: int) -> Values:
        return self._in_place_values() | {
            name: (array, self._target.read(array)) for name, array in self._partners.items()
        }


def _block_of(array: Array) -> AddressRange:
    return next(filter(None, (library.whole_memory_of(array.owner) for library in integrations.loaded())), array.range)


def largest(contents: Contents) -> float:
    """Return the largest finite magnitude among the values."""
    sizes = np.abs(as_numbers(*contents))
    return float(sizes.max(where=np.isfinite(sizes), initial=0))


def _flat_numbers(array: Array, data: bytes | bytearray) -> np.ndarray:
    """Return the numbers in the order of the memory, including those in a strided array's gaps."""
    return as_numbers(Array(array.address, array.nbytes, array.dtype), data).ravel()


def _as_words(contents: Contents) -> np.ndarray:
    """Return each element's bits as an unsigned integer."""
    try:
        return np.frombuffer(contents[1], f"u{min(storage_type(contents[0].dtype or 'uint8').itemsize, 8)}")
    except OptionError:
        return np.frombuffer(contents[1], np.uint8)


def without_unwritten(eager: Contents, data: bytes | bytearray) -> bytes:
    """Return the graph's bytes, but with the eager run's bytes in the elements that the eager run left unwritten."""
    eager_words = _as_words(eager)
    return np.where(eager_words == np.iinfo(eager_words.dtype).max, eager_words, _as_words((eager[0], data))).tobytes()


def values_off(
    expected: Contents,
    actual: Contents,
    tolerances: tuple[float, float],
) -> tuple[int, float] | None:
    """Return the count of mismatched values and their largest difference, or None if all are within tolerance."""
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
