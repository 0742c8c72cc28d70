"""Track the memory that watched graphs use, and the outputs that they leave there."""

import collections
import functools
import weakref
from collections.abc import Callable

from ..capturing.memory.evidence import Evidence
from ..capturing.memory.pointers import containing
from ..integrations.values import Array
from ..model.addresses import AddressRange, AddressSet
from ..model.buffers import INPUT, OUTPUT, TEMPORARY, Buffer
from ..model.events import GraphHistory, GraphMemory, OutputValue
from ..model.nodes import READ, WRITE
from ..model.shadow import Shadow
from ..model.snapshot import Snapshot
from ..variables.owner_refs import OwnerRef
from .write_indices import write_indices


class MemoryInUse:
    """The memory of all watched graphs. A value is identified by its owner object, since addresses are reused."""

    def __init__(self) -> None:
        # The values by their owner's id, each with the weak reference that removes its entry.
        self._by_owner: dict[int, tuple[OutputValue, object]] = {}
        # The latest value at each address, which is used for non-owning views such as vLLM's weak references.
        self._by_address: dict[int, OutputValue] = {}
        # How many graphs have an output that was made before their capture, by the id of its owner.
        self._preallocated: collections.Counter[int] = collections.Counter()
        self._graphs: dict[int, tuple[GraphMemory, list[AddressRange]]] = {}
        self._removed = 0
        # The memory at risk from a read, and from a write. Reading what graphs only read, such as weights, is safe.
        self.at_risk = [AddressSet(), AddressSet()]
        # The graphs that use host memory, the only kind for which the CPU can race.
        self.host_users: set[int] = set()

    def value_of(self, array: Array) -> OutputValue | None:
        return self._by_owner.get(id(_owner_of(array)), (None,))[0]

    def output_in(self, array: Array, shadow: Shadow) -> OutputValue | None:
        """Return the pool's value in an array, or else the preallocated output of the graph that wrote it last."""
        if (value := self.value_of(array)) or id(array.owner) not in self._preallocated:
            return value
        for graph in shadow.replayed_since(shadow.last_refill(array.range)):
            value = graph.memory.preallocated.get(id(array.owner)) if graph.memory else None
            if value and value.range.overlaps(array.range) and value.owner() is array.owner:
                return value
        return None

    def _value_read(self, array: Array) -> OutputValue | None:
        """Return the value behind an input. If the capture dropped its owner, use the latest graph's value there."""
        if _owner_of(array) is not None or not self.at_risk[False].holds(array.address):
            return self.value_of(array)
        leaves = (value for memory, _ in reversed(self._graphs.values()) for value in memory.leaves)
        return next((value for value in leaves if value.range.holds(array.address)), None)

    def _note(self, owner: object, value: OutputValue) -> None:
        self._by_owner.setdefault(
            id(owner), (value, weakref.ref(owner, functools.partial(self._by_owner.pop, id(owner))))
        )

    def adopt_views(self, find: Callable[[set[int]], list[Array]]) -> None:
        """Find non-owning views of freed outputs, before the pool gives their memory to another graph."""
        if freed := {address: value for address, value in self._by_address.items() if value.owner() is None}:
            for view in find(set(freed)):
                self._note(view.owner, freed[view.address])
            self._by_address = {address: value for address, value in self._by_address.items() if address not in freed}

    def add(self, history: GraphHistory, snapshot: Snapshot, evidence: Evidence) -> GraphMemory:
        seen, pool = evidence.seen, AddressSet(evidence.pool)
        used, written = _buffers_used(snapshot)
        inputs = [array for span, array in seen.inputs.items() if span not in seen.overwritten]
        named = {buffer.address for buffer in used if buffer.role == INPUT} - {
            span.address for span in seen.overwritten
        }
        inputs += [array for _, array in evidence.before.arrays if array.address in named]
        reads = dict.fromkeys(filter(None, map(self._value_read, inputs)))

        made = {buffer.address: buffer for buffer in written if pool.holds(buffer.address)}
        before = {(path, array.address) for path, array in evidence.before.arrays}
        results = [(made[a.address].name, made[a.address].mention, a) for a in seen.survivors if a.address in made]
        for path, array in evidence.after.arrays:
            if array.address in made and (path, array.address) not in before and type(array.owner).__weakrefoffset__:
                results.append((path.name, f"`{path.name}`", array))
        leaves = []
        self._by_address.clear()
        for name, mention, array in results:
            if self.value_of(array) is None:
                leaves.append(value := OutputValue(name, mention, array.range, history, weakref.ref(array.owner)))
                self._by_address[array.address] = value
                self._note(array.owner, value)

        own = (buffer for buffer in written if buffer.role in (OUTPUT, TEMPORARY) and pool.holds(buffer.address))
        used_spans = AddressSet(buffer.range for buffer in used)
        written_spans = AddressSet(buffer.range for buffer in written)
        own_spans = AddressSet(buffer.range for buffer in own)
        names = [(buffer.range, buffer.name) for buffer in used if buffer.is_named]
        indices, preallocated = write_indices(snapshot, evidence), self._add_preallocated(history, written, evidence)
        memory = GraphMemory(used_spans, written_spans, own_spans, names, leaves, list(reads), indices, preallocated)
        lasting = [*(buffer.range for buffer in used if buffer.role != TEMPORARY), *(value.range for value in leaves)]
        self._graphs[history.id.number] = memory, lasting
        self._track(memory, lasting)
        self.host_users.update(history.id.number for buffer in used if buffer.space != "device")
        return memory

    def _add_preallocated(
        self, history: GraphHistory, written: list[Buffer], evidence: Evidence
    ) -> dict[int, OutputValue]:
        """Return the older arrays that the graph writes before it reads them, as in `outputs[:size] = model(x)`."""
        spans, found = sorted(evidence.seen.overwritten), dict[int, OutputValue]()
        # Of the buffers around an address, the largest names the output.
        named = sorted((buffer for buffer in written if buffer.is_named), key=lambda buffer: buffer.range.nbytes)
        around = containing([span.address for span in spans], ((buffer.range, buffer) for buffer in named))
        for span in spans:
            owner = _owner_of(array := evidence.seen.inputs[span])
            if owner is None or self.value_of(array) or span.address not in around:
                continue
            buffer = around[span.address][-1]
            first = OutputValue(buffer.name, buffer.mention, span, history, weakref.ref(owner), is_preallocated=True)
            value = found.setdefault(id(owner), first)
            value.range = AddressRange(value.range.address, max(span.end, value.range.end) - value.range.address)
        self._preallocated.update(found.keys())
        return found

    def remove(self, number: int) -> None:
        self.host_users.discard(number)
        if number in self._graphs:
            self._preallocated -= collections.Counter(self._graphs[number][0].preallocated.keys())
        self._removed += bool(self._graphs.pop(number, None))
        # Tracking too much only costs time.
        if self._removed > len(self._graphs):
            self._removed, self.at_risk[:] = 0, (AddressSet(), AddressSet())
            for memory, lasting in self._graphs.values():
                self._track(memory, lasting)
            # The outputs that were kept may outlive their graph.
            for value, _ in list(self._by_owner.values()):
                for spans in self.at_risk:
                    spans.add(value.range)

    def follow_writes(self, span: AddressRange) -> bool:
        """Have the writes to a range reported to the shadow memory. Tell whether they already were."""
        was_followed = self.at_risk[True].covers(span)
        self.at_risk[True].add(span)
        return was_followed

    def is_used(self, address: int) -> bool:
        """Tell whether a live graph uses an address. `at_risk` only filters, as it may still cover destroyed graphs."""
        spans = (span for _, lasting in self._graphs.values() for span in lasting)
        return self.at_risk[True].holds(address) and any(span.holds(address) for span in spans)

    def _track(self, memory: GraphMemory, lasting: list[AddressRange]) -> None:
        from_reads, from_writes = self.at_risk
        for span in lasting:
            from_writes.add(span)
            if memory.written.overlaps(*span):
                from_reads.add(span)

    def under_scratch_of(self, graph: GraphHistory) -> list[OutputValue]:
        """Return the live values of other graphs that a replay of this graph overwrites."""
        others = (value for value, _ in list(self._by_owner.values()) if value.producer is not graph)
        return [value for value in others if graph.memory and graph.memory.own.overlaps(*value.range)]


def _owner_of(array: Array) -> object:
    return array.owner.owner if isinstance(array.owner, OwnerRef) else array.owner


def _buffers_used(snapshot: Snapshot) -> tuple[list[Buffer], list[Buffer]]:
    """Return the used buffers and the written ones. An unknown access counts as a write only to the capture's own."""
    uses = [
        (snapshot.buffers[use.buffer], use.access) for node in snapshot.nodes for use in node["uses"] if use.certain
    ]
    written = (
        buffer for buffer, access in uses if access == WRITE or (access != READ and buffer.role in (OUTPUT, TEMPORARY))
    )
    return list(dict.fromkeys(buffer for buffer, _ in uses)), list(dict.fromkeys(written))
