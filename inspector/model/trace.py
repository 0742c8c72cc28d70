"""What a watch saw, as plain data: its graphs, their captures and replays in order, and the findings."""

import os
from dataclasses import astuple, dataclass, field, replace
from typing import NamedTuple

from .events import Origin
from .findings import ERROR, INFO, WARNING, Report
from .snapshot import Snapshot
from .summary import Advice, Share, Summary, busiest
from .usage import Usage

CAPTURE, REPLAY, RESET = "capture", "replay", "reset"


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

    @property
    def launches(self) -> int:
        """The kernels, copies and memsets of one replay."""
        return sum(node["kind"] in ("kernel", "memcpy", "memset") for node in self.snapshot.nodes)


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

    def shifted(self, events: int, graphs: int) -> "TracedOverwrite":
        reader = None if self.reader is None else self.reader + graphs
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
        """Of the processes of one job."""
        graphs: list[TracedGraph] = []
        events: list[TracedEvent] = []
        overwrites: list[TracedOverwrite] = []
        usage: list[Usage] = []
        for number, trace in enumerate(traces):
            usage += [each.shifted(len(graphs)) for each in trace.usage]
            overwrites += [each.shifted(len(events), len(graphs)) for each in trace.overwrites]
            events += [replace(each, graph=each.graph + len(graphs)) for each in trace.events]
            suffix, families = f" of process {number + 1}" * bool(traces[1:]), len(graphs)
            graphs += [replace(each, pool=each.pool + suffix, family=each.family + families) for each in trace.graphs]
        findings = {finding.identity: finding for each in reversed(traces) for finding in each.report}
        report = Report(
            findings.values() if traces[1:] else traces[0].report, (gap for each in traces for gap in each.report.gaps)
        )
        totals = Totals(*map(sum, zip(*(astuple(each.totals) for each in traces), strict=True)))
        notes = [*{note: None for each in traces for note in each.notes}]
        return cls(traces[0].name, graphs, events, report, notes, totals, overwrites, usage=usage)

    def summary(self) -> Summary:
        """What was checked, the gaps, and where the launches and the memory went."""
        shares = [
            Share(each.snapshot.name, each.site, each.replays, each.replays * each.launches) for each in self.graphs
        ]
        # The graphs of a pool all hold the same memory.
        pools = {
            each.pool: each.snapshot.pool_bytes
            for each in sorted(self.graphs, key=lambda each: each.snapshot.pool_bytes)
        }
        return Summary(
            **vars(self.totals),
            errors=sum(each.severity == ERROR for each in self.report),
            warnings=sum(each.severity == WARNING for each in self.report),
            gaps=self.report.gaps,
            device=self.device,
            launches=sum(each.launches for each in shares),
            pool_bytes=sum(pools.values()),
            busiest=busiest(shares),
            usage=self.usage,
            advice=[Advice.of(each) for each in self.report if each.severity == INFO and not self.is_of_dumps],
        )

    @property
    def is_of_dumps(self) -> bool:
        return bool(self.graphs) and not any(each.pool for each in self.graphs)

    @property
    def device(self) -> str | None:
        return next((each.snapshot.device for each in self.graphs), None)

    def families(self) -> dict[str, list[list[int]]]:
        """By pool, the indices of each family's graphs."""
        found: dict[str, dict[int, list[int]]] = {}
        for index, graph in enumerate(self.graphs):
            found.setdefault(graph.pool, {}).setdefault(graph.family, []).append(index)
        return {pool: list(families.values()) for pool, families in found.items()}

    def validate(self) -> Report:
        return self.report

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write .json (or .json.gz) or .html, by suffix."""
        from ..render.export import save

        save(self, path)

    def __repr__(self) -> str:
        from ..render.overview import listing

        return listing(self)
