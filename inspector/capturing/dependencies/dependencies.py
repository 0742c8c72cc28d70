"""What a captured graph depends on, kept so that its state now can be compared with its state then."""

import functools
from collections.abc import Callable, Iterable

from ... import integrations
from ...analysis.users import possible_writers
from ...driver.kernels import Function
from ...integrations.values import Array
from ...model import wording
from ...model.buffers import INPUT, OUTPUT
from ...model.facts import Facts, OtherDevice
from ...model.findings import Gap
from ...model.location import Location
from ...model.snapshot import Snapshot
from ...variables.guards import Expected, Guards
from ...variables.scan import MOST_ITEMS, MOST_VALUES, Path, Scan, describe, scan_variables
from ...variables.scope import Variables
from ..memory.address_space import AddressSpace
from ..memory.evidence import Evidence
from ..memory.naming import name_memory
from ..memory.pointers import containing
from . import changes
from .aliases import Aliases
from .bindings import Bindings
from .loaded_code import LoadedCode
from .tracked import TrackedBuffer

_MOST_OUTPUTS_GUARDED = 4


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
        self.usage = evidence.usage
        # The layout of each of the snapshot's buffers.
        self.arrays = [each.region.array._replace(owner=None) for each in named]
        # What the capture made and left alive, named or not.
        self.results = [each._replace(owner=None) for each in evidence.seen.survivors]
        self.code = LoadedCode(functions, evidence, retain)
        self.bindings = Bindings(self._entries, evidence)
        self.aliases = Aliases()
        self.changes = list(changes.changes_made(snapshot, evidence))
        self.escaped = escaped
        self.gaps = gaps + [
            Gap(name.sentence, "skipped-check" if name.loss.breaks_watch else "limit")
            for name in integrations.missing_names()
        ]
        self.gaps += [
            Gap(f"`{name}` grows with each capture, so only its first and last items were searched for names.", "limit")
            for name in evidence.after.sampled
        ]
        # What went wrong with the inspector itself, so that a rule may have missed a fault.
        self.failures = [each.sentence for each in integrations.missing_names() if each.loss.breaks_watch]
        self.failures += filter(None, [evidence.seen.failure])
        self._stray_line = next((line for _, line in evidence.seen.first_escape or ()), None)
        self.other_device: OtherDevice | None = None
        self._allocated_empty = [index for index, each in enumerate(named) if each.region.is_empty]
        self._values = changes.values_read(snapshot, evidence)
        counted = {each.name for each in self.changes if each.kind == "number"}
        self._counted_from = {
            path: value for path, value in evidence.before.plain.items() if counted and path.name in counted
        }
        self._cut_short, self._sampled = evidence.after.cut_short, evidence.after.sampled
        followed = {path for entry in self._entries.values() for path in (*entry.read_as, *entry.left_as)}
        self._kinds = {path: evidence.after.kinds.get(path, object) for path in followed}
        outputs = (each.region.paths[0] for each in named if each.region.role == OUTPUT and each.region.paths)
        self._outputs = sorted(outputs, key=lambda path: len(path.steps))[:_MOST_OUTPUTS_GUARDED]
        # A library never unloads the kernels of its own operators.
        self._may_lose_code = any(node["kind"] == "kernel" and "operator" not in node for node in snapshot.nodes)

    @property
    def followed(self) -> dict[Path, object]:
        """The names whose change would be a fault, each with its value or address at the capture."""
        entries = self._entries.values()
        return {
            **self._values,
            **{path: each.buffer.address for each in entries for path in each.read_as + each.left_as},
        }

    def stop_following(self, paths: set[Path]) -> None:
        self._values = {path: value for path, value in self._values.items() if path not in paths}
        for entry in self._entries.values():
            entry.read_as, entry.left_as = (
                [p for p in each if p not in paths] for each in (entry.read_as, entry.left_as)
            )
        vars(self).pop("guards", None)

    @functools.cached_property
    def guards(self) -> Guards:
        """Unless it `has_unguarded_memory`, what `gather` finds changes only when their reading does."""
        arrays = {path: (self._kinds[path], then) for path, then in self.followed.items() if path in self._kinds}
        entries = self._entries.values()
        probes: list[Callable[[], object]] = [each.is_lost for each in entries if each.needs_the_driver]
        probes += [self.code.count_unloaded] if self._may_lose_code else []
        holds = (hold for entry in entries for hold in entry.holds)
        return Guards(Expected(self._values | self._counted_from, arrays, self._outputs), holds, probes)  # type: ignore[arg-type]

    @functools.cached_property
    def has_unguarded_memory(self) -> bool:
        """Memory with no owner, which only the allocator's books or a scan can vouch for."""
        return any(entry.scratch or entry.in_allocator_block for entry in self._entries.values())

    @property
    def changed_names(self) -> set[str | None]:
        return {name for change in self.changes for name in (change.name, change.other)}

    def inherit(self, earlier: "Dependencies") -> None:
        """Go on holding what the graph still uses, though no variable leads to it any more."""
        addresses = sorted({entry.address for entry in self._entries.values() if not entry.holds})
        ranges = ((earlier.arrays[index].range, old) for index, old in earlier._entries.items() if old.holds)
        held = containing(addresses, ranges)
        for entry in self._entries.values():
            if same := [old for old in held.get(entry.address, ()) if old.allocation == entry.allocation]:
                entry.holds, entry.scratch = same[0].holds, []
        self.code.inherit(earlier.code)

    def lasting_arrays(self) -> dict[int, Array]:
        """The buffers whose contents outlive a launch, by index. Host memory of unknown owner is left alone."""
        alive = {index: entry.buffer for index, entry in self._entries.items() if not entry.is_freed}
        return {index: self.arrays[index] for index, buffer in alive.items() if buffer.space != "host" or buffer.dtype}

    def names_of(self, buffers: Iterable[int]) -> set[Path]:
        return {path for index in buffers for path in self._entries[index].read_as}

    def is_tracked(self, index: int) -> bool:
        return index in self._entries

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

    def gather(
        self, facts: Facts, variables: Variables, thorough: bool, now: Scan | None, name_of: Callable[[Path, Scan], str]
    ) -> None:
        """Add what is true now. Unless `thorough`, only what can refuse a replay, in time that grows with buffers."""
        space = AddressSpace()
        facts.buffers = {index: entry.state(space) for index, entry in self._entries.items()}
        facts.unloaded_functions, facts.holds_library_plan = self.code.unloaded(), self.code.holds_library_plan
        exposed = {i: each.scratch for i, each in self._entries.items() if each.scratch and not each.in_allocator_block}
        freed = {index: [self._entries[index].address] for index, state in facts.buffers.items() if state.freed}
        if not (thorough or exposed or freed):
            return
        now = now or scan_variables(variables, self.usage.names)
        # An array that the capture's scan may simply have missed is no proof of anything.
        self.bindings.find_reused_addresses(
            facts.buffers, now, freed if self._cut_short or self._sampled else exposed | freed
        )
        if thorough:
            self.bindings.compare(facts.buffers, now, self.changed_names, name_of)
            facts.changes, facts.escaped, facts.allocated_empty = self.changes, self.escaped, self._allocated_empty
            facts.set_back = {p.name for p, then in self._counted_from.items() if now.plain.get(p) == then}
            facts.stray_line = self._stray_line or next(filter(None, self.escaped.values()), None)
            facts.other_device = self.other_device
            facts.frozen = changes.values_changed_since(self._values, now, self.usage, name_of)
            facts.gaps += [
                *self.gaps,
                *(Gap(note, "limit") for note in _budget_notes(self._cut_short or now.cut_short)),
            ]


def _budget_notes(cut_short: list[str]) -> list[str]:
    if not cut_short:
        return []
    return [
        f"The search for names stops at {MOST_VALUES:,} values, and at {MOST_ITEMS:,} in one container, "
        f"so it saw only part of {wording.listed([f'`{name}`' for name in cut_short])}."
    ]
