"""The statistics that probes saw over many replays, in bounded space and without any array's contents."""

import math
from dataclasses import dataclass

import numpy as np

_MOST_POINTS = 64


@dataclass(frozen=True)
class ProbePlot:
    """The plot of one probe. Point `i` covers `width` replays, starting at `first + i * width`.

    A point has the lowest and highest finite values, and the most NaNs and Infs in one replay. None means no value.
    """

    name: str
    node: int | None
    first: int
    width: int
    last: int
    points: tuple[tuple[float | None, float | None, float | None, float | None], ...]


class ProbeHistory:
    """The plot points of `count` probes. When the points run out, adjacent ones are merged."""

    def __init__(self, count: int) -> None:
        self._first = self._last = 0
        self._width = 1
        # The lowest value is negated, so that each column is merged by its maximum.
        self._points = np.full((_MOST_POINTS, count, 4), np.nan)

    def add(self, replays: np.ndarray, low: np.ndarray, high: np.ndarray, nans: np.ndarray, infs: np.ndarray) -> None:
        """Add the statistics of some replays. Each array after `replays` is indexed by replay and then by probe."""
        if not len(replays):
            return
        self._first = self._first or int(replays[0])
        self._last = int(replays[-1])
        while self._last - self._first >= _MOST_POINTS * self._width:
            merged = np.fmax(self._points[::2], self._points[1::2])
            self._points = np.concatenate([merged, np.full_like(merged, np.nan)])
            self._width *= 2
        indices, starts = np.unique((replays.astype(int) - self._first) // self._width, return_index=True)
        new = np.fmax.reduceat(np.stack([-low, high, nans, infs], axis=-1), starts)
        self._points[indices] = np.fmax(self._points[indices], new)

    def plot(self, index: int, name: str, node: int | None) -> ProbePlot:
        count = (self._last - self._first) // self._width + 1 if self._last else 0
        rows = self._points[:count, index].tolist()
        points = tuple(
            (_short(-low), _short(high), _short(nans, 10), _short(infs, 10)) for low, high, nans, infs in rows
        )
        return ProbePlot(name, node, self._first, self._width, self._last, points)


def _short(value: float, digits: int = 4) -> float | None:
    """Round to `digits` significant digits, unless that overflows to infinity. NaN becomes None."""
    if math.isnan(value):
        return None
    rounded = float(f"{value:.{digits}g}")
    return value if math.isinf(rounded) else rounded
