"""Tracks which folds are open, and computes the boxes, frames and links to draw.

A path of links leads from one box to another exactly if each node in the first precedes each node in the second.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..model.nodes import OPTIMIZER
from .fitting import SMALL_GRAPH
from .fold import Fold, Item, boxes_of, descend, layers_of, nodes_in
from .fold_tree import LARGEST_TANGLE, FoldTree
from .scopes import Grouping
from .structure import Mark

MAX_BOXES = 500
# An open fold shows either one of its items, by index, or ALL of them.
ALL = -1
# A frame's title takes about as much height as a box.
_FIRST_PICTURE_ROWS = 30
_FEW_BRANCHES, _FEW_REPETITIONS, _MOST_SHOWN_BOXES = 3, 12, 400


class Placed(NamedTuple):
    """A box (a node or closed fold) or a frame (an open fold), and the index of the frame around it."""

    item: Item
    frame: int | None


@dataclass
class Picture:
    """The boxes, frames and links that a view shows."""

    boxes: list[Placed] = field(default_factory=list)
    frames: list[Placed] = field(default_factory=list)
    # The keys are pairs of box indices. The value is the edge's type or change, "holds" for the link into a container
    # node's contents, or "indirect" for an order that runs through hidden repetitions.
    links: dict[tuple[int, int], str | None] = field(default_factory=dict)
    # These links apply to all repetitions. The value has the frames at which the link starts and ends.
    on_frames: dict[tuple[int, int], tuple[int | None, int | None]] = field(default_factory=dict)
    box_of: dict[int, int] = field(default_factory=dict)
    # This maps each node of a hidden repetition to the frame that hides it.
    hidden_by: dict[int, int] = field(default_factory=dict)
    shown: dict[Fold, int] = field(default_factory=dict)
    own_scopes: dict[int, tuple[Grouping, ...]] = field(default_factory=dict)
    # The key is the marks' host node.
    marks: dict[int, list[Mark]] = field(default_factory=dict)

    def frames_around(self, box: int) -> list[int]:
        """Return the frames around the box, outermost first."""
        frames, frame = [], self.boxes[box].frame
        while frame is not None:
            frames.append(frame)
            frame = self.frames[frame].frame
        return frames[::-1]


class View:
    """The state of a graph's picture: which folds are open, and which item each one shows."""

    def __init__(self, tree: FoldTree, top: Item | None = None) -> None:
        self.tree = tree
        self.top = tree.root if top is None else top
        # The folds are in the order in which they were opened, so that the oldest can be closed to make room.
        self.opened: dict[Fold, int] = {}
        self.reset()

    def shown_of(self, fold: Fold) -> int | None:
        """Return the index of the item that the fold shows, or ALL, or None if the fold is closed."""
        if fold in self.opened:
            return self.opened[fold]
        if fold.can_close:
            return None
        return 0 if fold.has_stepper else ALL

    def reset(self) -> None:
        """Open the most informative folds, for as long as the picture stays small."""
        self.opened.clear()
        total = self.top.size if isinstance(self.top, Fold) else 1
        has_change = isinstance(self.top, Fold) and self.top.has_change
        waiting = [(0, 0, 0, self.top)] if isinstance(self.top, Fold) else []
        boxes = boxes_of([self.top])
        is_small = self.tree.is_small
        # Every phase of a step must be visible, so the stacks of layers stay closed.
        has_phases = self.top is self.tree.root and self.tree.has_phases
        while waiting:
            fold = heapq.heappop(waiting)[-1]
            shown = ALL if not fold.has_stepper or self._fits_side_by_side(fold) else _first_to_show(fold)
            if has_phases and fold.repeats and fold.can_close and not is_small and boxes > 1:
                continue
            contents = _contents(fold, shown)
            grown = boxes + boxes_of(contents) - boxes_of([fold])
            fits = grown <= SMALL_GRAPH and grown + len(self.opened) <= _FIRST_PICTURE_ROWS
            is_the_graph = (
                fold.kind in ("fork", "tangle", "parts") and 2 * fold.size > total and grown <= LARGEST_TANGLE
            )
            if fits or is_small or is_the_graph or boxes == 1 or not fold.can_close:
                boxes = grown
                self.opened[fold] = shown
                for item in contents:
                    if not isinstance(item, Fold):
                        continue
                    is_wanted = item.has_change if has_change else is_small or _opens_at_first(item, total)
                    if is_wanted or not item.can_close:
                        heapq.heappush(waiting, (_priority(item), -item.size, item.id, item))

    def _fits_side_by_side(self, fold: Fold) -> bool:
        around = fold.parent
        while around and not (around.kind == "parallel" and self.opened.get(around) == ALL):
            around = around.parent
        is_narrow = len(fold.items) <= _FEW_BRANCHES and boxes_of(fold.items) <= SMALL_GRAPH
        return fold.kind == "parallel" and is_narrow and around is None

    def close_everything(self) -> None:
        self.opened = {fold: shown for fold, shown in self.opened.items() if fold is self.top or fold.kind == "line"}

    def close(self, fold: Fold) -> None:
        if fold is not self.top:
            self.opened.pop(fold, None)

    def open(self, fold: Fold, shown: int | None = None) -> None:
        if not fold.has_stepper:
            shown = ALL
        elif shown is None:
            shown = ALL if fold.size == len(fold.items) <= _FEW_REPETITIONS or self._fits_side_by_side(fold) else 0
        elif shown == ALL and not can_show_all(fold):
            shown = 0
        self._show(fold, shown)
        # A line, or a fold that is all there is, would otherwise take a second click to show anything.
        contents = _contents(fold, shown)
        for item in contents:
            if not isinstance(item, Fold) or item in self.opened or item.has_stepper:
                continue
            if len(contents) == 1 or (item.kind == "line" and shown != ALL):
                self.open(item)
        self._make_room(fold)

    def reveal(self, node: int) -> None:
        """Open the folds that hide the node."""
        node = self.tree.structure.host_of.get(node, node)
        path: list[tuple[Fold, Item]] = []
        inner: Item = node
        fold: Fold | None = self.tree.fold_of[node]
        while fold:
            path.append((fold, inner))
            inner, fold = fold, fold.parent
        for fold, inner in reversed(path):
            one_of_many = fold.has_stepper and self.opened.get(fold) != ALL
            self._show(fold, fold.items.index(inner) if one_of_many else ALL)
        self._make_room(self.tree.fold_of[node])

    def _show(self, fold: Fold, shown: int) -> None:
        previous = self.opened.pop(fold, ALL)
        if fold.repeats and ALL not in (previous, shown) and previous != shown:
            # Stepping keeps the same inner folds open, so that only the numbers and names change.
            for old, new in zip(descend(fold.items[previous]), descend(fold.items[shown]), strict=False):
                if (
                    isinstance(old, Fold)
                    and isinstance(new, Fold)
                    and old in self.opened
                    and old.signature == new.signature
                ):
                    self.opened[new] = self.opened.pop(old)
        self.opened[fold] = shown

    def _make_room(self, keep: Fold) -> None:
        """Close the oldest folds, except `keep` and its ancestors, until at most MAX_BOXES boxes are drawn."""
        kept: dict[Fold, None] = {}
        ancestor: Fold | None = keep
        while ancestor:
            kept[ancestor] = None
            ancestor = ancestor.parent
        oldest_first = [fold for fold in self.opened if fold not in kept]
        while oldest_first and self._box_count() > MAX_BOXES:
            del self.opened[oldest_first.pop(0)]
        for fold in kept:
            if fold.has_stepper and self.opened.get(fold) == ALL and self._box_count() > MAX_BOXES:
                self.opened[fold] = next((index for index, item in enumerate(fold.items) if item in kept), 0)

    def _box_count(self) -> int:
        return sum(not is_frame for _, is_frame in self._placements())

    def _placements(self) -> Iterator[tuple[Placed, bool]]:
        """Yield each visible box and frame in drawing order, with True for a frame."""
        frames = 0
        pending = [Placed(self.top, None)]
        while pending:
            item, frame = placed = pending.pop()
            if not isinstance(item, Fold) or (shown := self.shown_of(item)) is None:
                yield placed, False
                continue
            is_bare = item.kind == "root" or item.is_inline or (item.kind == "block" and not item.is_sealed)
            if not is_bare or (item is self.top and item.kind != "root"):
                yield placed, True
                frame, frames = frames, frames + 1
            pending += [Placed(inner, frame) for inner in reversed(_contents(item, shown))]

    def picture(self) -> Picture:
        marks = self.tree.structure.marks
        picture = Picture(own_scopes=self.tree.own_scopes, marks=marks)
        for placed, is_frame in self._placements():
            if not is_frame:
                picture.box_of.update(dict.fromkeys(nodes_in(placed.item), len(picture.boxes)))
            (picture.frames if is_frame else picture.boxes).append(placed)
        for frame, (fold, _) in enumerate(picture.frames):
            assert isinstance(fold, Fold)
            shown = picture.shown[fold] = self.shown_of(fold) or 0
            for index, item in enumerate(fold.items):
                if shown not in (ALL, index):
                    picture.hidden_by.update(dict.fromkeys(nodes_in(item), frame))
        self._link(picture)
        if marks:
            for places in (picture.box_of, picture.hidden_by):
                places.update({mark.node: place for host, place in places.items() for mark in marks.get(host, ())})
        return picture

    def _link(self, picture: Picture) -> None:
        """Add the links between the picture's boxes. Sets of boxes are kept as the bits of an integer."""
        structure, nodes, box_of = self.tree.structure, self.tree.snapshot.nodes, picture.box_of
        # These have the boxes that lead to each hidden node, and to each box, through hidden nodes only.
        to_hidden: dict[int, int] = {}
        to_box: dict[int, int] = {}
        direct = set()
        for number in structure.in_order([*box_of, *picture.hidden_by]):
            box = box_of.get(number)
            parent = nodes[number]["parent"]
            sources = 0
            if parent is not None and box is not None and box_of.get(parent) == box:
                continue
            for source in structure.before[number]:
                if source not in box_of:
                    sources |= to_hidden.get(source, 0)
                elif box_of[source] != box:
                    sources |= 1 << box_of[source]
                    direct.add((box_of[source], box))
            if box is None:
                to_hidden[number] = sources
                continue
            to_box[box] = to_box.get(box, 0) | sources
            if parent is not None and parent in box_of and not structure.before[number]:
                picture.links[box_of[parent], box] = "holds"
        ancestors: dict[int, int] = {}
        for box, sources in to_box.items():
            implied = 0
            for source in _bits(sources):
                implied |= ancestors[source]
            ancestors[box] = implied | sources
            for source in _bits(sources & ~implied):
                _add_link(picture, source, box, (source, box) in direct)
        for source in structure.special_edges.keys() & box_of.keys():
            for target, kind in structure.special_edges[source]:
                if target in box_of and (box_of[source] != box_of[target] or source == target):
                    picture.links[box_of[source], box_of[target]] = kind


def _bits(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def _add_link(picture: Picture, source: int, target: int, is_direct: bool) -> None:
    """Add a link. A link to or from a repetition of a sealed fold applies to all of them, so it ends at the frame."""

    def frame_for(box: int, other: int) -> int | None:
        for frame in picture.frames_around(box):
            if frame in picture.frames_around(other):
                continue
            fold = picture.frames[frame].item
            assert isinstance(fold, Fold)
            if fold.is_sealed and picture.shown[fold] != ALL and (not is_direct or fold.kind == "parallel"):
                return frame
        return None

    if (frames := (frame_for(source, target), frame_for(target, source))) != (None, None):
        picture.on_frames[source, target] = frames
    picture.links[source, target] = None if is_direct or frames != (None, None) else "indirect"


def can_show_all(fold: Fold) -> bool:
    return boxes_of(fold.items) <= _MOST_SHOWN_BOXES


def _first_to_show(fold: Fold) -> int:
    """Return the index of the item to show first: 0, or in a diff the first part with a change."""
    changed = (index for index, item in enumerate(fold.items) if isinstance(item, Fold) and item.has_change)
    return next(changed, 0) if fold.kind == "parts" else 0


def _contents(fold: Fold, shown: int) -> list[Item]:
    """Return the items to draw in an open fold. A repetition needs no frame, because the stepper's frame names it."""
    if shown == ALL:
        return fold.items
    repetition = fold.items[shown]
    if isinstance(repetition, Fold) and (repetition.kind == "block" or repetition.module):
        return repetition.items
    return [repetition]


def _priority(fold: Fold) -> int:
    """Return a sort key that opens the folds leading to a model's layers first, and ranges of minor nodes last."""
    if fold.kind == "range":
        return 2
    return 0 if _leads_to_layers(fold) else 1


def _leads_to_layers(fold: Fold) -> bool:
    return bool(layers_of(fold)) or any(_leads_to_layers(part) for part in _named_parts(fold))


def _named_parts(fold: Fold) -> Iterator[Fold]:
    return (item for item in fold.items if isinstance(item, Fold) and (item.scopes or layers_of(item)))


def _opens_at_first(fold: Fold, total: int) -> bool:
    """Tell whether the first picture should open the fold.

    Large parts open, but a layer stack or `×80 add` does not.
    """
    if (fold.repeats and fold.size == len(fold.items)) or layers_of(fold):
        return False
    if fold.kind == "block" or (fold.scopes and fold.scopes[-1].name == OPTIMIZER):
        return 2 * fold.size >= total
    if fold.kind == "range":
        return 4 * fold.largest_repeat >= total
    return fold.kind in ("line", "holder", "branch", "parallel", "fork") or 8 * fold.size >= total
