"""Turn the captures that the libraries report into records."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable

from .. import integrations
from ..capturing import captures, releases
from ..capturing.collectives import calls_in
from ..capturing.memory.evidence import Evidence
from ..errors import InspectorError
from ..graphs.checker import Checker
from ..graphs.graph_record import GraphRecord
from ..integrations.events import CaptureSource, FinishedCapture
from ..model import events
from ..variables.scan import Scan, describe, follow
from .capture import WatchedCapture, capturing_frame
from .hub import Hub, shielded
from .inputs import InputAccount
from .one_sided import one_sided_work
from .probing import InstalledProbes, Probing
from .rerun import Rerun
from .stamps import Stamps
from .work import WorkWatcher


class Captures:
    """The watcher's implementation of `CaptureEvents`."""

    def __init__(self, hub: Hub, stamps: Stamps, work: WorkWatcher, probing: Probing) -> None:
        self._probing, self._probes = probing, dict[int, InstalledProbes | None]()
        self.hub, self._stamps, self._work = hub, stamps, work
        self.running: dict[int, WatchedCapture] = {}

    @shielded
    def began(self, stream: int, capture_source: CaptureSource) -> None:
        hub = self.hub
        with contextlib.ExitStack() as until_closed:
            # Observing makes many objects, and so would set off a collection that the program alone does not.
            until_closed.enter_context(captures.no_garbage_collection())
            # One library may begin its capture through another.
            if stream in self.running or (frame := capturing_frame(capture_source)) is None:
                return
            hub.steps.setting_up()
            self.adopt_views()
            hub.busy_threads.append(thread := threading.get_ident())
            until_closed.callback(hub.busy_threads.remove, thread)
            operators = any(log.operators for log in hub.logs)
            self.running[stream] = WatchedCapture(stream, capture_source, frame, operators, until_closed)

    def adopt_views(self) -> None:
        libraries = integrations.loaded()
        self.hub.memory.adopt_views(lambda starts: [view for lib in libraries for view in lib.find_borrowers(starts)])

    @shielded
    def ending(self, stream: int) -> None:
        if stream in self.running:
            self.running[stream].stop()
            self._probes[stream] = self._probing.install(self.running[stream], stream)

    @shielded
    def ended(self, stream: int, outcome: FinishedCapture | BaseException) -> None:
        if (capture := self.running.pop(stream, None)) is None:
            return
        capture.close()
        probes = self._probes.pop(stream, None)
        if isinstance(outcome, FinishedCapture) and capture.walk:
            if probes:
                # The graph writes the probes' table for as long as its owner has it, even after the watch has stopped.
                weakref.finalize(outcome.graph, id, probes.table).atexit = False
            # Nearly all the objects that this makes will live on, so a collection would find nothing.
            with captures.no_garbage_collection():
                self._add_graph(capture, outcome, stream)
            if probes and (graph := self.hub.graph_of(outcome.graph)):
                self._probing.add(graph, probes)
        elif error := capture.explanation(outcome if isinstance(outcome, BaseException) else None):
            assert error.snapshot
            for log in self.hub.logs:
                log.add_broken(error.snapshot)
            self.hub.report(error.findings, None)
        releases.flush()

    @shielded
    def reset(self, owner: object) -> None:
        self.hub.drop(owner)

    def _add_graph(self, capture: WatchedCapture, finished: FinishedCapture, stream: int) -> None:
        hub = self.hub
        hub.drop(finished.graph)
        with capture.context.relaxed_capture_mode():
            evidence = capture.observer.evidence("graph", finished.pools)
            evidence.made_at, evidence.is_graph_allocation = hub.shadow.made_at, hub.is_graph_allocation
            graph, release = capture.record(finished, evidence)
        Checker.invalidate_cache()
        graph.divergences += one_sided_work(graph.snapshot, capture.observer.codes_run, self._work.eager_lines)
        hub.keep(finished.graph, graph, release, stream)
        self._work.block_reuse.add(graph)
        if any(log.verifier for log in hub.logs):
            graph.rerun = Rerun(graph, capture.scope, evidence)
        else:
            graph.trace = None
        hub.families.add(graph, evidence.after)
        history = events.GraphHistory(graph.id)
        history.awaited, history.recorded = (
            [handle for node in graph.snapshot.nodes if node["kind"] == kind and (handle := node.get("event"))]
            for kind in ("event_wait", "event_record")
        )
        if capture.observer.seen.watch_operators and not capture.capture_source.checks_memory:
            history.memory = hub.memory.add(history, graph.snapshot, evidence)
            hub.inputs[graph.number] = account = InputAccount(graph, evidence, hub.shadow)
            graph.checks.stale_rows = account.stale_rows
            graph.checks.follow_reads = functools.partial(self._work.reassigned.follow, graph.number)
            self._stamp_static_outputs(graph, history, evidence)
        hub.steps.add_graph(graph, evidence.seen.inputs)
        if evidence.seen.failure:
            hub.failed(InspectorError(evidence.seen.failure))
        origin = hub.origin(stream, graph.context.device, graph.site)
        hub.emit(events.Captured(origin, graph.id, history, calls_in(graph.snapshot)))
        # Only a replay shows whether the program sets a number back, or another graph refills an input.
        guarded = graph.dependencies.guarded
        rebound = guarded.rebound_by_run.items()
        fed = [name for name, spans in rebound if all(graph.checks.is_pooled(span.address) for span in spans)]
        counted: set[tuple[str, str | None]] = {("not-replayed", name) for name in (*guarded.counters.values(), *fed)}
        # A capture of no code at all only keeps a pool alive.
        if not (evidence.seen.calls or evidence.seen.escaped or evidence.reads.relevant):
            counted.add(("empty-graph", None))
        found = Checker(graph, evidence.after).faults()
        hub.report([finding for finding in found if (finding.rule, finding.subject) not in counted], graph, times=0)

    def _stamp_static_outputs(self, graph: GraphRecord, history: events.GraphHistory, evidence: Evidence) -> None:
        """Stamp the named views of a new graph's outputs, which are meant to show each replay's values."""
        assert history.memory
        older = {
            (path, array.range) for path, array in evidence.before.arrays if array.range not in evidence.seen.inputs
        }
        for path, array in evidence.after.arrays:
            value = self.hub.memory.value_of(array) or history.memory.preallocated.get(id(array.owner))
            if not value or value.producer is not history:
                continue
            # An older view that this graph does not use may have been kept from another graph's replay.
            if (path, array.range) in older and self._stamps.has_been_replayed(value):
                continue
            view = follow(graph.variables, path)
            if describe(view) == array and not self._stamps.stamp_of(view, value):
                self._stamps.make_static(view, value, array.range)

    def add_built(self, owner: object, graph: GraphRecord, release: Callable[[], object], variables: Scan) -> None:
        """Register a graph that was built node by node, or changed after its capture."""
        hub = self.hub
        hub.drop_destroyed_graphs()
        hub.keep(owner, graph, release)
        hub.families.add(graph, variables)
        origin = hub.origin(None, graph.context.device, graph.site)
        hub.emit(events.Captured(origin, graph.id, None, calls_in(graph.snapshot)))
        hub.report(Checker(graph, variables).faults(), graph, times=0)
