"""Which entries of the indices that graphs write through are a batch's, and which are left over or padding."""

from typing import NamedTuple

import numpy as np

from ..model import events
from ..model.addresses import AddressRange
from ..model.events import Event, WriteIndex
from ..model.location import Location

_PADDING, _FRESH, _LEFT_OVER = range(3)
_FILLS = ("fill_", "zero_")


class BadPadding(NamedTuple):
    """Those entries are left over, or else hold a `negative` number that wraps onto a row in use."""

    of: WriteIndex
    entries: list[int]
    filled_at: Location | None
    negative: int | None = None


class _Entries:
    """Of the index that starts at some address. The graphs of a family use more or fewer of them."""

    def __init__(self, index: WriteIndex) -> None:
        self.range, self.itemsize = index.range, index.range.nbytes // index.length
        self.states = np.full(index.length, _PADDING, np.uint8)
        self.batch_at: Location | None = None
        self.padded_at: Location | None = None
        self.rows_used: set[int] = set()
        self.graphs: set[int] = set()

    def write(self, span: AddressRange, launch: events.OperatorRan, replaces: bool) -> None:
        first, stop = (max(each - self.range.address, 0) // self.itemsize for each in (span.address, span.end))
        # A batch is copied in from the head. Any other write is taken to set the entries on purpose.
        is_batch = first == 0 and replaces and launch.name not in _FILLS
        self.states[first:stop] = _FRESH if is_batch else _PADDING
        if is_batch:
            self.batch_at = launch.origin.place
        else:
            self.padded_at = launch.origin.place


class Padding:
    """Takes a run's events, one at a time."""

    def __init__(self) -> None:
        self._indices: dict[int, list[WriteIndex]] = {}
        self._entries: dict[int, _Entries] = {}

    def see(self, event: Event) -> list[BadPadding]:
        match event:
            case events.OperatorRan() if self._entries:
                for access in (each for each in event.accesses if each.writes):
                    for entries in (each for each in self._entries.values() if each.range.overlaps(access.range)):
                        entries.write(access.range, event, replaces=not access.reads)
            case events.ReplayRequested() if event.graph.number in self._indices:
                return [each for index in self._indices[event.graph.number] for each in self._left_over(index)]
            case events.Replayed():
                for index in self._indices.get(event.graph.number, ()):
                    states = self._entries[index.range.address].states
                    states[states == _FRESH] = _LEFT_OVER
            case events.IndexRead():
                return self._wrapped(event.index, event.values)
            case events.Captured() if event.memory and event.memory.indices:
                self._add(event.graph.number, list(event.memory.indices))
            case events.Destroyed():
                for address in {each.range.address for each in self._indices.pop(event.graph.number, ())}:
                    self._entries[address].graphs.discard(event.graph.number)
                    if not self._entries[address].graphs:
                        del self._entries[address]
        return []

    def _add(self, graph: int, indices: list[WriteIndex]) -> None:
        self._indices[graph] = indices
        for index in indices:
            known = self._entries.get(index.range.address)
            if known is None or len(known.states) < index.length:
                self._entries[index.range.address] = _Entries(index)
            self._entries[index.range.address].graphs |= {graph, *(known.graphs if known else ())}

    def _left_over(self, index: WriteIndex) -> list[BadPadding]:
        entries = self._entries[index.range.address]
        stale = np.flatnonzero(entries.states[: index.length] == _LEFT_OVER).tolist()
        return [BadPadding(index, stale, entries.batch_at)] if stale and entries.states[0] == _FRESH else []

    def _wrapped(self, index: WriteIndex, values: list[int]) -> list[BadPadding]:
        entries = self._entries[index.range.address]
        entries.rows_used.update(each for each in values if each >= 0)
        padding = [at for at, each in enumerate(values) if each < 0 and entries.states[at] == _PADDING]
        wrapped = [at for at in padding if index.rows + values[at] in entries.rows_used]
        return (
            [BadPadding(index, wrapped, entries.padded_at, values[wrapped[0]])] if wrapped and entries.padded_at else []
        )
