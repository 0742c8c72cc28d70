"""Numbers the repetitions of a repeat, so that they match the model's layer indices."""

import re
from collections.abc import Sequence

from ..model.nodes import BACKWARD
from ..model.snapshot import Snapshot
from .fold import Fold, Item, layers_of, marks_in, nodes_in
from .fold_tree import FoldTree

_LAST_INDEX = re.compile(r"(\w*)\[(\d{1,9})\]$")
_MEMBER = re.compile(r"(\w+)\[(\d{1,9})\]\.")


def numbering_of(snapshot: Snapshot, fold: Fold) -> tuple[str, Sequence[int]]:
    """Return the name of the list that the repetitions belong to, such as `layers`, and their indices in it.

    Both come from the module names, or else from the names of the weights. Failing that, the name is empty and the
    indices count from 0.
    """
    if fold.kind == "parts":
        return "", range(1, len(fold.items) + 1)
    if fold.numbering is None:
        fold.numbering = _by_modules(fold) or _by_weights(snapshot, fold) or ("", _counted(fold))
    return fold.numbering


def _by_modules(fold: Fold) -> tuple[str, list[int]] | None:
    members = [found for name in layers_of(fold) if (found := _LAST_INDEX.search(name))]
    return (members[0][1], [int(member[2]) for member in members]) if len(members) == len(fold.items) else None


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
    buffers = (snapshot.buffers[use.buffer] for use in uses)
    return {found.groups() for buffer in buffers if buffer.is_named and (found := _MEMBER.search(buffer.name))}


def _counted(fold: Fold) -> range:
    """Return default indices, which count down in a backward pass because it runs the layers in reverse."""
    around = fold.parent
    while around and not around.repeats and not around.scopes:
        around = around.parent
    is_backward = around and around.scopes and around.scopes[-1].name == BACKWARD and is_stack(fold, around.size)
    indices = range(len(fold.items))
    return indices[::-1] if is_backward else indices


def is_stack(fold: Fold, total: int) -> bool:
    """Tell whether a repeat looks like a model's stack of layers, in a graph of `total` nodes."""
    return fold.kind == "repeat" and fold.size >= max(4 * len(fold.items), total / 4)


def layers_by_repeats(tree: FoldTree) -> dict[int, tuple[int, bool]]:
    """Map each node to its layer index and to True if that is a guess. The result is empty if modules are known."""
    snapshot, total = tree.snapshot, tree.root.size
    if any("module" in node for node in snapshot.nodes):
        return {}
    repeats = [fold for fold in tree.folds if fold.kind == "repeat"]
    stacks = [fold for fold in repeats if is_stack(fold, total // 2)]
    stacks = stacks or [fold for fold in repeats if len(fold.items) < fold.size > total / 2]
    # A loop around the model is not a stack of layers.
    loops = {repetition.parent for fold in stacks if (repetition := _repetition_around(fold))}
    passes = {
        fold: (_repetition_around(fold), *tree.inferred_phases[fold.first : fold.first + 1])
        for fold in stacks
        if fold not in loops
    }
    # Several stacks in one pass, like a ResNet's stages, would each count from 0.
    can_guess = 2 * sum(fold.size for fold in passes) >= total and len(set(passes.values())) == len(passes)
    layers: dict[int, tuple[int, bool]] = {}
    for fold in passes:
        name, numbers = numbering_of(snapshot, fold)
        # A list whose name ends in a digit, like a ResNet's `layer3`, holds blocks and not layers.
        are_layers = not name[-1].isdigit() if name else can_guess
        if are_layers:
            for item, index in zip(fold.items, numbers, strict=True):
                layers |= dict.fromkeys([*nodes_in(item), *(mark.node for mark in marks_in(item))], (index, not name))
    return layers


def _repetition_around(fold: Fold) -> Fold | None:
    while fold.parent and fold.parent.kind != "repeat":
        fold = fold.parent
    return fold if fold.parent else None
