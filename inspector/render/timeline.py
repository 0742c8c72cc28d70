"""A watch's events as lanes of marks, in order, with the course of each overwritten value across them."""

from typing import Any

from ..model import wording
from ..model.trace import REPLAY, Trace
from ..model.usage import Step

# With more graphs than this, a family shares a lane.
_MOST_LANES, _MOST_PARTS = 10, 200
_EAGER = "eager code"


def timeline(trace: Trace) -> dict[str, Any]:
    """A mark names its lane by index, and a fault its three marks: the write, the overwrite and the read."""
    families = [members for each in trace.families().values() for members in each]
    groups = families if len(trace.graphs) > _MOST_LANES else [[index] for index in range(len(trace.graphs))]
    used = {event.graph for event in trace.events}
    groups = [members for members in groups if used.intersection(members)]
    lane_of: dict[int | None, int] = {index: lane for lane, members in enumerate(groups) for index in members}
    lanes = [_lane(trace, members) for members in groups]
    overwrites = trace.overwrites if any(each.rule == "pool-overwrite" for each in trace.report) else []
    if any(each.reader not in lane_of for each in overwrites):
        lanes.append({"name": _EAGER, "graph": None, "tone": "plain"})
    streams = list(dict.fromkeys(event.stream for event in trace.events if event.stream is not None))
    marks: list[dict[str, Any]] = []
    mark_of, reads = {}, {}
    for at, event in enumerate(trace.events):
        stream = "" if event.stream is None else f" on stream {1 + streams.index(event.stream)}"
        place = f", at {event.origin.place.short}" if event.origin.place else ""
        about = f"{wording.count(event.count, event.kind)} of {trace.graphs[event.graph].snapshot.name}{stream}{place}"
        mark_of[at] = len(marks)
        marks.append(_mark(event.kind, lane_of[event.graph], event.graph, about, event.count))
        for each in (each for each in overwrites if each.read_after == at):
            # A graph's read is its next replay, unless that was refused.
            following = [(later.kind, later.graph) for later in trace.events[at + 1 : at + 2]]
            reads[each] = None if following == [(REPLAY, each.reader)] else len(marks)
            if reads[each] is not None:
                lane = lane_of.get(each.reader, len(lanes) - 1)
                marks.append(_mark("read", lane, each.reader, each.about.replace("`", "")))
    faults = [
        {
            "about": each.about.replace("`", ""),
            "marks": [mark_of[each.written], mark_of[each.overwritten], reads[each] or mark_of[each.read_after + 1]],
        }
        for each in overwrites
    ]
    return {"lanes": lanes, "marks": marks, "faults": faults}


def step_timeline(trace: Trace, step: Step) -> dict[str, Any]:
    """One steady step: a lane for each graph or family, and under those one for each line that works outside them."""
    parts = step.parts[:_MOST_PARTS]
    graphs = list(dict.fromkeys(each.graph for each in parts if each.graph is not None))
    groups: dict[int, list[int]] = {}
    for index in graphs:
        groups.setdefault(trace.graphs[index].family if len(graphs) > _MOST_LANES else index, []).append(index)
    lane_of = {index: lane for lane, members in enumerate(groups.values()) for index in members}
    busiest = {each.where for each in step.lines[:_MOST_LANES]}
    lines: dict[str, int] = {}
    marks = []
    for part in parts:
        if part.graph is not None:
            about = (
                f"replay of {trace.graphs[part.graph].snapshot.name}{f', at {part.place.short}' if part.place else ''}"
            )
            marks.append(
                _mark(REPLAY, lane_of[part.graph], part.graph, about)
                | {"words": wording.count(part.launches, "launch")}
            )
        for work in part.then:
            lane = lines.setdefault(work.where if work.where in busiest else "other lines", len(groups) + len(lines))
            for kind, noun in (("kernels", "kernel"), ("copies", "copy"), ("waits", "wait")):
                if count := getattr(work, kind):
                    words = wording.count(count, noun)
                    marks.append(_mark(kind, lane, None, f"{words} at {work.where}") | {"words": words})
    lanes = [
        *(_lane(trace, each) for each in groups.values()),
        *({"name": each, "graph": None, "tone": "plain"} for each in lines),
    ]
    return {"lanes": lanes, "marks": marks, "faults": [], "from_start": True}


def _mark(kind: str, lane: int, graph: int | None, about: str, count: int = 1) -> dict[str, Any]:
    return {"kind": kind, "lane": lane, "graph": graph, "about": about, "count": count}


def _lane(trace: Trace, members: list[int]) -> dict[str, Any]:
    snapshots = [trace.graphs[each].snapshot for each in members]
    severities = {fault.severity for each in snapshots if each.report for fault in each.report.faults}
    name = snapshots[0].name + (f" and {len(members) - 1:,} more" if members[1:] else "")
    return {"name": name, "graph": members[0], "tone": min(severities, default="plain")}
