"""Keep a bounded record of one watch: its graphs, their events in order, and each fault once, with a count."""

import collections
import copy
import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable

from .. import integrations, rules
from ..graphs.graph_record import GraphRecord
from ..model import events
from ..model.findings import INFO, MOST_FAULTS, Finding, Gap, Report, Tally, with_history
from ..model.location import Location
from ..model.snapshot import Snapshot
from ..model.trace import CAPTURE, REPLAY, RESET, Totals, Trace, TracedEvent, TracedGraph, make_names_distinct
from .overwrites import Overwrites
from .ranks import RankRecorder
from .usage_log import UsageLog

MOST_EVENTS, MOST_CLOSED_GRAPHS, MOST_BROKEN = 2_000, 200, 20
_KINDS = {events.Captured: CAPTURE, events.Replayed: REPLAY, events.Destroyed: RESET}
_NO_OPERATORS = Gap(
    "pool-overwrite, unordered-replay and the rules about ranks need torch's operators to be watched.", "limit"
)
_LATE_FOR_RANKS = Gap(
    "The watch began after init_process_group, so these collectives cannot be compared with other ranks'.",
    "uncompared-ranks",
)
_UNSEEN_WRITES = Gap(
    "Outside a graph, CuPy and Warp are seen to refill arrays, but not to read them or to wait.", "limit"
)


class Log:
    """The record of one watch. `announce` gets each new fault at once, and `verifier` compares replays with eager."""

    def __init__(
        self,
        operators: bool,
        halts: bool,
        ignored: Collection[str],
        announce: Callable[[Finding], None],
        verifier: Callable[[GraphRecord], Report | None] | None = None,
        probes: Collection[str] = (),
        source: Collection[str] = (),
    ) -> None:
        self.source = source
        self.probes, self.unmatched_probes = probes, set(probes)
        self.operators, self._halts, self.ignored, self._announce = operators, halts, ignored, announce
        self.verifier, self.ranks = verifier, RankRecorder()
        self.on_event: Callable[[], object] = type(None)
        self.on_gaps: Callable[[Iterable[Gap]], object] = lambda gaps: None
        self.clear()

    def clear(self) -> None:
        # The number of each graph's replays that this watch saw.
        self.graphs: dict[GraphRecord, int] = {}
        self.faults, self.usage = Tally(), UsageLog()
        self.ranks.clear()
        self.gaps: dict[Gap, None] = {} if self.operators else {_NO_OPERATORS: None}
        self._totals, self._overwrites = Totals(), Overwrites()
        self._broken: collections.deque[Snapshot] = collections.deque(maxlen=MOST_BROKEN)
        self._refused: dict[str, Snapshot] = {}
        self._closed: collections.deque[GraphRecord] = collections.deque()
        self._events: collections.deque[TracedEvent] = collections.deque(maxlen=MOST_EVENTS)

    def add_event(self, event: events.GraphEvent, graph: GraphRecord, count: int = 1) -> None:
        kind = _KINDS[type(event)]
        if graph not in self.graphs:
            if kind == RESET:
                return
            self.graphs[graph] = 0
            self._totals.graphs += 1
            if integrations.has_unseen_reads():
                self.gaps[_UNSEEN_WRITES] = None
            self._totals.checked += all(gap.kind != "unchecked-graph" for gap in graph.gaps)
        self.usage.see(event)
        if kind == REPLAY:
            self.graphs[graph] += count
            self._totals.replays += count
        elif kind == RESET:
            self._closed.append(graph)
            if len(self._closed) > MOST_CLOSED_GRAPHS:
                del self.graphs[oldest := self._closed.popleft()]
                self.usage.forget(oldest.number)
                self.gaps |= dict.fromkeys(oldest.gaps)
        last = self._events[-1] if self._events else None
        if last and (last.kind, last.graph, last.origin.stream) == (kind, graph.number, event.origin.stream):
            last.count += count
        elif count:
            self._events.append(TracedEvent(kind, graph.number, event.origin, count))
        self.on_gaps(itertools.chain(self.gaps, graph.gaps))
        self.on_event()

    @property
    def progress(self) -> tuple[int, int]:
        return self._totals.graphs, self._totals.replays

    def add_comparison(self, outcome: Report) -> None:
        self.gaps |= dict.fromkeys(outcome.gaps)
        self._totals.compared += not outcome.omissions

    def halts_for(self, error: Finding) -> bool:
        return self._halts and error.rule not in self.ignored

    def add_broken(self, snapshot: Snapshot) -> None:
        self._broken.append(snapshot)
        self._totals.graphs += 1
        self._totals.checked += 1

    def add_refused_update(self, finding: Finding, diff: Snapshot) -> None:
        """Keep the first refused update at each line."""
        if len(self._refused) < MOST_BROKEN and finding.rule not in self.ignored:
            site = finding.stack[0].short if finding.stack else ""
            self._refused.setdefault(
                site, dataclasses.replace(diff, name=f"update of {diff.name}", report=Report([finding]))
            )

    def add_fault(self, finding: Finding, times: int = 1) -> None:
        if finding.course and finding.rule not in self.ignored:
            self._overwrites.add(finding, self._events)
        if finding.rule not in self.ignored and self.faults.add(finding, times):
            self._announce(with_history(finding))

    def report(self) -> Report:
        """Return the findings and gaps of the captures and replays so far."""
        full = [Gap(f"Only the first {MOST_FAULTS:,} faults are kept.", "limit")] if self.faults.is_full else []
        # A note that has since become a fault is reported only as the fault.
        grave = {(fault.rule, fault.file, fault.line) for fault in self.faults if fault.severity != INFO}
        found = (
            fault
            for fault in self.faults
            if fault.severity != INFO or (fault.rule, fault.file, fault.line) not in grave
        )
        gaps = [*self.gaps, *(gap for graph in list(self.graphs) for gap in graph.gaps), *full]
        if self.graphs:
            for pattern in sorted(self.unmatched_probes):
                gaps.append(Gap(f"The probe `{pattern}` matched no module or array of any graph.", "skipped-check"))
        if self.ranks.has_missed_some:
            gaps.append(_LATE_FOR_RANKS)
        return Report([*found, *self._of_compiled()], gaps)

    def announce_compiled(self) -> None:
        """Announce the findings about compiled functions, which need all their calls and so cannot come earlier."""
        for finding in self._of_compiled():
            self._announce(finding)

    def _of_compiled(self) -> list[Finding]:
        return self._wanted(rules.judge_compiled(self.usage.accounts.functions))

    def _wanted(self, findings: list[Finding]) -> list[Finding]:
        return [finding for finding in findings if finding.rule not in self.ignored]

    def trace(self, name: str) -> Trace:
        pools: dict[object, int] = {}
        families: dict[object, int] = {}
        graphs, of_compiled = [], self._of_compiled()
        for graph, replays in self.graphs.items():
            assert graph.owner and graph.capture_source and graph.site
            operators = tuple(dict.fromkeys(node.get("operator") for node in graph.snapshot.nodes))
            pool = graph.owner.pools[:1]
            if function := graph.capture_source.compiled:
                graph.functions_faults = [
                    e for e in of_compiled if (e.graph, e.places.made) == (function.label, function.place)
                ]
            destroyed = "destroyed" if graph.is_destroyed_by_owner else None
            graphs.append(
                TracedGraph(
                    dataclasses.replace(
                        graph.snapshot,
                        report=Report([*graph.faults, *graph.functions_faults], graph.gaps).without(self.ignored),
                        probes=graph.plots(),
                        inputs=list(map(copy.copy, graph.snapshot.inputs)),
                    ),
                    f"pool {pools.setdefault(pool, len(pools) + 1)}" if pool else "no private pool",
                    families.setdefault((graph.site, graph.capture_source.compiled or operators), len(families)),
                    graph.site.short,
                    graph.snapshot.held_bytes,
                    replays,
                    " · ".join(filter(None, (graph.capture_source.manager, destroyed))),
                )
            )
        make_names_distinct(graphs)
        review = self.usage.review(dict(zip(self.graphs, graphs, strict=True)), self.operators)
        for family, snapshot in enumerate(self._broken, len(families)):
            site = Location(snapshot.file, snapshot.broken_at or min(snapshot.source, default=0), "").short
            graphs.append(TracedGraph(snapshot, "broken captures", family, site, 0, 0, "the capture broke"))
        for family, (site, diff) in enumerate(self._refused.items(), len(families) + len(self._broken)):
            graphs.append(TracedGraph(diff, "refused updates", family, site, 0, 0, "what the update would change"))
        indices = {graph.number: index for index, graph in enumerate(self.graphs)}
        kept = [
            dataclasses.replace(event, graph=indices[event.graph]) for event in self._events if event.graph in indices
        ]
        notes = []
        if self._totals.graphs > len(graphs):
            notes.append(f"Only the last {MOST_CLOSED_GRAPHS} destroyed graphs are kept.")
        if len(self._events) == MOST_EVENTS:
            notes.append(f"Only the last {MOST_EVENTS:,} events are kept.")
        overwrites = self._overwrites.traced(self._events, indices)
        trace = Trace(name, graphs, kept, self.report(), notes, dataclasses.replace(self._totals), overwrites)
        trace.usage = [review.usage]
        trace.report += self._wanted(rules.ordered_advice(review))
        trace.ranks = [log.copy() for log in self.ranks.logs]
        return trace
