"""Implements `cgi.diff`: what changed between two graphs, and whether the driver would accept it as an update."""

import functools
import os
from typing import Any

from ..errors import OptionError
from ..model import wording
from ..model.snapshot import Snapshot
from . import prediction
from .comparison import Comparison
from .fields import IN_STRUCT, KERNEL, SIZE
from .overlay import overlay

_MOST_LINES = 40


class Diff(Comparison):
    """A comparison of two graphs as text or a picture, with the predicted result of updating one to the other."""

    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        super().__init__(before, after)
        self.update_result, self.update_node = prediction.predict_update(before, after)
        self.notes = prediction.blind_spots(before, after) + before.notes + after.notes
        if self.is_coarse:
            self.notes.append(
                "The graphs differ in so many places that the pairing is coarse: fewer nodes may have changed."
            )
        if any(IN_STRUCT in field.field for change in self.changed for field in change.fields):
            self.notes.append("A byte inside a struct argument may be padding, which differs from capture to capture.")

    @property
    def shape_changed(self) -> bool:
        """Tell whether the structure, a kernel or a launch size changed. Addresses and values never count."""
        resized = any(field.about in (KERNEL, SIZE) for change in self.changed for field in change.fields)
        return bool(self.added or self.removed or self.added_edges or self.removed_edges or resized)

    @property
    def is_empty(self) -> bool:
        """Tell whether the graphs are identical, including their addresses."""
        return not any((self.added, self.removed, self.changed, self.added_edges, self.removed_edges, self.moved))

    def summary(self) -> str:
        counts = {"added": self.added, "removed": self.removed, "changed": self.changed}
        parts = [f"{wording.count(len(nodes), 'node')} {what}" for what, nodes in counts.items() if nodes]
        edges = {"added": self.added_edges, "removed": self.removed_edges}
        parts += [f"{wording.count(len(pairs), 'edge')} {what}" for what, pairs in edges.items() if pairs]
        if self.moved:
            parts.append(f"{wording.count(len(self.moved), 'node')} with other addresses only")
        return ", ".join(parts) or "no change"

    def lines(self) -> list[str]:
        """Return one line per difference, such as `~ node 3 (scale), line 3, argument `factor`: 0.1 → 0.01`."""
        before, after = functools.partial(_mention, self.before), functools.partial(_mention, self.after)
        lines = [
            *(f"- {before(number)}" for number in self.removed),
            *(f"+ {after(number)}" for number in self.added),
            *(f"- edge from {before(source)} to {before(target)}" for source, target in self.removed_edges),
            *(f"+ edge from {after(source)} to {after(target)}" for source, target in self.added_edges),
            *(f"~ {after(change.after)}, {field}" for change in self.changed for field in change.fields),
        ]
        return list(map(wording.printable, lines))

    def verdict(self) -> str:
        """Return a sentence that says whether the driver should accept the change as an update."""
        if self.update_result == "SUCCESS":
            return "The driver should accept this as an update (SUCCESS)."
        where = "" if self.update_node is None else f" at {_mention(self.after, self.update_node)}"
        is_reordered = self.update_result == "TOPOLOGY_CHANGED" and not self.shape_changed
        why = " The branches are the same, but were launched or joined in another order." if is_reordered else ""
        return f"The driver should refuse this as an update ({self.update_result}){where}.{why}"

    @functools.cached_property
    def snapshot(self) -> Snapshot:
        """Return both graphs overlaid in one snapshot, for drawing."""
        return overlay(self, [f"Diff: {self.summary()}. {self.verdict()}", *self.notes])

    def to_svg(self) -> str:
        return self.snapshot.to_svg()

    def save(self, path: str | os.PathLike[str]) -> None:
        self.snapshot.save(path)

    def text(self, most_lines: int | None = None) -> str:
        lines = self.lines()
        rest = [f"… and {len(lines) - most_lines:,} more"] if most_lines and len(lines) > most_lines else []
        heading = f"{self.before.name} → {self.after.name}: {self.summary()}"
        return "\n".join(map(wording.printable, [heading, *lines[:most_lines], *rest, self.verdict(), *self.notes]))

    def _display_(self) -> Snapshot:
        """Return what marimo should display."""
        return self.snapshot

    def __repr__(self) -> str:
        return self.text(_MOST_LINES)


def diff(a: Any, b: Any) -> Diff:
    """Compare two snapshots or live graphs. No GPU is needed."""
    snapshots = [graph if isinstance(graph, Snapshot) else getattr(graph, "snapshot", None) for graph in (a, b)]
    first, second = snapshots
    if not (isinstance(first, Snapshot) and isinstance(second, Snapshot)):
        kinds = f"{type(a).__name__} and {type(b).__name__}"
        raise OptionError(f"cgi.diff compares snapshots or live graphs, not {kinds}: see cgi.load and cgi.adopt.")
    return Diff(first, second)


def _mention(snapshot: Snapshot, number: int) -> str:
    node = snapshot.nodes[number]
    return f"node {number} ({wording.clipped(node['name'], 40)})" + (f", line {node['line']}" if node["line"] else "")
