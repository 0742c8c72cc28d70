"""The debugger's overlays on a picture: which nodes have run, how long each takes, or how far it is from eager."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..analysis.fold import Fold, Item
from ..analysis.scopes import Grouping
from ..analysis.view import Picture
from ..model import wording
from ..model.nodes import BACKWARD
from . import labels

# The colour deepens over this many powers of ten, up to a difference as large as the values.
_DECADES = 6


@dataclass
class Marks:
    """The overlay that stepping, profiling and Verify add to the picture."""

    done: set[int] = field(default_factory=set)
    next: int | None = None
    microseconds: dict[int, float] = field(default_factory=dict)
    critical: set[int] = field(default_factory=set)
    # Verify gives the distance from eager of each node's and each module's output.
    node_distances: dict[int, float] = field(default_factory=dict)
    module_distances: dict[str, float] = field(default_factory=dict)

    @property
    def has_notes(self) -> bool:
        return bool(self.microseconds or self.node_distances)

    def on(self, picture: Picture) -> dict[str, dict[str, Any]]:
        """Return each box's classes, heat and note. A fold's time is the sum of its nodes' times."""
        if not (self.done or self.has_notes):
            return {}
        inside: dict[int, list[int]] = {}
        for node, box in picture.box_of.items():
            inside.setdefault(box, []).append(node)
        if self.node_distances:
            return {
                labels.item_id(picture.boxes[box].item): self._distance(picture.boxes[box].item, nodes)
                for box, nodes in inside.items()
            }
        times = {box: sum(self.microseconds.get(node, 0) for node in nodes) for box, nodes in inside.items()}
        hottest, marks = max(times.values(), default=0) or 1, {}
        for box, nodes in inside.items():
            states = {
                "done": self.done.issuperset(nodes),
                "next": self.next in nodes,
                "critical": not self.critical.isdisjoint(nodes),
                "timed": bool(self.microseconds),
            }
            timing = (
                {"heat": times[box] / hottest, "note": wording.duration(times[box] / 1e6)} if self.microseconds else {}
            )
            marks[labels.item_id(picture.boxes[box].item)] = {
                "classes": [key for key in states if states[key]],
                **timing,
            }
        return marks

    def _distance(self, item: Item, nodes: list[int]) -> dict[str, Any]:
        """Return a box's mark for its distance from eager. A fold uses its module's output, or its last node's."""
        distance = self.node_distances.get(max(self.node_distances.keys() & nodes, default=-1))
        if isinstance(item, Fold) and item.module and not any(scope.name == BACKWARD for scope in _scopes_around(item)):
            distance = self.module_distances.get(item.module, distance)
        if not distance:
            return {} if distance is None else {"classes": ["equal"], "note": "= eager"}
        heat = min(max(1 + math.log10(distance) / _DECADES, 0), 1)
        if math.isinf(distance):
            note = "Δ NaN/Inf"
        elif 0.01 <= distance < 100:
            note = f"Δ {distance:.0%}"
        else:
            note = f"Δ {distance:.0e}"
        return {"classes": ["apart"], "heat": heat, "note": note}


def _scopes_around(fold: Fold | None) -> Iterator[Grouping]:
    while fold:
        yield from fold.scopes
        fold = fold.parent
