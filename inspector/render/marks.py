"""What the debugger lays over a picture: which nodes have run, and how long each takes."""

from dataclasses import dataclass, field
from typing import Any

from ..analysis.view import Picture
from ..model import wording
from . import labels


@dataclass
class Marks:
    """What stepping and profiling add to the picture."""

    done: set[int] = field(default_factory=set)
    next: int | None = None
    microseconds: dict[int, float] = field(default_factory=dict)
    critical: set[int] = field(default_factory=set)

    def on(self, picture: Picture) -> dict[str, dict[str, Any]]:
        """For each box, its classes, and its heat and time. A fold sums what is inside it."""
        inside: dict[int, list[int]] = {}
        for node, box in picture.box_of.items() if self.done or self.microseconds else ():
            inside.setdefault(box, []).append(node)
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
                {"heat": times[box] / hottest, "time": wording.duration(times[box] / 1e6)} if self.microseconds else {}
            )
            marks[labels.item_id(picture.boxes[box].item)] = {
                "classes": [key for key in states if states[key]],
                **timing,
            }
        return marks
