"""The numbers of a repeat's repetitions, which count as the model's layers do."""

import re
from collections.abc import Sequence

from ..model.nodes import BACKWARD
from ..model.snapshot import Snapshot
from .fold import Fold, Item, layers_of, nodes_in

_LAST_INDEX, _MEMBER = re.compile(r"(\w*)\[(\d{1,9})\]$"), re.compile(r"(\w+)\[(\d{1,9})\]\.")


def numbering_of(snapshot: Snapshot, fold: Fold) -> tuple[str, Sequence[int]]:
    """The list that the repetitions are members of, such as `layers`, and their indices in it.

    Their modules tell, or else their weights. Failing both, the name is empty and they count from 0.
    """
    if fold.numbering is None:
        fold.numbering = _by_modules(fold) or _by_weights(snapshot, fold) or ("", _counted(fold))
    return fold.numbering


def _by_modules(fold: Fold) -> tuple[str, list[int]] | None:
    members = [found for name in layers_of(fold) if (found := _LAST_INDEX.search(name))]
    return (members[0][1], [int(each[2]) for each in members]) if len(members) == len(fold.items) else None


def _by_weights(snapshot: Snapshot, fold: Fold) -> tuple[str, list[int]] | None:
    members = []
    for item in fold.items:
        if len(found := _members_used(snapshot, item)) != 1:
            return None
        members.append(found.pop())
    is_one_list = len({name for name, _ in members}) == 1 and len(set(members)) == len(members)
    return (members[0][0], [int(index) for _, index in members]) if is_one_list else None


def _members_used(snapshot: Snapshot, item: Item) -> set[tuple[str, ...]]:
    uses = (use for number in nodes_in(item) for use in snapshot.nodes[number]["uses"] if use.certain)
    return {found.groups() for use in uses if (found := _MEMBER.search(snapshot.buffers[use.buffer].name))}


def _counted(fold: Fold) -> range:
    """A backward pass goes through the layers from the last to the first."""
    around = fold.parent
    while around and not around.repeats and not around.scopes:
        around = around.parent
    is_backward = around and around.scopes and around.scopes[-1].name == BACKWARD and is_stack(fold, around.size)
    return range(len(fold.items))[:: -1 if is_backward else 1]


def is_stack(fold: Fold, total: int) -> bool:
    """Whether a repeat looks like a model's layers, among that many nodes."""
    return fold.kind == "repeat" and fold.size >= max(4 * len(fold.items), total / 4)
