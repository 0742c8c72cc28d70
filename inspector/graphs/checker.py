"""Gather the facts about a graph for the rules, and refuse what they show to be unsafe."""

import contextlib
import functools
import sys
import weakref
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from .. import integrations, rules
from ..analysis.users import possible_writers
from ..capturing import captures
from ..driver import memory, streams
from ..driver.api import label
from ..errors import ReplayError
from ..integrations.values import Array
from ..model.buffers import BLAS_WORKSPACE
from ..model.facts import Facts
from ..model.findings import Finding, Gap, Report
from ..model.sampler import Sampler
from ..rules import Blocks, aliased_output
from ..variables.checkpoints.contents import read_array
from ..variables.files import MOST_FRAMES, is_users_file, place_of, users_frames
from ..variables.reads.log import Read
from ..variables.scan import Scan, describe, scan_frame, scan_variables
from ..variables.scope import locals_of
from ..variables.statements import find_changing_statement
from . import user_code
from .fixes import without_fixed
from .graph_record import GraphRecord, own_captures

_LIBRARIES_TO_ADVISE_ON = ("jax", "numba", "cuda.core", "cudnn")
_EDITED = "Only Verify can tell whether the graph still does what its code does, since it has been edited:"
_MOST_REASONS = 3
_MOST_CACHED_RESULTS = 64
_UNGUARDED = Sampler(
    "Memory that no array owns, such as a workspace, was checked after captures and resets, and else", 1
)
_SEARCHES = Sampler("Outputs kept gaining references that no variable explains. Names were looked for", 16)


class Checker:
    """A run of the rules on a graph's current state. The record caches the findings for each state of the guards.

    `scan` is a fresh scan of the graph's variables, if the caller has one. `stream` is the stream of the coming replay.
    """

    _cache_generation = 0

    def __init__(self, record: GraphRecord, scan: Scan | None = None, stream: int | None = None) -> None:
        self._record, self._scan, self._stream = record, scan, stream

    @classmethod
    def invalidate_cache(cls) -> None:
        """Make every graph check its unguarded memory again at its next replay.

        Resetting a graph can free another graph's workspace, and the next capture returns that memory to the driver.
        """
        cls._cache_generation += 1

    def validate(self) -> Report:
        """Run all rules on the graph, with no cache."""
        record = self._record
        if record.capture_source and record.capture_source.checks_memory and not record.is_destroyed_by_owner:
            return Report(record.functions_faults, record.gaps)
        report = rules.validate(record.snapshot, self._facts(thorough=True))
        report[:] = self._placed(report)
        if (edits := record.snapshot.edits) and not record.capture_source:
            report.gaps.append(Gap(f"{_EDITED} {'; '.join(edits)}.", "limit"))
        if record.capture_source:
            placed = filter(None, (user_code.at_users_line(finding, record) for finding in report))
            unreadable = record.unreadable_nodes
            report[:] = [finding for finding in placed if not (finding.nodes and unreadable.issuperset(finding.nodes))]
        return report

    def faults(self) -> list[Finding]:
        """Return the current errors and warnings, from the cache if nothing has changed."""
        record, checks = self._record, self._record.checks
        if (record.capture_source and record.capture_source.checks_memory) or not self._is_usable():
            return []
        changed, equal = self._failed_guards
        states = frozenset((read, now is None, read in equal) for read, now in changed.items())
        memory_state = self._lost_memory(), self._lost_unguarded_buffers(), self._rebound_and_refilled()
        cache_key = memory_state, states, tuple(record.dependencies.references.collected)
        if (found := checks.found.get(cache_key)) is None:
            if len(checks.found) > _MOST_CACHED_RESULTS:
                checks.found.clear()
            report = self.validate()
            found = checks.found[cache_key] = report.faults
            checks.gaps |= dict.fromkeys(report.gaps)
        return found

    def _rebound_and_refilled(self) -> frozenset[str]:
        """Return the names that the captured code reassigned, and whose old arrays were refilled.

        `x = f(x)` in a capture is correct as long as the old `x` gets new values before each replay.
        """
        record = self._record
        rebound = record.dependencies.guarded.rebound_by_run.items()
        return frozenset(name for name, spans in rebound if all(map(record.checks.is_refilled, spans)))

    def faults_at_replay(self) -> list[Finding]:
        """Return `faults()`, after looking for outputs that the program kept. Call this once before each launch."""
        record, references = self._record, self._record.dependencies.references
        if references.has_host_outputs and not record.replays:
            # The program reads through NumPy views, which the captured code never saw.
            arrays = (array for scan in self._scans_for_outputs() for _, array in scan.arrays if array.on_host)
            references.learn((array.owner, array.address) for array in arrays)
        has_changed, has_grown = references.count()
        if has_changed:
            self._note_variables(is_before_replay=True)
        if has_grown and not references.collected:
            if _SEARCHES.is_due(references.times_grown):
                references.find_collected(self._scans_for_outputs(), before_replay=record.replays)
            else:
                record.checks.gaps[_SEARCHES.gap] = None
        return self.faults()

    def faults_at_read(self) -> list[Finding]:
        """Return the aliased-output findings when a replay's output is first read.

        A reference that the program took after the last replay cannot be seen any earlier.
        """
        record, references = self._record, self._record.dependencies.references
        if references.collected or references.times_grown <= record.checks.searched_at:
            return []
        record.checks.searched_at = references.times_grown
        self._note_variables()
        if _SEARCHES.is_due(references.times_grown):
            references.find_collected(self._scans_for_outputs())
        found = self.validate().faults if references.collected else []
        return [finding for finding in found if finding.rule == aliased_output.RULE.name]

    def _note_variables(self, is_before_replay: bool = False) -> None:
        record = self._record
        frames = users_frames()[:MOST_FRAMES] if record.capture_source else []
        namespaces = [locals_of(frame, is_this_threads=True) or frame.f_globals for frame in frames]
        namespaces = namespaces or [record.variables.namespace]
        record.dependencies.references.note_variables(namespaces, record.replays, is_before_replay)

    def _scans_for_outputs(self) -> Iterable[Scan]:
        if not self._record.capture_source:
            return [self._current_scan]
        return (scan_frame(frame, opens_caches=True) for frame in users_frames()[:MOST_FRAMES])

    @functools.cached_property
    def _current_scan(self) -> Scan:
        return self._scan or scan_variables(self._record.variables, self._record.dependencies.usage.names)

    def _lost_unguarded_buffers(self) -> Hashable:
        """Return the lost buffers that no guard covers, such as workspaces. The check is slow, so it is sampled."""
        record, checks = self._record, self._record.checks
        if record.dependencies.has_unguarded_memory:
            if _UNGUARDED.is_due(record.replays) or checks.unguarded_seen_at != self._cache_generation:
                states = self._facts(thorough=False).buffers.items()
                checks.unguarded = tuple(index for index, state in states if state.freed or state.taken_by)
                checks.unguarded_seen_at = self._cache_generation
            elif record.capture_source:
                checks.gaps[_UNGUARDED.gap] = None
        return checks.unguarded

    @functools.cached_property
    def _failed_guards(self) -> tuple[dict[Read, Any], set[Read]]:
        """Return the failed guards with their new values, and the subset whose new array equals the old one.

        Inputs that are still being refilled are left out, and so are outputs until their new arrays are read.
        """
        record, guarded = self._record, self._record.dependencies.guarded
        changed = without_fixed(record, guarded.changed())
        equal = set()
        if record.checks.are_suspects_cleared:
            for read in record.checks.suspects:
                if not (read in guarded.counters or read in guarded.outputs or read.is_wrappers_argument):
                    changed.pop(read, None)
        for read in changed.keys() & guarded.unread_outputs:
            if (now := describe(changed[read])) and record.checks.follow_reads(read, now):
                del changed[read]
        for read, value in [pair for pair in changed.items() if pair[0] in guarded.inputs]:
            indexes, now = guarded.inputs[read], describe(value)
            if self.is_refilled(read, value):
                del changed[read]
            elif then := guarded.refill_names.get(read):
                # A name that only fed a refill may be reused, unless it now holds a new array like the input.
                is_alike = now and (now.shape, now.dtype, now.on_host) == (then.shape, then.dtype, then.on_host)
                if not (now and is_alike) or record.checks.is_in_use(now.address):
                    del changed[read]
            if read in changed and now and type(read.then) is int and self._has_equal_bytes(indexes, read.then, now):
                equal.add(read)
        return changed, equal

    def is_refilled(self, read: Read, value: object) -> bool:
        """Tell whether a reassigned input's old buffers were refilled since the last replay.

        An earlier refill also counts, if the name's new array has not changed since.
        """
        record, known = self._record, self._record.checks.refilled_for
        version = next((found for lib in integrations.loaded() if (found := lib.version_of(value)) is not None), None)
        spans = (record.snapshot.buffers[index].range for index in record.dependencies.guarded.inputs[read])
        if all(map(record.checks.is_refilled, spans)):
            if version is not None:
                known[read] = weakref.ref(value), version
            return True
        return read in known and known[read][0]() is value and known[read][1] == version

    def _has_equal_bytes(self, indexes: list[int], old_address: int, now: Array) -> bool:
        """Tell whether the graph only reads these buffers and the new array has equal bytes. This syncs."""
        record = self._record
        if captures.in_progress():
            return False
        libraries = (stream for library in integrations.loaded() for stream in library.streams_in_use()[:1])
        stream = next(libraries, 0) if self._stream is None else self._stream
        with record.context.relaxed_capture_mode():
            for index in indexes:
                old = record.dependencies.arrays[index]
                new = old._replace(address=now.address + old.address - old_address)
                is_alike = (old.dtype, old.on_host) == (now.dtype, now.on_host)
                is_alike &= now.address <= new.address and new.range.end <= now.range.end
                is_alike &= old.nbytes != now.nbytes or (old.shape, old.strides) == (now.shape, now.strides)
                if not is_alike or possible_writers(record.snapshot, index) or record.dependencies.is_freed(index):
                    return False
                if not now.on_host and not memory.is_reachable(now.address):
                    return False
                # After an illegal access nothing can be read, and the program's own next call reports that.
                if streams.fault(stream) or read_array(stream, old) != read_array(stream, new):
                    return False
        return True

    def _add_move_causes(self, facts: Facts) -> None:
        """Note in `facts` which statement moved each buffer's memory."""
        snapshot = self._record.snapshot
        for index, state in facts.buffers.items():
            if not state.has_moved:
                continue
            places = [
                place for number in snapshot.users.get(index, ()) for place in snapshot.nodes[number].get("frames", ())
            ]
            places += map(place_of, users_frames())
            files = filter(is_users_file, (place.file or "" for place in places))
            if statement := find_changing_statement(snapshot.buffers[index].name, files, (), moves=True):
                state.moved_by, state.dropped_at = statement.method, statement.place

    def _add_memory_reuse(self, facts: Facts) -> None:
        """Note in `facts` which reset freed a workspace, and which new arrays took the graph's memory."""
        checks, buffers = self._record.checks, self._record.snapshot.buffers
        if checks.next_reset:
            for index, state in facts.buffers.items():
                if state.freed and buffers[index].name.startswith(BLAS_WORKSPACE):
                    state.freed_with, state.dropped_at = checks.next_reset[0]
        frames = users_frames()[:MOST_FRAMES] if checks.reused_blocks else []
        named = [(path.name, array.address) for frame in frames for path, array in scan_frame(frame).arrays]
        for block in checks.reused_blocks:
            name = next((name for name, address in named if block.holds(address)), "another array")
            for index in self._record.dependencies.unowned:
                if block.overlaps(buffers[index].range):
                    facts.buffers[index].taken_by[name] = block

    def obstacles(self, level: Blocks = Blocks.EVERYTHING) -> list[Finding]:
        """Return the findings that block at `level`. By default these make the graph unusable."""
        return self._placed(rules.obstacles(self._record.snapshot, self._facts(False, level), level))

    def _placed(self, findings: Iterable[Finding]) -> list[Finding]:
        return [replace(finding, places=replace(finding.places, captured=self._record.site)) for finding in findings]

    def refuse_unsafe_launch(self, force: bool = False) -> None:
        """Raise ReplayError if a launch would be unsafe. `force` overrides the memory checks."""
        __tracebackhide__ = True
        # The guards are part of the key, because a failed guard can mean that an array was resized.
        guards = self._record.dependencies.guarded.guards
        cache_key = (self._lost_memory(), frozenset(guards.changed())) if self._is_usable() else None
        if cache_key is not None and cache_key == self._record.checks.safe_state:
            return
        if findings := self.obstacles(Blocks.LAUNCH if force else Blocks.UNLESS_FORCED):
            raise refusal("Replay refused. ", findings)
        if not force and not self._record.dependencies.has_unguarded_memory:
            self._record.checks.safe_state = cache_key

    def has_lost_context(self) -> bool:
        record = self._record
        if record.context.is_destroyed or not record.has_stream:
            return record.context.is_destroyed
        with record.context.relaxed_capture_mode():
            return bool(streams.fault(record.stream))

    def _is_usable(self) -> bool:
        """Tell whether the graph still exists and its context works."""
        record = self._record
        if not record.has_stream:
            # The owner is about to launch the graph, so its context works. Skip the slow driver call.
            return not record.is_destroyed_by_owner
        if record.instantiation_error or self.has_lost_context():
            return False
        with record.context.relaxed_capture_mode():
            return not record.is_destroyed_by_owner

    def _lost_memory(self) -> Hashable:
        record = self._record
        with record.context.relaxed_capture_mode() if record.has_stream else contextlib.nullcontext():
            return record.dependencies.lost()

    def _facts(self, thorough: bool, level: Blocks | None = None) -> Facts:
        """Gather the facts in order of danger: each step is safe only if the earlier ones found nothing.

        If `level` is given, gather only what the rules that block at that level need.
        """
        record = self._record
        # The owner of an adopted graph may have replayed it.
        replays = record.replays + bool(record.owner and not record.capture_source)
        facts = Facts(is_live=True, replays=replays, device_ordinal=record.context.device)
        facts.libraries = tuple(name for name in _LIBRARIES_TO_ADVISE_ON if name in sys.modules)
        facts.divergences, facts.context_destroyed = record.divergences, record.context.is_destroyed
        facts.frees_allocations = record.frees_allocations
        # A watch reports the inspector's own failures itself, once for all its graphs.
        facts.inspectors_failures = [] if record.capture_source else record.dependencies.failures
        if facts.context_destroyed:
            return facts
        with record.context.relaxed_capture_mode():
            if record.has_stream and (code := streams.fault(record.stream)):
                facts.context_fault, facts.faulted_nodes = label(code), record.faulted_nodes
                return facts
            if record.owner and record.is_destroyed_by_owner:
                facts.closed, facts.closed_by = True, record.owner.library
                return facts
            if level is Blocks.EVERYTHING:
                return facts
            facts.instantiation_error = None if record.owners_launch else record.instantiation_error
            record.dependencies.gather(facts, lambda: self._current_scan)
        for index, state in facts.buffers.items():
            # Memory that holds another live graph's output is still written, even if no tensor owns it.
            state.freed = state.freed and not record.checks.is_pooled(record.snapshot.buffers[index].address)
        self._add_move_causes(facts)
        self._add_memory_reuse(facts)
        if thorough:
            self._add_changes(facts)
            for other in list(own_captures):
                if other is record:
                    continue
                if not other.replays:
                    record.dependencies.note_unwritten(facts, other.dependencies, other.snapshot.name)
                if record.program and other.variables.namespace is record.variables.namespace:
                    record.dependencies.note_taken_names(facts, record.snapshot, other.dependencies, record.variables)
        if record.edits.captured_nodes:
            facts.buffers = {index: state for index, state in facts.buffers.items() if index in record.snapshot.users}
        return facts

    def _add_changes(self, facts: Facts) -> None:
        """Add the variables that changed since the capture to `facts`."""
        record, references = self._record, self._record.dependencies.references
        changed, equal = self._failed_guards
        if not record.capture_source and facts.replays:
            # Without a watch, no hook sees reads of the outputs, so only the variables show which were kept.
            self._note_variables()
            references.find_collected([self._current_scan], must_have_grown=False)
            references.collected |= references.bound_after_different_replays()
        name_of = user_code.CallerNames(record).name_of
        record.dependencies.gather_changes(facts, self._current_scan, changed, name_of)
        refilled = self._rebound_and_refilled()
        facts.changes = [change for change in facts.changes if change.name not in refilled]
        inputs = record.dependencies.guarded.inputs
        unequal = {index for read in changed.keys() - equal for index in inputs.get(read, ())}
        for index in {index for read in equal for index in inputs[read]} - unequal:
            facts.buffers[index].is_equal = True


def refusal(opening: str, findings: list[Finding]) -> ReplayError:
    """Build the ReplayError that quotes the first few findings."""
    reasons = " ".join(finding.quoted for finding in findings[:_MOST_REASONS])
    more = f" Validity lists {len(findings) - _MOST_REASONS} more." if findings[_MOST_REASONS:] else ""
    first_node = findings[0].nodes[0] if findings[0].nodes else None
    return ReplayError(f"{opening}{reasons}{more}", None, first_node, findings)
