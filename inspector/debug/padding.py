"""Replay a graph with other values in the rows that were not refilled, and see whether real results change.

The other values are copies of a real row, so an index stays in range and the kernels need not be understood.
"""

import contextlib
import math
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..analysis.users import possible_writers
from ..graphs.graph_record import StaleRows
from ..graphs.replay import Replay
from ..integrations.values import Array
from ..model.addresses import AddressRange, AddressSet
from ..model.buffers import OUTPUT
from ..model.events import PaddingLeak
from ..model.nodes import READ
from ..variables.checkpoints.contents import Contents
from . import stepping
from .saved_state import Checkpoint
from .target import DebugTarget, Sliced

# Maps a buffer's index to its bytes after a replay.
_Results = dict[int, np.ndarray]


class _Difference(NamedTuple):
    """A buffer that depends on the padding. `changed` masks its bytes, and `how` is set for a certain fault."""

    buffer: int
    changed: np.ndarray
    how: str | None


def find_leak(target: DebugTarget, stale: list[StaleRows]) -> Sliced[list[PaddingLeak]]:
    """Return the buffers that the stale rows affect. All state is restored afterwards."""
    target.program = None
    yield from target.wait_for_all()
    return (yield from _Experiment(target, stale).run())


class _Experiment:
    """Two replays from the same state: one as the program left it, and one with the stale rows replaced."""

    def __init__(self, target: DebugTarget, stale: list[StaleRows]) -> None:
        self._target, self._stale = target, stale
        self._saved = Checkpoint(target, runs_cell=False, copies=5)
        self._real_rows, self._rows = max(rows.real for rows in stale), max(rows.total for rows in stale)
        lasting, inputs = target.dependencies.lasting_arrays(), {rows.buffer for rows in stale}
        self._written = {
            index: array
            for index, array in lasting.items()
            if array.nbytes and index not in inputs and possible_writers(target.snapshot, index)
        }

    def run(self) -> Sliced[list[PaddingLeak]]:
        differences = yield from self._differences(self._stale)
        if not differences:
            return []
        blamed = self._stale
        if len(self._stale) > 1:
            # Blame a single input if replacing its rows alone has the same kind of effect.
            for rows in self._stale:
                alone = yield from self._differences([rows])
                is_reproduced = any(found.how for found in alone) if differences[0].how else bool(alone)
                if is_reproduced:
                    blamed, differences = [rows], alone
                    break
        leaks = []
        buffers = self._target.snapshot.buffers
        reported = differences[:1] if differences[0].how else differences
        for index, changed, how in reported:
            node = yield from self._first_node(blamed, index)
            edges = np.flatnonzero(np.diff(changed, prepend=False, append=False)).reshape(-1, 2).tolist()
            spans = AddressSet(AddressRange(buffers[index].address + start, stop - start) for start, stop in edges)
            rows = blamed[0]
            stale_rows = range(rows.real, -(-(rows.tails[-1].end - rows.range.address) // rows.row_bytes))
            name = buffers[rows.buffer].name
            leaks.append(
                PaddingLeak(name, stale_rows, rows.refilled_at, self._target.snapshot, node, index, spans, how)
            )
        return leaks

    def _differences(self, stale: list[StaleRows]) -> Sliced[list[_Difference]]:
        """Return the buffers that change when the `stale` rows are replaced, with the certain faults first."""
        replaced = list(self._replacements(stale))
        plain, plain_next = yield from self._replay_twice([])
        other, other_next = yield from self._replay_twice(replaced)
        if all(np.array_equal(plain[index], other[index]) for index in plain):
            return []
        again, again_next = yield from self._replay_twice([])
        found = []
        for index, array in self._written.items():
            # Sums with atomics differ between any two replays.
            if not np.array_equal(plain[index], again[index]):
                continue
            changed, real = _whole_elements(plain[index] != other[index], array), self._without_padding(array)
            has_rows = self._is_batch_output(index)
            is_steady = np.array_equal(plain_next[index], again_next[index])
            if has_rows and (changed & real).any():
                found.append(_Difference(index, changed & real, "changes the real rows of"))
            elif has_rows and is_steady and ((plain_next[index] != other_next[index]) & real).any():
                found.append(_Difference(index, real, "changes, in the next replay, the real rows of"))
            elif (yield from self._is_write_moved(index, plain[index], other[index], replaced)):
                found.append(_Difference(index, changed, "decides where the graph writes in"))
            elif (changed & real).any():
                found.append(_Difference(index, changed & real, None))
        return sorted(found, key=lambda difference: difference.how is None)

    def _replacements(self, stale: list[StaleRows]) -> Iterator[Contents]:
        for rows in stale:
            data = self._target.read(Array(*rows.range))
            last_real = data[(rows.real - 1) * rows.row_bytes : rows.real * rows.row_bytes]
            filled = last_real * rows.total
            for tail in rows.tails:
                start = tail.address - rows.range.address
                yield Array(*tail), filled[start : start + tail.nbytes]

    def _replay_twice(self, replaced: list[Contents]) -> Sliced[tuple[_Results, _Results]]:
        """Replay with `replaced`, and again with the original padding to show what the first left in the state."""
        original = [(array, self._target.read(array)) for array, _ in replaced]
        with self._saved.restored_afterwards():
            return (yield from self._replay_with(replaced)), (yield from self._replay_with(original))

    def _replay_with(self, contents: list[Contents]) -> Sliced[_Results]:
        self._target.write(contents)
        yield from self._target.replay(Replay(1))
        return {index: np.frombuffer(self._target.read(array), np.uint8) for index, array in self._written.items()}

    def _is_write_moved(
        self, index: int, plain: np.ndarray, other: np.ndarray, replaced: list[Contents]
    ) -> Sliced[bool]:
        """Tell whether a stale index decides where a write lands. A write to a fixed spare row does not count."""
        buffers, array = self._target.snapshot.buffers, self._written[index]
        if buffers[index].role == OUTPUT or not any(
            "int" in (buffers[rows.buffer].dtype or "") for rows in self._stale
        ):
            return False
        before = np.frombuffer(self._target.read(array), np.uint8)
        spared = (plain != before) & (other == before)
        if not spared.any():
            return False
        # The other replay may have rewritten the old values. Repeat it over the plain replay's bytes to find out.
        with self._saved.restored_afterwards():
            marked = yield from self._replay_with([*replaced, (array, np.where(spared, plain, before).tobytes())])
        return bool((marked[index] == plain)[spared].all())

    def _is_batch_output(self, index: int) -> bool:
        """Tell whether a buffer has a row for each batch item, and is an output or a static copy of one."""
        snapshot, array = self._target.snapshot, self._written[index]
        if (array.shape or ()).count(self._rows) != 1 or self._leading(array) != self._rows:
            return False
        writers = (snapshot.nodes[number].get("operator") for number in possible_writers(snapshot, index))
        return snapshot.buffers[index].role == OUTPUT or set(writers) == {"aten.copy_"}

    def _leading(self, array: Array) -> int:
        """Return the size of the first dimension above 1, which may be the batch's."""
        return next((size for size in array.shape or () if size > 1), 1)

    def _without_padding(self, array: Array) -> np.ndarray:
        """Return a mask of the array's bytes that leaves out the padding rows."""
        mask, rows = np.ones(array.nbytes, bool), self._leading(array)
        if rows >= self._rows:
            row_bytes = array.nbytes // rows
            mask[self._real_rows * row_bytes : self._rows * row_bytes] = False
        return mask

    def _first_node(self, stale: list[StaleRows], buffer: int) -> Sliced[int]:
        """Return the first node that feeds `buffer` and after which more than the padding rows differ."""
        last = possible_writers(self._target.snapshot, buffer)[-1]
        if stepping.obstacle(self._target):
            return last
        plain = yield from self._checksums([], buffer)
        other = yield from self._checksums(list(self._replacements(stale)), buffer)
        return next((number for number in plain if plain[number] != other.get(number)), last)

    def _checksums(self, replaced: list[Contents], buffer: int) -> Sliced[dict[int, list[int]]]:
        target, checksums = self._target, dict[int, list[int]]()
        wanted, stepper = self._writes_leading_to(buffer), stepping.Stepper(target)
        with contextlib.ExitStack() as afterwards, self._saved.restored_afterwards():
            afterwards.callback(stepper.release)
            target.write(replaced)
            while (number := stepper.next) is not None:
                yield from stepper.run_next()
                for array in wanted.get(number, ()):
                    data = np.frombuffer(target.read(stepper.relocated(array)), np.uint8)
                    checksums.setdefault(number, []).append(zlib.crc32(data[self._without_padding(array)]))
        return checksums

    def _writes_leading_to(self, buffer: int) -> dict[int, list[Array]]:
        """Map each node to the arrays that it may write and whose data flows into `buffer`."""
        needed, found, arrays = {buffer}, dict[int, list[Array]](), self._target.dependencies.arrays
        inputs = {rows.buffer for rows in self._stale}
        for number, node in reversed(list(enumerate(self._target.snapshot.nodes))):
            if written := {use.buffer for use in node["uses"] if use.certain and use.access != READ} & needed:
                found[number] = [arrays[index] for index in sorted(written - inputs) if arrays[index].nbytes]
                needed |= {use.buffer for use in node["uses"] if use.certain}
        return found


def _whole_elements(changed: np.ndarray, array: Array) -> np.ndarray:
    """Widen a mask of bytes to the elements that they are in."""
    if array.shape is None or array.strides:
        return changed
    by_element = changed.reshape(math.prod(array.shape), -1)
    return np.repeat(by_element.any(axis=1), by_element.shape[1])
