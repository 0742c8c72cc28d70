"""Which folds are open, and the boxes, frames and links that this leaves to draw."""

import heapq
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import networkx as nx

from ..model.nodes import OPTIMIZER
from .fold import SMALL_GRAPH, Fold, FoldTree, Item, descend, layers_of, nodes_in
from .scopes import Grouping

MAX_BOXES = 500
# An open repeat shows one repetition, by index, or this.
ALL = -1
# A frame's title takes about as much height as a box.
_FIRST_PICTURE_ROWS = 30
_FEW_BRANCHES, _FEW_REPETITIONS, _MOST_SHOWN_REPETITIONS = 3, 12, 400


class Placed(NamedTuple):
    """A box (a node or closed fold) or a frame (an open fold), and the index of the frame around it."""

    item: Item
    frame: int | None


@dataclass
class Picture:
    """The boxes, frames and links that a view shows."""

    boxes: list[Placed] = field(default_factory=list)
    frames: list[Placed] = field(default_factory=list)
    # Between boxes, by index. The value is the edge's type or change, or "holds" for the way into a holder.
    links: dict[tuple[int, int], str | None] = field(default_factory=dict)
    # The links that stand for edges of hidden repetitions, with the frames that their tail and their tip are on.
    on_frames: dict[tuple[int, int], tuple[int | None, int | None]] = field(default_factory=dict)
    box_of: dict[int, int] = field(default_factory=dict)
    # Nodes of the repetitions that are not shown, with the box of their counterpart in the one that is.
    stand_in: dict[int, int] = field(default_factory=dict)
    # The same nodes, with the frame of the outermost repeat that hides them.
    hidden_by: dict[int, int] = field(default_factory=dict)
    shown: dict[Fold, int] = field(default_factory=dict)
    own_scopes: dict[int, tuple[Grouping, ...]] = field(default_factory=dict)


class View:
    """Which folds of a graph are open."""

    def __init__(self, tree: FoldTree, top: Item | None = None) -> None:
        self.tree = tree
        self.top = tree.root if top is None else top
        # In the order of opening, so that the oldest can be closed to make room.
        self.opened: dict[Fold, int] = {}
        self.reset()

    def reset(self) -> None:
        """Open what is most telling, for as long as the picture stays small."""
        self.opened.clear()
        total = self.top.size if isinstance(self.top, Fold) else 1
        has_change = isinstance(self.top, Fold) and self.top.has_change
        waiting = [(0, 0, 0, self.top)] if isinstance(self.top, Fold) else []
        boxes, is_small = 1, len(self.tree.snapshot.graph) <= SMALL_GRAPH
        while waiting:
            fold = heapq.heappop(waiting)[-1]
            shown = ALL if not fold.repeats or is_small or _fits_side_by_side(fold) else 0
            contents = fold.items if shown == ALL else _spread(fold.items[shown])
            grown = boxes + len(contents) - 1
            fits = grown <= SMALL_GRAPH and grown + len(self.opened) <= _FIRST_PICTURE_ROWS
            if fits or is_small or boxes == 1:
                boxes, self.opened[fold] = grown, shown
                for item in (each for each in contents if isinstance(each, Fold)):
                    if item.has_change if has_change else is_small or _outlines(item, total):
                        heapq.heappush(waiting, (_lateness(item), -item.size, item.id, item))

    def close_everything(self) -> None:
        self.opened = {fold: shown for fold, shown in self.opened.items() if fold is self.top or fold.kind == "line"}

    def close(self, fold: Fold) -> None:
        if fold is not self.top:
            self.opened.pop(fold, None)

    def open(self, fold: Fold, shown: int | None = None) -> None:
        if not fold.repeats:
            shown = ALL
        elif shown is None:
            shown = ALL if fold.size == len(fold.items) <= _FEW_REPETITIONS or _fits_side_by_side(fold) else 0
        elif shown == ALL and not can_show_all(fold):
            shown = 0
        self._show(fold, shown)
        # A line, or a fold that is all there is, would otherwise take a second click to show anything.
        contents = fold.items if shown == ALL else _spread(fold.items[shown])
        for item in (each for each in contents if isinstance(each, Fold) and each not in self.opened):
            if not item.repeats and (not contents[1:] or (item.kind == "line" and shown != ALL)):
                self.open(item)
        self._make_room(fold)

    def reveal(self, node: int) -> None:
        """Open the folds that hide the node."""
        path: list[tuple[Fold, Item]] = []
        inner: Item = node
        fold: Fold | None = self.tree.home[node]
        while fold:
            path.append((fold, inner))
            inner, fold = fold, fold.parent
        for fold, inner in reversed(path):
            one_of_many = fold.repeats and self.opened.get(fold) != ALL
            self._show(fold, fold.items.index(inner) if one_of_many else ALL)
        self._make_room(self.tree.home[node])

    def _show(self, fold: Fold, shown: int) -> None:
        previous = self.opened.pop(fold, ALL)
        if ALL not in (previous, shown) and previous != shown:
            # Stepping keeps the same inner folds open, so that only the numbers and names change.
            for old, new in zip(descend(fold.items[previous]), descend(fold.items[shown]), strict=True):
                if isinstance(old, Fold) and isinstance(new, Fold) and old in self.opened:
                    self.opened[new] = self.opened.pop(old)
        self.opened[fold] = shown

    def _make_room(self, keep: Fold) -> None:
        kept: dict[Fold, None] = {}
        ancestor: Fold | None = keep
        while ancestor:
            kept[ancestor], ancestor = None, ancestor.parent
        oldest_first = [fold for fold in self.opened if fold not in kept]
        while oldest_first and self._box_count() > MAX_BOXES:
            del self.opened[oldest_first.pop(0)]
        for fold in kept:
            if fold.repeats and self.opened.get(fold) == ALL and self._box_count() > MAX_BOXES:
                self.opened[fold] = next((index for index, item in enumerate(fold.items) if item in kept), 0)

    def _box_count(self) -> int:
        return sum(not is_frame for _, is_frame in self._placements())

    def _placements(self) -> Iterator[tuple[Placed, bool]]:
        frames = 0
        pending = [Placed(self.top, None)]
        while pending:
            item, frame = placed = pending.pop()
            if not isinstance(item, Fold) or item not in self.opened:
                yield placed, False
                continue
            if item.kind != "root":
                yield placed, True
                frame, frames = frames, frames + 1
            contents = item.items if self.opened[item] == ALL else _spread(item.items[self.opened[item]])
            pending += [Placed(each, frame) for each in reversed(contents)]

    def picture(self) -> Picture:
        picture = Picture(shown=dict(self.opened), own_scopes=self.tree.own_scopes)
        for placed, is_frame in self._placements():
            if not is_frame:
                picture.box_of.update(dict.fromkeys(nodes_in(placed.item), len(picture.boxes)))
            (picture.frames if is_frame else picture.boxes).append(placed)
        members: dict[int | None, set[int]] = {None: set()}
        for frame, (fold, _) in reversed(list(enumerate(picture.frames))):
            if isinstance(fold, Fold) and self.opened[fold] != ALL:
                everyone, shown = nodes_in(fold), nodes_in(fold.items[self.opened[fold]])
                boxes = [picture.box_of[n] if n in picture.box_of else picture.stand_in[n] for n in shown]
                members[frame], own = set(everyone), set(shown)
                for index, number in enumerate(everyone):
                    if number not in own:
                        picture.stand_in[number], picture.hidden_by[number] = boxes[index % len(boxes)], frame
        self._link(picture, members)
        _drop_implied_links(picture)
        return picture

    def _link(self, picture: Picture, members: dict[int | None, set[int]]) -> None:
        graph, nodes = self.tree.snapshot.graph, self.tree.snapshot.nodes
        box = {**picture.stand_in, **picture.box_of}
        edges = [(a, b, edge.get("change") or edge["type"]) for a, b, edge in graph.edges(list(box), data=True)]
        inner = (number for number in box if nodes[number]["parent"] in picture.box_of and not graph.in_degree(number))
        edges += [(nodes[number]["parent"], number, "holds") for number in inner]
        # One link for each pair of ends that can be seen.
        framed: dict[Hashable, tuple[tuple[int, int], tuple[int | None, int | None], str | None]] = {}
        for source, target, kind in edges:
            tail, tip = frames = picture.hidden_by.get(source), picture.hidden_by.get(target)
            # An edge from one repetition to the next would be drawn as a loop.
            if target not in box or target in members[tail] or source in members[tip]:
                continue
            ends = box[source], box[target]
            if frames != (None, None):
                seen = frames, ends[0] if tail is None else None, ends[1] if tip is None else None
                framed[seen] = ends, frames, kind
            elif ends[0] != ends[1] or source == target:
                picture.links.setdefault(ends, kind)
        for ends, frames, kind in framed.values():
            if ends not in picture.links:
                picture.links[ends], picture.on_frames[ends] = kind, frames


def can_show_all(fold: Fold) -> bool:
    return len(fold.items) <= _MOST_SHOWN_REPETITIONS


def _fits_side_by_side(fold: Fold) -> bool:
    return fold.kind == "parallel" and len(fold.items) <= _FEW_BRANCHES


def _spread(repetition: Item) -> list[Item]:
    """The repeat's own frame names the repetition."""
    if isinstance(repetition, Fold) and (repetition.kind == "block" or repetition.module):
        return repetition.items
    return [repetition]


def _lateness(fold: Fold) -> int:
    """The way to a model's stack of layers opens first, and stretches of lesser nodes last."""
    return 2 if fold.kind == "range" else 0 if _leads_to_layers(fold) else 1


def _leads_to_layers(fold: Fold) -> bool:
    return bool(layers_of(fold)) or any(_leads_to_layers(each) for each in _named_parts(fold))


def _named_parts(fold: Fold) -> Iterator[Fold]:
    return (each for each in fold.items if isinstance(each, Fold) and (each.scopes or layers_of(each)))


def _outlines(fold: Fold, total: int) -> bool:
    """A graph opens as far as its large parts. A model's stack of layers stays one box, and so does `×80 add`."""
    if (fold.repeats and fold.size == len(fold.items)) or layers_of(fold):
        return False
    if fold.scopes and fold.scopes[-1].name == OPTIMIZER:
        return 2 * fold.size >= total
    if fold.kind == "range":
        return 4 * fold.largest_repeat >= total
    return fold.kind in ("line", "holder", "branch", "parallel") or 8 * fold.size >= total


def _drop_implied_links(picture: Picture) -> None:
    """Folds of a tangled graph are all linked to each other. The order is the same without the short cuts."""
    if len(picture.links) <= 2 * len(picture.boxes):
        return
    graph = nx.DiGraph([ends for ends in picture.links if ends not in picture.on_frames])
    needed = nx.transitive_reduction(graph) if nx.is_directed_acyclic_graph(graph) else graph
    for ends in graph.edges:
        has_fold = any(isinstance(picture.boxes[end].item, Fold) for end in ends)
        if has_fold and picture.links[ends] in (None, "default") and not needed.has_edge(*ends):
            del picture.links[ends]
