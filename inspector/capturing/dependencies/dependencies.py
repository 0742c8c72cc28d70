"""Keep what a captured graph depends on, to compare its state before a replay with its state at the capture."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

from ... import integrations
from ...analysis.users import possible_writers
from ...driver.kernels import Function
from ...integrations.values import Array
from ...model import wording
from ...model.addresses import AddressRange, AddressSet
from ...model.buffers import INPUT, OUTPUT, TEMPORARY
from ...model.facts import BufferState, Facts, OtherDevice
from ...model.findings import Gap
from ...model.location import Location, Stack
from ...model.snapshot import Snapshot
from ...variables.owner_refs import OwnerSet
from ...variables.reads.log import Read, ValueKind
from ...variables.scan import MOST_ITEMS, MOST_VALUES, Scan, describe
from ...variables.scope import Variables
from ..intermediates import kernel_values, module_values
from ..memory.address_space import AddressSpace
from ..memory.evidence import Evidence
from ..memory.naming import name_memory
from ..memory.pointers import containing
from .bindings import Bindings
from .guarded import GuardedState
from .loaded_code import LoadedCode
from .references import OutputReferences
from .tracked import TrackedBuffer


class Dependencies:
    """The buffers, code and Python values that a graph depends on. Making one names the snapshot's buffers.

    `escaped` has the line of each variable that work outside the capture wrote, and `gaps` what was not checked.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        evidence: Evidence,
        functions: dict[int, Function],
        retain: bool,
        escaped: dict[str, int | None],
        gaps: list[Gap],
    ) -> None:
        named = name_memory(snapshot, evidence)
        self._entries = {
            index: TrackedBuffer.of(snapshot, index, buffer, evidence, retain)
            for index, buffer in enumerate(named)
            if not buffer.owned_by_graph or buffer.region.role == OUTPUT
        }
        used = {path for buffer in named if buffer.region.array.on_host for path in buffer.region.paths}
        evidence.reads = evidence.slice_reads(used)
        self.usage = evidence.usage
        # The layout of each of the snapshot's buffers.
        self.arrays = [buffer.region.array._replace(owner=None) for buffer in named]
        # The arrays that the capture made and left alive, named or not.
        self.results = [array._replace(owner=None) for array in evidence.seen.survivors]
        outputs = AddressSet(buffer.range for buffer in snapshot.buffers if buffer.role == OUTPUT)
        old = {(path, array.address) for path, array in evidence.before.arrays}
        # The results that have a name, each with the layout of that view.
        self.named_results = {
            path.name: array._replace(owner=None)
            for path, array in evidence.after.arrays
            if outputs.holds(array.address) and (path, array.address) not in old
        }
        self.module_values = list(module_values(snapshot, evidence.seen, evidence.after.names))
        self.kernel_values = list(kernel_values(snapshot, evidence.seen.compiled_kernels))
        self.code = LoadedCode(functions, evidence, retain)
        self.bindings = Bindings(self._entries, evidence)
        self.guarded = GuardedState(snapshot, self._entries, evidence)
        self.references = OutputReferences(snapshot, self._entries, evidence)
        self.escaped = escaped
        self.escaped_kernels: dict[str, Stack] = {}
        self._owner_set: tuple[list[Read], OwnerSet] | None = None
        self.gaps = [*gaps, *evidence.reads.gaps, *_gaps_in(evidence.after)] + [
            Gap(name.sentence, "skipped-check" if name.loss.breaks_watch else "limit")
            for name in integrations.missing_names()
        ]
        # The inspector's own failures, because of which a rule may have missed a fault.
        self.failures = [name.sentence for name in integrations.missing_names() if name.loss.breaks_watch]
        self.failures += filter(None, [evidence.seen.failure])
        self._stray_line = next((line for _, line in evidence.seen.first_escape or ()), None)
        self.other_device: OtherDevice | None = None
        self._allocated_empty = [index for index, buffer in enumerate(named) if buffer.region.is_empty]
        self._knows_all_arrays = evidence.has_scanned_all and not evidence.after.cut_short
        # A library never unloads the kernels of its own operators.
        self._may_lose_code = any(node["kind"] == "kernel" and "operator" not in node for node in snapshot.nodes)

    @functools.cached_property
    def _needing_the_driver(self) -> list[TrackedBuffer]:
        return [entry for entry in self._entries.values() if entry.needs_the_driver]

    def lost(self) -> Hashable:
        """Return a quick fingerprint of the memory and code that is gone.

        See `has_unguarded_memory` for what it misses.
        """
        if self._owner_set is None or self._owner_set[0] is not self.guarded.guards.reads:
            # An owner that a guarded name refers to cannot move unnoticed, so it only has to be alive.
            reads, owner_refs = (
                self.guarded.guards.reads,
                [owner_ref for entry in self._entries.values() for owner_ref in entry.owner_refs],
            )
            self._owner_set = reads, OwnerSet(owner_refs, {read.then for read in reads if read.kind is ValueKind.ARRAY})
        unloaded = len(self.code.unloaded()) if self._may_lose_code else 0
        return self._owner_set[1].lost(), tuple(entry.is_lost() for entry in self._needing_the_driver), unloaded

    @functools.cached_property
    def has_unguarded_memory(self) -> bool:
        """Tell whether some memory has no owner, so that only the allocator or a scan can show that it is valid."""
        return any(entry.scratch or entry.in_allocator_block for entry in self._entries.values())

    @property
    def changed_names(self) -> set[str | None]:
        return {name for change in self.guarded.changes for name in (change.name, change.other)}

    def inherit(self, earlier: "Dependencies") -> None:
        """Take over an earlier graph's references to memory that this graph uses but no variable refers to."""
        addresses = sorted({entry.address for entry in self._entries.values() if not entry.owner_refs})
        ranges = ((earlier.arrays[index].range, old) for index, old in earlier._entries.items() if old.owner_refs)
        held = containing(addresses, ranges)
        for entry in self._entries.values():
            if same := [old for old in held.get(entry.address, ()) if old.allocation == entry.allocation]:
                entry.owner_refs, entry.scratch = same[0].owner_refs, []
        self.code.inherit(earlier.code)

    def buffer_at(self, index: int) -> tuple[Array, TrackedBuffer]:
        return self.arrays[index], self._entries[index]

    def replace_buffer(self, snapshot: Snapshot, index: int, array: Array, entry: TrackedBuffer) -> None:
        """Point a buffer at other memory. An index one past the last adds a buffer."""
        self.arrays[index : index + 1] = [array]
        snapshot.buffers[index : index + 1] = [entry.buffer]
        self._entries[index] = entry
        self._owner_set = None
        for cached in ("_needing_the_driver", "has_unguarded_memory", "_by_allocation"):
            vars(self).pop(cached, None)

    def lasting_arrays(self) -> dict[int, Array]:
        """Return the buffers whose contents outlive a launch, by index, except host memory with an unknown owner."""
        alive = {index: entry.buffer for index, entry in self._entries.items() if not entry.is_freed}
        return {index: self.arrays[index] for index, buffer in alive.items() if buffer.space != "host" or buffer.dtype}

    def inputs_in(self, span: AddressRange) -> list[int]:
        return [i for i, entry in self._entries.items() if entry.buffer.role != OUTPUT and span.holds(entry.address)]

    def is_freed(self, index: int) -> bool:
        return index in self._entries and self._entries[index].state(AddressSpace()).freed

    def note_freed(self, address: int, where: Callable[[], Location | None]) -> bool:
        """Mark an allocation as freed, and tell whether the graph uses it.

        The driver cannot be asked instead, since it may still know memory that has gone back to a pool.
        """
        for entry in (entries := self._by_allocation.pop(address, [])):
            entry.is_freed, entry.freed_at = True, where()
        return bool(entries)

    @functools.cached_property
    def _by_allocation(self) -> dict[int, list[TrackedBuffer]]:
        found: dict[int, list[TrackedBuffer]] = {}
        for entry in self._entries.values():
            found.setdefault(entry.allocation.address if entry.allocation else 0, []).append(entry)
        return found

    @functools.cached_property
    def unowned(self) -> list[int]:
        """Return the device and pinned buffers that neither an array nor the graph's pool is known to keep alive."""
        entries = (item for item in self._entries.items() if item[1].buffer.space in ("device", "pinned"))
        return [index for index, entry in entries if not (entry.owner_refs or entry.owned_by_graph)]

    def note_reused(self, block: AddressRange) -> None:
        """Mark the unowned buffers in a reallocated block as freed, except temporaries, which lose nothing."""
        for entry in (self._entries[index] for index in self.unowned):
            entry.is_freed |= entry.buffer.role != TEMPORARY and block.holds(entry.address)

    def note_unwritten(self, facts: Facts, other: "Dependencies", other_name: str) -> None:
        """Mark our inputs that are outputs of `other`, a graph that has never been launched."""
        outputs = {
            (entry.buffer.address, entry.allocation) for entry in other._entries.values() if entry.is_device_output
        }
        for index, entry in self._entries.items():
            if entry.buffer.role == INPUT and (entry.buffer.address, entry.allocation) in outputs:
                facts.buffers[index].unwritten_output_of = other_name

    def note_taken_names(self, facts: Facts, snapshot: Snapshot, other: "Dependencies", variables: Variables) -> None:
        """Mark our unnamed results whose former variable now refers to a result of `other`."""
        theirs = {entry.buffer.address for entry in other._entries.values() if entry.is_device_output}
        for index, entry in self._entries.items():
            # A buffer that a later node reads is an intermediate value, not a result.
            is_result = entry.is_device_output and snapshot.users[index][-1] in possible_writers(snapshot, index)
            if is_result and facts.buffers[index].is_nameless and (name := entry.buffer.name).isidentifier():
                now = describe(variables.current().get(name))
                if now and now.address in theirs:
                    facts.buffers[index].abandoned.append(name)

    def gather(self, facts: Facts, scan: Callable[[], Scan]) -> None:
        """Add the facts that can refuse a replay, in time proportional to the number of buffers."""
        space = AddressSpace()
        facts.buffers = {index: entry.state(space) for index, entry in self._entries.items()}
        facts.unloaded_functions, facts.holds_library_plan = self.code.unloaded(), self.code.holds_library_plan
        watched = {index: [self._entries[index].address] for index, state in facts.buffers.items() if state.freed}
        # If the capture's scan was incomplete, an array that looks new proves nothing.
        if self._knows_all_arrays:
            for index, entry in self._entries.items():
                if entry.scratch and not entry.in_allocator_block:
                    watched.setdefault(index, entry.scratch)
        if watched:
            self.bindings.find_reused_addresses(facts.buffers, scan(), watched)

    def gather_changes(self, facts: Facts, now: Scan, changed: dict[Read, Any], name_of: Callable[[Read], str]) -> None:
        """Add the facts that `gather` leaves out. `changed` has the guards that failed."""
        guarded = self.guarded
        self.bindings.compare(facts.buffers, now, guarded, changed, name_of)
        for index, names in self.references.collected.items():
            facts.buffers.setdefault(index, BufferState(owned_by_graph=True)).collected_as = names
        facts.frozen = list(guarded.frozen(changed, name_of))
        # A replay is right if the program has set the number back, as the eager code would need it to.
        set_back = {name for read, name in guarded.counters.items() if read not in changed}
        facts.changes = [change for change in guarded.changes if change.name not in set_back]
        facts.escaped, facts.escaped_kernels = self.escaped, self.escaped_kernels
        # A kernel that escaped explains why nothing fills its output.
        facts.allocated_empty = [] if self.escaped_kernels else self._allocated_empty
        facts.stray_line = self._stray_line or next(filter(None, self.escaped.values()), None)
        facts.other_device = self.other_device
        facts.gaps += [*self.gaps, *_gaps_in(now)]


def _gaps_in(scan: Scan) -> list[Gap]:
    gaps = []
    if scan.cut_short:
        message = (
            f"The search for names stops at {MOST_VALUES:,} values, and at {MOST_ITEMS:,} in one container, "
            f"so it saw only part of {wording.listed([f'`{name}`' for name in scan.cut_short])}."
        )
        gaps.append(Gap(message, "limit"))
    if scan.failed:
        failures = wording.listed([f"`{name}` ({error})" for name, error in scan.failed.items()])
        gaps.append(Gap(f"The search for names could not look into {failures}.", "limit"))
    return gaps
