"""Finds the step that a run repeats, from the order of its replays, and the typical work of one step."""

import collections
import itertools
import operator
import statistics
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ..model.location import Location
from ..model.steps import KERNEL, Line, ReplayInterval, UnchangedCopy
from ..model.usage import EagerCounts, StepPart, StepTimes, StepUsage

# A sequence is periodic if this share of its items match the usual one at their position.
_REGULAR = 0.8
_MOST_TRIED = 8
_FEWEST_STEPS = 3
# Occasional eager kernels belong to the step if they are this share of all launches, or recur within this many steps.
_NOTABLE, _SOON = 0.05, 8
T = TypeVar("T", bound=Hashable)


class SteadyStep(NamedTuple):
    """A run's typical step.

    `stretches` match `step.parts`, and `unchanged` has the copies that mostly change nothing.
    """

    step: StepUsage
    stretches: list[ReplayInterval]
    unchanged: list[UnchangedCopy]


def steady_step(
    stretches: list[ReplayInterval], indices: Mapping[int, int], launches: Sequence[int]
) -> SteadyStep | None:
    """Return the typical step of the longest run of stretches with no capture or warm-up, or None if none repeats.

    `indices` maps a graph's number to its index in `launches`, which has each graph's launch count.
    """
    runs = [
        list(run) for is_setup, run in itertools.groupby(stretches, lambda stretch: stretch.is_setup) if not is_setup
    ]
    run = max(reversed(runs), key=len, default=[])
    # The last stretch is still open, and holds whatever the program did after its loop.
    closed = run[:-1] if run and run[-1] is stretches[-1] else run

    def launches_of(stretch: ReplayInterval) -> int:
        return launches[indices[stretch.graph]] if stretch.graph is not None and stretch.graph in indices else 0

    if not (period := _period(run, closed, sum(map(launches_of, closed)))):
        return None
    steps = [closed[at : at + period] for at in range(0, len(closed) - period + 1, period)]
    totals = [_added(step) for step in steps]
    lines = _typical(totals)
    in_graphs = statistics.median_low(sum(map(launches_of, step)) for step in steps)
    # The example is the latest of the steps that are closest to the typical one.
    example = max(
        reversed(range(len(steps))),
        key=lambda at: (totals[at] == lines, sum(map(launches_of, steps[at])) == in_graphs),
    )
    parts = [
        StepPart(
            None if stretch.graph is None else indices.get(stretch.graph),
            stretch.place,
            launches_of(stretch),
            _work(stretch.lines),
        )
        for stretch in steps[example]
    ]
    busiest = sorted(_work(lines), key=lambda work: -work.total)
    replays = sum(stretch.graph is not None for stretch in steps[example])
    step = StepUsage(len(run) // period, replays, in_graphs, busiest, parts, _times(closed, period))
    copies = collections.Counter(copy for step in steps for copy in {c for stretch in step for c in stretch.unchanged})
    return SteadyStep(step, steps[example], [copy for copy, count in copies.items() if 2 * count > len(steps)])


def _period(run: list[ReplayInterval], closed: list[ReplayInterval], in_graphs: int) -> int | None:
    """Return the number of stretches in one step: the period of the replays and the eager work together."""
    graphs: list[Hashable] = [stretch.place if stretch.graph is None else stretch.graph for stretch in run]
    work: list[Hashable] = [(stretch.place, frozenset(stretch.lines)) if stretch.lines else None for stretch in closed]
    kernels = [sum(counts[KERNEL] for counts in stretch.lines.values()) for stretch in closed]
    if 2 * len(set(graphs)) > len(run):
        return None
    sequences = (graphs, work, kernels, list(zip(graphs, work, kernels, strict=False)))
    periods = sorted({1, *(distance for sequence in sequences for distance in _common_distances(sequence))})
    best = None
    best_left_out = 0
    is_best_by_graphs = False
    for period in periods:
        if len(run) < _FEWEST_STEPS * period:
            break
        is_by_graphs = _usual(graphs, period)[1] >= _REGULAR
        usual_work, likeness = _usual(work, period)
        # Graphs that alternate amid the same eager work, as those of several batch sizes do, are one step each.
        if not is_by_graphs and (likeness < _REGULAR or not any(usual_work)):
            continue
        usual_kernels = itertools.cycle(_usual(kernels, period)[0])
        left_out = sum(abs(count - usual) for count, usual in zip(kernels, usual_kernels, strict=False))
        matters = best and (period <= _SOON * best or best_left_out >= _NOTABLE * (in_graphs + sum(kernels)))
        if best is None or (2 * left_out < best_left_out and (matters or not is_best_by_graphs)):
            best, best_left_out, is_best_by_graphs = period, left_out, is_by_graphs
    return best


def _common_distances(items: Sequence[Hashable]) -> list[int]:
    """Return the commonest distances from an item to the next equal one."""
    seen_at: dict[Hashable, int] = {}
    distances: collections.Counter[int] = collections.Counter()
    for at, item in enumerate(items):
        if item in seen_at:
            distances[at - seen_at[item]] += 1
        seen_at[item] = at
    return [distance for distance, _ in distances.most_common(_MOST_TRIED)]


def _usual(items: Sequence[T], period: int) -> tuple[list[T], float]:
    """Return the commonest item at each position in the period, and the share of the other items that equal it."""
    commonest = [collections.Counter(items[at::period]).most_common(1)[0] for at in range(period)]
    return [item for item, _ in commonest], sum(count - 1 for _, count in commonest) / (len(items) - period)


def _added(step: list[ReplayInterval]) -> dict[Line, list[int]]:
    """Return the eager work of a step's stretches, summed by source line."""
    if len(step) == 1:
        return step[0].lines
    totals: dict[Line, list[int]] = {}
    for stretch in step:
        for line, counts in stretch.lines.items():
            totals[line] = list(map(operator.add, totals.get(line, (0, 0, 0)), counts))
    return totals


def _typical(totals: list[dict[Line, list[int]]]) -> dict[Line, list[int]]:
    """Return each line's median counts, so that an occasional evaluation or log line does not count."""
    often = [line for line, count in collections.Counter(itertools.chain(*totals)).items() if 2 * count >= len(totals)]
    medians = {
        line: [
            statistics.median_low(column)
            for column in zip(*(total.get(line, (0, 0, 0)) for total in totals), strict=True)
        ]
        for line in often
    }
    return {line: counts for line, counts in medians.items() if any(counts)}


def _work(lines: dict[Line, list[int]]) -> list[EagerCounts]:
    return [EagerCounts(line and Location(*line), *map(int, counts)) for line, counts in list(lines.items())]


def _times(stretches: list[ReplayInterval], period: int) -> StepTimes | None:
    """Return the mean seconds per step inside and between graphs, from the whole steps that were timed."""
    timed: list[tuple[float, float]] = []
    for _, group in itertools.groupby(stretches, lambda stretch: bool(stretch.seconds)):
        run = [stretch.seconds for stretch in group if stretch.seconds]
        timed += run[: len(run) // period * period]
    if not (steps := len(timed) // period):
        return None
    in_graphs, between = (sum(column) / steps for column in zip(*timed, strict=True))
    return StepTimes(steps, in_graphs, between)
