"""Fold a graph into a tree: cell lines, child graphs, repeats, parallel branches and ranges. No node is lost."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from ..model.nodes import HOLDER_KINDS
from ..model.snapshot import Snapshot
from .repeats import Repeat, find_repeats
from .siblings import siblings

# A graph this small reads best with every node in sight.
SMALL_GRAPH = 40
_MAX_ITEMS, _RANGE_ITEMS = 90, 25
_MIN_BRANCHES, _MIN_UNCHANGED_RUN = 3, 3
# Beside a repeat this large, the odd nodes before and after it are folded too.
_DOMINANT_REPEAT, _MIN_SIDE_RANGE = 36, 6


@dataclass(eq=False, slots=True)
class Fold:
    """Nodes that are drawn as one box until it is opened.

    `kind` is root, line, range, holder (a node, then what it holds), branch, repeat, parallel or block.

    The items of a repeat or parallel fold are its repetitions: single items, or blocks.
    """

    id: int
    kind: str
    items: list["Item"]
    size: int
    first: int
    line: int | None
    signature: int
    largest_repeat: int
    # In a diff: whether anything inside it differs.
    has_change: bool
    parent: "Fold | None" = None

    @property
    def repeats(self) -> bool:
        return self.kind in ("repeat", "parallel")


Item = int | Fold


def descend(item: Item) -> Iterator[Item]:
    """The item and all that is inside it, in drawing order."""
    pending = [item]
    while pending:
        yield (item := pending.pop())
        if isinstance(item, Fold):
            pending += reversed(item.items)


def nodes_in(item: Item) -> list[int]:
    return [each for each in descend(item) if isinstance(each, int)]


def size_of(item: Item) -> int:
    return item.size if isinstance(item, Fold) else 1


class FoldTree:
    """All folds of a graph. `folds` is indexed by id, and `home[n]` is the fold directly around node n."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.folds: list[Fold] = []
        self.home: dict[int, Fold] = {}
        self._nodes = snapshot.nodes
        self._is_small = len(self._nodes) <= SMALL_GRAPH
        changed_edges = (
            (edge[:2] for edge in snapshot.graph.edges(data="change") if edge[2]) if snapshot.is_diff else ()
        )
        self._rewired = {number for edge in changed_edges for number in edge}
        self._interned: dict[Hashable, int] = {}
        self._plans: dict[tuple[int, ...], list[Repeat]] = {}
        # The name alone finds false periods; with the launch size it does not.
        keys = ("kind", "name", "symbol", "grid", "block", "line", "change")
        self._signatures = [self._intern(tuple(map(node.get, keys))) for node in self._nodes]
        self.root = self._build()

    def _build(self) -> Fold:
        held = siblings(self.snapshot)
        holders: dict[int, Fold] = {}
        # Innermost first, so that nesting needs no recursion.
        for number in reversed(range(len(self._nodes))):
            if self._nodes[number]["kind"] in HOLDER_KINDS and number in held:
                items: list[Item] = [number]
                for branch, body in itertools.groupby(held[number], lambda inner: self._nodes[inner].get("branch")):
                    contents = self._arrange(self._with_branches(list(body), holders), by_line=False)
                    items += [self._fold("branch", contents)] if branch else contents
                holders[number] = self._fold("holder", [number, *self._ranged(items[1:])])
        return self._fold("root", self._arrange(self._with_branches(held.get(None, []), holders), by_line=True))

    def _intern(self, key: Hashable) -> int:
        return self._interned.setdefault(key, len(self._interned))

    def _signature(self, item: Item) -> int:
        return item.signature if isinstance(item, Fold) else self._signatures[item]

    def _line(self, item: Item) -> int | None:
        return item.line if isinstance(item, Fold) else self._nodes[item]["line"]

    def _has_change(self, item: Item) -> bool:
        if isinstance(item, Fold):
            return item.has_change
        return bool(self._nodes[item].get("change")) or item in self._rewired

    def _fold(self, kind: str, items: list[Item]) -> Fold:
        lines, size = set(map(self._line, items)), sum(map(size_of, items))
        inner_repeats = (item.largest_repeat for item in items if isinstance(item, Fold))
        fold = Fold(
            id=len(self.folds),
            kind=kind,
            items=items,
            size=size,
            first=next((item.first if isinstance(item, Fold) else item for item in items), 0),
            line=lines.pop() if len(lines) == 1 else None,
            signature=self._intern((kind, *map(self._signature, items))),
            has_change=any(map(self._has_change, items)),
            largest_repeat=size if kind in ("repeat", "parallel") else max(inner_repeats, default=0),
        )
        for item in items:
            if isinstance(item, Fold):
                item.parent = fold
            else:
                self.home[item] = fold
        self.folds.append(fold)
        return fold

    def _with_branches(self, level: list[int], holders: dict[int, Fold]) -> list[Item]:
        """The nodes as items, with chains that are alike and run side by side gathered into one."""
        items: dict[int, Item] = {number: holders.get(number, number) for number in level}
        if self._is_small:
            return list(items.values())
        before, after = self.snapshot.graph.pred, self.snapshot.graph.succ
        alike: dict[Hashable, list[list[int]]] = {}
        for chain in self._chains(level):
            looks = tuple(self._signature(items[number]) for number in chain)
            alike.setdefault((frozenset(before[chain[0]]), frozenset(after[chain[-1]]), looks), []).append(chain)
        for chains in alike.values():
            if len(chains) >= _MIN_BRANCHES:
                fold = self._fold("parallel", [self._block([items[n] for n in chain], True) for chain in chains])
                for number in itertools.chain(chains[0][1:], *chains[1:]):
                    del items[number]
                items[chains[0][0]] = fold
        return list(items.values())

    def _chains(self, level: list[int]) -> Iterator[list[int]]:
        graph = self.snapshot.graph
        fan_in, following = dict(graph.in_degree(level)), {}
        for number in level:
            later = list(graph.successors(number))
            if len(later) == 1 and fan_in[later[0]] == 1:
                following[number] = later[0]
        continued = set(following.values())
        for chain in ([number] for number in level if number not in continued):
            while chain[-1] in following:
                chain.append(following[chain[-1]])
            yield chain

    def _block(self, items: list[Item], by_line: bool) -> Item:
        if len(items) == 1:
            return items[0]
        arranged = self._arrange(items, by_line and len(set(map(self._line, items))) > 1)
        return arranged[0] if len(arranged) == 1 else self._fold("block", arranged)

    def _arrange(self, items: list[Item], by_line: bool) -> list[Item]:
        # Repeats come before lines, because a loop in the cell repeats several lines.
        arranged: list[Item] = []
        done = 0
        for repeat in [] if self._is_small else self._plan(tuple(map(self._signature, items))):
            starts = range(repeat.start, repeat.stop, repeat.period)
            blocks = [self._block(items[start : start + repeat.period], by_line) for start in starts]
            arranged += [*items[done : repeat.start], self._fold("repeat", blocks)]
            done = repeat.stop
        arranged += items[done:]
        if not by_line:
            return self._ranged(arranged)
        lines: list[Item] = []
        for line, group in itertools.groupby(arranged, self._line):
            members = list(group)
            lines += members if line is None else [self._fold("line", self._ranged(members))]
        return self._ranged(lines)

    def _plan(self, signatures: tuple[int, ...]) -> list[Repeat]:
        if signatures not in self._plans:
            self._plans[signatures] = find_repeats(signatures)
        return self._plans[signatures]

    def _ranged(self, items: list[Item]) -> list[Item]:
        def stands_out(item: Item) -> bool:
            return isinstance(item, Fold) and (item.kind == "line" or item.largest_repeat >= _DOMINANT_REPEAT)

        if any(map(self._has_change, items)):
            items = self._gathered(items, self._has_change, _MIN_UNCHANGED_RUN)
        elif any(isinstance(item, Fold) and item.repeats and stands_out(item) for item in items):
            items = self._gathered(items, stands_out, _MIN_SIDE_RANGE)
        while len(items) > _MAX_ITEMS:
            parts = [items[start : start + _RANGE_ITEMS] for start in range(0, len(items), _RANGE_ITEMS)]
            items = [self._fold("range", part) if len(part) > 1 else part[0] for part in parts]
        return items

    def _gathered(self, items: list[Item], stays: Callable[[Item], bool], shortest: int) -> list[Item]:
        """The runs between the items that stay, each as a range."""
        gathered: list[Item] = []
        for alone, group in itertools.groupby(items, stays):
            run = list(group)
            gathered += run if alone or len(run) < shortest else [self._fold("range", self._ranged(run))]
        return gathered
