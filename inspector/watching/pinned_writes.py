"""Notice the racing writes to pinned memory that no hook sees, such as those through a NumPy view.

The memory is sampled at the launch of a replay that reads it, or of an asynchronous copy from it into a graph's input.
If it has changed by the time that the host has waited for that launch, the write raced with it.
"""

import ctypes
import itertools
import weakref
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from ..graphs.graph_record import GraphRecord
from ..integrations.values import Array
from ..model import events
from ..model.addresses import AddressRange
from ..model.nodes import READ, accesses
from ..variables.files import users_place
from ..variables.owner_refs import OwnerRef
from .hub import Hub

# A larger input is compared at this many evenly spaced bytes, so that a batch of images costs no more than its lengths.
_MOST_BYTES = 4096
_MOST_SOURCES = 256


class _PinnedInput(NamedTuple):
    range: AddressRange
    owner_ref: OwnerRef

    def sample(self) -> bytes | None:
        # The reference keeps the memory mapped while it is read.
        owner = self.owner_ref.owner
        if owner is None or self.owner_ref.memory_is_gone:
            return None
        contents = np.ctypeslib.as_array((ctypes.c_uint8 * self.range.nbytes).from_address(self.range.address))
        # An odd step meets every byte of an element in turn.
        return contents[:: (self.range.nbytes - 1) // _MOST_BYTES + 1 | 1].tobytes()


class PinnedWrites:
    """The pinned sources of the launches that the host has not waited for, with their contents at the launch."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._inputs: weakref.WeakKeyDictionary[GraphRecord, list[_PinnedInput]] = weakref.WeakKeyDictionary()
        self._in_flight: dict[AddressRange, tuple[_PinnedInput, bytes | None, int]] = {}
        # The sources of recent refills, each with the number of replays before it was first copied from.
        self._sources: LRUCache[AddressRange, tuple[_PinnedInput, int]] = LRUCache(_MOST_SOURCES)
        self._replays = 0

    def launching(self, graph: GraphRecord) -> None:
        """Report the changes since the graph's inputs were last launched with, and sample them again."""
        self._replays += 1
        if graph.number not in self._hub.memory.host_users:
            return
        if graph not in self._inputs:
            self._inputs[graph] = _pinned_inputs(graph)
        for pinned in self._inputs[graph]:
            self._sample(pinned)

    def copying_from(self, array: Array) -> None:
        """Do the same for a staging buffer, which is one that has also refilled an input before an earlier replay.

        Any other source may be the result of a copy from the GPU, whose contents are still arriving.
        """
        pinned, since = self._sources.get(array.range, (None, 0))
        if pinned is None or pinned.owner_ref.owner is not array.owner:
            self._sources[array.range] = _PinnedInput(array.range, OwnerRef(array.owner, retain=False)), self._replays
        elif since < self._replays:
            self._sample(pinned)

    def _sample(self, pinned: _PinnedInput) -> None:
        self._report_change(pinned.range)
        self._in_flight[pinned.range] = pinned, pinned.sample(), self._hub.shadow.next_generation()

    def host_waited(self, wait: events.Event) -> None:
        """Report the changes that came before a wait of the host, and then apply the wait."""
        for span in list(self._in_flight):
            self._report_change(span)
        self._hub.shadow.see(wait)
        races_of = self._hub.shadow.clocks.races_of
        self._in_flight = {span: seen for span, seen in self._in_flight.items() if races_of(self._write_to(span))}

    def _report_change(self, span: AddressRange) -> None:
        # A rerun may change an input for a moment, and puts it back.
        if span not in self._in_flight or self._hub.is_captured_work():
            return
        pinned, then, generation = self._in_flight[span]
        if pinned.sample() in (then, None):
            return
        del self._in_flight[span]
        # A write by the GPU arrives at a time of its own. An operator's was judged if a graph uses the memory.
        is_judged = self._hub.memory.is_used(span.address)
        is_known = any(
            write.launch.origin.stream is not None or (is_judged and write.generation > generation)
            for _, write in self._hub.shadow.intervals_in(span)
            if write and write.launch
        )
        if not is_known and not self._hub.memory.at_risk[False].overlaps(*span):
            self._hub.emit(self._write_to(span))

    def _write_to(self, span: AddressRange) -> events.OperatorRan:
        access = events.Access(span, reads=True, writes=True, on_host=True)
        return events.OperatorRan(self._hub.origin(None, place=users_place()), "", [access], has_exact_ranges=False)


def _pinned_inputs(graph: GraphRecord) -> list[_PinnedInput]:
    """Return the pinned ranges that the graph copies from. A host function may write any, so then there are none."""
    snapshot, found = graph.snapshot, {}
    if any(node["kind"] == "host" for node in snapshot.nodes):
        return []
    for node in snapshot.nodes:
        sources = [access for access in accesses(node, by_row=True) if access.on_host and access.mode == READ]
        for source, use in itertools.product(sources, node["uses"]):
            if use.address == source.address and snapshot.buffers[use.buffer].space == "pinned":
                span = AddressRange(source.address, source.nbytes)
                for owner_ref in graph.dependencies.buffer_at(use.buffer)[1].owner_refs[:1]:
                    found[span] = _PinnedInput(span, owner_ref)
    return list(found.values())
