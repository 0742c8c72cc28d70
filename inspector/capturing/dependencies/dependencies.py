"""What a captured graph depends on, kept so that its state now can be compared with its state then."""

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
            index: TrackedBuffer.of(snapshot, index, each, evidence, retain)
            for index, each in enumerate(named)
            if not each.owned_by_graph or each.region.role == OUTPUT
        }
        used = {path for buffer in named if buffer.region.array.on_host for path in buffer.region.paths}
        evidence.reads = evidence.slice_reads(used)
        self.usage = evidence.usage
        # The layout of each of the snapshot's buffers.
        self.arrays = [each.region.array._replace(owner=None) for each in named]
        # What the capture made and left alive, named or not.
        self.results = [each._replace(owner=None) for each in evidence.seen.survivors]
        outputs = AddressSet(buffer.range for buffer in snapshot.buffers if buffer.role == OUTPUT)
        old = {(path, array.address) for path, array in evidence.before.arrays}
        # The same by the names that the code gave them, each with the layout of that view.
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
        self._holds: tuple[list[Read], OwnerSet] | None = None
        self.gaps = [*gaps, *evidence.reads.gaps, *_gaps_in(evidence.after)] + [
            Gap(name.sentence, "skipped-check" if name.loss.breaks_watch else "limit")
            for name in integrations.missing_names()
        ]
        # What went wrong with the inspector itself, so that a rule may have missed a fault.
        self.failures = [each.sentence for each in integrations.missing_names() if each.loss.breaks_watch]
        self.failures += filter(None, [evidence.seen.failure])
        self._stray_line = next((line for _, line in evidence.seen.first_escape or ()), None)
        self.other_device: OtherDevice | None = None
        self._allocated_empty = [index for index, each in enumerate(named) if each.region.is_empty]
        self._knows_all_arrays = evidence.has_scanned_all and not evidence.after.cut_short
        # A library never unloads the kernels of its own operators.
        self._may_lose_code = any(node["kind"] == "kernel" and "operator" not in node for node in snapshot.nodes)

    @functools.cached_property
    def _needing_the_driver(self) -> list[TrackedBuffer]:
        return [entry for entry in self._entries.values() if entry.needs_the_driver]

    def lost(self) -> Hashable:
        """A quick reading of which memory and code is gone. It misses only what `has_unguarded_memory` stands for."""
        if self._holds is None or self._holds[0] is not self.guarded.guards.reads:
            # An owner that a guarded name leads to cannot move unnoticed, so it need only be alive.
            reads, holds = self.guarded.guards.reads, [hold for entry in self._entries.values() for hold in entry.holds]
            self._holds = reads, OwnerSet(holds, {read.then for read in reads if read.kind is ValueKind.ARRAY})
        unloaded = len(self.code.unloaded()) if self._may_lose_code else 0
        return self._holds[1].lost(), tuple(entry.is_lost() for entry in self._needing_the_driver), unloaded

    @functools.cached_property
    def has_unguarded_memory(self) -> bool:
        """Memory with no owner, which only the allocator's books or a scan can vouch for."""
        return any(entry.scratch or entry.in_allocator_block for entry in self._entries.values())

    @property
    def changed_names(self) -> set[str | None]:
        return {name for change in self.guarded.changes for name in (change.name, change.other)}

    def inherit(self, earlier: "Dependencies") -> None:
        """Go on holding what the graph still uses, though no variable leads to it any more."""
        addresses = sorted({entry.address for entry in self._entries.values() if not entry.holds})
        ranges = ((earlier.arrays[index].range, old) for index, old in earlier._entries.items() if old.holds)
        held = containing(addresses, ranges)
        for entry in self._entries.values():
            if same := [old for old in held.get(entry.address, ()) if old.allocation == entry.allocation]:
                entry.holds, entry.scratch = same[0].holds, []
        self.code.inherit(earlier.code)

    def behind(self, index: int) -> tuple[Array, TrackedBuffer]:
        return self.arrays[index], self._entries[index]

    def put_behind(self, snapshot: Snapshot, index: int, array: Array, entry: TrackedBuffer) -> None:
        """Make a buffer stand for other memory. One past the last adds a buffer."""
        self.arrays[index : index + 1], snapshot.buffers[index : index + 1] = [array], [entry.buffer]
        self._entries[index], self._holds = entry, None
        for cached in ("_needing_the_driver", "has_unguarded_memory", "_by_allocation"):
            vars(self).pop(cached, None)

    def lasting_arrays(self) -> dict[int, Array]:
        """The buffers whose contents outlive a launch, by index. Host memory of unknown owner is left alone."""
        alive = {index: entry.buffer for index, entry in self._entries.items() if not entry.is_freed}
        return {index: self.arrays[index] for index, buffer in alive.items() if buffer.space != "host" or buffer.dtype}

    def inputs_in(self, span: AddressRange) -> list[int]:
        return [i for i, entry in self._entries.items() if entry.buffer.role != OUTPUT and span.holds(entry.address)]

    def is_freed(self, index: int) -> bool:
        return index in self._entries and self._entries[index].state(AddressSpace()).freed

    def note_freed(self, address: int, where: Callable[[], Location | None]) -> bool:
        """Whether the graph uses the allocation there. The driver may go on knowing memory that a pool has back."""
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
        """The device's and pinned buffers that neither an array nor the graph's own pool is known to keep."""
        entries = (item for item in self._entries.items() if item[1].buffer.space in ("device", "pinned"))
        return [index for index, entry in entries if not (entry.holds or entry.owned_by_graph)]

    def note_reused(self, block: AddressRange) -> None:
        """An allocator has handed that block out again. Only a temporary has lost nothing by that."""
        for entry in (self._entries[index] for index in self.unowned):
            entry.is_freed |= entry.buffer.role != TEMPORARY and block.holds(entry.address)

    def note_unwritten(self, facts: Facts, other: "Dependencies", other_name: str) -> None:
        """Mark our inputs that are outputs of `other`, a graph that has never been launched."""
        outputs = {(each.buffer.address, each.allocation) for each in other._entries.values() if each.is_device_output}
        for index, entry in self._entries.items():
            if entry.buffer.role == INPUT and (entry.buffer.address, entry.allocation) in outputs:
                facts.buffers[index].unwritten_output_of = other_name

    def note_taken_names(self, facts: Facts, snapshot: Snapshot, other: "Dependencies", variables: Variables) -> None:
        """Mark our results whose variable now names a result of `other`, while no other name leads to them."""
        theirs = {each.buffer.address for each in other._entries.values() if each.is_device_output}
        for index, entry in self._entries.items():
            # What a later node reads is only a step on the way.
            is_result = entry.is_device_output and snapshot.users[index][-1] in possible_writers(snapshot, index)
            if is_result and facts.buffers[index].is_nameless and (name := entry.buffer.name).isidentifier():
                now = describe(variables.current().get(name))
                facts.buffers[index].abandoned += [name] if now and now.address in theirs else []

    def gather(self, facts: Facts, scan: Callable[[], Scan]) -> None:
        """Add what can refuse a replay, in time that grows with the buffers."""
        space = AddressSpace()
        facts.buffers = {index: entry.state(space) for index, entry in self._entries.items()}
        facts.unloaded_functions, facts.holds_library_plan = self.code.unloaded(), self.code.holds_library_plan
        watched = {index: [self._entries[index].address] for index, state in facts.buffers.items() if state.freed}
        # An array that the capture's scan may simply have missed is no proof of anything.
        for index, entry in self._entries.items() if self._knows_all_arrays else ():
            if entry.scratch and not entry.in_allocator_block:
                watched.setdefault(index, entry.scratch)
        if watched:
            self.bindings.find_reused_addresses(facts.buffers, scan(), watched)

    def gather_changes(self, facts: Facts, now: Scan, changed: dict[Read, Any], name_of: Callable[[Read], str]) -> None:
        """Add the rest. `changed` has the guards that have failed."""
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
