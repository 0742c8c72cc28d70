"""What probes saw over many replays, in a bounded size and with no array's contents."""

import math
from dataclasses import dataclass

import numpy as np

_MOST_POINTS = 64


@dataclass(frozen=True)
class ProbePlot:
    """Point `i` covers the `width` replays from `first + i * width` on.

    Each is the lowest and the highest finite value, and the most NaNs and Infs of one replay. None is for no value.
    """

    name: str
    node: int | None
    first: int
    width: int
    last: int
    points: tuple[tuple[float | None, float | None, float | None, float | None], ...]


class History:
    """The points of `count` probes. When they run out, neighbours are merged."""

    def __init__(self, count: int) -> None:
        self._first, self._width, self._last = 0, 1, 0
        # The lowest value is negated, so that each column is merged by its maximum.
        self._points = np.full((_MOST_POINTS, count, 4), np.nan)

    def add(self, replays: np.ndarray, low: np.ndarray, high: np.ndarray, nans: np.ndarray, infs: np.ndarray) -> None:
        """Each column is by replay and probe."""
        if not len(replays):
            return
        self._first, self._last = self._first or int(replays[0]), int(replays[-1])
        while self._last - self._first >= _MOST_POINTS * self._width:
            merged = np.fmax(self._points[::2], self._points[1::2])
            self._points, self._width = np.concatenate([merged, np.full_like(merged, np.nan)]), 2 * self._width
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
    """Rounding the largest double up would make it infinite."""
    rounded = float(f"{value:.{digits}g}")
    return None if math.isnan(value) else value if math.isinf(rounded) else rounded
