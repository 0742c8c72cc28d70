"""Draw an arrow as SVG. An arrow is interrupted where it would cross a frame's title."""

import itertools
import math

from .shapes import Path, Point, Rectangle

_HEAD_LENGTH, _HEAD_WIDTH = 5, 3


def arrow(path: Path, kind: str | None, titles: list[Rectangle]) -> str:
    pieces = [path]
    highest, lowest = min(y for _, y in path), max(y for _, y in path)
    for title in titles:
        if highest < title.y < lowest:
            pieces = [part for piece in pieces for part in _around(piece, title)]
    *_, (x, y), (tip_x, tip_y) = pieces[-1]
    length = math.hypot(tip_x - x, tip_y - y) or 1
    along_x, along_y = (tip_x - x) / length, (tip_y - y) / length
    x, y = tip_x - _HEAD_LENGTH * along_x, tip_y - _HEAD_LENGTH * along_y
    head = [(tip_x, tip_y), *((x + side * along_y, y - side * along_x) for side in (_HEAD_WIDTH, -_HEAD_WIDTH))]
    css_class = f"edge {kind}" if kind in ("holds", "indirect", "programmatic", "added", "removed") else "edge"
    line = "".join(f"M{_points(piece)}" for piece in pieces)
    return f'<g class="{css_class}"><path d="{line}"/><polygon points="{_points(head)}"/></g>'


def from_frame(path: Path, frame: Rectangle) -> Path:
    """Return the part of a path that lies outside the frame that it starts in."""
    inside = [frame.x <= x <= frame.right and frame.y <= y <= frame.bottom for x, y in path]
    if all(inside) or not inside[0]:
        return path
    first = inside.index(False)
    (x0, y0), (x1, y1) = path[first - 1 : first + 1]
    axes = ((x0, x1, frame.x, frame.right), (y0, y1, frame.y, frame.bottom))
    part = min(
        ((high if end > start else low) - start) / (end - start) for start, end, low, high in axes if end != start
    )
    return [(x0 + (x1 - x0) * part, y0 + (y1 - y0) * part), *path[first:]]


def _points(points: Path) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _around(path: Path, title: Rectangle) -> list[Path]:
    above, below = _crossing(path, title.y), _crossing(path, title.bottom)
    if not (above and below):
        return [path]
    left, right = sorted((above[1][0], below[1][0]))
    if right < title.x or left > title.right:
        return [path]
    return [[*path[: above[0]], above[1]], [below[1], *path[below[0] :]]]


def _crossing(path: Path, y: float) -> tuple[int, Point] | None:
    """Return where the path last descends through height `y`: the index of its next point, and the crossing."""
    for index, ((x0, y0), (x1, y1)) in reversed(list(enumerate(itertools.pairwise(path), 1))):
        if y0 < y <= y1:
            return index, (x0 + (x1 - x0) * (y - y0) / (y1 - y0), y)
    return None
