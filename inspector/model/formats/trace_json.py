"""Read and write a saved watch. Every later release must open one, and tests/snapshots has examples.

format, version  "cudagraph-inspector watch" and 2. Version 1 has no `totals` or `summary`.
graphs           Each has a whole `snapshot`. In a job, it has the `ranks` that have one like it, and their replays.
events           [kind, graph, stream, count, process, rank, device, place], in order.
ranks            `launches` has each capture, replay and eager collective once. Each of `logs` is a rank's: its latest
                 `launches` as indices, digests of the `earlier` ones, the groups it `destroyed`, and if it `ended`.
overwrites       For the timeline. `written`, `overwritten` and `read_after` are indices into `events`, and `reader` is
                 an index into `graphs`, or null for eager code.
emulated         True if `run` used the emulated device, which a run with no graph shows in no other way.
totals           [graphs, checked graphs, replays, compared replays], with the graphs that are no longer kept.
usage            For each process, its compiled `functions`, their `tree`, its steady `step`, `graphs` and `pools`.
summary          The summary, for other programs to read.

`name`, `findings`, `skipped`, `omissions` and `notes` are as in a snapshot.
"""

import dataclasses
import json
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from ..events import Origin
from ..findings import Gap, Report
from ..trace import Totals, Trace, TracedEvent, TracedGraph, TracedOverwrite
from ..usage import Usage
from . import ranks_json, snapshot_json
from . import snapshot_schema as schema
from .snapshot_json import place_document
from .snapshot_schema import Count

FORMAT = "cudagraph-inspector watch"
VERSION = 2


class _Graph(Struct):
    snapshot: dict[str, Any]
    pool: str
    family: Count
    site: str
    held_bytes: Count
    replays: Count
    status: str
    ranks: tuple[Count, ...] = ()


class _Event(Struct, array_like=True):
    """A saved event. In version 1, the list ends after `count`."""

    kind: Literal["capture", "replay", "reset"]
    graph: Count
    stream: Count | None
    count: Count
    process: Count | None = None
    rank: Count | None = None
    device: Count | None = None
    place: schema.Place | None = None


class _Overwrite(Struct):
    about: str
    written: Count
    overwritten: Count
    read_after: Count
    reader: Count | None


class _Document(Struct):
    name: str
    graphs: list[_Graph]
    events: list[_Event]
    findings: list[schema.Finding]
    skipped: list[str]
    notes: list[str]
    omissions: tuple[schema.Gap, ...] = ()
    totals: tuple[Count, Count, Count, Count] | None = None
    overwrites: tuple[_Overwrite, ...] = ()
    usage: tuple[Usage, ...] = ()
    emulated: bool = False
    ranks: ranks_json.RanksDocument = msgspec.field(default_factory=ranks_json.RanksDocument)


def write_trace(trace: Trace) -> str:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "name": trace.name,
        "graphs": [{**vars(graph), "snapshot": snapshot_json.document_of(graph.snapshot)} for graph in trace.graphs],
        "events": list(map(_event_document, trace.events)),
        **snapshot_json.report_document(trace.report),
        "notes": trace.notes,
        "overwrites": [overwrite._asdict() for overwrite in trace.overwrites],
        "usage": msgspec.to_builtins(trace.usage),
        "ranks": ranks_json.document_of(trace.ranks),
        "emulated": trace.is_emulated,
        "totals": dataclasses.astuple(trace.totals),
        "summary": trace.summary().as_json(),
    }
    return json.dumps(document, separators=(",", ":"))


def _event_document(event: TracedEvent) -> list[object]:
    process, rank, device, stream, place = event.origin
    return [event.kind, event.graph, stream, event.count, process, rank, device, place and place_document(place)]


def read_trace(parsed: dict[str, Any]) -> Trace:
    with snapshot_json.reading(parsed, "watch", VERSION):
        document = msgspec.convert(parsed, _Document)
        graphs = [
            TracedGraph(**{**asdict(saved), "snapshot": snapshot_json.snapshot_from(saved.snapshot)})
            for saved in document.graphs
        ]
        for event in document.events:
            snapshot_json.entry(graphs, event.graph, "graph")
        for overwrite in document.overwrites:
            snapshot_json.entry(
                document.events, max(overwrite.written, overwrite.overwritten, overwrite.read_after), "event"
            )
            snapshot_json.entry(graphs, overwrite.reader or 0, "graph")
        for usage in reversed(document.usage):
            for index in usage.indices:
                snapshot_json.entry(graphs, abs(index), "graph")
            for use in usage.graphs:
                graphs[use.graph].snapshot.inputs = use.inputs
        gaps = snapshot_json.gaps_of(document.skipped, document.omissions)
        report = Report(map(snapshot_json.finding_of, document.findings), gaps)
        ranks = ranks_json.logs_of(document.ranks)
    if parsed["version"] == 1:
        _mark_unchecked(graphs)
    totals = Totals(*document.totals) if document.totals else Totals.of(graphs)
    return Trace(
        name=document.name,
        graphs=graphs,
        events=[_event_of(event) for event in document.events],
        report=report,
        notes=document.notes,
        totals=totals,
        overwrites=[TracedOverwrite(**asdict(overwrite)) for overwrite in document.overwrites],
        ranks=ranks,
        usage=list(document.usage),
        is_emulated=document.emulated,
    )


def _event_of(saved: _Event) -> TracedEvent:
    place = snapshot_json.place_of(saved.place) if saved.place else None
    origin = Origin(saved.process, saved.rank, saved.device, saved.stream, place)
    return TracedEvent(saved.kind, saved.graph, origin, saved.count)


def _mark_unchecked(graphs: list[TracedGraph]) -> None:
    """Add the `unchecked-graph` gap to torch.compile's graphs. Version 1 recorded it only in the status text."""
    gap = Gap("torch.compile checks the inputs of its own graphs, so no rule ran on them.", "unchecked-graph")
    for graph in graphs:
        if graph.status.startswith("torch.compile") and graph.snapshot.report is not None:
            graph.snapshot.report.gaps.append(gap)
