"""A fallback layout for when Graphviz is too slow: one column of boxes, with arcs beside it."""

import math

from ..analysis.view import Picture
from .shapes import BOX_HEIGHT, TITLE_HEIGHT, Geometry, Path, Rectangle, Widths

_GAP, _INSET, _WIDEST_ARC = 12, 8, 240


def plain_layout(picture: Picture, widths: Widths) -> Geometry:
    nests = list(map(picture.frames_around, range(len(picture.boxes))))
    depth = max(map(len, nests), default=0)
    inner = max([*widths.boxes, *widths.titles], default=0)
    boxes, frames, tops = {}, {}, {}
    y = 0.0
    for index, (nest, following) in enumerate(zip(nests, [*nests[1:], []], strict=True)):
        for frame in nest:
            if frame not in tops:
                tops[frame] = y
                y += TITLE_HEIGHT + _INSET
        boxes[index] = Rectangle(depth * _INSET, y, inner, BOX_HEIGHT)
        y += BOX_HEIGHT
        ending = [(level, frame) for level, frame in enumerate(nest) if frame not in following]
        for level, frame in reversed(ending):
            y += _INSET
            frames[frame] = Rectangle(
                level * _INSET, tops[frame], inner + 2 * (depth - level) * _INSET, y - tops[frame]
            )
        y += _GAP
    links = {
        index: _link(boxes[one], boxes[other], other == one + 1) for index, (one, other) in enumerate(picture.links)
    }
    width = max([inner + 2 * depth * _INSET, *(x for path in links.values() for x, _ in path)])
    return Geometry(width, y, boxes, frames, links, is_plain=True)


def _link(source: Rectangle, target: Rectangle, are_neighbours: bool) -> Path:
    if are_neighbours:
        return [(source.x + source.width / 2, source.bottom), (target.x + target.width / 2, target.y)]
    start, end = source.y + BOX_HEIGHT * 0.7, target.y + BOX_HEIGHT * 0.3
    reach = min(3 * math.sqrt(abs(end - start)), _WIDEST_ARC)
    angles = (math.pi * step / 12 for step in range(13))
    return [(source.right + reach * math.sin(a), start + (end - start) * (1 - math.cos(a)) / 2) for a in angles]
