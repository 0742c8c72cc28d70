"""The geometric types of a picture's boxes, frames and links."""

from typing import NamedTuple

BOX_HEIGHT, TALL_BOX_HEIGHT, TITLE_HEIGHT = 24, 36, 20

Point = tuple[float, float]
# A path lists an arrow's points from its tail to its tip.
Path = list[Point]


class Rectangle(NamedTuple):
    """The place of a box or a frame."""

    x: float
    y: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.x + self.width

    @property
    def bottom(self) -> float:
        return self.y + self.height


class Widths(NamedTuple):
    """The widths that the text of each box and each frame's title needs."""

    boxes: list[float]
    titles: list[float]
    box_height: int = BOX_HEIGHT


class Geometry(NamedTuple):
    """The position of everything in a picture, by index. A tall picture has columns, which meet at `gutters`."""

    width: float
    height: float
    boxes: dict[int, Rectangle]
    frames: dict[int, Rectangle]
    links: dict[int, Path]
    gutters: tuple[float, ...] = ()
    is_plain: bool = False
