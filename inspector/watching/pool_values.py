"""Turns the arrays that watched graphs use into the plain data of events."""

import bisect
import collections
import itertools
import weakref
from typing import Any

from ..memory.evidence import Evidence
from ..model.addresses import AddressRange, AddressSet
from ..model.buffers import INPUT, OUTPUT, TEMPORARY, Buffer
from ..model.events import GraphMemory, PoolValue
from ..model.nodes import READ, WRITE
from ..model.snapshot import Snapshot


class PoolValues:
    """The living arrays that graphs left in their pools, and all memory of theirs that eager work can reach."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._by_owner: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        # In order of address. One that dies during a capture stays until its end, since the graph may have read it.
        self._values: list[PoolValue] = []
        self._dead: collections.deque[PoolValue] = collections.deque()
        self._graphs: dict[int, tuple[GraphMemory, list[AddressRange]]] = {}
        self._removed = 0
        # From a read, and from a write. Reading what graphs only read, as their weights, cannot go wrong.
        self.at_risk = [AddressSet(), AddressSet()]
        # The graphs that use host memory, the only kind for which the CPU can race.
        self.host_users: set[int] = set()

    def number_of(self, owner: object) -> int | None:
        return self._by_owner.get(owner)

    def drop_dead(self) -> None:
        while self._dead:
            value = self._dead.popleft()
            del self._values[self._values.index(value, bisect.bisect_left(self._values, _start(value), key=_start))]

    def add(self, number: int, snapshot: Snapshot, evidence: Evidence) -> GraphMemory:
        seen, pool = evidence.seen, AddressSet(evidence.pool)
        used, written = _buffers_used(snapshot)
        inputs = {*seen.inputs, *(each.range for each in used if each.role == INPUT)}
        reads = [each.number for each in self._within(AddressSet(inputs - seen.overwritten))]
        whole = AddressSet(seen.overwritten)
        overwrites = [each.number for each in self._within(whole) if whole.holds(each.range.address)]
        self.drop_dead()
        made, leaves = {each.address: each for each in written if pool.holds(each.address)}, []
        for array in {each.owner: each for each in seen.survivors if each.address in made}.values():
            buffer = made[array.address]
            leaves.append(value := PoolValue(next(self._numbers), buffer.name, buffer.mention, array.range))
            bisect.insort(self._values, value, key=_start)
            self._by_owner[array.owner] = value.number
            weakref.finalize(array.owner, self._dead.append, value).atexit = False
        own = (each for each in written if each.role in (OUTPUT, TEMPORARY) and pool.holds(each.address))
        spans = (AddressSet(buffer.range for buffer in each) for each in (used, written, own))
        names = [(each.range, each.name) for each in used if each.is_named]
        memory = GraphMemory(
            tuple(evidence.pools)[:1], next(spans), next(spans), next(spans), names, leaves, reads, overwrites
        )
        lasting = [*(each.range for each in used if each.role != TEMPORARY), *(each.range for each in leaves)]
        self._graphs[number] = memory, lasting
        self._track(memory, lasting)
        self.host_users.update(number for each in used if each.space != "device")
        return memory

    def remove(self, number: int) -> None:
        self.host_users.discard(number)
        self._removed += bool(self._graphs.pop(number, None))
        # Tracking too much only costs time.
        if self._removed > len(self._graphs):
            self._removed, self.at_risk[:] = 0, (AddressSet(), AddressSet())
            for memory, lasting in self._graphs.values():
                self._track(memory, lasting)

    def _track(self, memory: GraphMemory, lasting: list[AddressRange]) -> None:
        from_reads, from_writes = self.at_risk
        for span in lasting:
            from_writes.add(span)
            if memory.written.overlaps(*span):
                from_reads.add(span)

    def under_scratch_of(self, number: int) -> list[PoolValue]:
        """Other graphs' living values, which a replay of that graph overwrites."""
        if number not in self._graphs:
            return []
        memory = self._graphs[number][0]
        return [each for each in self._within(memory.own) if each not in memory.leaves and each not in list(self._dead)]

    def _within(self, spans: AddressSet) -> list[PoolValue]:
        found: dict[PoolValue, None] = {}
        for span in spans.ranges:
            first, last = (bisect.bisect_left(self._values, each, key=_start) for each in (span.address, span.end))
            found |= {each: None for each in self._values[max(first - 1, 0) : last] if each.range.overlaps(span)}
        return list(found)


def _start(value: PoolValue) -> int:
    return value.range.address


def _buffers_used(snapshot: Snapshot) -> tuple[list[Buffer], list[Buffer]]:
    """All, and those written. A kernel that does not say is taken to write only what the capture made."""
    uses = [
        (snapshot.buffers[use.buffer], use.access) for node in snapshot.nodes for use in node["uses"] if use.certain
    ]
    written = (
        buffer for buffer, access in uses if access == WRITE or (access != READ and buffer.role in (OUTPUT, TEMPORARY))
    )
    return list(dict.fromkeys(buffer for buffer, _ in uses)), list(dict.fromkeys(written))
