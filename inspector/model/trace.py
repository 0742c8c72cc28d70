"""What a watch saw, as plain data: its graphs, their captures and replays in order, and the findings."""

import collections
import os
from collections.abc import Hashable
from dataclasses import astuple, dataclass, field, replace
from typing import NamedTuple

from .collectives import RankLog, ranks_text
from .events import Origin
from .findings import ERROR, INFO, WARNING, Finding, Report
from .snapshot import EMULATED, Snapshot
from .summary import Advice, GraphShare, Summary, busiest
from .usage import Usage

CAPTURE, REPLAY, RESET = "capture", "replay", "reset"
_MOST_TIMELINES = 8


@dataclass
class TracedGraph:
    """A graph of a trace. The graphs of a `family` were captured by one statement, and have the same operators."""

    snapshot: Snapshot
    pool: str
    family: int
    site: str
    held_bytes: int
    replays: int
    status: str
    # In a job, these ranks have a graph like this. The snapshot is the first rank's, and `replays` is their total.
    ranks: tuple[int, ...] = ()

    @property
    def pool_title(self) -> str:
        return f"{self.pool} of {ranks_text(self.ranks)}" if self.ranks else self.pool

    @property
    def likeness(self) -> Hashable:
        """Return a key that is equal for ranks' graphs that differ only in addresses, values and groups."""
        snapshot = self.snapshot
        keys = ("kind", "name", "grid", "block", "nbytes", "line", "module")
        nodes = (
            (*map(node.get, keys), *(collective.brief for collective in node.get("collectives", ())))
            for node in snapshot.nodes
        )
        faults = frozenset(finding.identity for finding in snapshot.report or ())
        return snapshot.name, self.site, self.pool, tuple(nodes), frozenset(snapshot.graph.edges), faults

    @property
    def launches(self) -> int:
        """Return the number of kernels, copies and memsets in one replay."""
        return sum(node["kind"] in ("kernel", "memcpy", "memcpy_batch", "memset") for node in self.snapshot.nodes)


@dataclass
class TracedEvent:
    """A run of `count` identical events, with the first one's origin. `graph` indexes the trace's graphs."""

    kind: str
    graph: int
    origin: Origin
    count: int = 1

    @property
    def stream(self) -> int | None:
        return self.origin.stream


class TracedOverwrite(NamedTuple):
    """A value that was read after it had been overwritten.

    The three times are indices into the trace's events. `reader` is an index into its graphs, or None for eager code.
    """

    about: str
    written: int
    overwritten: int
    read_after: int
    reader: int | None

    def moved(self, events: int, graphs: list[int]) -> "TracedOverwrite":
        """Return a copy for a merged trace, where events are offset by `events` and `graphs` has the new indices."""
        reader = None if self.reader is None else graphs[self.reader]
        return TracedOverwrite(
            self.about, self.written + events, self.overwritten + events, self.read_after + events, reader
        )


@dataclass
class Totals:
    """The counts of a whole run, including graphs that are no longer kept. The rules ran on `checked` graphs."""

    graphs: int = 0
    checked: int = 0
    replays: int = 0
    # This counts the replays that were compared with the eager code.
    compared: int = 0

    @classmethod
    def of(cls, graphs: list[TracedGraph]) -> "Totals":
        checked = sum(not graph.snapshot.report.is_unchecked for graph in graphs if graph.snapshot.report is not None)
        return cls(len(graphs), checked, sum(graph.replays for graph in graphs))


@dataclass(repr=False)
class Trace:
    """The record of a watch. A file of several dumps is a trace too, with no pools and no events."""

    name: str = "watch"
    graphs: list[TracedGraph] = field(default_factory=list)
    events: list[TracedEvent] = field(default_factory=list)
    report: Report = field(default_factory=Report)
    notes: list[str] = field(default_factory=list)
    totals: Totals = field(default_factory=Totals)
    overwrites: list[TracedOverwrite] = field(default_factory=list)
    ranks: list[RankLog] = field(default_factory=list)
    # This flag is needed for a run with no graph, which has no snapshot to name the device.
    is_emulated: bool = field(default=False, kw_only=True)
    # Each process has one entry.
    usage: list[Usage] = field(default_factory=list, kw_only=True)

    @classmethod
    def of_dumps(cls, name: str, dumps: list[Snapshot]) -> "Trace":
        graphs = [TracedGraph(dump, "", family, "", 0, 0, "") for family, dump in enumerate(dumps)]
        for dump in dumps:
            dump.report = dump.validate()
        findings = (
            replace(finding, message=f"In {dump.name}: {finding.message}")
            for dump in dumps
            for finding in dump.report or ()
        )
        gaps = (gap for dump in dumps if dump.report is not None for gap in dump.report.gaps)
        notes = [f"In {dump.name}: {note}" for dump in dumps for note in dump.notes]
        return cls(name, graphs, [], Report(findings, gaps), notes, Totals.of(graphs))

    @classmethod
    def merged(cls, traces: list["Trace"]) -> "Trace":
        """Merge the traces of one job's processes. Graphs, timelines and findings that ranks share are kept once."""
        whole = cls(traces[0].name)
        alike: dict[Hashable, int] = {}
        timelines: set[Hashable] = set()
        ranks_of: dict[int, list[int]] = {}
        is_job = sum(bool(part.graphs) for part in traces) > 1
        in_order = sorted((part for part in traces if part.graphs or part.usage), key=lambda part: part._own_ranks)
        for number, trace in enumerate(in_order, 1):
            own = trace._own_ranks
            families = len(whole.graphs)
            indices = []
            repeats: collections.Counter[Hashable] = collections.Counter()
            for graph in trace.graphs:
                ranks = (graph.ranks or own) if is_job else graph.ranks
                likeness = graph.likeness if ranks else number
                repeats[likeness] += 1
                index = alike.setdefault((likeness, repeats[likeness]), len(whole.graphs))
                indices.append(index)
                if index == len(whole.graphs):
                    pool = f"{graph.pool} of process {number}" if is_job and not ranks else graph.pool
                    whole.graphs.append(replace(graph, pool=pool, family=graph.family + families, replays=0))
                whole.graphs[index].replays += graph.replays
                ranks_of.setdefault(index, []).extend(ranks)
            whole.usage += [usage.renumbered(indices) for usage in trace.usage]
            timeline = tuple((event.kind, indices[event.graph], event.count) for event in trace.events)
            is_new = timeline not in timelines
            if timeline:
                timelines.add(timeline)
            if is_new and (len(timelines) <= _MOST_TIMELINES or not own):
                whole.overwrites += [overwrite.moved(len(whole.events), indices) for overwrite in trace.overwrites]
                whole.events += [replace(event, graph=indices[event.graph]) for event in trace.events]
        for index, graph in enumerate(whole.graphs):
            graph.ranks = tuple(sorted(set(ranks_of[index])))
        make_names_distinct(whole.graphs)
        whole.report = _joined_report(traces, is_job)
        whole.totals = Totals(*map(sum, zip(*(astuple(trace.totals) for trace in traces), strict=True)))
        cut = []
        if len(timelines) > _MOST_TIMELINES:
            cut.append(f"The timeline has only the first {_MOST_TIMELINES} ranks that differ.")
        whole.notes = list(dict.fromkeys(note for trace in traces for note in [*trace.notes, *cut]))
        whole.is_emulated = any(trace.is_emulated for trace in traces)
        whole.ranks = [log for trace in traces for log in trace.ranks]
        return whole

    @property
    def _own_ranks(self) -> tuple[int, ...]:
        """Return a tuple of the trace's rank if it is the trace of a single rank, or else an empty tuple."""
        ranks = {event.origin.rank for event in self.events if event.origin.rank is not None}
        return tuple(ranks) if len(ranks) == 1 and not any(graph.ranks for graph in self.graphs) else ()

    def summary(self) -> Summary:
        """Return what was checked, the gaps, and where the launches and the memory went."""
        shares = [
            GraphShare(graph.snapshot.name, graph.site, graph.replays, graph.replays * graph.launches)
            for graph in self.graphs
        ]
        # The graphs of a pool all report the same memory, so each pool counts once, at its largest.
        pools = {
            graph.pool_title: graph.snapshot.pool_bytes
            for graph in sorted(self.graphs, key=lambda graph: graph.snapshot.pool_bytes)
        }
        pool_bytes = sum(pools.values())
        if self.usage:
            pool_bytes = sum(pool.reserved for usage in self.usage for pool in usage.pools)
        return Summary(
            **vars(self.totals),
            errors=sum(finding.severity == ERROR for finding in self.report),
            warnings=sum(finding.severity == WARNING for finding in self.report),
            gaps=self.report.gaps,
            device=self.device,
            launches=sum(share.launches for share in shares),
            pool_bytes=pool_bytes,
            busiest=busiest(shares),
            usage=self.usage,
            advice=[Advice.of(finding) for finding in self.report if finding.severity == INFO and not self.is_of_dumps],
        )

    @property
    def is_of_dumps(self) -> bool:
        return bool(self.graphs) and not any(graph.pool for graph in self.graphs)

    @property
    def device(self) -> str | None:
        if self.graphs:
            return self.graphs[0].snapshot.device
        return EMULATED if self.is_emulated else None

    def families(self) -> dict[str, list[list[int]]]:
        """Map each pool to its families, each a list of graph indices."""
        found: dict[str, dict[int, list[int]]] = {}
        for index, graph in enumerate(self.graphs):
            found.setdefault(graph.pool_title, {}).setdefault(graph.family, []).append(index)
        return {pool: list(families.values()) for pool, families in found.items()}

    def validate(self) -> Report:
        return self.report

    def _mime_(self) -> tuple[str, str]:
        """Return the MIME type and content that marimo displays."""
        from ..render.export import as_output

        return as_output(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write .json (or .json.gz) or .html, by suffix."""
        from ..render.export import save

        save(self, path)

    def __repr__(self) -> str:
        from ..render.overview import listing

        return listing(self)


def make_names_distinct(graphs: list[TracedGraph]) -> None:
    """Make the graphs' names unique, by adding their ranks or else their number in capture order."""
    alike: dict[str, list[TracedGraph]] = {}
    for graph in graphs:
        alike.setdefault(graph.snapshot.name, []).append(graph)
    for name, group in alike.items():
        if len(group) == 1:
            continue
        is_by_rank = len({graph.ranks for graph in group if graph.ranks}) == len(group)
        for number, graph in enumerate(group, 1):
            suffix = f"of {ranks_text(graph.ranks)}" if is_by_rank else f"#{number}"
            graph.snapshot = replace(graph.snapshot, name=f"{name} {suffix}")


def _joined_report(traces: list[Trace], is_job: bool) -> Report:
    """Merge the reports. Each finding appears once, in the first process's words, with the ranks that had it."""
    findings: dict[Hashable, tuple[Finding, set[int]]] = {}
    for trace in traces:
        own = trace._own_ranks if is_job else ()
        for finding in trace.report:
            findings.setdefault(finding.identity, (finding, set()))[1].update(finding.ranks or own)
    gaps = (gap for trace in traces for gap in trace.report.gaps)
    return Report((replace(finding, ranks=tuple(sorted(ranks))) for finding, ranks in findings.values()), gaps)
