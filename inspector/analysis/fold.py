"""Defines a fold, a group of nodes that are drawn together. `fold_tree` builds folds, and `view` opens them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .scopes import MODULE, Grouping
from .structure import Mark

INDEX = re.compile(r"\[\d+\]$")


@dataclass(eq=False, slots=True)
class Fold:
    """A group of nodes that is drawn as one box until it is opened, or always in a frame if it cannot be one box.

    `kind` is one of:

    - root, line (a source line), range (a run of minor items), block (one repetition or branch), or a `scopes.KINDS`;
    - holder (a child-graph or conditional node, then its contents), or branch (one body of a conditional);
    - fork (independent branches), or tangle (nodes that are neither a sequence nor independent branches);
    - repeat (identical blocks in a row), parallel (identical branches), or parts (a large tangle, cut into pages).

    A repeat, parallel or parts fold has a stepper, which shows one of its items at a time.
    """

    id: int
    kind: str
    items: list["Item"]
    # The size is the number of nodes, not counting marks (see `structure.Mark`).
    size: int
    first: int
    line: int | None
    # Folds that look the same have the same signature.
    signature: int
    largest_repeat: int
    # In a diff, this is True if anything inside the fold differs.
    has_change: bool
    # A sealed fold has one way in and one way out (see `structure`).
    is_sealed: bool
    # An inline fold always shows its items, with no frame.
    is_inline: bool
    # This is the fewest boxes that the fold shows when it is open.
    boxes: int
    # These are the marks on the nodes directly inside the fold.
    marks: list[Mark]
    parent: "Fold | None" = None
    # Scopes that cover the same nodes share one fold. The outermost is first.
    scopes: tuple[Grouping, ...] = ()
    # For a repeat, this caches the result of `numbering.numbering_of`.
    numbering: tuple[str, Sequence[int]] | None = None

    @property
    def module(self) -> str | None:
        return next((scope.name for scope in reversed(self.scopes) if scope.kind == MODULE), None)

    @property
    def repeats(self) -> bool:
        return self.kind in ("repeat", "parallel")

    @property
    def has_stepper(self) -> bool:
        return self.repeats or self.kind == "parts"

    @property
    def can_close(self) -> bool:
        return self.is_sealed and not self.is_inline


Item = int | Fold


def descend(item: Item) -> Iterator[Item]:
    """Yield the item and everything inside it, in drawing order."""
    pending = [item]
    while pending:
        item = pending.pop()
        yield item
        if isinstance(item, Fold):
            pending += reversed(item.items)


def nodes_in(item: Item) -> list[int]:
    """Return the nodes inside the item, without the marks."""
    return [inner for inner in descend(item) if isinstance(inner, int)]


def nodes_in_all(items: list[Item]) -> list[int]:
    return [number for item in items for number in nodes_in(item)]


def marks_in(item: Item) -> list[Mark]:
    return [mark for inner in descend(item) if isinstance(inner, Fold) for mark in inner.marks]


def size_of(item: Item) -> int:
    return item.size if isinstance(item, Fold) else 1


def boxes_of(items: list[Item]) -> int:
    """Return how many boxes the items take when every fold that can close is closed."""
    return sum(item.boxes if isinstance(item, Fold) and not item.can_close else 1 for item in items)


def layers_of(fold: Fold) -> list[str]:
    """Return the names of the fold's modules, such as `model.layers[3]`, if all are members of one list."""
    layers: list[str] = []
    for item in fold.items:
        if not isinstance(item, Fold):
            return []
        if item.repeats:
            layers += layers_of(item) or [""]
        else:
            layers.append(item.module or "")
    lists = {INDEX.sub("", name) if INDEX.search(name) else None for name in layers}
    return layers if len(lists) == 1 and None not in lists and len(layers) > 1 else []
