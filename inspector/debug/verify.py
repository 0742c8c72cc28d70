"""Run the cell eagerly and as a graph from the same state, and compare the named arrays after each run."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..analysis.users import possible_writers
from ..errors import InspectorError, OptionError
from ..frameworks.values import Array
from ..live.replay import Replay
from ..model import wording
from ..model.buffers import INPUT
from ..model.findings import Finding
from ..model.mentions import variable_of
from ..state.saved import Restoration
from ..variables.scan import scan_variables
from .numbers import as_numbers
from .saved_state import Checkpoint
from .target import DebugTarget, Sliced

# Relative and absolute, by dtype. Integers must be equal.
_TOLERANCES = {"float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5), "float32": (1e-5, 1e-6), "float64": (1e-9, 1e-12)}
_TOLERANCES |= {"complex64": _TOLERANCES["float32"], "complex128": _TOLERANCES["float64"]}
# The share of an array's largest value up to which two eager runs may differ by the order of their sums alone.
_ROUNDING = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-4, "float64": 1e-9, "complex64": 1e-4, "complex128": 1e-9}
# Two runs give only one sample of that noise.
_NOISE_MARGIN = 4

Values = dict[str, tuple[Array, bytes | bytearray]]


class Difference(NamedTuple):
    """An array that differs. `replay` counts from 1, and `largest` is the largest gap among the values that are off."""

    name: str
    replay: int
    values_off: int
    largest: float

    def __str__(self) -> str:
        amount = f"by up to {self.largest:.4g}" if np.isfinite(self.largest) else "in shape, or by a NaN or Inf"
        return f"`{self.name}` differs after run {self.replay}: {wording.count(self.values_off, 'value')}, {amount}"


@dataclass
class Verification:
    """The result of Verify.

    `differences` are between graph and cell, earliest first; `unstable` ones are between two eager runs.
    `noise` has the arrays whose eager runs differ only by rounding, as with atomics, each with the largest gap.
    """

    replays: int
    compared: list[str] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    unstable: list[Difference] = field(default_factory=list)
    noise: dict[str, float] = field(default_factory=dict)
    finding: Finding | None = None
    # On the emulated device: the kernels that compute nothing, and the arrays that were left out because of them.
    uncomputed: list[str] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)
    restoration: Restoration = field(default_factory=Restoration)

    @property
    def not_restored(self) -> list[str]:
        return list(self.restoration.left)

    @property
    def ok(self) -> bool:
        return bool(self.compared) and not self.differences and not self.unstable and not self.uncomputed

    def __repr__(self) -> str:
        parts = []
        if self.differences:
            others = f" In all, {len(self.differences):,} arrays differ." if self.differences[1:] else ""
            cause = f" Likely cause, {self.finding.rule}: {self.finding.message}" if self.finding else ""
            parts.append(f"The graph's output differs from eager. {self.differences[0]}.{others}{cause}")
        if self.unstable:
            parts.append(f"The cell differs from itself between two eager runs: {self.unstable[0]}.")
        if self.ok:
            arrays, runs = wording.count(len(self.compared), "array"), wording.count(self.replays, "run")
            parts.append(f"The graph equals the cell on {arrays}, after each of {runs}.")
        if self.noise:
            name, gap = max(self.noise.items(), key=lambda each: each[1])
            parts.append(
                f"Two eager runs differ by rounding, as sums with atomics do (`{name}` by up to {gap:.2g}), so the "
                f"graph was allowed {_NOISE_MARGIN} times as much."
            )
        if self.uncomputed:
            kernels, arrays = (
                wording.listed([f"`{name}`" for name in each]) for each in (self.uncomputed, self.not_compared)
            )
            left_out = f", and so gives no real value to {arrays}" if arrays else ""
            parts.append(f"The graph is not verified: the emulated device computes nothing for {kernels}{left_out}.")
        elif not self.compared:
            parts.append("Nothing was verified: the cell's variables lead to no array that it could write.")
        return " ".join([*parts, str(self.restoration), "Files written and text printed stay."])


def verify(target: DebugTarget, replays: int, rtol: float | None, atol: float | None) -> Sliced[Verification]:
    if (program := target.program) is None:
        raise InspectorError(
            "This graph was made elsewhere, and has no cell to compare it with. Step, First NaN and Profile do work."
        )
    if any(each is not None and not each >= 0 for each in (rtol, atol)):
        raise OptionError("A tolerance must be a number from 0 up.")
    target.checker.refuse_unsafe_launch()
    yield from target.wait_for_all()
    saved = Checkpoint(target, runs_cell=True, copies=replays + 2)
    comparer = _Comparer(target, saved, rtol, atol)
    result = Verification(replays)
    if not target.graph.replays:
        # If both would fault, let it be the graph, whose first launch names the node.
        with saved.restored_afterwards():
            yield from target.replay(Replay(1))
    for side, found in (("eager", None), ("second eager", result.unstable), ("graph", result.differences)):
        with saved.restored_afterwards():
            if side != "graph":
                _start_where_the_graph_starts(target, saved)
            for run in range(1, replays + 1):
                target.progress.doing = f"{side} run {run} of {replays}"
                yield 0
                if side == "graph":
                    yield from target.replay(Replay(1))
                values = comparer.values(
                    target.graph.output if side == "graph" else (yield from target.run_eagerly(program))
                )
                if found is None:
                    comparer.expected.append(values)
                else:
                    if found is result.unstable and rtol is None and atol is None:
                        comparer.measure_noise(values, run)
                    known = {each.name for each in (*result.unstable, *found)}
                    found += comparer.differences(values, run, known)
    result.restoration, uncomputed = saved.outcome, target.uncomputed()
    left_out = {name for name, array in comparer.compared.items() if uncomputed.overlaps(array.range)}
    result.uncomputed, result.not_compared = uncomputed.kernels, sorted(left_out)
    result.noise = {name: gap for name, gap in comparer.noise.items() if name not in left_out}
    result.compared = sorted(comparer.compared.keys() - left_out)
    for found in (result.differences, result.unstable):
        found[:] = [each for each in found if each.name not in left_out]
    result.finding = _likely_cause(target, result.differences[0].name) if result.differences else None
    return result


def _start_where_the_graph_starts(target: DebugTarget, saved: Checkpoint) -> None:
    """After `a = a * 2` the name has moved on, but the graph still starts from the old array. So must the cell."""
    moved = target.dependencies.changed_names
    roots = [variable_of(name) for name in moved if name]
    now = {path.name: array for path, array in scan_variables(target.variables, roots, only_first=True).arrays}
    for buffer in target.snapshot.buffers:
        old = saved.contents.get(buffer.range)
        if old and buffer.role == INPUT and buffer.name in moved and buffer.name in now:
            current = now[buffer.name]
            if current.range in saved.contents and current.nbytes == buffer.nbytes:
                target.write(current, old)


class _Comparer:
    def __init__(self, target: DebugTarget, saved: Checkpoint, rtol: float | None, atol: float | None) -> None:
        self._target, self._saved, self._tolerances = target, saved, (rtol, atol)
        buffers = enumerate(target.snapshot.buffers)
        self._written = [
            each.range for index, each in buffers if each.is_named and possible_writers(target.snapshot, index)
        ]
        self.expected: list[Values] = []
        self.noise: dict[str, float] = {}
        # Each name, and where it was in the latest run.
        self.compared: dict[str, Array] = {}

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
            if array.dtype in _ROUNDING and name in values and (off := self._off((array, data), values[name], (0, 0))):
                sizes = np.abs(as_numbers(array, data))
                if off[1] <= _ROUNDING[array.dtype] * sizes.max(where=np.isfinite(sizes), initial=0):
                    self.noise[name] = max(off[1], self.noise.get(name, 0))

    def _tolerances_for(self, name: str, dtype: str | None) -> tuple[float, float]:
        pairs = zip(self._tolerances, _TOLERANCES.get(dtype or "", (0, 0)), strict=True)
        rtol, atol = (default if given is None else given for given, default in pairs)
        return rtol, max(atol, _NOISE_MARGIN * self.noise.get(name, 0))

    def differences(self, values: Values, run: int, known: set[str]) -> list[Difference]:
        expected, found = self.expected[run - 1], []
        assigned_first = sorted(
            values.keys() & expected.keys(),
            key=lambda name: (name not in self._target.dependencies.usage.assigns, name),
        )
        for name in assigned_first:
            if self._could_differ(*values[name]) or self._could_differ(*expected[name]):
                self.compared[name] = values[name][0]
            tolerances = self._tolerances_for(name, expected[name][0].dtype)
            if name not in known and (off := self._off(expected[name], values[name], tolerances)):
                found.append(Difference(name, run, *off))
        return found

    def _could_differ(self, array: Array, data: bytes | bytearray) -> bool:
        """An input that nothing wrote is equal on both sides whatever the graph does, and so proves nothing."""
        return data is not self._saved.contents.get(array.range) or any(
            each.overlaps(array.range) for each in self._written
        )

    def _off(
        self,
        expected: tuple[Array, bytes | bytearray],
        actual: tuple[Array, bytes | bytearray],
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


def _likely_cause(target: DebugTarget, name: str) -> Finding | None:
    findings = target.checker.validate().faults
    return min(findings, key=lambda each: (each.rule == "kept-alive", each.subject != name), default=None)
