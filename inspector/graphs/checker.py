"""Gather the facts about a graph for the rules, and refuse what they show to be unsafe."""

import sys
from collections.abc import Iterable
from dataclasses import replace

from .. import rules
from ..driver import streams
from ..driver.api import label
from ..errors import ReplayError
from ..model.facts import Facts
from ..model.findings import Finding, Report
from ..rules import Blocks
from ..rules.silencing import is_silenced
from ..variables import bytecode
from ..variables.files import MOST_FRAMES, is_users_file, place_of, users_frames
from ..variables.guards import Reading
from ..variables.scan import Scan, scan_frame
from ..variables.statements import the_one_that_changes
from . import users_terms
from .graph_record import GraphRecord, own_captures

_LIBRARIES_TO_ADVISE_ON = ("jax", "numba", "cuda.core", "cudnn")
_MOST_REASONS, _MOST_READINGS = 3, 64


class Checker:
    """The rules, run on a graph as it is now. What they said is remembered for each reading of its guards.

    `scan` is one of its variables that has just been made.
    """

    _doubts = 0

    def __init__(self, record: GraphRecord, scan: Scan | None = None) -> None:
        self._record, self._scan = record, scan

    @classmethod
    def doubt_unguarded_memory(cls) -> None:
        """A graph may take another's workspace with it, and the next capture gives that memory back to the driver."""
        cls._doubts += 1

    def validate(self) -> Report:
        record = self._record
        if record.maker and record.maker.checks_memory and not record.is_destroyed_by_owner:
            return Report(record.functions_faults, record.gaps)
        report = rules.validate(record.snapshot, self._facts(thorough=True))
        report[:] = self._placed(report)
        if record.maker:
            moved = (users_terms.placed(each, record) for each in report)
            known = (each for each in moved if not (each.nodes and record.unreadable_nodes.issuperset(each.nodes)))
            report[:] = [each for each in known if not is_silenced(each)]
        return report

    def faults(self) -> list[Finding]:
        """The errors and warnings now. It is quick if nothing has changed."""
        record = self._record
        if (record.maker and record.maker.checks_memory) or (reading := self._reading()) is None:
            return []
        # What no guard covers is checked with exponential back-off.
        age = (record.replays.bit_length() // 3, self._doubts) if record.dependencies.has_unguarded_memory else None
        aliases = tuple(each.buffer for each in record.dependencies.aliases.moved())
        if (found := record.checked.get((reading, age, aliases, record.refilled_inputs()))) is None:
            if len(record.checked) > _MOST_READINGS:
                record.checked.clear()
            report = self.validate()
            found = report.faults
            record.gaps_met |= dict.fromkeys(report.gaps)
            record.checked[reading, age, aliases, record.refilled_inputs()] = found
        return found

    def note_replay(self) -> None:
        """Just before the launch."""
        record, refilled = self._record, self._record.refilled_inputs()
        record.dependencies.bindings.note_replay()
        record.refills = {index: count + 1 if index in refilled else 0 for index, count in record.refills.items()}

    def _let_memory_decide(self, facts: Facts) -> None:
        """An input that is still refilled before each replay is not stale, whatever its old name leads to."""
        record, aliases = self._record, self._record.dependencies.aliases
        for alias in aliases.moved():
            if record.was_written(alias.array.range):
                aliases.drop(alias.buffer)
            elif not (state := facts.buffers[alias.buffer]).rebound:
                state.rebound, state.used_at = {alias.path.name: None}, alias.place
        record.refills = {index: 0 for index, state in facts.buffers.items() if state.rebound} | record.refills
        for index in record.refilled_inputs():
            facts.buffers[index].rebound = {}

    def _excuse_working_numbers(self, facts: Facts) -> None:
        """A function that sets a number back and then replays would start the eager code from that value too."""
        site = self._record.site
        for frame in users_frames()[:1] if facts.set_back and site else ():
            if site and frame.f_code.co_name not in (site.function, "<module>"):
                stored = {each.name for each in bytecode.mentions(frame.f_code) if each.verb == "STORE"}
                working = {name for name in facts.set_back if name.rpartition(".")[2] in stored}
                facts.changes = [each for each in facts.changes if each.name not in working]

    def _find_what_moved_memory(self, facts: Facts) -> None:
        snapshot = self._record.snapshot
        for index, state in (each for each in facts.buffers.items() if each[1].has_moved):
            places = (place for number in snapshot.users[index] for place in snapshot.nodes[number].get("frames", ()))
            files = filter(is_users_file, (each.file or "" for each in (*places, *map(place_of, users_frames()))))
            if statement := the_one_that_changes(snapshot.buffers[index].name, files, (), moves=True):
                state.moved_by, state.dropped_at = statement.method, statement.place

    def obstacles(self, level: Blocks = Blocks.EVERYTHING) -> list[Finding]:
        """By default, what keeps the graph from being used at all."""
        return self._placed(rules.obstacles(self._record.snapshot, self._facts(False, level), level))

    def _placed(self, findings: Iterable[Finding]) -> list[Finding]:
        return [replace(each, places=replace(each.places, captured=self._record.site)) for each in findings]

    def refuse_unsafe_launch(self, force: bool = False) -> None:
        __tracebackhide__ = True
        if (reading := self._reading()) is not None and reading == self._record.safe_reading:
            return
        if findings := self.obstacles(Blocks.LAUNCH if force else Blocks.UNLESS_FORCED):
            raise refusal("Replay refused. ", findings)
        if not force and not self._record.dependencies.has_unguarded_memory:
            self._record.safe_reading = reading

    def has_lost_context(self) -> bool:
        record = self._record
        if record.context.is_destroyed or not record.has_stream:
            return record.context.is_destroyed
        with record.context.relaxed_capture_mode():
            return bool(streams.fault(record.stream))

    def _reading(self) -> Reading | None:
        """None unless the graph and its context work."""
        record = self._record
        if not record.has_stream:
            # Its owner is about to launch it, so its context works, and no time may be lost.
            return None if record.is_destroyed_by_owner else record.dependencies.guards.read(record.variables)
        if record.instantiation_error or self.has_lost_context():
            return None
        with record.context.relaxed_capture_mode():
            return None if record.is_destroyed_by_owner else record.dependencies.guards.read(record.variables)

    def _facts(self, thorough: bool, level: Blocks | None = None) -> Facts:
        """In order of danger: each step is safe only if those before it found nothing.

        With a `level`, only the rules that block that much will read them.
        """
        record = self._record
        # The owner of an adopted graph may have replayed it.
        replays = record.replays + bool(record.owner and not record.maker)
        facts = Facts(is_live=True, replays=replays, device_ordinal=record.context.device)
        facts.libraries = tuple(name for name in _LIBRARIES_TO_ADVISE_ON if name in sys.modules)
        facts.divergences, facts.context_destroyed = record.divergences, record.context.is_destroyed
        facts.frees_allocations = record.frees_allocations
        # A watch tells of them itself, once for all its graphs.
        facts.inspectors_failures = [] if record.maker else record.dependencies.failures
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
            name_of = users_terms.UsersNames(record).name_of if record.maker else lambda path, now: path.name
            record.dependencies.gather(facts, record.variables, thorough, self._scan, name_of)
        self._find_what_moved_memory(facts)
        if thorough and record.maker:
            self._let_memory_decide(facts)
            self._excuse_working_numbers(facts)
            if record.dependencies.guards.output_is_kept and record.replays:
                scans = map(scan_frame, users_frames()[:MOST_FRAMES])
                record.dependencies.bindings.find_collected_by_callers(facts.buffers, scans)
        for other in list(own_captures) if thorough else ():
            if other is not record and not other.replays:
                record.dependencies.note_unwritten(facts, other.dependencies, other.snapshot.name)
            if other is not record and record.program and other.variables.namespace is record.variables.namespace:
                record.dependencies.note_taken_names(facts, record.snapshot, other.dependencies, record.variables)
        return facts


def refusal(opening: str, findings: list[Finding]) -> ReplayError:
    reasons = " ".join(each.quoted for each in findings[:_MOST_REASONS])
    more = f" Validity lists {len(findings) - _MOST_REASONS} more." if findings[_MOST_REASONS:] else ""
    return ReplayError(f"{opening}{reasons}{more}", None, next(iter(findings[0].nodes), None), findings)
