"""Computes when each node would start if only its dependencies delayed it, and the critical path."""

from typing import NamedTuple

from ..model.snapshot import Snapshot
from .ordering import launch_order
from .siblings import siblings


class Schedule(NamedTuple):
    """The earliest start time of each node, and the chain of nodes that takes longest."""

    starts: dict[int, float]
    critical_path: list[int]


def schedule(snapshot: Snapshot, durations: dict[int, float]) -> Schedule:
    """Schedule the nodes. A container node lasts as long as its contents, and their critical path follows it."""
    starts: dict[int, float] = {}
    spans: dict[int | None, float] = {}
    paths: dict[int | None, list[int]] = {}
    # Reversing gives the innermost level first, because a container node is listed before its contents.
    for parent, level in reversed(siblings(snapshot, launch_order(snapshot)).items()):
        ends: dict[int, float] = {}
        waits_for: dict[int, int | None] = {}
        for number in level:
            waits_for[number] = latest = max(snapshot.graph.predecessors(number), key=ends.__getitem__, default=None)
            starts[number] = 0.0 if latest is None else ends[latest]
            ends[number] = starts[number] + spans.get(number, durations[number])
        last: int | None = max(reversed(ends), key=ends.__getitem__)
        spans[parent] = max(ends.values())
        backwards: list[int] = []
        while last is not None:
            backwards += [*reversed(paths.get(last, [])), last]
            last = waits_for[last]
        paths[parent] = backwards[::-1]
    for number, node in enumerate(snapshot.nodes):
        starts[number] += 0.0 if node["parent"] is None else starts[node["parent"]]
    return Schedule(starts, paths.get(None, []))
