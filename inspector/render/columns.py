"""Split a tall, narrow picture into two or three columns, if it then fits a panel."""

import bisect
import itertools

from .shapes import Geometry, Path, Rectangle

_PANEL_WIDTH, _PANEL_HEIGHT = 720, 520
_READABLE_ZOOM, _COMFORTABLE_ZOOM = 0.7, 0.8
# One column reads best, so another layout must appear this much larger on screen to be chosen.
_MIN_GAIN = 1.12
_GUTTER, _DETOUR = 28, 12


def in_columns(geometry: Geometry) -> Geometry:
    if zoom_to_fit(geometry) * _MIN_GAIN > 1 or geometry.height * _READABLE_ZOOM > 3 * _PANEL_HEIGHT:
        return geometry
    first, last = min(box.y for box in geometry.boxes.values()), max(box.y for box in geometry.boxes.values())
    inner = {index: frame for index, frame in geometry.frames.items() if frame.y > first or frame.bottom < last}
    areas = [*geometry.boxes.values(), *inner.values()]
    heights = sorted({area.bottom + 1 for area in areas})[:-1]
    cuts = [y for y in heights if not any(area.y < y < area.bottom for area in areas) and _crossing(geometry, y) <= 1]
    choices = (choice for count in (1, 2) for choice in itertools.combinations(cuts, count))
    best = max((_cut(geometry, inner, choice) for choice in choices), key=zoom_to_fit, default=geometry)
    enough = min(_MIN_GAIN * zoom_to_fit(geometry), max(zoom_to_fit(geometry), _COMFORTABLE_ZOOM))
    return best if zoom_to_fit(best) > max(_READABLE_ZOOM, enough) else geometry


def larger(preferred: Geometry, other: Geometry) -> Geometry:
    """Return `other` if it appears clearly larger on screen, and otherwise `preferred`."""
    return other if zoom_to_fit(other) >= _MIN_GAIN * zoom_to_fit(preferred) else preferred


def is_too_wide(geometry: Geometry) -> bool:
    return geometry.width * _COMFORTABLE_ZOOM > _PANEL_WIDTH


def zoom_to_fit(geometry: Geometry) -> float:
    return min(_PANEL_WIDTH / max(geometry.width, 1), _PANEL_HEIGHT / max(geometry.height, 1))


def _crossing(geometry: Geometry, y: float) -> int:
    return sum(path[0][1] < y < path[-1][1] for path in geometry.links.values())


def _around(areas: list[Rectangle]) -> Rectangle:
    x, y = min(area.x for area in areas), min(area.y for area in areas)
    return Rectangle(x, y, max(area.right for area in areas) - x, max(area.bottom for area in areas) - y)


def _cut(geometry: Geometry, inner: dict[int, Rectangle], cuts: tuple[float, ...]) -> Geometry:
    """Split the picture into columns at the heights `cuts`. Frames that are not `inner` enclose all columns."""
    areas = [*geometry.boxes.values(), *inner.values()]
    whole = _around(areas)
    parts = [_around([area for area in areas if bisect.bisect(cuts, area.y) == at]) for at in range(len(cuts) + 1)]
    lefts = list(itertools.accumulate((part.width + _GUTTER for part in parts), initial=whole.x))
    top = whole.y + _DETOUR

    def moved(x: float, y: float) -> tuple[float, float]:
        at = bisect.bisect(cuts, y)
        return x + lefts[at] - parts[at].x, y + top - parts[at].y

    def placed(area: Rectangle) -> Rectangle:
        return Rectangle(*moved(area.x, area.y), area.width, area.height)

    def routed(path: Path) -> Path:
        at, start, end = bisect.bisect(cuts, path[0][1]), moved(*path[0]), moved(*path[-1])
        if at == bisect.bisect(cuts, path[-1][1]):
            return list(itertools.starmap(moved, path))
        under, gutter = top + parts[at].height + _DETOUR / 2, lefts[at + 1] - _GUTTER / 2
        return [start, (start[0], under), (gutter, under), (gutter, whole.y), (end[0], whole.y), end]

    wider = max(lefts[-1] - _GUTTER - whole.right, 0)
    taller = max(part.height for part in parts) + 1.5 * _DETOUR - whole.height
    frames = {
        index: placed(frame)
        if index in inner
        else frame._replace(width=frame.width + wider, height=frame.height + taller)
        for index, frame in geometry.frames.items()
    }
    boxes = {index: placed(box) for index, box in geometry.boxes.items()}
    links = {index: routed(path) for index, path in geometry.links.items()}
    gutters = tuple(left - _GUTTER / 2 for left in lefts[1:-1])
    return Geometry(geometry.width + wider, geometry.height + taller, boxes, frames, links, gutters)
