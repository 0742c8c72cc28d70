"""Fold a graph into a tree: lines, scopes, child graphs, repeats, branches and ranges. No node is lost."""

import itertools
import math
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from ..model.nodes import HOLDER_KINDS
from ..model.snapshot import Snapshot
from . import scopes
from .phases import inferred_phases
from .repeats import Repeat, find_repeats, is_worth_folding
from .scopes import FUNCTION, LABEL, MODULE, Grouping, Nests
from .siblings import siblings
from .telling import is_landmark

# A graph this small reads best with every node in sight. No fold has more items either, so each opens to one screen.
SMALL_GRAPH = 25
_RANGES_IN_A_FOLD, _SHORTEST_RANGE = 12, 6
_MIN_BRANCHES, _MIN_RUN, _LONG_BRANCH, _FEW_ITEMS = 3, 3, 8, 8
# Beside a repeat this large, the odd nodes before and after it are folded too.
_DOMINANT_REPEAT = 36
_INDEX = re.compile(r"\[\d+\]$")


@dataclass(eq=False, slots=True)
class Fold:
    """Nodes that are drawn as one box until it is opened.

    `kind` is root, line, one of `scopes.KINDS`, range, holder (a node, then what it holds), branch, repeat, parallel or
    block.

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
    # Scopes that have the same nodes are one fold. The outermost is first.
    scopes: tuple[Grouping, ...] = ()
    # Of a repeat: what `numbering.numbering_of` has worked out.
    numbering: tuple[str, Sequence[int]] | None = None

    @property
    def module(self) -> str | None:
        return next((each.name for each in reversed(self.scopes) if each.kind == MODULE), None)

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


def nodes_in_all(items: list[Item]) -> list[int]:
    return [number for item in items for number in nodes_in(item)]


def size_of(item: Item) -> int:
    return item.size if isinstance(item, Fold) else 1


def layers_of(fold: Fold) -> list[str]:
    """The modules of a list, such as `model.layers[3]`, if the fold is made of those alone."""
    inner = [each if isinstance(each, Fold) else None for each in fold.items]
    found = [layers_of(each) if each and each.repeats else [each.module or ""] if each else [""] for each in inner]
    layers = [name for names in found for name in names or [""]]
    lists = {_INDEX.sub("", name) if _INDEX.search(name) else None for name in layers}
    return layers if len(lists) == 1 and None not in lists and layers[1:] else []


class FoldTree:
    """All folds of a graph. `folds` is indexed by id, and `home[n]` is the fold directly around node n."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.folds: list[Fold] = []
        self.home: dict[int, Fold] = {}
        # The scopes that have just one node, by that node.
        self.own_scopes: dict[int, tuple[Grouping, ...]] = {}
        self._nodes = snapshot.nodes
        self._is_small, self._is_diff = len(self._nodes) <= SMALL_GRAPH, snapshot.is_diff
        changed_edges = (
            (edge[:2] for edge in snapshot.graph.edges(data="change") if edge[2]) if snapshot.is_diff else ()
        )
        self._rewired = {number for edge in changed_edges for number in edge}
        self._interned: dict[Hashable, int] = {}
        self._plans: dict[tuple[int, ...], list[Repeat]] = {}
        # The name alone finds false periods; with the launch size it does not.
        keys = ("kind", "name", "symbol", "grid", "block", "line", "change")
        self._signatures = [self._intern(tuple(map(node.get, keys))) for node in self._nodes]
        self._is_one_chain = all(target == source + 1 for source, target in snapshot.graph.edges) and (
            snapshot.graph.number_of_edges() == len(self._nodes) - 1
        )
        self.inferred_phases = [] if snapshot.is_diff else inferred_phases(self._nodes)
        self._nests = [] if snapshot.is_diff else scopes.nests_of(self._nodes, not self._is_small, self.inferred_phases)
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
        top = self._with_branches(held.get(None, []), holders)
        if self._nests:
            top = [each for _, run in itertools.groupby(top, self._line) for each in self._of_one_line(list(run))]
        return self._fold("root", self._arrange(top, by_line=True))

    def _nests_of(self, item: Item) -> Nests:
        if isinstance(item, int) or item.kind == "holder":
            return self._nests[item if isinstance(item, int) else item.first]
        return tuple(map(scopes.shared, self._nests[item.first], self._nests[nodes_in(item)[-1]]))

    def _of_one_line(self, items: list[Item]) -> list[Item]:
        """A function that has all of a line's nodes needs no fold, since the line shows the call."""
        nests, at = list(map(self._nests_of, items)), scopes.KINDS.index(FUNCTION)
        is_one_call = len({each[at][:1] for each in nests}) == 1
        return self._by_scope(items, nests, [int(kind == FUNCTION and is_one_call) for kind in scopes.KINDS])

    def _by_scope(self, items: list[Item], nests: list[Nests], depths: list[int]) -> list[Item]:
        """`depths` says how many scopes of each kind are around all these items already."""
        gathered: list[Item] = []
        start = 0
        while start < len(items):
            inner, named = list(depths), []
            stops = [_end_of_scope(nests, start, kind, depth) for kind, depth in enumerate(inner)]
            stop = max(*stops, start + 1)
            while stop in stops:
                kind = stops.index(stop)
                named.append(nests[start][kind][inner[kind]])
                inner[kind] += 1
                stops[kind] = _end_of_scope(nests, start, kind, inner[kind])
            if stop - start > 1:
                inside = self._by_scope(items[start:stop], nests[start:stop], inner)
                gathered.append(self._scope_fold(self._arrange(inside, by_line=False), tuple(named)))
            else:
                gathered.append(self._scope_fold(items[start:stop], tuple(named)))
            start = stop
        return gathered

    def _scope_fold(self, items: list[Item], named: tuple[Grouping, ...]) -> Item:
        only = None if items[1:] else items[0]
        if isinstance(only, int):
            self.own_scopes[only] = own = tuple(each for each in named if each.kind in (LABEL, MODULE))
            self._signatures[only] = self._intern((self._signatures[only], self._looks(own)))
            return only
        if only and only.repeats and (layers := layers_of(only)):
            # The repeat stands for their list.
            named = tuple(each for each in named if each.name != _INDEX.sub("", layers[0]))
        return self._fold(named[0].kind, items, named) if named else items[0]

    def _looks(self, named: tuple[Grouping, ...]) -> Hashable:
        """What the repetitions of a scope have in common: `step 1` and `step 2`, or `layers[1]` and `layers[2]`."""
        classes = self.snapshot.module_classes
        return tuple((re.sub(r"\d+", "", each.name), classes.get(each.name)) for each in named)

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

    def _fold(self, kind: str, items: list[Item], named: tuple[Grouping, ...] = ()) -> Fold:
        lines, size = set(map(self._line, items)), sum(map(size_of, items))
        inner_repeats = (item.largest_repeat for item in items if isinstance(item, Fold))
        fold = Fold(
            id=len(self.folds),
            kind=kind,
            items=items,
            size=size,
            first=next((item.first if isinstance(item, Fold) else item for item in items), 0),
            line=lines.pop() if len(lines) == 1 else None,
            signature=self._intern((kind, self._looks(named), *map(self._signature, items))),
            scopes=named,
            has_change=self._is_diff and any(map(self._has_change, items)),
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
        if self._is_small or self._is_one_chain:
            return list(items.values())
        before, after = self.snapshot.graph.pred, self.snapshot.graph.succ
        alike: dict[Hashable, list[list[int]]] = {}
        for chain in self._chains(level):
            looks = tuple(self._signature(items[number]) for number in chain)
            alike.setdefault((frozenset(before[chain[0]]), frozenset(after[chain[-1]]), looks), []).append(chain)
        for chains in alike.values():
            if len(chains) >= (2 if len(chains[0]) >= _LONG_BRANCH else _MIN_BRANCHES):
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
            if len(later) == 1 and fan_in.get(later[0]) == 1:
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
        plan = [] if self._is_small else self._plan(tuple(map(self._signature, items)))
        for kind, repeat in (part for each in plan for part in self._by_edges(each, items)):
            starts = range(repeat.start, repeat.stop, repeat.period)
            blocks = [self._block(items[start : start + repeat.period], by_line) for start in starts]
            arranged += [*items[done : repeat.start], self._fold(kind, blocks)]
            done = repeat.stop
        arranged += items[done:]
        if not by_line:
            return self._ranged(arranged)
        lines: list[Item] = []
        for line, group in itertools.groupby(arranged, self._line):
            members = list(group)
            lines += members if line is None else [self._fold("line", self._ranged(members))]
        return self._ranged(lines)

    def _by_edges(self, repeat: Repeat, items: list[Item]) -> Iterator[tuple[str, Repeat]]:
        """The parts of a repeat whose blocks have the same edges, and follow each other alike or not at all."""
        if self._is_one_chain:
            yield "repeat", repeat
            return
        starts = range(repeat.start, repeat.stop, repeat.period)
        blocks = [nodes_in_all(items[start : start + repeat.period]) for start in starts]
        inside = [self._edges(block, block) for block in blocks]
        pairs = enumerate(itertools.pairwise(blocks))
        links = [self._edges(*pair) if inside[at] == inside[at + 1] else None for at, pair in pairs]
        done = 0
        for link, group in itertools.groupby(range(len(links)), links.__getitem__):
            first, stop = max((run := list(group))[0], done), run[-1] + 2
            if link is None or not is_worth_folding(repeat.period, stop - first):
                continue
            together = [] if link else list(itertools.chain(*blocks[first:stop]))
            if link or len(self._edges(together, together)) == len(inside[first]) * (stop - first):
                yield "repeat" if link else "parallel", Repeat(starts[first], repeat.period, stop - first)
                done = stop

    def _edges(self, sources: list[int], targets: list[int]) -> set[tuple[int, int]]:
        """By the nodes' places in the two lists."""
        places, before = {number: at for at, number in enumerate(sources)}, self.snapshot.graph.pred
        return {(places[each], at) for at, number in enumerate(targets) for each in before[number] if each in places}

    def _plan(self, signatures: tuple[int, ...]) -> list[Repeat]:
        if signatures not in self._plans:
            self._plans[signatures] = find_repeats(signatures)
        return self._plans[signatures]

    def _ranged(self, items: list[Item]) -> list[Item]:
        """Runs of items that say little become ranges, until the rest fit on a screen."""
        if self._is_diff and any(map(self._has_change, items)):
            return self._cut_evenly(self._gathered(items, self._has_change, _MIN_RUN))
        folds = [item for item in items if isinstance(item, Fold)]
        if self._is_one_chain and any(map(self._is_main_part, folds)) and not any(map(self._is_named, items)):
            items = self._gathered(items, self._is_main_part, _MIN_RUN)
        elif not self._is_small and len(items) > _FEW_ITEMS and any(map(self._stands_out, items)):
            items = self._gathered(items, lambda item: self._stands_out(item) or self._tells(item), _MIN_RUN)
        if len(items) <= SMALL_GRAPH:
            return items
        # Cutting by number would mix branches that run side by side.
        chains = [] if self._is_one_chain or folds else list(self._chains(nodes_in_all(items)))
        if 1 < len(chains) <= SMALL_GRAPH:
            return [self._fold("range", self._ranged(list(each))) if each[1:] else each[0] for each in chains]
        runs = [(tells, len(list(run))) for tells, run in itertools.groupby(map(self._tells, items))]
        if runs[1:] and sum(length if tells else 1 for tells, length in runs) <= SMALL_GRAPH:
            return self._gathered(items, self._tells, 2)
        return self._cut_evenly(items)

    def _cut_evenly(self, items: list[Item]) -> list[Item]:
        while len(items) > SMALL_GRAPH:
            step = min(max(math.ceil(len(items) / _RANGES_IN_A_FOLD), _SHORTEST_RANGE), SMALL_GRAPH)
            parts = [items[start : start + step] for start in range(0, len(items), step)]
            items = [self._fold("range", part) if len(part) > 1 else part[0] for part in parts]
        return items

    def _is_main_part(self, item: Item) -> bool:
        return isinstance(item, Fold) and item.largest_repeat >= max(_DOMINANT_REPEAT, len(self._nodes) / 8)

    def _stands_out(self, item: Item) -> bool:
        return self._is_named(item) or (isinstance(item, Fold) and item.largest_repeat >= _DOMINANT_REPEAT)

    def _tells(self, item: Item) -> bool:
        return item.size > len(item.items) if isinstance(item, Fold) else is_landmark(self._nodes[item])

    def _is_named(self, item: Item) -> bool:
        if isinstance(item, Fold):
            return item.kind in ("line", *scopes.KINDS) or (item.repeats and self._is_named(item.items[0]))
        return bool(self.own_scopes.get(item))

    def _gathered(self, items: list[Item], stays: Callable[[Item], bool], shortest: int) -> list[Item]:
        """The runs between the items that stay, each as a range."""
        gathered: list[Item] = []
        for alone, group in itertools.groupby(items, stays):
            run = list(group)
            gathered += run if alone or len(run) < shortest else [self._fold("range", self._ranged(run))]
        return gathered


def _end_of_scope(nests: list[Nests], start: int, kind: int, depth: int) -> int:
    """Where the scope of that kind and depth around item `start` ends; `start` itself if there is none."""
    scope, stop = nests[start][kind][depth : depth + 1], start
    while scope and stop < len(nests) and nests[stop][kind][depth : depth + 1] == scope:
        stop += 1
    return stop
