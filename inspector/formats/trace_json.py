"""The format of a saved watch. docs/files.md describes it."""

import dataclasses
import json
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from ..model.findings import Report
from ..model.trace import Event, Trace, TracedGraph
from . import snapshot_json
from . import snapshot_schema as schema
from .snapshot_schema import Count

FORMAT = "cudagraph-inspector watch"
VERSION = 1


class _Graph(Struct):
    snapshot: dict[str, Any]
    pool: str
    family: Count
    site: str
    held_bytes: Count
    replays: Count
    status: str


class _Document(Struct):
    name: str
    graphs: list[_Graph]
    events: list[tuple[Literal["capture", "replay", "reset"], Count, Count | None, Count]]
    findings: list[schema.Finding]
    skipped: list[str]
    notes: list[str]


def write_trace(trace: Trace) -> str:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "name": trace.name,
        "graphs": [{**vars(each), "snapshot": snapshot_json.document_of(each.snapshot)} for each in trace.graphs],
        "events": [dataclasses.astuple(each) for each in trace.events],
        "findings": [dataclasses.asdict(each) for each in trace.report],
        "skipped": trace.report.skipped,
        "notes": trace.notes,
    }
    return json.dumps(document, separators=(",", ":"))


def read_trace(parsed: dict[str, Any]) -> Trace:
    with snapshot_json.reading(parsed, "watch", VERSION):
        document = msgspec.convert(parsed, _Document)
        graphs = [
            TracedGraph(**{**asdict(each), "snapshot": snapshot_json.snapshot_from(each.snapshot)})
            for each in document.graphs
        ]
        for _, index, _, _ in document.events:
            snapshot_json.entry(graphs, index, "graph")
        report = Report(map(snapshot_json.finding_of, document.findings), document.skipped)
    return Trace(document.name, graphs, [Event(*each) for each in document.events], report, document.notes)
