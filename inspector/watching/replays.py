"""Check each replay that the libraries report, before its launch."""

import threading
from collections.abc import Callable

from ..capturing import captures
from ..graphs.checker import Checker, refusal
from ..graphs.graph_record import GraphRecord
from ..model import events
from ..model.findings import ERROR, Finding, Gap
from ..model.sampler import Sampler
from ..variables.files import users_place, work_place
from ..variables.scan import scan_variables
from ..variables.scope import Variables
from . import write_indices
from .capture import calling_frame
from .hub import Hub, shielded
from .probing import Probing
from .work import WorkWatcher

_UNSEEN = Gap("A graph was replayed whose capture the watch did not see, so no rule ran on it.", "unchecked-graph")
# Reading an index waits for the GPU.
_INDEX_READINGS = Sampler("stale-padding looked for negative indices", 16)


class Replays:
    """The watcher's implementation of `ReplayEvents`."""

    def __init__(self, hub: Hub, work: WorkWatcher, adopt_views: Callable[[], None], probing: Probing) -> None:
        self._probing = probing
        self.hub, self._work, self._adopt_views = hub, work, adopt_views
        # The forward replay for each backward graph that is about to be replayed.
        self._continued: dict[int, events.Replayed] = {}

    def launching(self, owner: object, stream: int | None) -> None:
        __tracebackhide__ = True
        graph = self.hub.graph_of(owner)
        differences = self._verify(graph) if graph and graph.rerun else []
        if errors := self._check(owner, stream, differences):
            raise refusal("Replay refused. ", errors)

    def _verify(self, graph: GraphRecord) -> list[Finding]:
        """Compare with eager code. This runs without the lock, which the threads of an eager backward pass need."""
        hub = self.hub
        logs = [log for log in hub.logs if log.verifier]
        if not logs or not logs[0].verifier or hub.is_captured_work():
            return []
        hub.busy_threads.append(thread := threading.get_ident())
        report = None
        try:
            with hub.shield:
                report = logs[0].verifier(graph)
        finally:
            hub.busy_threads.remove(thread)
        if report is None:
            return []
        for log in logs:
            log.add_comparison(report)
        return list(report)

    @shielded
    def _check(self, owner: object, stream: int | None, differences: list[Finding]) -> list[Finding]:
        """Check and record a replay, and return the errors that must stop it."""
        hub = self.hub
        hub.drop_destroyed_graphs()
        if (graph := hub.graph_of(owner)) is None:
            if calling_frame():
                hub.note_gap(_UNSEEN)
            return []
        origin = hub.origin(stream, graph.context.device, work_place())
        found = self._probing.before_replay(graph) + (self._judge(graph, origin, differences) or [])
        if errors := [f for f in found if f.severity == ERROR and any(log.halts_for(f) for log in hub.logs)]:
            return errors
        if graph.number in hub.inputs:
            self._count_refills(graph, stream)
        hub.shadow.graphs[graph.number].leaks, graph.checks.leaks = graph.checks.leaks, ()
        self._work.pinned_writes.launching(graph)
        graph.replays += 1
        hub.emit(events.Replayed(origin, graph.id, graph.replays))
        hub.steps.replaying(graph, origin.place, stream)
        return []

    @shielded
    def _count_refills(self, graph: GraphRecord, stream: int | None) -> None:
        self.hub.inputs[graph.number].before_replay(stream, written_by_graphs=self.hub.memory.at_risk[False])

    @shielded
    def _judge(self, graph: GraphRecord, origin: events.Origin, differences: list[Finding]) -> list[Finding]:
        hub, history = self.hub, self.hub.shadow.graphs[graph.number]
        if not graph.replays:
            self._adopt_views()
        hub.families.replaying(graph)
        self._work.before_replay(graph, history)
        found = Checker(graph, stream=origin.stream).faults_at_replay() + differences
        hub.report(found, graph, origin.place)
        # Freed memory must not be read.
        if history.memory and origin.stream is not None and not found:
            for index in history.memory.indices:
                if index.wraps and not _INDEX_READINGS.is_due(graph.replays):
                    hub.note_gap(_INDEX_READINGS.gap)
                elif index.wraps and not captures.in_progress():
                    values = write_indices.values_of(index, origin.stream)
                    hub.emit(events.IndexRead(origin, graph.id, index, values))
        return found + hub.emit(events.ReplayRequested(origin, graph.id, self._continued.pop(graph.number, None)))

    def latest(self, owner: object) -> events.Replayed | None:
        graph = self.hub.graph_of(owner)
        return self.hub.shadow.graphs[graph.number].last_replay if graph else None

    @shielded
    def continuing(self, owner: object, forward: events.Replayed) -> None:
        """Tie a backward replay to its forward one, unless it needs nothing from that call, as for `x * 2`."""
        hub = self.hub
        backward, called = hub.graph_of(owner), hub.graphs.get(forward.graph.number)
        if not (backward and called and called.capture_source and called.capture_source.graphed):
            return
        if memory := hub.shadow.graphs[backward.number].memory:
            arguments = scan_variables(
                Variables({}), (), {"arguments": called.capture_source.graphed.arguments()}
            ).arrays
            saved = [value.range for value in memory.reads if value.producer.id.number == called.number]
            if any(memory.used.overlaps(*span) for span in (*saved, *(array.range for _, array in arguments))):
                self._continued[backward.number] = forward

    @shielded
    def ran_from_here(self, graph: GraphRecord, replays: int) -> list[str]:
        """Record the inspector's own replays, which wait on both sides. Return the results that they overwrote."""
        hub = self.hub
        if graph.number not in hub.graphs:
            return []
        origin = hub.origin(graph.stream, graph.context.device, users_place())
        hub.emit(events.Synchronized(hub.origin(None)))
        self._judge(graph, origin, [])
        hub.emit(events.Replayed(origin, graph.id, graph.replays), replays)
        hub.emit(events.Synchronized(hub.origin(None)))
        return [value.mention for value in hub.memory.under_scratch_of(hub.shadow.graphs[graph.number])]
