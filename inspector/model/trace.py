"""What a watch saw, as plain data: its graphs, their captures and replays in order, and the findings."""

import os
from dataclasses import dataclass, field, replace

from .findings import Report
from .snapshot import Snapshot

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


@dataclass
class Event:
    """`count` alike in a row. `graph` is an index into the trace's graphs."""

    kind: str
    graph: int
    stream: int | None
    count: int = 1


@dataclass(repr=False)
class Trace:
    """What a watch saw. The dumps of one file are a trace too, with no pools and no events."""

    name: str = "watch"
    graphs: list[TracedGraph] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    report: Report = field(default_factory=Report)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_dumps(cls, name: str, dumps: list[Snapshot]) -> "Trace":
        graphs = [TracedGraph(each, "", family, "", 0, 0, "") for family, each in enumerate(dumps)]
        for each in dumps:
            each.report = each.validate()
        findings = (replace(f, message=f"In {each.name}: {f.message}") for each in dumps for f in each.report or ())
        skipped = dict.fromkeys(limit for each in dumps if each.report is not None for limit in each.report.skipped)
        notes = [f"In {each.name}: {note}" for each in dumps for note in each.notes]
        return cls(name, graphs, [], Report(findings, list(skipped)), notes)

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
