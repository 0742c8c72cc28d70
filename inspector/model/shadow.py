"""Shadow memory: the last writer of each address range, after a run's events so far. The run's rules query it."""

import bisect
import itertools
import threading
from collections.abc import Iterator
from typing import NamedTuple, cast

from . import events
from .addresses import AddressRange, AddressSet
from .events import GraphHistory, Launch
from .location import Location
from .stream_clocks import StreamClocks

# A raw place is a frame's file, line and function, which is cheaper to make than a `Location`.
RawPlace = tuple[str, int, str]


class Write(NamedTuple):
    """The latest write to some memory.

    `range` is the whole write, part of which may have been overwritten since. `launch` is None for an allocation.
    `refilled` is the generation of the latest write that ignored the old contents, as a copy does and an optimiser's
    update does not. `birth` has the size and place of the allocation.
    """

    generation: int
    range: AddressRange
    launch: Launch | None
    refilled: int = 0
    birth: tuple[int, RawPlace] | None = None

    def is_batch_in(self, span: AddressRange) -> bool:
        """Tell whether this write copied a batch to the start of `span`. Padding is a fill, or starts further in."""
        is_copy = isinstance(self.launch, events.OperatorRan) and self.launch.name not in ("fill_", "zero_")
        return is_copy and self.refilled == self.generation and self.range.address <= span.address


class Shadow:
    """The last writer of every address.

    Eager writes go into an interval map. A replay only advances its graph's generation, however much it writes.
    """

    def __init__(self) -> None:
        self._generations = itertools.count(1)
        # The interval map has each interval's start, in order, and its last write, or None if that is unknown.
        self._starts: list[int] = [0]
        self._writes: list[Write | None] = [None]
        # Allocations come from any thread, without the watcher's lock.
        self._lock = threading.RLock()
        self.graphs: dict[int, GraphHistory] = {}
        # These are the graphs that have been replayed, the latest last.
        self._replayed: dict[int, GraphHistory] = {}
        # `ever_written` has all that eager code has written, and `first_writes` counts the writes that extended it.
        self.ever_written = AddressSet()
        self.first_writes = 0
        self.clocks = StreamClocks(self.graphs)

    def see(self, event: events.Event) -> None:
        """Apply an event. The rules are called before this, so they find the memory as it was before the event."""
        self.clocks.see(event)
        match event:
            case events.Replayed() if graph := self.graphs.get(event.graph.number):
                graph.id = event.graph
                graph.last_replay = event
                graph.generation = next(self._generations)
                self._replayed.pop(event.graph.number, None)
                self._replayed[event.graph.number] = graph
            case events.OperatorRan():
                for access in event.accesses:
                    if access.writes:
                        self._write(access.range, event, is_refill=not access.reads)
            case events.Captured():
                self.graphs[event.graph.number] = graph = event.history or GraphHistory(event.graph)
                graph.generation, graph.site = next(self._generations), event.origin.place
                graph.groups = frozenset(call.collective.group for call in event.collectives)
            case events.Destroyed() if graph := self.graphs.pop(event.graph.number, None):
                self._retire(graph)

    def next_generation(self) -> int:
        """Return a generation that is later than all writes so far, and earlier than all that follow."""
        return next(self._generations)

    def _retire(self, graph: GraphHistory) -> None:
        """Move a destroyed graph's writes into the interval map, so that what it overwrote stays overwritten."""
        if graph.memory and graph.last_replay:
            for span in graph.memory.own.ranges:
                for part, write in self.intervals_in(span):
                    if write is None or write.generation < graph.generation:
                        refilled = write.refilled if write else 0
                        self._set(part, Write(graph.generation, span, graph.last_replay, refilled))
        self._replayed.pop(graph.id.number, None)

    def allocated(self, address: int, nbytes: int, place: RawPlace) -> None:
        span = AddressRange(address, nbytes)
        self._set(span, Write(next(self._generations), span, None, 0, (nbytes, place)))

    def _write(self, span: AddressRange, launch: Launch, is_refill: bool) -> None:
        generation = next(self._generations)
        before = self._at(span.address)
        if not self.ever_written.covers(span):
            self.ever_written.add(span)
            self.first_writes += 1
        refilled = before.refilled if before else 0
        if is_refill:
            refilled = generation
        self._set(span, Write(generation, span, launch, refilled, before.birth if before else None))

    def _at(self, address: int) -> Write | None:
        with self._lock:
            return self._writes[bisect.bisect_right(self._starts, address) - 1]

    def _set(self, span: AddressRange, write: Write) -> None:
        start, end = span.address, span.address + span.nbytes
        with self._lock:
            first, stop = bisect.bisect_left(self._starts, start), bisect.bisect_right(self._starts, end)
            if start < end:
                after = self._writes[stop - 1]
                self._starts[first:stop], self._writes[first:stop] = (start, end), (write, after)

    def intervals_in(self, span: AddressRange) -> list[tuple[AddressRange, Write | None]]:
        """Return the parts of the range in order, each with its last eager write."""
        with self._lock:
            first = bisect.bisect_right(self._starts, span.address) - 1
            stop = bisect.bisect_left(self._starts, span.end)
            bounds = [span.address, *self._starts[first + 1 : stop], span.end]
            writes = self._writes[first:stop]
        pairs = zip(itertools.pairwise(bounds), writes, strict=False)
        return [(AddressRange(start, end - start), write) for (start, end), write in pairs]

    def replayed_since(self, generation: int) -> Iterator[GraphHistory]:
        """Return the graphs that were replayed after `generation`, the latest first."""
        return itertools.takewhile(lambda graph: graph.generation > generation, reversed(self._replayed.values()))

    def last_refill(self, span: AddressRange) -> int:
        """Return the generation at which eager code last gave some of the range new contents, or 0."""
        return max([write.refilled for _, write in self.intervals_in(span) if write], default=0)

    def is_refilled(self, span: AddressRange, graph: int) -> bool:
        """Tell whether the range got new contents since the graph's last replay, or else since its capture."""
        since = self.graphs[graph].generation if graph in self.graphs else 0
        return self.last_refill(span) > since or any(
            other.memory and other.memory.written.overlaps(*span) for other in self.replayed_since(since)
        )

    def still_holds_copy(self, target: AddressRange, source: AddressRange) -> bool:
        """Tell whether the last write to `target` copied all of it, and `source` is older than that copy."""
        (_, copy), *rest = self.intervals_in(target)
        if rest or copy is None or not copy.is_batch_in(target):
            return False
        if any(write and write.generation > copy.generation for _, write in self.intervals_in(source)):
            return False
        # A kernel that has the source's address may write there unseen.
        replayed = (graph.memory for graph in self.replayed_since(copy.generation) if graph.memory)
        return not any(memory.used.overlaps(*source) or memory.written.overlaps(*target) for memory in replayed)

    def stale_tails(self, span: AddressRange) -> tuple[Write, list[AddressRange]] | None:
        """Return the new batch at the start of `span`, and the ranges behind it that still hold replayed batches.

        The result is None unless both exist.
        """

        def was_replayed(write: Write) -> bool:
            graphs = self.replayed_since(write.generation)
            return any(graph.memory and graph.memory.used.holds(span.address) for graph in graphs)

        batches = [(part, write) for part, write in self.intervals_in(span) if write and write.is_batch_in(span)]
        if len(batches) < 2:
            return None
        head_range, head = batches[0]
        if head_range.address != span.address or was_replayed(head):
            return None
        tails = [part for part, write in batches[1:] if was_replayed(write)]
        return (head, tails) if tails else None

    def overwriter_of(self, value: events.OutputValue) -> events.Replayed | None:
        """Return the replay of another graph that last wrote the value's memory as its own pool memory, or None."""
        producer = value.producer
        writes = (write for _, write in self.intervals_in(value.range) if write and write.launch)
        last = max(writes, key=lambda write: write.generation, default=None)
        refilled = last.refilled if last else 0
        # Memory that was never written has no value to lose.
        if producer.last_replay is None and refilled < producer.generation:
            return None
        for graph in self.replayed_since(max(last.generation if last else 0, producer.generation)):
            if graph.memory and graph.memory.written.overlaps(*value.range):
                return graph.last_replay if graph.memory.own.overlaps(*value.range) else None
        # The overwriting graph may have been destroyed since.
        is_retired = last and last.generation > producer.generation and isinstance(last.launch, events.Replayed)
        return cast(events.Replayed, last.launch) if last and is_retired else None

    def has_no_value(self, value: events.OutputValue) -> bool:
        """Tell whether nothing has written the value since its graph was captured."""
        since = value.producer.generation
        return (
            value.producer.last_replay is None
            and not any(write and write.generation > since for _, write in self.intervals_in(value.range))
            and all(
                graph.memory and not graph.memory.written.overlaps(*value.range) for graph in self.replayed_since(since)
            )
        )

    def made_at(self, span: AddressRange) -> Location | None:
        write = self._at(span.address)
        return Location(*write.birth[1]) if write and write.birth and write.birth[0] == span.nbytes else None

    def forget_writes(self) -> None:
        """Forget the eager writes. The hooks are being removed, so later writes will not be seen."""
        with self._lock:
            self._starts[:], self._writes[:] = [0], [None]
