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
from .summary import Advice, Share, Summary, busiest
from .usage import Usage

CAPTURE, REPLAY, RESET = "capture", "replay", "reset"
_MOST_TIMELINES = 8


@dataclass
class TracedGraph:
    """Graphs of one `family` were captured by the same statement, and have the same operators."""

    snapshot: Snapshot
    pool: str
    family: int
    site: str
    held_bytes: int
    replays: int
    status: str
    # In a job, the ranks that have a graph like this. The snapshot is the first one's, and the replays are of all.
    ranks: tuple[int, ...] = ()

    @property
    def pool_title(self) -> str:
        return f"{self.pool} of {ranks_text(self.ranks)}" if self.ranks else self.pool

    @property
    def likeness(self) -> Hashable:
        """Equal for the graphs of ranks that differ only in their addresses, values and groups."""
        snapshot, keys = self.snapshot, ("kind", "name", "grid", "block", "nbytes", "line", "module")
        nodes = (
            (*map(node.get, keys), *(each.brief for each in node.get("collectives", ()))) for node in snapshot.nodes
        )
        faults = frozenset(each.identity for each in snapshot.report or ())
        return snapshot.name, self.site, self.pool, tuple(nodes), frozenset(snapshot.graph.edges), faults

    @property
    def launches(self) -> int:
        """The kernels, copies and memsets of one replay."""
        return sum(node["kind"] in ("kernel", "memcpy", "memcpy_batch", "memset") for node in self.snapshot.nodes)


@dataclass
class TracedEvent:
    """`count` alike in a row, with the origin of the first. `graph` is an index into the trace's graphs."""

    kind: str
    graph: int
    origin: Origin
    count: int = 1

    @property
    def stream(self) -> int | None:
        return self.origin.stream


class TracedOverwrite(NamedTuple):
    """A value that was read after it had been overwritten. The three times are indices into the trace's events.

    `reader` is an index into its graphs, or None for eager code.
    """

    about: str
    written: int
    overwritten: int
    read_after: int
    reader: int | None

    def moved(self, events: int, graphs: list[int]) -> "TracedOverwrite":
        reader = None if self.reader is None else graphs[self.reader]
        return TracedOverwrite(
            self.about, self.written + events, self.overwritten + events, self.read_after + events, reader
        )


@dataclass
class Totals:
    """Of a whole run, graphs that are no longer kept included. `checked` counts the graphs that the rules ran on."""

    graphs: int = 0
    checked: int = 0
    replays: int = 0
    # The replays that were compared with the eager code.
    compared: int = 0

    @classmethod
    def of(cls, graphs: list[TracedGraph]) -> "Totals":
        checked = sum(not each.snapshot.report.is_unchecked for each in graphs if each.snapshot.report is not None)
        return cls(len(graphs), checked, sum(each.replays for each in graphs))


@dataclass(repr=False)
class Trace:
    """What a watch saw. The dumps of one file are a trace too, with no pools and no events."""

    name: str = "watch"
    graphs: list[TracedGraph] = field(default_factory=list)
    events: list[TracedEvent] = field(default_factory=list)
    report: Report = field(default_factory=Report)
    notes: list[str] = field(default_factory=list)
    totals: Totals = field(default_factory=Totals)
    overwrites: list[TracedOverwrite] = field(default_factory=list)
    ranks: list[RankLog] = field(default_factory=list)
    # For a run that has no graph to tell it.
    is_emulated: bool = field(default=False, kw_only=True)
    # One for each process.
    usage: list[Usage] = field(default_factory=list, kw_only=True)

    @classmethod
    def of_dumps(cls, name: str, dumps: list[Snapshot]) -> "Trace":
        graphs = [TracedGraph(each, "", family, "", 0, 0, "") for family, each in enumerate(dumps)]
        for each in dumps:
            each.report = each.validate()
        findings = (replace(f, message=f"In {each.name}: {f.message}") for each in dumps for f in each.report or ())
        gaps = (gap for each in dumps if each.report is not None for gap in each.report.gaps)
        notes = [f"In {each.name}: {note}" for each in dumps for note in each.notes]
        return cls(name, graphs, [], Report(findings, gaps), notes, Totals.of(graphs))

    @classmethod
    def merged(cls, traces: list["Trace"]) -> "Trace":
        """Of the processes of one job. What several ranks have alike is kept once."""
        whole, alike, timelines = cls(traces[0].name), dict[Hashable, int](), set[Hashable]()
        ranks_of: dict[int, list[int]] = {}
        is_job = sum(bool(each.graphs) for each in traces) > 1
        in_order = sorted((each for each in traces if each.graphs or each.usage), key=lambda each: each._own_ranks)
        for number, trace in enumerate(in_order, 1):
            own, families, indices = trace._own_ranks, len(whole.graphs), []
            repeats: collections.Counter[Hashable] = collections.Counter()
            for graph in trace.graphs:
                ranks = (graph.ranks or own) if is_job else graph.ranks
                repeats[likeness := graph.likeness if ranks else number] += 1
                indices.append(index := alike.setdefault((likeness, repeats[likeness]), len(whole.graphs)))
                if index == len(whole.graphs):
                    pool = graph.pool + f" of process {number}" * (is_job and not ranks)
                    whole.graphs.append(replace(graph, pool=pool, family=graph.family + families, replays=0))
                whole.graphs[index].replays += graph.replays
                ranks_of.setdefault(index, []).extend(ranks)
            whole.usage += [each.renumbered(indices) for each in trace.usage]
            timeline = tuple((each.kind, indices[each.graph], each.count) for each in trace.events)
            is_new = timeline not in timelines
            timelines.update([timeline] if timeline else [])
            if is_new and (len(timelines) <= _MOST_TIMELINES or not own):
                whole.overwrites += [each.moved(len(whole.events), indices) for each in trace.overwrites]
                whole.events += [replace(each, graph=indices[each.graph]) for each in trace.events]
        for index, graph in enumerate(whole.graphs):
            graph.ranks = tuple(sorted(set(ranks_of[index])))
        make_names_distinct(whole.graphs)
        whole.report = _joined_report(traces, is_job)
        whole.totals = Totals(*map(sum, zip(*(astuple(each.totals) for each in traces), strict=True)))
        cut = [f"The timeline has only the first {_MOST_TIMELINES} ranks that differ."] * (
            len(timelines) > _MOST_TIMELINES
        )
        whole.notes = [*{note: None for each in traces for note in [*each.notes, *cut]}]
        whole.is_emulated = any(each.is_emulated for each in traces)
        whole.ranks = [log for each in traces for log in each.ranks]
        return whole

    @property
    def _own_ranks(self) -> tuple[int, ...]:
        """Its rank, if it is of one process that has one."""
        ranks = {each.origin.rank for each in self.events if each.origin.rank is not None}
        return tuple(ranks) if len(ranks) == 1 and not any(each.ranks for each in self.graphs) else ()

    def summary(self) -> Summary:
        """What was checked, the gaps, and where the launches and the memory went."""
        shares = [
            Share(each.snapshot.name, each.site, each.replays, each.replays * each.launches) for each in self.graphs
        ]
        # The graphs of a pool all hold the same memory.
        pools = {
            each.pool_title: each.snapshot.pool_bytes
            for each in sorted(self.graphs, key=lambda each: each.snapshot.pool_bytes)
        }
        return Summary(
            **vars(self.totals),
            errors=sum(each.severity == ERROR for each in self.report),
            warnings=sum(each.severity == WARNING for each in self.report),
            gaps=self.report.gaps,
            device=self.device,
            launches=sum(each.launches for each in shares),
            pool_bytes=sum(pool.reserved for each in self.usage for pool in each.pools)
            if self.usage
            else sum(pools.values()),
            busiest=busiest(shares),
            usage=self.usage,
            advice=[Advice.of(each) for each in self.report if each.severity == INFO and not self.is_of_dumps],
        )

    @property
    def is_of_dumps(self) -> bool:
        return bool(self.graphs) and not any(each.pool for each in self.graphs)

    @property
    def device(self) -> str | None:
        return next((each.snapshot.device for each in self.graphs), EMULATED if self.is_emulated else None)

    def families(self) -> dict[str, list[list[int]]]:
        """By pool, the indices of each family's graphs."""
        found: dict[str, dict[int, list[int]]] = {}
        for index, graph in enumerate(self.graphs):
            found.setdefault(graph.pool_title, {}).setdefault(graph.family, []).append(index)
        return {pool: list(families.values()) for pool, families in found.items()}

    def validate(self) -> Report:
        return self.report

    def _mime_(self) -> tuple[str, str]:
        """For marimo."""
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
    """Add the ranks to a name that several graphs have, or else a number in the order of their capture."""
    alike: dict[str, list[TracedGraph]] = {}
    for graph in graphs:
        alike.setdefault(graph.snapshot.name, []).append(graph)
    for name, group in alike.items():
        is_by_rank = len({graph.ranks for graph in group if graph.ranks}) == len(group)
        for number, graph in enumerate(group, 1) if len(group) > 1 else ():
            suffix = f"of {ranks_text(graph.ranks)}" if is_by_rank else f"#{number}"
            graph.snapshot = replace(graph.snapshot, name=f"{name} {suffix}")


def _joined_report(traces: list[Trace], is_job: bool) -> Report:
    """Each fault once, in the first process's words, with the ranks that had it."""
    findings: dict[Hashable, tuple[Finding, set[int]]] = {}
    for trace in traces:
        own = trace._own_ranks if is_job else ()
        for finding in trace.report:
            findings.setdefault(finding.identity, (finding, set()))[1].update(finding.ranks or own)
    gaps = (gap for each in traces for gap in each.report.gaps)
    return Report((replace(finding, ranks=tuple(sorted(ranks))) for finding, ranks in findings.values()), gaps)
