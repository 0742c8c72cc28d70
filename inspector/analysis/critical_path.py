"""When each node would run if nothing but its dependencies held it back, and the chain that decides the total."""

from typing import NamedTuple

from ..model.snapshot import Snapshot
from .ordering import launch_order
from .siblings import siblings


class Schedule(NamedTuple):
    """When each node can start at the earliest, and the chain of nodes that takes longest."""

    starts: dict[int, float]
    critical_path: list[int]


def schedule(snapshot: Snapshot, durations: dict[int, float]) -> Schedule:
    """A holder lasts as long as what it holds, and on the path it is followed by the critical nodes inside it."""
    starts: dict[int, float] = {}
    spans: dict[int | None, float] = {}
    paths: dict[int | None, list[int]] = {}
    # Innermost first: a holder comes before its contents.
    for holder, level in reversed(siblings(snapshot, launch_order(snapshot)).items()):
        ends: dict[int, float] = {}
        waits_for: dict[int, int | None] = {}
        for number in level:
            waits_for[number] = latest = max(snapshot.graph.predecessors(number), key=ends.__getitem__, default=None)
            starts[number] = 0.0 if latest is None else ends[latest]
            ends[number] = starts[number] + spans.get(number, durations[number])
        last: int | None = max(reversed(ends), key=ends.__getitem__)
        spans[holder], backwards = max(ends.values()), []
        while last is not None:
            backwards += [*reversed(paths.get(last, [])), last]
            last = waits_for[last]
        paths[holder] = backwards[::-1]
    for number, node in enumerate(snapshot.nodes):
        starts[number] += 0.0 if node["parent"] is None else starts[node["parent"]]
    return Schedule(starts, paths.get(None, []))
