"""Show a job's ranks as lanes of launches, aligned at the first mismatch. Ranks that agree share a lane."""

import itertools
from typing import Any, NamedTuple

from ..analysis.rank_order import World, worlds
from ..model import wording
from ..model.collectives import RankLaunch, RankLog, ranks_text
from ..model.trace import Trace

_MOST_WORLDS, _MOST_LANES = 4, 16
# A lane shows this many cells before and after the mismatch.
_BEFORE, _AFTER = 6, 2


class _Cell(NamedTuple):
    """A run of `times` identical launches. `graph` is an index into the trace's graphs."""

    how: str
    label: str
    about: str
    graph: int | None = None
    times: int = 1


def rank_lanes(trace: Trace) -> list[dict[str, Any]]:
    """Return the lanes of each set of ranks that were started together, those with a mismatch first."""
    graphs = {
        (graph.snapshot.name, rank): at for at, graph in enumerate(trace.graphs) for rank in graph.ranks or [None]
    }
    shows_parting = any(finding.rule == "rank-mismatch" for finding in trace.report)
    found = [_lanes(world, graphs, shows_parting) for world in worlds(trace.ranks) if world]
    return sorted(found, key=lambda lanes: not lanes["parts"])[:_MOST_WORLDS]


def compared_pairs(trace: Trace) -> list[list[int]]:
    return [lanes["pair"] for lanes in rank_lanes(trace) if lanes["pair"]]


def _lanes(world: World, graphs: dict[tuple[str, int | None], int], shows_parting: bool) -> dict[str, Any]:
    parting = world.first_mismatch() if shows_parting else None
    parts_at = parting.launch_of_rank if parting else {}
    lanes: dict[tuple[tuple[_Cell, ...], ...], list[int]] = {}
    for rank, log in world.logs.items():
        launches, at = list(log.launches), parts_at.get(rank, len(log.launches))
        before = _cells(log, launches[:at][::-1], graphs, _BEFORE)[::-1]
        there = _cells(log, launches[at : at + 1], graphs, 1) or (_Cell("left", "leaves", "It launches no more."),)
        after = _cells(log, launches[at + 1 :], graphs, _AFTER)
        lanes.setdefault((before, there if rank in parts_at else (), after), []).append(rank)
    # Put the minority ranks first.
    ordered = sorted(lanes.items(), key=lambda lane: (not lane[0][1], len(lane[1]) if parting else 0))
    usual_first = sorted(lanes, key=lambda key: -len(lanes[key]))
    pair = [*dict.fromkeys(cell.graph for _, there, _ in usual_first for cell in there if cell.graph is not None)]
    return {
        "title": wording.count(world.size, "rank"),
        "parts": bool(parts_at),
        "pair": pair[:2] if pair[1:] else None,
        "lanes": [
            {"name": ranks_text(ranks), "columns": [[cell._asdict() for cell in column] for column in columns]}
            for columns, ranks in ordered[:_MOST_LANES]
        ],
        "more_lanes": len(ordered[_MOST_LANES:]),
    }


def _cells(
    log: RankLog, launches: list[RankLaunch], graphs: dict[tuple[str, int | None], int], most: int
) -> tuple[_Cell, ...]:
    cells = []
    for launch, run in itertools.islice(itertools.groupby(launches), most):
        what = wording.listed([*dict.fromkeys(call.collective.brief for call in launch.calls)])
        about = f"{launch.how}: {what}" + (f", at {launch.place.short}" if launch.place else "")
        graph = graphs.get((launch.graph or "", log.rank), graphs.get((launch.graph or "", None)))
        cells.append(_Cell(launch.how, launch.graph or launch.calls[0].collective.kind, about, graph, len(list(run))))
    return tuple(cells)
