"""Show a watch's events as lanes of marks, with a line from each overwritten value's write to its read."""

from typing import Any

from ..model import wording
from ..model.trace import REPLAY, Trace
from ..model.usage import StepUsage

# With more graphs than this, a family shares a lane.
_MOST_LANES, _MOST_PARTS = 10, 200
_EAGER = "eager code"


def timeline(trace: Trace) -> dict[str, Any]:
    """Return the timeline's lanes, marks and faults. A fault names three marks: write, overwrite and read."""
    families = [members for pool in trace.families().values() for members in pool]
    groups = families if len(trace.graphs) > _MOST_LANES else [[index] for index in range(len(trace.graphs))]
    used = {event.graph for event in trace.events}
    groups = [members for members in groups if used.intersection(members)]
    lane_of: dict[int | None, int] = {index: lane for lane, members in enumerate(groups) for index in members}
    lanes = [_lane(trace, members) for members in groups]
    overwrites = trace.overwrites if any(finding.rule == "pool-overwrite" for finding in trace.report) else []
    if any(overwrite.reader not in lane_of for overwrite in overwrites):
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
        for overwrite in overwrites:
            if overwrite.read_after != at:
                continue
            # If a graph reads the value, the read is its next replay, unless that was refused.
            following = [(later.kind, later.graph) for later in trace.events[at + 1 : at + 2]]
            reads[overwrite] = None if following == [(REPLAY, overwrite.reader)] else len(marks)
            if reads[overwrite] is not None:
                lane = lane_of.get(overwrite.reader, len(lanes) - 1)
                marks.append(_mark("read", lane, overwrite.reader, overwrite.about.replace("`", "")))
    faults = [
        {
            "about": overwrite.about.replace("`", ""),
            "marks": [
                mark_of[overwrite.written],
                mark_of[overwrite.overwritten],
                reads[overwrite] or mark_of[overwrite.read_after + 1],
            ],
        }
        for overwrite in overwrites
    ]
    return {"lanes": lanes, "marks": marks, "faults": faults}


def step_timeline(trace: Trace, step: StepUsage) -> dict[str, Any]:
    """Return one steady step, with a lane for each graph or family and for each line of eager work."""
    parts = step.parts[:_MOST_PARTS]
    graphs = list(dict.fromkeys(part.graph for part in parts if part.graph is not None))
    groups: dict[int, list[int]] = {}
    for index in graphs:
        groups.setdefault(trace.graphs[index].family if len(graphs) > _MOST_LANES else index, []).append(index)
    lane_of = {index: lane for lane, members in enumerate(groups.values()) for index in members}
    busiest = {line.where for line in step.lines[:_MOST_LANES]}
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
    lanes = [_lane(trace, members) for members in groups.values()]
    lanes += [{"name": line, "graph": None, "tone": "plain"} for line in lines]
    return {"lanes": lanes, "marks": marks, "faults": [], "from_start": True}


def _mark(kind: str, lane: int, graph: int | None, about: str, count: int = 1) -> dict[str, Any]:
    return {"kind": kind, "lane": lane, "graph": graph, "about": about, "count": count}


def _lane(trace: Trace, members: list[int]) -> dict[str, Any]:
    snapshots = [trace.graphs[index].snapshot for index in members]
    severities = {fault.severity for snapshot in snapshots if snapshot.report for fault in snapshot.report.faults}
    name = snapshots[0].name + (f" and {len(members) - 1:,} more" if members[1:] else "")
    return {"name": name, "graph": members[0], "tone": min(severities, default="plain")}
