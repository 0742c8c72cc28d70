"""The result of profiling: times by node, name and line, the critical path, and a trace."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from ..analysis.critical_path import schedule
from ..model import wording
from ..model.formats.files import write_atomically
from ..model.nodes import attribute
from ..model.snapshot import EMULATED, Snapshot
from ..variables.checkpoints.saved import Restoration

Times = dict[int, float]


@dataclass
class Profile:
    """The result of Profile, as medians in microseconds. A child graph's own node is 0, so nothing counts twice."""

    snapshot: Snapshot
    node_us: Times
    is_rough: bool
    replay_us: float
    eager_us: float | None
    restoration: Restoration = field(default_factory=Restoration)

    def __post_init__(self) -> None:
        self._starts, self.critical_path = schedule(self.snapshot, self.node_us)

    @property
    def not_restored(self) -> list[str]:
        return list(self.restoration.left)

    @property
    def speedup(self) -> float | None:
        return self.eager_us and self.eager_us / self.replay_us

    def by(self, key: str) -> list[tuple[object, int, float]]:
        """Return the count and total time for each `name`, `line`, `module`, `phase` or `label`, slowest first.

        A node counts for its innermost module, and for each of the labels around it.
        """
        groups: dict[object, list[float]] = {}
        for number, node in enumerate(self.snapshot.nodes):
            is_label = key in ("label", "labels")
            values = dict.fromkeys(node.get("labels") or [None]) if is_label else [attribute(node, key)]
            for value in values:
                groups.setdefault(value, []).append(self.node_us[number])
        return sorted(((value, len(times), sum(times)) for value, times in groups.items()), key=lambda row: -row[2])

    @property
    def caveat(self) -> str:
        if self.snapshot.device == EMULATED:
            return "This is the emulated device, so the times mean nothing."
        rough = "Node times are rough: they come from events, which add several microseconds. CUPTI gives exact ones."
        return rough if self.is_rough else "Node times are from CUPTI."

    def trace(self) -> str:
        """Return a Perfetto trace, in which each node starts as early as it can, on the first free row."""
        row_ends: list[float] = []
        events = []
        for number in sorted(self.node_us, key=self._starts.__getitem__):
            node, start, duration = self.snapshot.nodes[number], self._starts[number], self.node_us[number]
            row = next((row for row, end in enumerate(row_ends) if end <= start + 1e-6), len(row_ends))
            row_ends[row : row + 1] = [start + duration]
            place = {"ph": "X", "pid": 1, "tid": row + 1, "ts": start, "dur": duration}
            events.append(
                {"name": node["name"], "cat": node["kind"], **place, "args": {"node": number, "line": node["line"]}}
            )
        title = {"name": f"{self.snapshot.name} on {self.snapshot.device}. {self.caveat}"}
        return json.dumps({"traceEvents": [{"ph": "M", "pid": 1, "name": "process_name", "args": title}, *events]})

    def save(self, path: str | os.PathLike[str]) -> None:
        write_atomically(Path(os.path.expanduser(path)), self.trace())

    def __repr__(self) -> str:
        def shown(microseconds: float) -> str:
            return wording.duration(microseconds / 1e6)

        eager = f", {self.speedup:.1f} times as fast as the eager cell" if self.speedup else ""
        slowest = ", ".join(f"{name} {shown(total)}" for name, _, total in self.by("name")[:3])
        length = shown(sum(self.node_us[number] for number in self.critical_path))
        path = f"{wording.count(len(self.critical_path), 'node')}, {length}"
        summary = (
            f"A replay takes {shown(self.replay_us)}{eager}. Most time: {slowest}. Critical path: {path}. {self.caveat}"
        )
        return f"{summary} {self.restoration.exceptions}".strip()
