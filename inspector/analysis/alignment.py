"""Pair the nodes of two graphs, so that an inserted node shows as one insertion."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from ..model.arguments import may_be_address
from ..model.nodes import Node
from ..model.snapshot import Snapshot
from .siblings import siblings

Pairs = list[tuple[int, int]]
Key = Callable[[Snapshot, Node], Hashable]

# The search costs the square of the number of edits. Past this, a coarser likeness is tried instead.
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
    """Another kernel stands in for this one only if it has the same line and variables."""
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
    """`partner` leads from each node to its counterpart. It is coarse if the graphs were too unlike for the best."""

    partner: dict[int, int]
    is_coarse: bool


def align(a: Snapshot, b: Snapshot) -> Alignment:
    cut_short: list[Key] = []
    inside_a, inside_b = siblings(a), siblings(b)
    partner: dict[int, int] = {}
    levels: list[tuple[int | None, int | None]] = [(None, None)]
    while levels:
        holder_a, holder_b = levels.pop()
        old, new = inside_a.get(holder_a, []), inside_b.get(holder_b, [])
        pairs = _paired(a, b, old, new, _COARSE, cut_short)
        if len(pairs) < max(len(old), len(new)):
            # Among nodes that look alike, the arguments tell which one came or went.
            pairs = max(_paired(a, b, old, new, _FINE, []), pairs, key=len)
        partner.update(pairs)
        pairs += _pair_moved(a, b, old, new, partner)
        levels += [(one, other) for one, other in pairs if one in inside_a or other in inside_b]
    return Alignment(partner, bool(cut_short))


def _paired(a: Snapshot, b: Snapshot, old: list[int], new: list[int], keys: list[Key], cut_short: list[Key]) -> Pairs:
    """Those alike by the first key, and in the gaps between them those alike by the next.

    A key whose search was given up is added to `cut_short`.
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
        cut_short.append(keys[0])
    for i, j in [*common, (len(old), len(new))]:
        if i > after_i and j > after_j:
            pairs += _paired(a, b, old[after_i:i], new[after_j:j], keys[1:], cut_short)
        if i < len(old):
            pairs.append((old[i], new[j]))
        after_i, after_j = i + 1, j + 1
    return pairs


def _common(first: Sequence[int], second: Sequence[int]) -> Pairs | None:
    """A longest common subsequence, by Myers's search. None if that is too far off."""
    if set(first).isdisjoint(second):
        return []
    sizes = len(first), len(second)
    # For each number of edits and each diagonal: where its run of matches starts and ends, and the diagonal before.
    rounds: list[dict[int, tuple[int, int, int]]] = [{1: (0, 0, 1)}]
    for edits in range(min(sum(sizes), _MOST_EDITS) + 1):
        last = rounds[-1]
        rounds.append(reached := {})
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
    """Branches that were only launched in another order: alike, and following the same nodes."""
    taken = {partner[number] for number in old if number in partner}
    waiting: dict[Hashable, list[int]] = {}
    for number in reversed([each for each in new if each not in taken]):
        waiting.setdefault((_launch(b.nodes[number]), frozenset(b.graph.predecessors(number))), []).append(number)
    pairs = []
    for number in (each for each in old if each not in partner):
        sources = frozenset(partner.get(source, -1) for source in a.graph.predecessors(number))
        if alike := waiting.get((_launch(a.nodes[number]), sources)):
            partner[number] = alike.pop()
            pairs.append((number, partner[number]))
    return pairs
