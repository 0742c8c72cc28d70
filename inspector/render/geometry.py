"""Get the positions of a picture's boxes, frames and links from Graphviz.

Graphviz gets no text, only widths, and those in coarse steps. So users' names cannot confuse it, and pictures of one
shape, such as the repetitions of a block, share one layout.
"""

import functools
import json
import math

import graphviz

from ..analysis.fold import Fold
from ..analysis.view import Picture
from .arrows import from_frame
from .columns import in_columns, is_too_wide, larger
from .layout import TooSlow, engine
from .plain_layout import plain_layout
from .shapes import Geometry, Path, Point, Rectangle, Widths

_POINTS_PER_INCH = 72
_WIDTH_STEP = 16
_TITLE_LETTER = 6.6
# With more boxes or links than this, optimising long edges takes many seconds and gains little.
_MANY = 300
_STEPS_IN_A_CURVE = 8
# A picture with more boxes than this will not fit a panel in any layout.
_MOST_TO_FIT = 64


def lay_out(picture: Picture, needed: Widths, wrapped: Widths) -> Geometry:
    """Lay out a picture. If it is too wide, also try left-to-right and `wrapped` names, and keep the best."""
    try:
        best = in_columns(_geometry(_shape_as_dot(picture, _rounded_widths(picture, needed), "TB")))
        for widths, direction in ((needed, "LR"), (wrapped, "TB"), (wrapped, "LR")):
            if is_too_wide(best) and len(picture.boxes) <= _MOST_TO_FIT:
                best = larger(best, _geometry(_shape_as_dot(picture, _rounded_widths(picture, widths), direction)))
    except TooSlow:
        best = plain_layout(picture, _rounded_widths(picture, needed))
    return _clip_links_to_frames(picture, best)


def _rounded_widths(picture: Picture, needed: Widths) -> Widths:
    boxes = [math.ceil(width / _WIDTH_STEP) * float(_WIDTH_STEP) for width in needed.boxes]
    titles = [math.ceil(width / _WIDTH_STEP) * float(_WIDTH_STEP) for width in needed.titles]
    return Widths(_equal_widths(picture, boxes), titles, needed.box_height)


def _clip_links_to_frames(picture: Picture, geometry: Geometry) -> Geometry:
    links = dict(geometry.links)
    for index, ends in enumerate(picture.links):
        tail, tip = picture.on_frames.get(ends, (None, None)) if index in links else (None, None)
        if tail in geometry.frames:
            links[index] = from_frame(links[index], geometry.frames[tail])
        if tip in geometry.frames:
            links[index] = from_frame(links[index][::-1], geometry.frames[tip])[::-1]
    return geometry._replace(links=links)


def _equal_widths(picture: Picture, widths: list[float]) -> list[float]:
    """Give the boxes of each frame one width if the picture is a chain. Otherwise keep their own widths."""
    if any(target != source + 1 for source, target in picture.links) or len(picture.links) + 1 < len(widths):
        return widths
    widest: dict[int | None, float] = {}
    for (_, frame), width in zip(picture.boxes, widths, strict=True):
        widest[frame] = max(widest.get(frame, 0), width)
    return [widest[frame] for _, frame in picture.boxes]


def _shape_as_dot(picture: Picture, widths: Widths, direction: str) -> str:
    """Return the picture's shape as DOT with no user text, which is also the key of the layout cache."""
    sources = {source for source, _ in picture.links}
    targets = {target for _, target in picture.links}
    spacing = {"ranksep": "0.16", "nodesep": "0.2", "compound": "true", "newrank": "true"}
    if direction == "LR":
        spacing.update(rankdir="LR", ranksep="0.3", nodesep="0.2")
    elif len(picture.links) > len(sources & targets) + 1:
        # Slanting arrows need more room than those of a chain.
        spacing.update(ranksep="0.3")
    if max(len(picture.boxes), len(picture.links)) > _MANY:
        spacing.update(nslimit="0", mclimit="0.2")
    node = {"shape": "box", "fixedsize": "true", "label": "", "height": f"{widths.box_height / _POINTS_PER_INCH:.4f}"}
    font = {"fontname": "Courier", "fontsize": "11"}
    dot = graphviz.Digraph(graph_attr={**spacing, **font}, node_attr=node, edge_attr={"arrowhead": "none"})
    # The label reserves a strip for the title.
    strips = ({"label": "x" * int(width / _TITLE_LETTER)} for width in widths.titles)
    clusters = [graphviz.Digraph(f"cluster{index}", graph_attr=strip) for index, strip in enumerate(strips)]
    last_box: dict[int, int] = {}
    for index, (_, frame) in enumerate(picture.boxes):
        (dot if frame is None else clusters[frame]).node(
            f"b{index}", width=f"{widths.boxes[index] / _POINTS_PER_INCH:.4f}"
        )
        while frame is not None:
            last_box[frame], frame = index, picture.frames[frame].frame
    # Add inner clusters first, since adding one copies it. Siblings go in order, which Graphviz keeps.
    for index, (_, frame) in sorted(enumerate(picture.frames), key=lambda item: _outward(item[1].frame)):
        (dot if frame is None else clusters[frame]).subgraph(clusters[index])
    holders = {
        picture.box_of[fold.first]: index
        for index, (fold, _) in enumerate(picture.frames)
        if isinstance(fold, Fold) and fold.kind == "holder"
    }
    for index, ((source, target), kind) in enumerate(picture.links.items()):
        # What follows a child graph follows all of it, so the link leaves from the bottom of its frame.
        frame = holders.get(source) if kind != "holds" else None
        tail = {} if frame is None else {"ltail": f"cluster{frame}"}
        dot.edge(f"b{source if frame is None else last_box[frame]}", f"b{target}", id=str(index), **tail)
    return dot.source


def _outward(frame: int | None) -> int:
    return 1 if frame is None else -frame


@functools.lru_cache(maxsize=128)
def _geometry(dot: str) -> Geometry:
    """Run Graphviz and parse its positions. A failure raises, and so is not cached."""
    laid_out = json.loads(engine.run(dot))
    _, _, width, height = map(float, laid_out["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(",")[-2:])
        return x, height - y

    geometry = Geometry(width, height, {}, {}, {})
    for drawn in laid_out.get("objects", []):
        if "pos" in drawn:
            x, y = point(drawn["pos"])
            across, down = (round(float(drawn[side]) * _POINTS_PER_INCH) for side in ("width", "height"))
            box = Rectangle(x - across / 2, y - down / 2, across, down)
            geometry.boxes[int(drawn["name"].removeprefix("b"))] = box
        elif "bb" in drawn:
            left, bottom, right, top = map(float, drawn["bb"].split(","))
            frame = Rectangle(left, height - top, right - left, top - bottom)
            geometry.frames[int(drawn["name"].removeprefix("cluster"))] = frame
    for edge in laid_out.get("edges", []):
        if "pos" in edge:
            geometry.links[int(edge["id"])] = _flattened(list(map(point, edge["pos"].partition(";")[0].split())))
    return geometry


def _flattened(controls: list[Point]) -> Path:
    """Approximate cubic Bézier curves, given by their control points, with straight segments."""
    if len({round(x) for x, _ in controls}) == 1:
        return [controls[0], controls[-1]]
    path = controls[:1]
    for start in range(0, len(controls) - 3, 3):
        for t in (step / _STEPS_IN_A_CURVE for step in range(1, _STEPS_IN_A_CURVE + 1)):
            weights = ((1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3)
            weighted = list(zip(weights, controls[start : start + 4], strict=True))
            path.append((sum(w * x for w, (x, _) in weighted), sum(w * y for w, (_, y) in weighted)))
    return path
