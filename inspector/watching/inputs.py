"""Track which of a graph's inputs the program refills before each replay, where, and with how many rows."""

import bisect
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from ..capturing import captures
from ..capturing.memory.evidence import Evidence
from ..driver import memory
from ..driver.api import CudaError
from ..graphs.graph_record import GraphRecord, StaleRows
from ..model.addresses import AddressRange, AddressSet
from ..model.buffers import INPUT, UNNAMED, Buffer
from ..model.events import OperatorRan
from ..model.inputs import InputUse
from ..model.nodes import WRITE
from ..model.roles import Role
from ..model.shadow import Shadow

# A habit is this many refills in a row, and it has ended after as many replays without one.
_HABIT = 3
_MOST_READ_BYTES = 1 << 20
# A placeholder is all zeros, or all -1.
_BLANK_BYTES = ({0}, {0xFF})


@dataclass(slots=True)
class _Input:
    """One tracked input. `range` is the part that the graph uses, and `checksum` is set once it looks stale."""

    index: int
    range: AddressRange
    row_bytes: int
    is_weight: bool
    use: InputUse
    checksum: int | None = None
    is_cleared: bool = False


class InputAccount:
    """The refills of one graph's inputs. Only inputs that eager code wrote cost time, so served weights cost none."""

    def __init__(self, graph: GraphRecord, evidence: Evidence, shadow: Shadow) -> None:
        self._graph, self._shadow = graph, shadow
        self._inputs = list(_inputs_of(graph, evidence))
        self._written: list[_Input] = []
        self._written_at: int | None = None
        self._replays = 0

    def _ever_written(self) -> list[_Input]:
        if self._written_at != self._shadow.first_writes:
            self._written_at, ever = self._shadow.first_writes, self._shadow.ever_written
            self._written = [tracked for tracked in self._inputs if ever.overlaps(*tracked.range)]
        return self._written

    def before_replay(self, stream: int | None, written_by_graphs: AddressSet) -> None:
        self._replays += 1
        if self._replays == 1:
            self._graph.snapshot.inputs[:] = [tracked.use for tracked in self._inputs]
        since = self._shadow.graphs[self._graph.number].generation
        if self._replays == 1:
            for tracked in self._inputs:
                if written_by_graphs.overlaps(*tracked.range):
                    tracked.use.when = "graph"
                elif self._graph.snapshot.buffers[tracked.index].space != "device":
                    tracked.use.when = "unseen"
        for tracked in self._ever_written():
            self._count_refill(tracked, since)
        batch_sizes = {tracked.use.rows for tracked in self._written if tracked.use.when == "each"}
        if batch_sizes and stream is not None and not captures.in_progress():
            for tracked in self._suspects(batch_sizes):
                self._read_suspect(tracked, stream)

    def _count_refill(self, tracked: _Input, since: int) -> None:
        use, intervals = tracked.use, self._shadow.intervals_in(tracked.range)
        fresh = [(span, write.launch) for span, write in intervals if write and write.generation > since]
        span, launch = next((pair for pair in fresh if isinstance(pair[1], OperatorRan)), (None, None))
        if span is None or not isinstance(launch, OperatorRan):
            if use.when == "each":
                # A warm-up may write a placeholder once, after the capture.
                use.when = "sometimes" if use.last_refill > 1 else "never"
            return
        use.refills += 1
        use.last_refill = self._replays
        use.place = launch.origin.place
        # The first replay may use what the capture was given.
        is_habit = use.when == "each" or self._replays <= 2
        use.when = "each" if is_habit else "sometimes"
        use.is_stale = False
        tracked.checksum = None
        if launch.has_exact_ranges and span.address == tracked.range.address:
            rows = -(-span.nbytes // tracked.row_bytes)
            use.fewest_rows, use.most_rows = min(rows, use.fewest_rows or rows), max(rows, use.most_rows or 0)

    def _suspects(self, batch_sizes: set[int | None]) -> Iterator[_Input]:
        """Yield, at two replays in a row, each input whose refills have ended and each placeholder never refilled."""
        for tracked in self._written:
            use = tracked.use
            was_habit = use.refills >= max(_HABIT, use.last_refill - 1)
            if was_habit and self._replays - use.last_refill in (_HABIT - 1, _HABIT):
                yield tracked
        if self._replays not in (_HABIT - 1, _HABIT):
            return
        for tracked in self._inputs:
            use = tracked.use
            if use.when == "never" and not tracked.is_weight and use.rows in batch_sizes and (use.rows or 0) > 1:
                yield tracked

    def _read_suspect(self, tracked: _Input, stream: int) -> None:
        """Checksum an input, since a kernel may write it through a pointer that no hook sees."""
        is_large = tracked.range.nbytes > _MOST_READ_BYTES
        if tracked.is_cleared or is_large or self._graph.dependencies.is_freed(tracked.index):
            return
        try:
            use, contents = tracked.use, memory.read(*tracked.range, stream)
        except CudaError:
            # An earlier launch has faulted, and the program's own next call reports that.
            return
        earlier, tracked.checksum = tracked.checksum, zlib.crc32(contents)
        if earlier not in (None, tracked.checksum):
            use.when, tracked.is_cleared = "unseen", True
        elif earlier is not None:
            use.is_stale = use.last_refill > 1 or set(contents) in _BLANK_BYTES

    def stale_rows(self) -> list[StaleRows]:
        """Return the inputs whose first rows were refilled while the rest still hold an earlier batch."""
        found = []
        for tracked in self._ever_written():
            head, tails = self._shadow.stale_tails(tracked.range) or (None, [])
            real, part = divmod(head.range.end - tracked.range.address, tracked.row_bytes) if head else (0, 0)
            if head and head.launch and real and not part and tracked.use.rows:
                place = head.launch.origin.place
                found.append(
                    StaleRows(tracked.index, tracked.range, tracked.row_bytes, real, tracked.use.rows, tails, place)
                )
        return found


def _inputs_of(graph: GraphRecord, evidence: Evidence) -> Iterator[_Input]:
    """Yield the buffers from before the capture that no node is known to write."""
    snapshot, before = graph.snapshot, evidence.before
    uses = [use for node in snapshot.nodes for use in node["uses"] if use.certain]
    read = {use.buffer for use in uses} - {use.buffer for use in uses if use.access == WRITE}
    parameters = {path.holder for path in before.plain if path.role is Role.TRAINABLE}
    weights = {
        array.address
        for path, array in before.arrays
        if path in parameters or (path.steps and before.ids.get(path.holder) in before.names)
    }
    operands = sorted(evidence.seen.inputs)
    for index in sorted(read):
        buffer = snapshot.buffers[index]
        if buffer.nbytes and (buffer.role == INPUT or (buffer.role == UNNAMED and buffer.dtype)):
            strides, span = graph.dependencies.arrays[index].strides, _used_part(buffer, operands)
            row_bytes = (strides and strides[0]) or buffer.nbytes // (buffer.shape or (1,))[0] or buffer.nbytes
            rows = -(-span.nbytes // row_bytes) if buffer.shape else None
            yield _Input(index, span, row_bytes, buffer.address in weights, InputUse(buffer.name, index, rows=rows))


def _used_part(buffer: Buffer, operands: list[AddressRange]) -> AddressRange:
    """Return the part of a buffer that a graph uses. A family's graphs use different lengths, as in `ids[:size]`."""
    first, stop = (bisect.bisect_left(operands, (address,)) for address in (buffer.address, buffer.range.end))
    end = max((operand.end for operand in operands[first:stop]), default=buffer.range.end)
    return AddressRange(buffer.address, min(end, buffer.range.end) - buffer.address)
