"""Where Graphviz puts a picture's boxes, frames and links.

Graphviz gets no text, only boxes of one size. So users' names cannot confuse it, and pictures of one shape, such as
the repetitions of a block, share one layout.
"""

import functools
import json
from typing import NamedTuple

import graphviz

from ..analysis.fold import Fold
from ..analysis.view import Picture
from .layout import engine

BOX_WIDTH, BOX_HEIGHT = 344, 26
_POINTS_PER_INCH = 72
# Above this, the best placement of long edges takes many seconds and looks little better.
_MANY = 300

Point = tuple[float, float]


class Rectangle(NamedTuple):
    """The place of a box or a frame."""

    x: float
    y: float
    width: float
    height: float


class Curve(NamedTuple):
    """The path of an arrow."""

    points: list[Point]
    tip: Point


class Geometry(NamedTuple):
    """Where Graphviz put everything in one picture."""

    width: float
    height: float
    boxes: dict[int, Rectangle]
    frames: dict[int, Rectangle]
    links: dict[int, Curve]


def lay_out(picture: Picture) -> Geometry:
    return _geometry(_shape(picture))


def _shape(picture: Picture) -> str:
    spacing = {"ranksep": "0.19", "nodesep": "0.3", "compound": "true", "newrank": "true", "fontsize": "13"}
    if max(len(picture.boxes), len(picture.links)) > _MANY:
        spacing.update(nslimit="0", mclimit="0.2")
    size = {"width": f"{BOX_WIDTH / _POINTS_PER_INCH:.4f}", "height": f"{BOX_HEIGHT / _POINTS_PER_INCH:.4f}"}
    node = {"shape": "box", "fixedsize": "true", "label": "", **size}
    dot = graphviz.Digraph(graph_attr=spacing, node_attr=node, edge_attr={"arrowsize": "0.5"})
    # The one-letter label reserves a strip for the title.
    clusters = [graphviz.Digraph(f"cluster{n}", graph_attr={"label": "x"}) for n in range(len(picture.frames))]
    last_box: dict[int, int] = {}
    for index, (_, frame) in enumerate(picture.boxes):
        (dot if frame is None else clusters[frame]).node(f"b{index}")
        while frame is not None:
            last_box[frame], frame = index, picture.frames[frame].frame
    for index, (_, frame) in reversed(list(enumerate(picture.frames))):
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


@functools.lru_cache(maxsize=128)
def _geometry(dot: str) -> Geometry:
    laid_out = json.loads(engine.run(dot))
    _, _, width, height = map(float, laid_out["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(",")[-2:])
        return x, height - y

    geometry = Geometry(width, height, {}, {}, {})
    for each in laid_out.get("objects", []):
        if "pos" in each:
            x, y = point(each["pos"])
            box = Rectangle(x - BOX_WIDTH / 2, y - BOX_HEIGHT / 2, BOX_WIDTH, BOX_HEIGHT)
            geometry.boxes[int(each["name"].removeprefix("b"))] = box
        elif "bb" in each:
            left, bottom, right, top = map(float, each["bb"].split(","))
            frame = Rectangle(left, height - top, right - left, top - bottom)
            geometry.frames[int(each["name"].removeprefix("cluster"))] = frame
    for edge in laid_out.get("edges", []):
        if "pos" in edge:
            tip, *points = map(point, edge["pos"].partition(";")[0].split())
            geometry.links[int(edge["id"])] = Curve(points, tip)
    return geometry
