"""Finds the step that a run repeats, from the order of its replays, and what is typical of one."""

import collections
import itertools
import operator
import statistics
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ..model.location import Location
from ..model.steps import KERNEL, Line, Stretch, UnchangedCopy
from ..model.usage import EagerWork, Step, StepPart, StepTimes

_REGULAR, _MOST_TRIED, _FEWEST_STEPS = 0.8, 8, 3
# Eager kernels that come only every so often belong to the step if they are this share of it, or come this soon.
_NOTABLE, _SOON = 0.05, 8
T = TypeVar("T", bound=Hashable)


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

    def launches_of(stretch: Stretch) -> int:
        return launches[indices[stretch.graph]] if stretch.graph is not None and stretch.graph in indices else 0

    if not (period := _period(run, closed, sum(map(launches_of, closed)))):
        return None
    steps = [closed[at : at + period] for at in range(0, len(closed) - period + 1, period)]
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


def _period(run: list[Stretch], closed: list[Stretch], in_graphs: int) -> int | None:
    """The replays in one step: the period of the whole sequence, of replays and of eager work alike."""
    graphs: list[Hashable] = [each.place if each.graph is None else each.graph for each in run]
    work: list[Hashable] = [(each.place, frozenset(each.lines)) if each.lines else None for each in closed]
    kernels = [sum(counts[KERNEL] for counts in each.lines.values()) for each in closed]
    if 2 * len(set(graphs)) > len(run):
        return None
    sequences = (graphs, work, kernels, list(zip(graphs, work, kernels, strict=False)))
    periods = sorted({1, *(each for sequence in sequences for each in _common_distances(sequence))})
    best, best_left_out, is_best_by_graphs = None, 0, False
    for period in (each for each in periods if len(run) >= _FEWEST_STEPS * each):
        is_by_graphs, (usual_work, likeness) = _usual(graphs, period)[1] >= _REGULAR, _usual(work, period)
        # Graphs that take turns amid the same eager work, as those of several batch sizes do, are a step each.
        if not is_by_graphs and (likeness < _REGULAR or not any(usual_work)):
            continue
        usual_kernels = itertools.cycle(_usual(kernels, period)[0])
        left_out = sum(abs(count - usual) for count, usual in zip(kernels, usual_kernels, strict=False))
        matters = best and (period <= _SOON * best or best_left_out >= _NOTABLE * (in_graphs + sum(kernels)))
        if best is None or (2 * left_out < best_left_out and (matters or not is_best_by_graphs)):
            best, best_left_out, is_best_by_graphs = period, left_out, is_by_graphs
    return best


def _common_distances(items: Sequence[Hashable]) -> list[int]:
    """From an item to the next equal one."""
    seen_at: dict[Hashable, int] = {}
    distances: collections.Counter[int] = collections.Counter()
    for at, item in enumerate(items):
        if item in seen_at:
            distances[at - seen_at[item]] += 1
        seen_at[item] = at
    return [distance for distance, _ in distances.most_common(_MOST_TRIED)]


def _usual(items: Sequence[T], period: int) -> tuple[list[T], float]:
    """The commonest item at each place in the period, and the share of the other items that equal it."""
    commonest = [collections.Counter(items[at::period]).most_common(1)[0] for at in range(period)]
    return [item for item, _ in commonest], sum(count - 1 for _, count in commonest) / (len(items) - period)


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
