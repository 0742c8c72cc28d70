"""Folds a graph into a tree of lines, scopes, child graphs, branches, repeats and ranges. No node is lost.

Any run of steps in a sequence, and any set of its branches, is sealed: it has one way in and one way out. Inside a
tangle that has to be checked, and a fold that is not sealed is always drawn open. fold.py explains the terms.
"""

import itertools
import math
import re
from collections.abc import Callable, Hashable, Iterator, Sequence

from ..model.nodes import CONTAINER_KINDS
from ..model.snapshot import Snapshot
from . import scopes
from .fitting import SMALL_GRAPH, fits_unfolded
from .fold import INDEX, Fold, Item, boxes_of, layers_of, nodes_in_all, size_of
from .landmarks import is_landmark
from .phases import inferred_phases
from .repeats import Repeat, find_repeats, is_worth_folding
from .scopes import FUNCTION, LABEL, MODULE, Grouping, Nests
from .siblings import siblings
from .structure import CompoundStep, Step, Structure

# A tangle with more boxes than this is shown a part at a time.
LARGEST_TANGLE = 60
_RANGES_IN_A_FOLD, _SHORTEST_RANGE = 12, 6
_MIN_BRANCHES, _MIN_RUN, _LONG_BRANCH, _FEW_ITEMS = 3, 3, 8, 8
# Next to a repeat with this many nodes, the remaining nodes before and after it are folded too.
_DOMINANT_REPEAT = 36
# For each kind of scope, the number of scopes that already enclose some nodes. None if the graph has no scopes.
Depths = list[int] | None


class FoldTree:
    """All folds of a graph. `folds` is indexed by id, and `fold_of[n]` is the fold directly around node n."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.structure = Structure(snapshot)
        self.folds: list[Fold] = []
        self.fold_of: dict[int, Fold] = {}
        # This maps a node to the scopes that contain only that node.
        self.own_scopes: dict[int, tuple[Grouping, ...]] = {}
        self._nodes = snapshot.nodes
        self.is_small = fits_unfolded(snapshot, self.structure)
        self._is_diff = snapshot.is_diff
        self._rewired: set[int] = set()
        if snapshot.is_diff:
            for source, target, change in snapshot.graph.edges(data="change"):
                if change:
                    self._rewired.update((source, target))
        self._interned: dict[Hashable, int] = {}
        self._plans: dict[tuple[int, ...], list[Repeat]] = {}
        # Comparing names alone finds false repeats, so the signature includes the launch size.
        keys = ("kind", "name", "symbol", "grid", "block", "line", "change")
        self._signatures = [self._intern(tuple(map(node.get, keys))) for node in self._nodes]
        for host, marks in self.structure.marks.items():
            self._signatures[host] = self._intern((self._signatures[host], *sorted(mark[1:] for mark in marks)))
        self.inferred_phases = [] if snapshot.is_diff else inferred_phases(self._nodes)
        self._nests = [] if snapshot.is_diff else scopes.nests_of(self._nodes, not self.is_small, self.inferred_phases)
        self.has_phases = len({node.get("phase") for node in self._nodes}.union(self.inferred_phases) - {None}) > 1
        self._holders: dict[int, Fold] = {}
        # A small graph is kept in the order of its code, as a tangle is.
        self._is_in_tangle = self.is_small
        self.root = self._build()

    def _build(self) -> Fold:
        held = siblings(self.snapshot)
        # The innermost container nodes are folded first, so that nesting needs no recursion.
        for number in reversed(range(len(self._nodes))):
            if self._nodes[number]["kind"] in CONTAINER_KINDS and number in held:
                items: list[Item] = []
                for branch, body in itertools.groupby(held[number], lambda inner: self._nodes[inner].get("branch")):
                    contents = self._graph(list(body), None, by_line=False)
                    items += [self._fold("branch", contents)] if branch else contents
                self._holders[number] = self._fold("holder", [number, *self._fold_ranges(items)])
        depths = [0] * len(scopes.KINDS) if self._nests else None
        return self._fold("root", self._graph(held.get(None, []), depths, by_line=True))

    def _graph(self, nodes: list[int], depths: Depths, by_line: bool) -> list[Item]:
        nodes = self.structure.in_order(nodes)
        return self._sequence(nodes if self.is_small else self.structure.steps(nodes), depths, by_line)

    def _sequence(self, steps: Sequence[Step], depths: Depths, by_line: bool) -> list[Item]:
        """Fold a sequence of steps by scope, and then by repeat and source line."""
        if depths is None:
            return self._arrange([self._item(step, None, by_line) for step in steps], by_line)
        items: list[Item] = []
        for _, group in itertools.groupby(steps, self._line if by_line else lambda step: None):
            run = list(group)
            nests = [self._nests_of(step) for step in run]
            inner = list(depths)
            # A function that contains all of a line's nodes needs no fold, because the line shows the call.
            kind = scopes.KINDS.index(FUNCTION)
            if by_line and len({step_nests[kind][:1] for step_nests in nests}) == 1:
                inner[kind] = max(inner[kind], 1)
            items += self._by_scope(run, nests, inner, by_line)
        return self._arrange(items, by_line)

    def _item(self, step: Step, depths: Depths, by_line: bool) -> Item:
        if isinstance(step, int):
            return self._holders.get(step, step)
        by_line = by_line and self._line(step) is None
        if step.branches:
            return self._fork([self._sequence(branch, depths, by_line) for branch in step.branches])
        self._is_in_tangle = True
        nodes = self.structure.by_chain(step.nodes)
        items = self._sequence(nodes, depths, by_line)
        self._is_in_tangle = False
        return self._fold("tangle", items, shape=frozenset(self._edges(nodes, nodes)))

    def _fork(self, branches: list[list[Item]]) -> Item:
        """Return one item for a set of independent branches. Identical branches are gathered in a parallel fold."""
        alike: dict[int, list[Item]] = {}
        for items in branches:
            branch = items[0] if len(items) == 1 else self._fold("block", items, is_branch=True)
            alike.setdefault(self._signature(branch), []).append(branch)
        gathered: list[Item] = []
        for group in alike.values():
            are_many = len(group) >= (2 if size_of(group[0]) >= _LONG_BRANCH else _MIN_BRANCHES)
            gathered += [self._fold("parallel", group)] if are_many else group
        return self._fold("fork", self._cut_evenly(gathered)) if len(gathered) > 1 else gathered[0]

    def _nests_of(self, step: Step) -> Nests:
        """Return the scopes that enclose every node of the step."""
        if isinstance(step, int):
            return self._nests[step]
        by_kind = zip(*map(self._nests.__getitem__, step.nodes), strict=True)
        return tuple(scopes.shared(min(nests), max(nests)) for nests in by_kind)

    def _by_scope(self, steps: Sequence[Step], nests: list[Nests], depths: list[int], by_line: bool) -> list[Item]:
        """Group consecutive steps under the widest scope that starts at each, recursively."""
        gathered: list[Item] = []
        start = 0
        while start < len(steps):
            inner, named = list(depths), []
            stops = [_end_of_scope(nests, start, kind, depth) for kind, depth in enumerate(inner)]
            stop = max(*stops, start + 1)
            while stop in stops:
                kind = stops.index(stop)
                named.append(nests[start][kind][inner[kind]])
                inner[kind] += 1
                stops[kind] = _end_of_scope(nests, start, kind, inner[kind])
            if stop - start > 1:
                inside = self._arrange(self._by_scope(steps[start:stop], nests[start:stop], inner, by_line), False)
            else:
                inside = [self._item(steps[start], inner, by_line)]
            gathered.append(self._scope_fold(inside, tuple(named)))
            start = stop
        return gathered

    def _scope_fold(self, items: list[Item], named: tuple[Grouping, ...]) -> Item:
        only = None if len(items) > 1 else items[0]
        if isinstance(only, int):
            self.own_scopes[only] = own = tuple(scope for scope in named if scope.kind in (LABEL, MODULE))
            self._signatures[only] = self._intern((self._signatures[only], self._scope_key(own)))
            return only
        if only and only.repeats and (layers := layers_of(only)):
            # The repeat already stands for the module list, so the list needs no fold.
            named = tuple(scope for scope in named if scope.name != INDEX.sub("", layers[0]))
        return self._fold(named[0].kind, items, named) if named else items[0]

    def _scope_key(self, named: tuple[Grouping, ...]) -> Hashable:
        """Return a key that is equal for repetitions of a scope, such as `step 1` and `step 2`, or two layers."""
        classes = self.snapshot.module_classes
        return tuple((re.sub(r"\d+", "", scope.name), classes.get(scope.name)) for scope in named)

    def _intern(self, key: Hashable) -> int:
        return self._interned.setdefault(key, len(self._interned))

    def _signature(self, item: Item) -> int:
        return item.signature if isinstance(item, Fold) else self._signatures[item]

    def _line(self, item: Item | Step) -> int | None:
        if isinstance(item, CompoundStep):
            lines = {self._nodes[number]["line"] for number in item.nodes}
            return None if len(lines) > 1 else lines.pop()
        return item.line if isinstance(item, Fold) else self._nodes[item]["line"]

    def _has_change(self, item: Item) -> bool:
        if isinstance(item, Fold):
            return item.has_change
        return bool(self._nodes[item].get("change")) or item in self._rewired

    def _is_sealed(self, items: list[Item]) -> bool:
        if not self._is_in_tangle:
            return True
        nodes = nodes_in_all(items)
        return self.structure.is_sealed(
            [n for n in nodes if self._nodes[n]["parent"] == self._nodes[nodes[0]]["parent"]]
        )

    def _fold(
        self,
        kind: str,
        items: list[Item],
        named: tuple[Grouping, ...] = (),
        shape: Hashable = (),
        is_branch: bool = False,
    ) -> Fold:
        """Create and register a fold. `shape` is anything else that two folds must share to have the same signature."""
        signatures = list(map(self._signature, items))
        signature = self._intern(
            (kind, self._scope_key(named), shape, *(sorted(signatures) if kind == "fork" else signatures))
        )
        if len(items) == 1 and isinstance(only := items[0], Fold) and only.kind in ("fork", "tangle"):
            items = only.items
        lines = set(map(self._line, items))
        size = sum(map(size_of, items))
        inner_repeats = (item.largest_repeat for item in items if isinstance(item, Fold))
        has_stepper = kind in ("repeat", "parallel", "parts")
        boxes = max(boxes_of([item]) for item in items) if has_stepper else boxes_of(items)
        fold = Fold(
            id=len(self.folds),
            kind=kind,
            items=items,
            size=size,
            first=next((item.first if isinstance(item, Fold) else item for item in items), 0),
            line=lines.pop() if len(lines) == 1 else None,
            signature=signature,
            scopes=named,
            has_change=self._is_diff and any(map(self._has_change, items)),
            largest_repeat=size if kind in ("repeat", "parallel") else max(inner_repeats, default=0),
            is_sealed=self._is_sealed(items),
            is_inline=size <= _FEW_ITEMS if is_branch else kind in ("fork", "tangle") and boxes <= _FEW_ITEMS,
            boxes=boxes,
            marks=[mark for item in items if isinstance(item, int) for mark in self.structure.marks.get(item, ())],
        )
        for item in items:
            if isinstance(item, Fold):
                item.parent = fold
            else:
                self.fold_of[item] = fold
        self.folds.append(fold)
        return fold

    def _block(self, items: list[Item], by_line: bool) -> Item:
        if len(items) == 1:
            return items[0]
        arranged = self._arrange(items, by_line and len(set(map(self._line, items))) > 1)
        return arranged[0] if len(arranged) == 1 else self._fold("block", arranged)

    def _arrange(self, items: list[Item], by_line: bool) -> list[Item]:
        """Fold the repeats among the items, then the source lines if `by_line` is set, and then the ranges."""
        # Repeats are found before lines, because a loop in the cell repeats several lines.
        arranged: list[Item] = []
        done = 0
        plan = [] if self.is_small else self._plan(tuple(map(self._signature, items)))
        for kind, repeat in (part for planned in plan for part in self._by_edges(planned, items)):
            starts = range(repeat.start, repeat.stop, repeat.period)
            blocks = [self._block(items[start : start + repeat.period], by_line) for start in starts]
            arranged += [*items[done : repeat.start], self._fold(kind, blocks)]
            done = repeat.stop
        arranged += items[done:]
        if not by_line:
            return self._fold_ranges(arranged)
        lines: list[Item] = []
        for line, group in itertools.groupby(arranged, self._line):
            members = list(group)
            lines += members if line is None else [self._fold("line", self._fold_ranges(members))]
        return self._fold_ranges(lines)

    def _by_edges(self, repeat: Repeat, items: list[Item]) -> Iterator[tuple[str, Repeat]]:
        """Yield the parts of a repeat whose blocks have the same edges, as "repeat" if chained or else "parallel"."""
        if not self._is_in_tangle:
            yield "repeat", repeat
            return
        starts = range(repeat.start, repeat.stop, repeat.period)
        blocks = [nodes_in_all(items[start : start + repeat.period]) for start in starts]
        inside = [self._edges(block, block) for block in blocks]
        pairs = enumerate(itertools.pairwise(blocks))
        links = [self._edges(*pair) if inside[at] == inside[at + 1] else None for at, pair in pairs]
        done = 0
        for link, group in itertools.groupby(range(len(links)), links.__getitem__):
            run = list(group)
            first, stop = max(run[0], done), run[-1] + 2
            if link is None or not is_worth_folding(repeat.period, stop - first):
                continue
            together = [] if link else list(itertools.chain(*blocks[first:stop]))
            if link or len(self._edges(together, together)) == len(inside[first]) * (stop - first):
                yield "repeat" if link else "parallel", Repeat(starts[first], repeat.period, stop - first)
                done = stop

    def _edges(self, sources: list[int], targets: list[int]) -> set[tuple[int, int]]:
        """Return the edges from `sources` to `targets`, as pairs of indices into the two lists."""
        source_index = {number: index for index, number in enumerate(sources)}
        return {
            (source_index[source], target_index)
            for target_index, target in enumerate(targets)
            for source in self.structure.before[target]
            if source in source_index
        }

    def _plan(self, signatures: tuple[int, ...]) -> list[Repeat]:
        if signatures not in self._plans:
            self._plans[signatures] = find_repeats(signatures)
        return self._plans[signatures]

    def _fold_ranges(self, items: list[Item]) -> list[Item]:
        """Fold runs of minor items into ranges, until the result fits on a screen."""
        if self._is_diff and any(map(self._has_change, items)):
            return self._cut_evenly(self._fold_runs(items, self._has_change, _MIN_RUN))
        if any(map(self._is_main_part, items)) and not any(map(self._is_named, items)):
            items = self._fold_runs(items, self._is_main_part, _MIN_RUN)
        elif not self.is_small and len(items) > _FEW_ITEMS and any(map(self._stands_out, items)):
            items = self._fold_runs(items, lambda item: self._stands_out(item) or self._is_notable(item), _MIN_RUN)
        if boxes_of(items) <= SMALL_GRAPH or self.is_small:
            return items
        runs = [(is_notable, boxes_of(list(run))) for is_notable, run in itertools.groupby(items, self._is_notable)]
        if runs[1:] and sum(boxes if is_notable else 1 for is_notable, boxes in runs) <= SMALL_GRAPH:
            items = self._fold_runs(items, self._is_notable, 2)
        return self._cut_evenly(items)

    def _cut_evenly(self, items: list[Item]) -> list[Item]:
        """Cut too many items into ranges of about equal size, or a large tangle into parts."""
        if self.is_small or boxes_of(items) <= SMALL_GRAPH:
            return items
        if len(runs := self._sealed_runs(items)) > 1 or not self._is_sealed(items):
            items = [item for run in runs for item in self._range(run)]
            if boxes_of(items) <= LARGEST_TANGLE or len(parts := _cut(items, SMALL_GRAPH)) == 1:
                return items
            return [self._fold("parts", [self._fold("block", part) for part in parts])]
        while (boxes := boxes_of(items)) > SMALL_GRAPH:
            step = min(max(math.ceil(boxes / _RANGES_IN_A_FOLD), _SHORTEST_RANGE), SMALL_GRAPH)
            items = [self._fold("range", part) if boxes_of(part) > 1 else part[0] for part in _cut(items, step)]
        return items

    def _sealed_runs(self, items: list[Item]) -> list[list[Item]]:
        """Split the items into the longest runs of which every part is sealed. Any other item is a run of its own."""
        if not self._is_in_tangle:
            return [items]
        runs = [items[:1]]
        for pair in itertools.pairwise(items):
            if all(isinstance(item, int) or item.is_sealed for item in pair) and self._is_sealed(list(pair)):
                runs[-1].append(pair[1])
            else:
                runs.append([pair[1]])
        return runs

    def _range(self, run: list[Item]) -> list[Item]:
        """Fold the run into one range if it is sealed, or else into a range for each of its sealed runs."""
        parts = [run] if self._is_sealed(run) else self._sealed_runs(run)
        return [self._fold("range", self._fold_ranges(part)) if len(part) > 1 else part[0] for part in parts]

    def _is_main_part(self, item: Item) -> bool:
        return isinstance(item, Fold) and item.largest_repeat >= max(_DOMINANT_REPEAT, len(self._nodes) / 8)

    def _stands_out(self, item: Item) -> bool:
        return self._is_named(item) or (isinstance(item, Fold) and item.largest_repeat >= _DOMINANT_REPEAT)

    def _is_notable(self, item: Item) -> bool:
        return item.size > len(item.items) if isinstance(item, Fold) else is_landmark(self._nodes[item])

    def _is_named(self, item: Item) -> bool:
        if isinstance(item, Fold):
            return item.kind in ("line", *scopes.KINDS) or (item.repeats and self._is_named(item.items[0]))
        return bool(self.own_scopes.get(item))

    def _fold_runs(self, items: list[Item], stays: Callable[[Item], bool], shortest: int) -> list[Item]:
        """Fold each run of at least `shortest` items into a range, except the items for which `stays` is true."""
        gathered: list[Item] = []
        for alone, group in itertools.groupby(items, stays):
            run = list(group)
            gathered += run if alone or len(run) < shortest else self._range(run)
        return gathered


def _cut(items: list[Item], boxes: int) -> list[list[Item]]:
    """Cut the items into parts of about `boxes` boxes each."""
    parts: list[list[Item]] = []
    room = 0
    for item in items:
        if room < boxes_of([item]):
            parts.append([])
            room = boxes
        parts[-1].append(item)
        room -= boxes_of([item])
    return parts


def _end_of_scope(nests: list[Nests], start: int, kind: int, depth: int) -> int:
    """Return where the scope of that kind and depth around item `start` ends, or `start` if there is none."""
    scope, stop = nests[start][kind][depth : depth + 1], start
    while scope and stop < len(nests) and nests[stop][kind][depth : depth + 1] == scope:
        stop += 1
    return stop
