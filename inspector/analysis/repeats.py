"""Finds blocks that repeat back to back in a sequence, in about n log n time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

# A repeat is worth folding from four single items, three short blocks, or two long blocks.
_MIN_SINGLES, _MIN_BLOCKS, _LONG_BLOCK = 4, 3, 8
_CANDIDATES_PER_WIDTH = 6


class Repeat(NamedTuple):
    """A run of items that repeats with a fixed period."""

    start: int
    period: int
    times: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.times


def find_repeats(sequence: Sequence[int]) -> list[Repeat]:
    """Return non-overlapping repeats in order, preferring those that hide the most items."""
    values = np.asarray(sequence, dtype=np.int64)
    found: list[Repeat] = []
    gaps = [(0, len(values))]
    while gaps:
        start, stop = gaps.pop()
        chosen = [repeat._replace(start=repeat.start + start) for repeat in _best_repeats(values[start:stop])]
        found += chosen
        if chosen:
            # A repeat that lost to an overlapping one may still fit beside it.
            gaps += zip(
                [start, *(repeat.stop for repeat in chosen)], [*(repeat.start for repeat in chosen), stop], strict=True
            )
    return sorted(found)


def _best_repeats(values: np.ndarray) -> list[Repeat]:
    if len(values) < _MIN_SINGLES:
        return []
    runs = [run for period in _candidate_periods(values) for run in _runs(values, period)]
    taken = np.zeros(len(values), bool)
    chosen = []
    for run in sorted(runs, key=lambda run: (-run.period * (run.times - 1), run.period, run.start)):
        if not taken[run.start : run.stop].any():
            taken[run.start : run.stop] = True
            chosen.append(run)
    return sorted(chosen)


def _candidate_periods(values: np.ndarray) -> set[int]:
    """Return the commonest distances from a window to the next equal one, for widths of 1, 2, 4 and so on."""
    periods, windows, width = {1}, values, 1
    while len(windows) > 1:
        order = np.argsort(windows, kind="stable")
        equal = windows[order[1:]] == windows[order[:-1]]
        distances, counts = np.unique(np.diff(order)[equal], return_counts=True)
        if not len(distances):
            break
        for weights in (counts, np.where(2 * distances <= len(values), counts * distances, 0)):
            periods.update(distances[np.argsort(-weights, kind="stable")[:_CANDIDATES_PER_WIDTH]].tolist())
        ranks = np.empty(len(windows), np.int64)
        ranks[order] = np.concatenate(([0], np.cumsum(~equal)))
        windows, width = ranks[:-width] * len(values) + ranks[width:], 2 * width
    return periods


def _fewest_times(period: int) -> int:
    if period == 1:
        return _MIN_SINGLES
    return 2 if period >= _LONG_BLOCK else _MIN_BLOCKS


def is_worth_folding(period: int, times: int) -> bool:
    return times >= _fewest_times(period)


def _runs(values: np.ndarray, period: int) -> Iterator[Repeat]:
    matches = np.concatenate(([False], values[period:] == values[:-period], [False]))
    starts, stops = np.flatnonzero(matches[1:] != matches[:-1]).reshape(-1, 2).T
    times = (stops - starts) // period + 1
    enough = times >= _fewest_times(period)
    for start, count in zip(starts[enough].tolist(), times[enough].tolist(), strict=True):
        yield Repeat(start, period, count)
