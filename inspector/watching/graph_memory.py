"""Track the memory that watched graphs use, and the outputs that they leave there."""

import bisect
import functools
import weakref
from collections.abc import Callable

from ..capturing.memory.evidence import Evidence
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
        # The outputs that were made before their captures, by their owner's id and then by graph.
        self._preallocated: dict[int, dict[int, OutputValue]] = {}
        self._graphs: dict[int, tuple[GraphMemory, list[AddressRange]]] = {}
        self._removed = 0
        # The memory at risk from a read, and from a write. Reading what graphs only read, such as weights, is safe.
        self.at_risk = [AddressSet(), AddressSet()]
        # The graphs that use host memory, the only kind for which the CPU can race.
        self.host_users: set[int] = set()

    def value_of(self, array: Array) -> OutputValue | None:
        owner = array.owner.owner if isinstance(array.owner, OwnerRef) else array.owner
        return self._by_owner.get(id(owner), (None,))[0]

    def output_in(self, array: Array, shadow: Shadow) -> OutputValue | None:
        """Return the pool's value in an array, or else the preallocated output of the graph that wrote it last."""
        if (value := self.value_of(array)) or not (by_graph := self._preallocated.get(id(array.owner))):
            return value
        writers = (each for each in by_graph.values() if each.producer.last_replay and each.range.overlaps(array.range))
        value = max(writers, key=lambda each: each.producer.generation, default=None)
        if value is None or value.owner() is not array.owner:
            return None
        writes = (write for _, write in shadow.intervals_in(array.range) if write)
        return None if any(write.refilled > value.producer.generation for write in writes) else value

    def _value_read(self, array: Array) -> OutputValue | None:
        """Return the value behind an input. If the capture dropped its owner, use the latest graph's value there."""
        owner = array.owner.owner if isinstance(array.owner, OwnerRef) else array.owner
        if owner is not None or not self.at_risk[False].holds(array.address):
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
        # Of the buffers that start at one address, the largest names the output.
        named = {each.address: each for each in sorted(written, key=lambda each: each.range.nbytes) if each.is_named}
        starts, found = sorted(named), dict[int, OutputValue]()
        for span in sorted(evidence.seen.overwritten):
            array, at = evidence.seen.inputs[span], bisect.bisect_right(starts, span.address)
            owner = array.owner.owner if isinstance(array.owner, OwnerRef) else array.owner
            if owner is None or self.value_of(array) or not at or not named[starts[at - 1]].range.holds(span.address):
                continue
            buffer = named[starts[at - 1]]
            first = OutputValue(buffer.name, buffer.mention, span, history, weakref.ref(owner), is_preallocated=True)
            value = found.setdefault(id(owner), first)
            value.range = AddressRange(value.range.address, max(span.end, value.range.end) - value.range.address)
        for key, value in found.items():
            self._preallocated.setdefault(key, {})[history.id.number] = value
        return found

    def remove(self, number: int) -> None:
        self.host_users.discard(number)
        for key in memory.preallocated if (memory := self.of_graph(number)) else ():
            del self._preallocated[key][number]
            if not self._preallocated[key]:
                del self._preallocated[key]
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

    def is_used(self, address: int) -> bool:
        """Tell whether a live graph uses an address. `at_risk` only filters, as it may still cover destroyed graphs."""
        spans = (span for _, lasting in self._graphs.values() for span in lasting)
        return self.at_risk[True].holds(address) and any(span.holds(address) for span in spans)

    def of_graph(self, number: int) -> GraphMemory | None:
        return self._graphs[number][0] if number in self._graphs else None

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


def _buffers_used(snapshot: Snapshot) -> tuple[list[Buffer], list[Buffer]]:
    """Return the used buffers and the written ones. An unknown access counts as a write only to the capture's own."""
    uses = [
        (snapshot.buffers[use.buffer], use.access) for node in snapshot.nodes for use in node["uses"] if use.certain
    ]
    written = (
        buffer for buffer, access in uses if access == WRITE or (access != READ and buffer.role in (OUTPUT, TEMPORARY))
    )
    return list(dict.fromkeys(buffer for buffer, _ in uses)), list(dict.fromkeys(written))
