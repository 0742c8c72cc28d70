"""Turns the arrays that watched graphs use into the plain data of events."""

import bisect
import collections
import itertools
import weakref
from typing import Any

from ..capturing.memory.evidence import Evidence
from ..integrations.values import Array
from ..model.addresses import AddressRange, AddressSet
from ..model.buffers import INPUT, OUTPUT, TEMPORARY, Buffer
from ..model.events import GraphMemory, PoolValue
from ..model.nodes import READ, WRITE
from ..model.snapshot import Snapshot
from ..variables.scan import scan_variables
from ..variables.scope import Variables
from .write_indices import write_indices


class PoolValues:
    """The living arrays that graphs left in their pools, and all memory of theirs that eager work can reach."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._by_owner: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._views: weakref.WeakKeyDictionary[Any, PoolValue] = weakref.WeakKeyDictionary()
        self._latest: tuple[Variables, list[PoolValue]] = Variables({}), []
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
        return self._views[owner].number if owner in self._views else self._by_owner.get(owner)

    def memory_of(self, number: int) -> GraphMemory | None:
        return self._graphs[number][0] if number in self._graphs else None

    def _is_unknown(self, array: Array) -> bool:
        return array.owner is not None and self.number_of(array.owner) is None

    def find_views(self) -> None:
        """Those of the latest graph's dead values, before another graph is given their memory. They own nothing."""
        (variables, leaves), self._latest = self._latest, (Variables({}), [])
        if dead := {each.range.address: each for each in list(self._dead) if each in leaves}:
            for _, array in scan_variables(variables, ()).arrays:
                if array.address in dead and self._is_unknown(array):
                    self._views[array.owner] = dead[array.address]

    def drop_dead(self) -> None:
        while self._dead:
            value = self._dead.popleft()
            del self._values[self._values.index(value, bisect.bisect_left(self._values, _start(value), key=_start))]

    def add(self, number: int, snapshot: Snapshot, evidence: Evidence, variables: Variables) -> GraphMemory:
        seen, pool = evidence.seen, AddressSet(evidence.pool)
        used, written = _buffers_used(snapshot)
        inputs = {*seen.inputs, *(each.range for each in used if each.role == INPUT)}
        reads = [each.number for each in self._within(AddressSet(inputs - seen.overwritten))]
        # A view that owns nothing may lie where another value does, so only its own identity tells which it is.
        views = (array.owner for span, array in seen.inputs.items() if span not in seen.overwritten)
        if borrowed := {self._views[each] for each in views if each is not None and each in self._views}:
            viewed = AddressSet(each.range for each in borrowed)
            reads = [
                each.number
                for each in (*borrowed, *self._within(AddressSet(inputs - seen.overwritten)))
                if each in borrowed or viewed.first_in(each.range) is None
            ]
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
        before = {(path, array.address) for path, array in evidence.before.arrays}
        for path, array in evidence.after.arrays:
            if array.address in made and (path, array.address) not in before and self._is_unknown(array):
                leaves.append(value := PoolValue(next(self._numbers), path.name, f"`{path.name}`", array.range))
                self._views[array.owner] = value
        self._latest = (variables, leaves)
        own = (each for each in written if each.role in (OUTPUT, TEMPORARY) and pool.holds(each.address))
        spans = (AddressSet(buffer.range for buffer in each) for each in (used, written, own))
        names = [(each.range, each.name) for each in used if each.is_named]
        memory = GraphMemory(
            tuple(evidence.pools)[:1],
            next(spans),
            next(spans),
            next(spans),
            names,
            leaves,
            reads,
            overwrites,
            write_indices(snapshot, evidence),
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
