"""Count the eager work between replays, by line, and follow the copies into the graphs' inputs."""

import bisect
import sys
from collections.abc import Callable, Collection

from cachetools import FIFOCache

from ..graphs.graph_record import GraphRecord
from ..integrations import COUNTED_LIBRARIES
from ..integrations.events import Copy
from ..model.addresses import AddressRange
from ..model.buffers import INPUT
from ..model.location import Location
from ..model.shadow import Shadow
from ..model.snapshot import EMULATED
from ..model.steps import KERNEL, WAIT, Line, ReplayInterval, UnchangedCopy
from ..variables.files import source_frame, users_place
from . import statement_names
from .graph_memory import MemoryInUse
from .log import Log
from .stopwatch import Stopwatch

# A smaller copy costs no more than any launch.
_SMALLEST_FOLLOWED, _MOST_FOLLOWED, _MOST_PENDING = 64 << 10, 64, 1024
_FIRST_TIMED = 16


class Steps:
    """The counter of eager work. Every operator calls `count`, so it takes no lock, and a racing count may be lost."""

    def __init__(
        self, logs: list[Log], memory: MemoryInUse, shadow: Shadow, is_captured_work: Callable[[], bool]
    ) -> None:
        self._logs, self._memory, self._shadow, self._is_captured_work = logs, memory, shadow, is_captured_work
        self._stretch, self._replays = ReplayInterval(None), 0
        # Each graph's inputs in address order, and the line counts of its latest interval, which the next may share.
        self._inputs: dict[int, list[AddressRange]] = {}
        self._lines: dict[int | None, dict[Line, list[int]]] = {}
        # `_pending` has the copies that no replay has used yet, each with a finding if it changed nothing. `_latest`
        # has the latest large copy to each target.
        self._pending: dict[AddressRange, tuple[Copy, UnchangedCopy | None]] = {}
        self._latest: FIFOCache[AddressRange, tuple[Copy, UnchangedCopy | None]] = FIFOCache(_MOST_FOLLOWED)
        self.stopwatch: Stopwatch | None = None
        self._unread: Stopwatch | None = None
        # Tests set this to exercise the timing without a GPU.
        self.times_emulated = False

    def count(self, line: Line, kind: int | None) -> None:
        if kind is None:
            return
        try:
            self._stretch.lines[line][kind] += 1
        except KeyError:
            self._stretch.lines[line] = [int(kind == counted) for counted in range(3)]
            if kind == KERNEL:
                for log in self._logs:
                    log.usage.note_work()

    def kernel_launched(self) -> None:
        self._count_here(KERNEL)

    def waited(self) -> None:
        self._count_here(WAIT)

    def _count_here(self, kind: int) -> None:
        if not self._is_captured_work():
            frame = source_frame(sys._getframe(2))
            self.count(frame and (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name), kind)

    def copied(self, copy: Copy) -> None:
        if self._is_captured_work():
            return
        unchanged = self._if_needless(copy) if copy.contents and copy.nbytes >= _SMALLEST_FOLLOWED else None
        self._pending[copy.target] = copy, unchanged
        # Every copy passes here, and a plain dictionary is several times faster than a cachetools cache.
        if len(self._pending) > _MOST_PENDING:
            del self._pending[next(iter(self._pending))]

    def _if_needless(self, copy: Copy) -> UnchangedCopy | None:
        earlier, unchanged = self._latest.get(copy.target, (None, None))
        if earlier is None or (earlier.source, earlier.contents) != (copy.source, copy.contents):
            self._latest[copy.target] = copy, None
            return None
        # Only a copy that repeats is worth the cost of following the writes to both its sides.
        is_followed = [self._memory.follow_writes(span) for span in (copy.source, copy.target)]
        if not (all(is_followed) and self._shadow.still_holds_copy(copy.target, copy.source)):
            return None
        if unchanged is None:
            name = statement_names.users_name_of(copy.ids, outermost=True)
            unchanged = UnchangedCopy(f"`{name}`" if name else "a tensor", users_place(), copy.nbytes, copy.is_managed)
            self._latest[copy.target] = copy, unchanged
        return unchanged

    def forget(self) -> None:
        """Drop the tracked copies and timing, since writes go unseen once the hooks are removed."""
        self.stopwatch, self._unread = None, self._unread or self.stopwatch
        self._stretch, self._replays = ReplayInterval(None), 0
        self._pending.clear()
        self._latest.clear()

    def setting_up(self) -> None:
        self._stretch.is_setup = True
        if self.stopwatch:
            self.stopwatch.abandon()

    def add_graph(self, graph: GraphRecord, operands: Collection[AddressRange]) -> None:
        """Record a graph's inputs. Its `operands` show how much of a larger buffer it uses."""
        inputs = operands or [buffer.range for buffer in graph.snapshot.buffers if buffer.role == INPUT]
        # Adjacent inputs are not merged, and of those that start at one address the longest counts.
        self._inputs[graph.number] = list({span.address: span for span in sorted(inputs) if span.nbytes}.values())

    def remove_graph(self, number: int) -> None:
        self._inputs.pop(number, None)
        self._lines.pop(number, None)

    def replaying(self, graph: GraphRecord, place: Location | None, stream: int | None) -> None:
        """Begin a new interval, just before a graph's launch."""
        stretch = ReplayInterval(graph.number, place)
        if self._pending:
            self._take_copies(stretch, self._inputs.get(graph.number, []))
        self._begin(stretch)
        self._replays += 1
        if self._replays >= _FIRST_TIMED and self._replays.bit_count() == 1 and stream is not None:
            self.read_times()
            is_counted = graph.capture_source and graph.capture_source.library in COUNTED_LIBRARIES
            is_real = graph.snapshot.device != EMULATED or self.times_emulated
            if is_counted and is_real and not self.stopwatch and not self._unread:
                self.stopwatch = Stopwatch(stream, len(self._lines))
        if self.stopwatch and not self.stopwatch.replaying(stretch, stream):
            self.stopwatch, self._unread = None, self.stopwatch

    def replayed(self) -> None:
        if self.stopwatch:
            self.stopwatch.replayed()

    def read_times(self) -> None:
        if self._unread and self._unread.read():
            self._unread = None

    def ran_without_graph(self, place: Location | None) -> None:
        self._begin(ReplayInterval(None, place))

    def _begin(self, stretch: ReplayInterval) -> None:
        last, self._stretch = self._stretch, stretch
        if last.lines == self._lines.get(last.graph):
            last.lines = self._lines[last.graph]
        self._lines[last.graph] = last.lines
        for log in self._logs:
            log.usage.add_stretch(stretch)

    def _take_copies(self, stretch: ReplayInterval, inputs: list[AddressRange]) -> None:
        """Assign the pending copies to a replay. An input like `ids[:size]` is as long as the graph's batch."""
        filled: dict[AddressRange, int] = {}
        for target, (copy, unchanged) in list(self._pending.items()):
            at = bisect.bisect_right(inputs, target.address, key=lambda span: span.address) - 1
            if is_input := at >= 0 and inputs[at].holds(target.address):
                filled[inputs[at]] = filled.get(inputs[at], 0) + target.nbytes
            if is_input or copy.is_managed:
                self._pending.pop(target, None)
                stretch.copies += copy.is_own_launch
                stretch.copied_bytes += copy.nbytes
                if unchanged:
                    stretch.unchanged += (unchanged,)
        if filled:
            stretch.filled = min(1, *(nbytes / span.nbytes for span, nbytes in filled.items()))
