"""Finds the step that a run repeats, from the order of its replays, and what is typical of one."""

import collections
import itertools
import operator
import statistics
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from ..model.location import Location
from ..model.steps import Line, Stretch, UnchangedCopy
from ..model.usage import EagerWork, Step, StepPart, StepTimes

_REGULAR, _MOST_TRIED = 0.9, 8


class Steady(NamedTuple):
    """`stretches` are those of `step.parts`. `unchanged` are the copies that changed nothing in most steps."""

    step: Step
    stretches: list[Stretch]
    unchanged: list[UnchangedCopy]


def steady_step(stretches: list[Stretch], indices: Mapping[int, int], launches: Sequence[int]) -> Steady | None:
    """From the longest run of stretches with no capture or warm-up. `indices` gives each graph's in `launches`."""
    runs = [list(run) for is_setup, run in itertools.groupby(stretches, lambda each: each.is_setup) if not is_setup]
    run = max(reversed(runs), key=len, default=[])
    # The last stretch has no end, and holds whatever the program did after its loop.
    closed = run[:-1] if run and run[-1] is stretches[-1] else run
    if not closed or not (period := _period(run, closed)) or len(closed) < period:
        return None
    steps = [closed[at : at + period] for at in range(0, len(closed) - period + 1, period)]

    def launches_of(stretch: Stretch) -> int:
        return launches[indices[stretch.graph]] if stretch.graph is not None and stretch.graph in indices else 0

    totals = [_added(step) for step in steps]
    lines = _typical(totals)
    in_graphs = statistics.median_low(sum(map(launches_of, step)) for step in steps)
    # The latest of those that are most like the typical one.
    example = max(
        reversed(range(len(steps))),
        key=lambda at: (totals[at] == lines, sum(map(launches_of, steps[at])) == in_graphs),
    )
    parts = [
        StepPart(
            None if each.graph is None else indices.get(each.graph), each.place, launches_of(each), _work(each.lines)
        )
        for each in steps[example]
    ]
    busiest = sorted(_work(lines), key=lambda each: -each.total)
    replays = sum(each.graph is not None for each in steps[example])
    step = Step(len(run) // period, replays, in_graphs, busiest, parts, _times(closed, period))
    copies = collections.Counter(copy for step in steps for copy in {c for each in step for c in each.unchanged})
    return Steady(step, steps[example], [copy for copy, count in copies.items() if 2 * count > len(steps)])


def _period(run: list[Stretch], closed: list[Stretch]) -> int | None:
    """The replays in one step. No graph comes twice in a step, unless the whole order repeats."""
    graphs: list[Hashable] = [each.place if each.graph is None else each.graph for each in run]
    seen_at: dict[Hashable, int] = {}
    distances: collections.Counter[int] = collections.Counter()
    for at, graph in enumerate(graphs):
        if graph in seen_at:
            distances[at - seen_at[graph]] += 1
        seen_at[graph] = at
    if not distances:
        return None
    common = [distance for distance, _ in distances.most_common(_MOST_TRIED)]
    period = next((each for each in sorted(common) if _likeness(graphs, each) >= _REGULAR), common[0])
    # Graphs that take turns at one place amid the same eager work, as those of several batch sizes do, are a step each.
    work = [(each.place, frozenset(each.lines)) for each in closed]
    is_alike = all(each.lines for each in closed) and _likeness(work, 1) >= _REGULAR
    return 1 if is_alike and (_likeness(work, 1) == 1 or period < 1 / (1 - _REGULAR)) else period


def _likeness(items: Sequence[Hashable], shift: int) -> float:
    return sum(map(operator.eq, items, items[shift:])) / max(len(items) - shift, 1)


def _added(step: list[Stretch]) -> dict[Line, list[int]]:
    if len(step) == 1:
        return step[0].lines
    totals: dict[Line, list[int]] = {}
    for line, counts in (item for each in step for item in each.lines.items()):
        totals[line] = list(map(operator.add, totals.get(line, (0, 0, 0)), counts))
    return totals


def _typical(totals: list[dict[Line, list[int]]]) -> dict[Line, list[int]]:
    """Medians, so that an evaluation or a log line now and then does not count."""
    often = [line for line, count in collections.Counter(itertools.chain(*totals)).items() if 2 * count >= len(totals)]
    medians = {
        line: [statistics.median_low(each) for each in zip(*(t.get(line, (0, 0, 0)) for t in totals), strict=True)]
        for line in often
    }
    return {line: counts for line, counts in medians.items() if any(counts)}


def _work(lines: dict[Line, list[int]]) -> list[EagerWork]:
    return [EagerWork(line and Location(*line), *map(int, counts)) for line, counts in list(lines.items())]


def _times(stretches: list[Stretch], period: int) -> StepTimes | None:
    runs = (
        [e.seconds for e in run]
        for is_timed, run in itertools.groupby(stretches, lambda e: bool(e.seconds))
        if is_timed
    )
    timed = [each for run in runs for each in run[: len(run) // period * period] if each]
    if not (steps := len(timed) // period):
        return None
    in_graphs, between = (sum(each) / steps for each in zip(*timed, strict=True))
    return StepTimes(steps, in_graphs, between)
