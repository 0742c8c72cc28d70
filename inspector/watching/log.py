"""What one watch has seen, within bounds: its graphs, the events in order, and each fault once, with a count."""

import collections
import dataclasses
import re
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass

from ..model.findings import Finding, Report
from ..model.location import Location
from ..model.snapshot import Snapshot
from ..model.trace import Event, Trace, TracedGraph
from .graph import SeenGraph

MOST_EVENTS, MOST_CLOSED_GRAPHS, MOST_FAULTS = 2_000, 200, 1_000


@dataclass
class Fault:
    """`replay` is where the first replay that had it was asked for."""

    finding: Finding
    graph: SeenGraph | None
    replay: Location | None = None
    count: int = 0

    def described(self) -> Finding:
        first = f", first at {self.replay.short}" if self.replay else ""
        times = f" Seen {self.count:,} times{first}." if self.count > 1 else ""
        times = times or (f" The replay is at {self.replay.short}." if self.replay else "")
        return dataclasses.replace(self.finding, message=self.finding.message + times)


def identity(finding: Finding) -> Hashable:
    """The same for one mistake in each graph of a family, and whatever value it has now."""
    name = re.search(r"`[^`\[]*", finding.message)
    return finding.rule, finding.severity, finding.file, finding.line, name and name[0]


class Log:
    """`announce` hears of each new fault at once."""

    def __init__(
        self, operators: bool, halts: bool, ignored: Collection[str], announce: Callable[[Finding], None]
    ) -> None:
        self.operators, self.halts, self.ignored, self._announce = operators, halts, ignored, announce
        self.clear()

    def clear(self) -> None:
        # Each with its replays.
        self.graphs: dict[SeenGraph, int] = {}
        self.faults: dict[Hashable, Fault] = {}
        self.broken: list[Snapshot] = []
        self.notes: list[str] = []
        self._events: collections.deque[tuple[SeenGraph, Event]] = collections.deque(maxlen=MOST_EVENTS)

    def add_event(self, kind: str, graph: SeenGraph, stream: int | None = None, replays: int = 0) -> None:
        self.graphs[graph] = self.graphs.get(graph, 0) + replays
        last, event = self._events[-1] if self._events else (None, None)
        if last is graph and event and (event.kind, event.stream) == (kind, stream):
            event.count += 1
        else:
            self._events.append((graph, Event(kind, 0, stream)))

    def drop_old_graphs(self) -> None:
        for graph in [each for each in self.graphs if each.is_closed][:-MOST_CLOSED_GRAPHS]:
            del self.graphs[graph]
            self.note(f"Only the last {MOST_CLOSED_GRAPHS} of the graphs that were destroyed are kept.")

    def note(self, sentence: str) -> None:
        self.notes += [] if sentence in self.notes else [sentence]

    def add_fault(self, finding: Finding, graph: SeenGraph | None, replay: Location | None, count: int = 1) -> None:
        key = identity(finding)
        if finding.rule in self.ignored:
            return
        if key in self.faults:
            self.faults[key].count += count
            self.faults[key].replay = self.faults[key].replay or replay
        elif len(self.faults) < MOST_FAULTS:
            self.faults[key] = Fault(finding, graph, replay, count)
            self._announce(self.faults[key].described())
        else:
            self.note(f"Only the first {MOST_FAULTS:,} faults are kept.")

    def report(self) -> Report:
        """What was found at a capture or a replay."""
        skipped = (
            [] if self.operators else ["pool-overwrite and unordered-replay need torch's operators to be watched."]
        )
        if managers := {each.maker.manager for each in self.graphs if each.maker.checks_memory}:
            skipped += [f"{each} checks the inputs of its own graphs, so no rule ran on them." for each in managers]
        return Report((fault.described() for fault in list(self.faults.values())), skipped)

    def trace(self, name: str) -> Trace:
        numbers = {graph: index for index, graph in enumerate(list(self.graphs))}
        pools, families = (
            list(dict.fromkeys(each)) for each in ([g.pools[:1] for g in numbers], [g.family for g in numbers])
        )
        found: dict[SeenGraph | None, list[Finding]] = {}
        for fault in list(self.faults.values()):
            found.setdefault(fault.graph, []).append(fault.described())
        graphs = [
            TracedGraph(
                dataclasses.replace(graph.snapshot, report=Report(found.get(graph, ()))),
                f"pool {1 + pools.index(graph.pools[:1])}" if graph.pools else "no private pool",
                families.index(graph.family),
                Location(*graph.site, "").short,
                graph.observed.held_bytes,
                self.graphs[graph],
                " · ".join(filter(None, (graph.maker.manager, "destroyed" if graph.is_closed else ""))),
            )
            for graph in numbers
        ]
        for index, snapshot in enumerate(self.broken, len(families)):
            site = Location(snapshot.file, snapshot.broken_at or min(snapshot.source, default=0), "").short
            graphs.append(TracedGraph(snapshot, "broken captures", index, site, 0, 0, "the capture broke"))
        events = [dataclasses.replace(event, graph=numbers[g]) for g, event in list(self._events) if g in numbers]
        notes = [f"Only the last {MOST_EVENTS:,} events are kept."] if len(self._events) == MOST_EVENTS else []
        return Trace(name, graphs, events, self.report(), self.notes + notes)
