"""The compiled check before a replay tells just the names that were changed, whatever they are called."""

import random

import pytest

from cudagraph_inspector.variables.routes import Route, Routes
from cudagraph_inspector.variables.scope import MISSING

KEYS = ["weight", "a'b\"c", "x\n raise SystemExit", "at0", "c1", 7, (1, 2), "mismatches[0]"]


def tree(depth, routes, root, keys=()):
    if depth:
        return {key: tree(depth - 1, routes, root, (*keys, key)) for key in KEYS}
    by_value = len(routes) % 2 == 0
    leaf = 10**9 + len(routes) if by_value else object()
    routes.append(Route(tuple((dict.__getitem__, key) for key in (root, *keys)), leaf, by_value))
    # An equal number, but another object.
    return leaf + 1 - 1 if by_value else leaf


@pytest.mark.parametrize("seed", range(10))
def test_each_changed_cleared_or_deleted_name_is_told_and_no_other(seed):
    chance, routes = random.Random(seed), []
    namespace = {root: tree(3, routes, root) for root in ("model", "two words", "variable")}
    chance.shuffle(routes)
    compiled, expected = Routes(routes), set()
    assert compiled.mismatches(namespace) == []

    for key, now in zip(chance.sample(KEYS, 3), ("other", None, MISSING), strict=True):
        root, depth = chance.choice(list(namespace)), 3 if now == "other" else chance.randint(1, 3)
        *way, last = keys = [key, *chance.choices(KEYS, k=depth - 1)]
        holder = namespace[root]
        for each in way:
            holder = holder[each]
        holder[last] = now
        if now is MISSING:
            del holder[last]
        for index, route in enumerate(routes):
            if [hop[1] for hop in route.hops[: depth + 1]] == [root, *keys]:
                expected.add(index)
        assert expected and set(compiled.mismatches(namespace)) == expected
