"""The memory that watched graphs share with each other and with eager work: who wrote it, and who waits."""

import weakref
from typing import Any, NamedTuple

from ..analysis.pool_ledger import Member, PoolLedger, Value
from ..analysis.stream_order import Footprint, StreamOrder
from ..frameworks.events import ArrayAccess
from ..memory.evidence import Evidence
from ..model.addresses import AddressRange, AddressSet
from ..model.buffers import INPUT, OUTPUT, TEMPORARY, Buffer
from ..model.facts import Facts, Race, Work
from ..model.nodes import READ, WRITE
from ..model.snapshot import Snapshot
from .graph import SeenGraph


class _Entry(NamedTuple):
    footprint: Footprint
    # The part that outlives a replay, which is all that eager work can reach.
    lasting: list[AddressRange]
    member: Member
    ledger: PoolLedger


class SharedMemory:
    """Each method that notes work returns the facts about what is wrong with it."""

    def __init__(self) -> None:
        self.order = StreamOrder()
        self._entries: dict[SeenGraph, _Entry] = {}
        self._ledgers: weakref.WeakValueDictionary[object, PoolLedger] = weakref.WeakValueDictionary()
        # By the owner of their memory, since an address may have been several values.
        self._values: weakref.WeakKeyDictionary[Any, tuple[Value, PoolLedger]] = weakref.WeakKeyDictionary()
        self.tracked = AddressSet()
        # The graphs that use host memory, the only kind for which the CPU can race.
        self.host_users: set[SeenGraph] = set()

    def living_values(self) -> list[Value]:
        return [value for value, _ in list(self._values.values())]

    def add(self, graph: SeenGraph, evidence: Evidence, earlier: list[Value]) -> None:
        """`earlier` were alive when its capture began."""
        snapshot, seen, pool = graph.snapshot, evidence.seen, AddressSet(evidence.pool)
        used, written = _buffers_used(snapshot)
        own = AddressSet(
            each.range for each in written if each.role in (OUTPUT, TEMPORARY) and pool.holds(each.address)
        )
        member, ledger = Member(snapshot.name, own), self._ledgers.setdefault(graph.pools[:1], PoolLedger())
        inputs = {*seen.inputs, *(each.range for each in used if each.role == INPUT)}
        reads, overwrites = AddressSet(inputs - seen.overwritten), AddressSet(seen.overwritten)
        member.reads = [each for each in earlier if reads.first_in(each.range) is not None]
        member.overwrites = [each for each in earlier if overwrites.first_in(each.range) == each.range.address]
        made = {each.address: each for each in written}
        values = {
            array.owner: Value(made[array.address].mention, array.range, member)
            for array in seen.survivors
            if array.address in made and pool.holds(array.address)
        }
        ledger.add(member, list(values.values()))
        self._values.update({owner: (value, ledger) for owner, value in values.items()})
        footprint = Footprint(*(AddressSet(buffer.range for buffer in each) for each in (used, written)))
        lasting = [*(each.range for each in used if each.role != TEMPORARY), *(each.range for each in values.values())]
        self._entries[graph] = _Entry(footprint, AddressSet(lasting).ranges, member, ledger)
        self.tracked = AddressSet([*self.tracked.ranges, *lasting])
        self.host_users.update(graph for each in used if each.space != "device")

    def remove(self, graph: SeenGraph) -> None:
        if entry := self._entries.pop(graph, None):
            entry.ledger.remove(entry.member)
            self.order.forget(graph)
            self.host_users.discard(graph)
            self.tracked = AddressSet({span for each in self._entries.values() for span in each.lasting})

    def before_replay(self, graph: SeenGraph, work: Work) -> Facts | None:
        entry = self._entries.get(graph)
        overwrites = entry.ledger.spoiled(entry.member.reads, work) if entry else []
        return Facts(overwrites=overwrites[:1]) if overwrites else None

    def replayed(self, graph: SeenGraph, work: Work) -> Facts | None:
        if (entry := self._entries.get(graph)) is None:
            return None
        entry.member.name = graph.snapshot.name
        entry.ledger.replayed(entry.member, work)
        races = self._races(graph, entry.footprint, work, is_replay=True)
        return Facts(races=races) if races else None

    def touched(self, work: Work, touches: list[ArrayAccess]) -> Facts | None:
        facts = Facts()
        for array, reads, writes in touches:
            value, ledger = self._values.get(array.owner, (None, None))
            if value and ledger and reads:
                facts.overwrites += ledger.spoiled([value], work)
            elif value and ledger:
                ledger.refill(value)
            # The CPU can only race for host memory.
            if work.stream is not None or array.on_host:
                span = AddressSet([array.range])
                footprint = Footprint(span, span if writes else AddressSet())
                facts.races += self._races((array.range, writes), footprint, work, is_replay=False)
        return facts if facts.overwrites or facts.races else None

    def _races(self, key: Any, footprint: Footprint, work: Work, is_replay: bool) -> list[Race]:
        races = self.order.add(key, footprint, work, is_replay)
        return [Race(self._name_of(address), earlier, work) for earlier, address in races[:1]]

    def _name_of(self, address: int) -> str:
        buffers = (each for graph in self._entries for each in graph.snapshot.buffers if each.range.holds(address))
        return next((each.mention for each in buffers if each.is_named), "memory of their shared pool")


def _buffers_used(snapshot: Snapshot) -> tuple[list[Buffer], list[Buffer]]:
    """All, and those written. A kernel that does not say is taken to write only what the capture made."""
    uses = [
        (snapshot.buffers[use.buffer], use.access) for node in snapshot.nodes for use in node["uses"] if use.certain
    ]
    written = (
        buffer for buffer, access in uses if access == WRITE or (access != READ and buffer.role in (OUTPUT, TEMPORARY))
    )
    return list(dict.fromkeys(buffer for buffer, _ in uses)), list(dict.fromkeys(written))
