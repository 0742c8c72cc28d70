"""Pairs the nodes of two graphs, so that an inserted node shows as one insertion."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from ..model.arguments import may_be_address
from ..model.nodes import Node
from ..model.snapshot import Snapshot
from .siblings import siblings

Pairs = list[tuple[int, int]]
Key = Callable[[Snapshot, Node], Hashable]

# The search costs the square of the number of edits. Beyond this many, a coarser key is tried instead.
_MOST_EDITS = 1000


def _launch(node: Node) -> Hashable:
    return node["kind"], node["name"], node["symbol"], node["grid"], node["block"], node.get("branch")


def _variables(snapshot: Snapshot, node: Node) -> tuple[Hashable, ...]:
    buffers = (snapshot.buffers[use.buffer] for use in node["uses"])
    return _launch(node), *(buffer.name for buffer in buffers if buffer.is_named)


def _values(snapshot: Snapshot, node: Node) -> Hashable:
    scalars = (data for _, data in node.get("args") or () if len(data) <= 8 and not may_be_address(data))
    return _variables(snapshot, node), node.get("nbytes"), node.get("value"), *scalars


def _everything(snapshot: Snapshot, node: Node) -> Hashable:
    return _launch(node), *map(node.get, ("args", "src", "dst", "nbytes", "value"))


def _same_role(snapshot: Snapshot, node: Node) -> Hashable:
    """Return a key that matches nodes of one kind, and two different kernels only on the same line and variables."""
    if node["kind"] != "kernel":
        return node["kind"]
    names = _variables(snapshot, node)[1:]
    return (node["line"], names) if names else object()


_COARSE: list[Key] = [
    lambda _, node: _launch(node),
    lambda _, node: (node["kind"], node["symbol"]),
    lambda _, node: (node["kind"], node["name"]),
    _same_role,
]
_FINE: list[Key] = [_everything, _values, _variables, *_COARSE]


class Alignment(NamedTuple):
    """A pairing of two graphs' nodes.

    `partner` maps each old node to its new counterpart. `is_coarse` means that the graphs differed too much for the
    search to find the best pairing.
    """

    partner: dict[int, int]
    is_coarse: bool


def align(a: Snapshot, b: Snapshot) -> Alignment:
    """Pair the nodes of `a` with those of `b`, one nesting level at a time."""
    abandoned_keys: list[Key] = []
    inside_a, inside_b = siblings(a), siblings(b)
    partner: dict[int, int] = {}
    levels: list[tuple[int | None, int | None]] = [(None, None)]
    while levels:
        parent_a, parent_b = levels.pop()
        old, new = inside_a.get(parent_a, []), inside_b.get(parent_b, [])
        pairs = _paired(a, b, old, new, _COARSE, abandoned_keys)
        if len(pairs) < max(len(old), len(new)):
            # Among nodes with the same launch, the arguments tell which one was added or removed.
            pairs = max(_paired(a, b, old, new, _FINE, []), pairs, key=len)
        partner.update(pairs)
        pairs += _pair_moved(a, b, old, new, partner)
        levels += [(one, other) for one, other in pairs if one in inside_a or other in inside_b]
    return Alignment(partner, bool(abandoned_keys))


def _paired(
    a: Snapshot, b: Snapshot, old: list[int], new: list[int], keys: list[Key], abandoned_keys: list[Key]
) -> Pairs:
    """Pair the nodes that are equal by the first key, and then those in the remaining gaps by the later keys.

    A key whose search was abandoned is added to `abandoned_keys`.
    """
    if not (old and new and keys):
        return []
    codes: dict[Hashable, int] = {}
    first, second = (
        [codes.setdefault(keys[0](snapshot, snapshot.nodes[number]), len(codes)) for number in numbers]
        for snapshot, numbers in ((a, old), (b, new))
    )
    pairs: Pairs = []
    after_i = after_j = 0
    if (common := _common(first, second)) is None:
        common = _common_ends(first, second)
        abandoned_keys.append(keys[0])
    for i, j in [*common, (len(old), len(new))]:
        if i > after_i and j > after_j:
            pairs += _paired(a, b, old[after_i:i], new[after_j:j], keys[1:], abandoned_keys)
        if i < len(old):
            pairs.append((old[i], new[j]))
        after_i, after_j = i + 1, j + 1
    return pairs


def _common(first: Sequence[int], second: Sequence[int]) -> Pairs | None:
    """Return the index pairs of a longest common subsequence (Myers), or None if it takes too many edits."""
    if set(first).isdisjoint(second):
        return []
    sizes = len(first), len(second)
    # Each round maps a diagonal to the start and end of its run of matches, and the diagonal that it came from.
    rounds: list[dict[int, tuple[int, int, int]]] = [{1: (0, 0, 1)}]
    for edits in range(min(sum(sizes), _MOST_EDITS) + 1):
        last = rounds[-1]
        reached: dict[int, tuple[int, int, int]] = {}
        rounds.append(reached)
        for diagonal in range(-edits, edits + 1, 2):
            inserts = diagonal == -edits or (diagonal != edits and last[diagonal - 1][1] < last[diagonal + 1][1])
            source = diagonal + 1 if inserts else diagonal - 1
            start = end = last[source][1] + (not inserts)
            while end < sizes[0] and end - diagonal < sizes[1] and first[end] == second[end - diagonal]:
                end += 1
            reached[diagonal] = (start, end, source)
            if end >= sizes[0] and end - diagonal >= sizes[1]:
                return _traced_back(rounds[1:], diagonal)
    return None


def _common_ends(first: Sequence[int], second: Sequence[int]) -> Pairs:
    """Return the index pairs of the common prefix and the common suffix."""
    sizes = len(first), len(second)
    shortest = min(sizes)
    head = next((n for n in range(shortest) if first[n] != second[n]), shortest)
    tail = next((n for n in range(shortest - head) if first[-1 - n] != second[-1 - n]), shortest - head)
    return [(n, n) for n in range(head)] + [(sizes[0] - n, sizes[1] - n) for n in range(tail, 0, -1)]


def _traced_back(rounds: list[dict[int, tuple[int, int, int]]], diagonal: int) -> Pairs:
    pairs: Pairs = []
    for reached in reversed(rounds):
        start, end, source = reached[diagonal]
        pairs += [(index, index - diagonal) for index in reversed(range(start, end))]
        diagonal = source
    return pairs[::-1]


def _pair_moved(a: Snapshot, b: Snapshot, old: list[int], new: list[int], partner: dict[int, int]) -> Pairs:
    """Pair the nodes of branches that were only launched in another order: same launch, same predecessors."""
    taken = {partner[number] for number in old if number in partner}
    waiting: dict[Hashable, list[int]] = {}
    for number in reversed(new):
        if number in taken:
            continue
        waiting.setdefault((_launch(b.nodes[number]), frozenset(b.graph.predecessors(number))), []).append(number)
    pairs = []
    for number in old:
        if number in partner:
            continue
        sources = frozenset(partner.get(source, -1) for source in a.graph.predecessors(number))
        if alike := waiting.get((_launch(a.nodes[number]), sources)):
            partner[number] = alike.pop()
            pairs.append((number, partner[number]))
    return pairs
