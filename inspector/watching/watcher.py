"""The one watcher of the process. It makes records of the graphs that others capture, and events of what they do."""

import collections
import contextlib
import dataclasses
import functools
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from .. import rules
from ..analysis.refills import Refills
from ..capturing import captures, current, releases
from ..capturing.collectives import calls_in
from ..errors import InspectorError
from ..graphs.checker import Checker, refusal
from ..graphs.graph_record import GraphRecord
from ..integrations import uncomputed
from ..integrations.events import ArrayAccess, Finished, Maker
from ..model import events
from ..model.addresses import AddressRange
from ..model.collectives import Collective, Group
from ..model.findings import ERROR, MOST_FAULTS, Finding, Gap
from ..model.location import Location
from ..model.snapshot import Snapshot
from ..rules.silencing import is_silenced
from ..variables.files import innermost_users_frame, users_frames, users_place
from ..variables.scan import Scan, scan_frame, scan_variables
from ..variables.scope import Variables
from . import outer_names, write_indices
from .capture import WatchedCapture, calling_frame, capturing_frame
from .compiled import CompiledCalls
from .families import Families
from .handles import Handles
from .log import Log
from .pool_values import PoolValues
from .probes import one_sided_work
from .rerun import Rerun
from .steps import Steps
from .subscriptions import Subscriptions

P = ParamSpec("P")
T = TypeVar("T")
_MOST_BIRTHS, _REPLAYS_SEARCHED = 100_000, 3
_UNSEEN = Gap("A graph was replayed whose capture the watch did not see, so no rule ran on it.", "unchecked-graph")
_OF_RANKS = {
    events.Captured,
    events.Replayed,
    events.Destroyed,
    events.Joined,
    events.CollectiveRan,
    events.GroupDestroyed,
}


def _shielded(method: Callable[P, T]) -> Callable[P, T | None]:
    """No failure of ours may reach the program, and its compiler must not trace us."""

    @functools.wraps(method)
    def shielded(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            with WATCHER.lock:
                return method(*args, **kwargs)
        except Exception as error:
            WATCHER.failed(error)
            return None

    return shielded


class Watcher:
    """Turns what the libraries' hooks report into events, for the rules and for every log."""

    def __init__(self) -> None:
        self._subscriptions = Subscriptions(self)
        self.lock, self._logs, self.failed = (
            self._subscriptions.lock,
            self._subscriptions.logs,
            self._subscriptions.failed,
        )
        # By the id of the owner's object, each with what lets go of it. They stay known for as long as that lives.
        self._graphs: dict[int, tuple[GraphRecord, Callable[[], object]]] = {}
        self._by_number: dict[int, GraphRecord] = {}
        self._dead: collections.deque[tuple[int, int]] = collections.deque()
        self._captures: dict[int, WatchedCapture] = {}
        self._families, self._values, self._checks = Families(), PoolValues(), rules.run_checks()
        self.at_risk = self._values.at_risk
        self.handles = Handles(self)
        # By graph, what its nodes allocate.
        self._allocations: dict[int, list[AddressRange]] = {}
        self._refills, self._refilling_names = Refills(), outer_names.RefillingNames()
        self._latest_replays: dict[int, events.Replayed] = {}
        self._continued: dict[int, events.Replayed] = {}
        self._names_read: dict[tuple[Location | None, int | None], str | None] = {}
        self._repeated = outer_names.RepeatedOperands()
        self._is_verifying = False
        self._differences: dict[int, list[Finding]] = {}
        self._rank: int | None = None
        self._births: dict[int, tuple[int, str, int, str]] = {}
        self._eager_lines: set[tuple[str, int]] = set()
        self.steps = Steps(self._logs, self.at_risk, self._is_captured_work)
        self.compiler = CompiledCalls(self)

    def subscribe(self, log: Log) -> None:
        self._rank = int(rank) if (rank := os.environ.get("RANK", "")).isdecimal() else None
        self._subscriptions.add(log)

    def unsubscribe(self, log: Log) -> None:
        with self.lock:
            if self._logs == [log]:
                while self._captures:
                    self._captures.popitem()[1].close()
                for graph in list(self._by_number.values()):
                    self._follow_reset(graph.owner and graph.owner.graph())
                self.handles.clear()
                self._births.clear()
                self._names_read.clear()
                self.compiler.forget()
                self.steps.forget()
                # Waits go unseen from here on.
                self.synchronized()
            self._subscriptions.remove(log)

    def _follow_reset(self, owner: Any) -> None:
        """The hooks are gone, and a reset must still release our clone."""
        if hasattr(owner, "reset") and hasattr(owner, "__dict__"):
            owner.reset = functools.partial(self._reset, weakref.ref(owner))

    def _reset(self, owner: Callable[[], Any]) -> None:
        type(owner()).reset(owner())
        self.graph_reset(owner())

    @property
    def records(self) -> list[GraphRecord]:
        return list(self._by_number.values())

    def graph_of(self, owner: object) -> GraphRecord | None:
        graph, _ = self._graphs.get(id(owner), (None, None))
        return graph if graph and graph.owner and graph.owner.graph() is owner else None

    def graph_numbered(self, number: int | None) -> GraphRecord | None:
        return None if number is None else self._by_number.get(number)

    @_shielded
    def happened(self, event: Callable[[events.Origin], events.Event], place: Location | None) -> None:
        if not self._is_captured_work():
            self._emit(made := event(self._origin(None, place=place)))
            for log in self._logs:
                log.usage.see(made)

    def _origin(self, stream: int | None, device: int | None = None, place: Location | None = None) -> events.Origin:
        return events.Origin(os.getpid(), self._rank, device, stream, place)

    def _emit(self, event: events.Event, count: int = 1) -> list[Finding]:
        """Give it to the rules about a run and to the logs. Returns what the rules found."""
        self._refills.see(event)
        found = [each for check in self._checks for each in check.see(event) if not is_silenced(each[0])]
        for finding, graph in found:
            self.report([dataclasses.replace(finding, graph=graph.name)], self._by_number.get(graph.number))
        if type(event) in _OF_RANKS:
            for log in self._logs:
                log.ranks.see(event, count)
        if isinstance(event, events.Captured | events.Replayed | events.Destroyed):
            for log in self._logs:
                log.add_event(event, self._by_number[event.graph.number], count)
        return [finding for finding, _ in found]

    def report(
        self, findings: list[Finding], graph: GraphRecord | None, replay: Location | None = None, times: int = 1
    ) -> None:
        for finding in findings:
            if graph:
                places = dataclasses.replace(finding.places, captured=graph.site, replayed=replay)
                finding = dataclasses.replace(finding, places=places)
                graph.faults.add(finding, times)
            for log in self._logs:
                log.add_fault(finding, times)

    @_shielded
    def capture_began(self, stream: int, maker: Maker) -> None:
        with contextlib.ExitStack() as until_closed:
            # Observing makes many objects, and so would set off a collection that the program alone does not.
            until_closed.enter_context(captures.no_garbage_collection())
            # One library may begin its capture through another.
            if stream in self._captures or (frame := capturing_frame(maker)) is None:
                return
            self.steps.setting_up()
            if not self._captures:
                self._values.find_views()
                self._values.drop_dead()
            operators = any(log.operators for log in self._logs)
            self._captures[stream] = WatchedCapture(stream, maker, frame, operators, self._families, until_closed)

    @_shielded
    def capture_ending(self, stream: int) -> None:
        if stream in self._captures:
            self._captures[stream].stop()

    @_shielded
    def capture_ended(self, stream: int, outcome: Finished | BaseException) -> None:
        if (capture := self._captures.pop(stream, None)) is None:
            return
        capture.close()
        if isinstance(outcome, Finished) and capture.walk:
            self._add_graph(capture, outcome, stream)
        elif error := capture.explanation(outcome if isinstance(outcome, BaseException) else None):
            assert error.snapshot
            for log in self._logs:
                log.add_broken(error.snapshot)
            self.report(error.findings, None)
        releases.flush()

    def _add_graph(self, capture: WatchedCapture, finished: Finished, stream: int) -> None:
        self.graph_reset(finished.graph)
        Checker.doubt_unguarded_memory()
        with capture.context.relaxed_capture_mode():
            evidence = capture.observer.evidence("graph", finished.pools)
            evidence.made_at, evidence.is_graph_allocation = self._made_at, self.is_graph_allocation
            graph, release = capture.record(finished, evidence)
        graph.divergences += one_sided_work(graph.snapshot, capture.observer.codes_run, self._eager_lines)
        self._keep(finished.graph, graph, release)
        if any(log.verifier for log in self._logs):
            graph.rerun, graph.codes_run = Rerun(graph, capture.scope, evidence).program, capture.observer.codes_run
        self._families.add(graph, evidence.after)
        is_followed = capture.observer.seen.operations and not capture.maker.checks_memory
        memory = self._values.add(graph.number, graph.snapshot, evidence, graph.variables) if is_followed else None
        self.steps.add_graph(graph, evidence.seen.inputs)
        graph.was_written = functools.partial(self._refills.was_written, graph.number)
        graph.dependencies.aliases.is_in_use = lambda address: self.at_risk[True].holds(address)
        if memory:
            outer_names.add_names_of_callers(graph, self._families.callers_sizes.setdefault(graph.site, {}))
        if evidence.seen.failure:
            self.failed(InspectorError(evidence.seen.failure))
        origin = self._origin(stream, graph.context.device, graph.site)
        self._emit(events.Captured(origin, graph.id, memory, calls_in(graph.snapshot)))
        # Only a replay shows whether the program sets a number back.
        counted = {("not-replayed", each.name) for each in graph.dependencies.changes if each.kind == "number"}
        found = Checker(graph, evidence.after).faults()
        self.report([each for each in found if (each.rule, each.subject) not in counted], graph, times=0)

    def _keep(self, owner: object, graph: GraphRecord, release: Callable[[], object]) -> None:
        self._graphs[id(owner)], self._by_number[graph.number] = (graph, release), graph
        nodes = (node for node in graph.snapshot.nodes if node["kind"] == "mem_alloc")
        if spans := [AddressRange(node.get("address") or 0, node.get("nbytes") or 0) for node in nodes]:
            self._allocations[graph.number] = spans
        # A finalizer may run anywhere, so it only queues.
        weakref.finalize(owner, self._dead.append, (id(owner), graph.number)).atexit = False

    def add_built(self, owner: object, graph: GraphRecord, release: Callable[[], object], variables: Scan) -> None:
        """A graph that no capture made."""
        self.drop_destroyed_graphs()
        self._keep(owner, graph, release)
        self._families.add(graph, variables)
        origin = self._origin(None, graph.context.device, graph.site)
        self._emit(events.Captured(origin, graph.id, None, calls_in(graph.snapshot)))
        self.report(Checker(graph, variables).faults(), graph, times=0)

    def report_refused_update(self, finding: Finding, diff: Snapshot, graph: GraphRecord) -> None:
        for log in self._logs:
            log.add_refused_update(finding, diff)
        self.report([finding], graph)

    def note_gap(self, gap: Gap) -> None:
        for log in self._logs:
            log.gaps[gap] = None

    def is_graph_allocation(self, address: int) -> bool:
        return any(span.holds(address) for spans in self._allocations.values() for span in spans)

    def _made_at(self, span: AddressRange) -> Location | None:
        birth = self._births.get(span.address)
        return Location(*birth[1:]) if birth and birth[0] == span.nbytes else None

    @_shielded
    def graph_reset(self, graph: object) -> None:
        if record := self.graph_of(graph):
            self._dead.append((id(graph), record.number))
        self.drop_destroyed_graphs()

    def drop_destroyed_graphs(self) -> None:
        while self._dead:
            key, number = self._dead.popleft()
            if number not in self._by_number:
                continue
            graph, release = self._graphs.pop(key)
            release()
            self._emit(events.Destroyed(self._origin(None, graph.context.device), graph.id))
            del self._by_number[number]
            self._values.remove(number)
            self.steps.remove_graph(number)
            self._allocations.pop(number, None)
            self._latest_replays.pop(number, None)
            self._refilling_names.forget()
            self._families.remove(graph)
            graph.checked.clear()
            graph.release()
            Checker.doubt_unguarded_memory()

    def replaying(self, graph: object, stream: int | None) -> None:
        __tracebackhide__ = True
        if (record := self.graph_of(graph)) and record.rerun and self._logs:
            self._verify(record)
        if errors := self._check_replay(graph, stream):
            raise refusal("Replay refused. ", errors)

    def _verify(self, graph: GraphRecord) -> None:
        """Without the lock, which the threads of an eager backward pass need."""
        logs = [log for log in self._logs if log.verifier]
        if not logs or not logs[0].verifier or self._is_verifying or captures.in_progress():
            return
        self._is_verifying = True
        try:
            report = logs[0].verifier(graph)
        except Exception as error:
            self.failed(error)
            return
        finally:
            self._is_verifying = False
        if report is not None:
            self._differences[graph.number] = report
            for log in logs:
                log.add_comparison(report)

    @_shielded
    def _check_replay(self, owner: object, stream: int | None) -> list[Finding]:
        """The errors that are to stop it."""
        self.drop_destroyed_graphs()
        if (graph := self.graph_of(owner)) is None:
            if calling_frame():
                self.note_gap(_UNSEEN)
            return []
        if graph.replays < _REPLAYS_SEARCHED and not (graph.maker and graph.maker.checks_memory):
            self._look_around(graph)
        origin = self._origin(stream, graph.context.device, users_place())
        found = self._judge_replay(graph, origin)
        if errors := [f for f in found if f.severity == ERROR and any(log.halts_for(f) for log in self._logs)]:
            return errors
        graph.replays += 1
        Checker(graph).note_replay()
        self._emit_replay(graph, origin)
        self.steps.replaying(graph, origin.place, stream)
        return []

    def _look_around(self, graph: GraphRecord) -> None:
        """For the names that the code around a replay has for the graph, its inputs and its outputs."""
        self._values.find_views()
        self._refilling_names.add_to(graph, self._refills.by_eager_work(graph.number))
        if not graph.replays and not self._families.has_final_name(graph):
            for frame in users_frames()[:1]:
                self._families.name(graph, scan_frame(frame))

    def _emit_replay(self, graph: GraphRecord, origin: events.Origin, count: int = 1) -> None:
        self._latest_replays[graph.number] = event = events.Replayed(origin, graph.id, graph.replays)
        self._emit(event, count)

    def latest_replay(self, graph: object) -> events.Replayed | None:
        record = self.graph_of(graph)
        return self._latest_replays.get(record.number) if record else None

    @_shielded
    def continuing(self, graph: object, forward: events.Replayed) -> None:
        """A backward pass that needs nothing from its call, as that of `x * 2`, cannot get the wrong call's."""
        record, called = self.graph_of(graph), self._by_number.get(forward.graph.number)
        ours, theirs = (self._values.memory_of(each.number) if each else None for each in (record, called))
        if record and ours and theirs and called and called.maker and called.maker.graphed:
            arguments = scan_variables(Variables({}), (), {"arguments": called.maker.graphed.arguments()}).arrays
            saved = [
                *(each.range for each in theirs.leaves if each.number in ours.reads),
                *(each.range for _, each in arguments),
            ]
            if any(ours.used.first_in(span) is not None for span in saved):
                self._continued[record.number] = forward

    def _judge_replay(self, graph: GraphRecord, origin: events.Origin) -> list[Finding]:
        found = Checker(graph).faults() + self._differences.pop(graph.number, [])
        self.report(found, graph, origin.place)
        memory = self._values.memory_of(graph.number)
        # Freed memory must not be read.
        if memory and origin.stream is not None and not found and write_indices.is_time_to_read(graph.replays):
            for index in (each for each in memory.indices if each.wraps and not captures.in_progress()):
                self._emit(events.IndexRead(origin, graph.id, index, write_indices.values_of(index, origin.stream)))
        return found + self._emit(events.ReplayRequested(origin, graph.id, self._continued.pop(graph.number, None)))

    @_shielded
    def ran_from_here(self, graph: GraphRecord, replays: int) -> list[str]:
        """The inspector launches a graph after all earlier work, and waits. Returns the results that it overwrote."""
        if graph.number not in self._by_number:
            return []
        origin = self._origin(graph.stream, graph.context.device, users_place())
        self.synchronized()
        self._judge_replay(graph, origin)
        self._emit_replay(graph, origin, replays)
        self.synchronized()
        return [each.mention for each in self._values.under_scratch_of(graph.number)]

    @property
    def tracks_host_memory(self) -> bool:
        return bool(self._values.host_users)

    @_shielded
    def touching(self, operator: str, stream: int | None, touches: list[ArrayAccess]) -> None:
        if not self._is_captured_work():
            self.drop_destroyed_graphs()
            origin, accesses = self._origin(stream, place=users_place()), []
            for array, reads, writes, ids, given_by in touches:
                value = self._values.number_of(array.owner)
                find_name = functools.partial(self._name_read, origin.place, value, ids)
                accesses.append(events.Access(array.range, reads, writes, array.on_host, value, given_by, find_name))
            repeats = self._repeated.among(touches, accesses, origin.place) if touches[1:] else []
            self._emit(events.OperatorRan(origin, events.plain_name(operator), accesses, repeats))

    def _name_read(self, place: Location | None, value: int | None, ids: tuple[int, ...]) -> str | None:
        """A fault in a loop is looked into only once."""
        if (place, value) not in self._names_read and len(self._names_read) < MOST_FAULTS:
            self._names_read[place, value] = outer_names.users_name_of(ids)
        return self._names_read.get((place, value))

    def _is_captured_work(self) -> bool:
        """A cell of the inspector's counts too: it waits through the driver, which no library reports."""
        return bool(self._captures) or self._is_verifying or current.is_cell_running()

    def launched(self, address: int, nbytes: int, kind: int | None) -> None:
        """Every operator comes by here, so it takes no lock and makes no object that it can do without."""
        if self._is_captured_work():
            return
        if (frame := innermost_users_frame(sys._getframe(2))) is None:
            self.steps.count(None, kind)
        else:
            code, line = frame.f_code, frame.f_lineno
            self.steps.count((code.co_filename, line, code.co_name), kind)
            self._eager_lines.add((code.co_filename, line))
            if address and (len(self._births) < _MOST_BIRTHS or address in self._births):
                self._births[address] = nbytes, code.co_filename, line, code.co_name

    @_shielded
    def joined(self, world: str, rank: int, size: int) -> None:
        self._rank = rank
        self._emit(events.Joined(self._origin(None), world, size))

    @_shielded
    def collective_launching(self, collective: Collective, stream: int | None) -> None:
        self._emit(events.CollectiveRan(self._origin(stream, place=users_place()), collective))

    def destroying_group(self, group: Group) -> None:
        __tracebackhide__ = True
        if errors := self._check_destruction(group):
            raise refusal("", errors)

    @_shielded
    def _check_destruction(self, group: Group) -> list[Finding]:
        self.drop_destroyed_graphs()
        found = self._emit(events.GroupDestroyed(self._origin(None, place=users_place()), group, not sys.exception()))
        return [each for each in found if any(log.halts_for(each) for log in self._logs)]

    @_shielded
    def event_recorded(self, event: int, stream: int) -> None:
        self._emit(events.EventRecorded(self._origin(stream), event))

    @_shielded
    def event_awaited(self, event: int, stream: int | None = None) -> None:
        self._emit(events.EventAwaited(self._origin(stream), event))

    def event_deleted(self, event: int) -> None:
        """A destructor calls this, anywhere, so it takes no lock."""
        self._emit(events.EventDestroyed(self._origin(None), event))

    @_shielded
    def synchronized(self, stream: int | None = None) -> None:
        self._emit(events.Synchronized(self._origin(stream)))


WATCHER = Watcher()
uncomputed.listeners.append(WATCHER.note_gap)
