"""A fold: nodes that are drawn together. `fold_tree` makes them, and `view` opens and closes them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .scopes import MODULE, Grouping
from .structure import Mark

INDEX = re.compile(r"\[\d+\]$")


@dataclass(eq=False, slots=True)
class Fold:
    """Nodes that are drawn as one box until it is opened, or always in a frame if they cannot be one box.

    `kind` is root, line, one of `scopes.KINDS`, range, holder (a node, then what it holds), branch (of a conditional),
    fork (branches that do not wait for each other), tangle, repeat, parallel (like branches), parts or block.

    The items of a repeat, parallel or parts fold are shown one at a time. They are single items, or blocks.
    """

    id: int
    kind: str
    items: list["Item"]
    # Its nodes, without the marks.
    size: int
    first: int
    line: int | None
    signature: int
    largest_repeat: int
    # In a diff: whether anything inside it differs.
    has_change: bool
    # Whether it has one way in and one way out.
    is_sealed: bool
    # Whether its items are always drawn, with no frame.
    is_inline: bool
    # The fewest boxes that it shows when it is open.
    boxes: int
    # Those on the nodes that are directly inside it.
    marks: list[Mark]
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

    @property
    def has_stepper(self) -> bool:
        return self.repeats or self.kind == "parts"

    @property
    def can_close(self) -> bool:
        return self.is_sealed and not self.is_inline


Item = int | Fold


def descend(item: Item) -> Iterator[Item]:
    """The item and all that is inside it, in drawing order."""
    pending = [item]
    while pending:
        yield (item := pending.pop())
        if isinstance(item, Fold):
            pending += reversed(item.items)


def nodes_in(item: Item) -> list[int]:
    """Without the marks."""
    return [each for each in descend(item) if isinstance(each, int)]


def nodes_in_all(items: list[Item]) -> list[int]:
    return [number for item in items for number in nodes_in(item)]


def marks_in(item: Item) -> list[Mark]:
    return [mark for each in descend(item) if isinstance(each, Fold) for mark in each.marks]


def size_of(item: Item) -> int:
    return item.size if isinstance(item, Fold) else 1


def boxes_of(items: list[Item]) -> int:
    """How many they take with all closed that can be."""
    return sum(item.boxes if isinstance(item, Fold) and not item.can_close else 1 for item in items)


def layers_of(fold: Fold) -> list[str]:
    """The modules of a list, such as `model.layers[3]`, if the fold is made of those alone."""
    inner = [each if isinstance(each, Fold) else None for each in fold.items]
    found = [layers_of(each) if each and each.repeats else [each.module or ""] if each else [""] for each in inner]
    layers = [name for names in found for name in names or [""]]
    lists = {INDEX.sub("", name) if INDEX.search(name) else None for name in layers}
    return layers if len(lists) == 1 and None not in lists and layers[1:] else []
