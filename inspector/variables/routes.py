"""Follow thousands of names at once, and tell which no longer lead where they did.

Routes are compiled to straight-line Python, which is twice as quick as any loop over them. Its source holds only
numbered names: every key and value of the user's is passed in.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ..integrations.values import Hop
from .scope import MISSING, Variables

# Compiling a long function takes much memory, and one broken route slows all those of its batch.
_BATCH = 512


class Route(NamedTuple):
    """From a variable, by hops, to what is `expected`: that very object, or with `by_value` an equal one."""

    root: str
    hops: tuple[Hop, ...]
    expected: object
    by_value: bool = False

    def end(self, variables: Variables) -> object:
        """A name that was cleared stays apart from one that is gone."""
        value = variables.get(self.root)
        try:
            for function, *arguments in self.hops:
                value = function(value, *arguments)
        except Exception:
            return None if value is None else MISSING
        return value


class Routes:
    """It keeps nothing on the way alive."""

    def __init__(self, routes: Iterable[Route]) -> None:
        # Routes that begin alike go into one batch.
        numbers: dict[object, int] = collections.defaultdict(itertools.count().__next__)
        numbered = sorted(enumerate(routes), key=lambda each: [numbers[part] for part in (each[1].root, *each[1].hops)])
        self._batches = [_Batch(dict(numbered[at : at + _BATCH])) for at in range(0, len(numbered), _BATCH)]

    def strays(self, variables: Variables) -> dict[int, Any]:
        """By index, where each route now leads that does not lead to what was expected."""
        found: dict[int, Any] = {}
        for batch in self._batches:
            batch.add_strays(variables, found)
        return found


class _Batch:
    def __init__(self, routes: dict[int, Route]) -> None:
        self._routes = routes
        self._names: dict[int, str] = {}
        self._constants: list[object] = []
        by_root: dict[str, list[int]] = {}
        for index, route in routes.items():
            by_root.setdefault(route.root, []).append(index)
        body = [
            line for root, each in by_root.items() for line in self._lines(f"variable({self._name(root)})", each, 0)
        ]
        # A function's first 256 locals are quicker to reach than the rest.
        places = [f"at{depth}" for depth in range(1 + max(len(each.hops) for each in routes.values()))]
        head = ["def follow(variable, constants, strays):", f"{' = '.join(places)} = None"]
        head.append(f"[{', '.join(self._names.values())}] = constants")
        self._follow = _compiled("\n ".join(head + body))

    def add_strays(self, variables: Variables, strays: dict[int, Any]) -> None:
        try:
            self._follow(variables.get, self._constants, strays)
        except Exception:
            for index, route in self._routes.items():
                end = route.end(variables)
                is_equal = route.by_value and type(end) is type(route.expected) and end == route.expected
                if end is not route.expected and not is_equal:
                    strays[index] = end

    def _name(self, value: object) -> str:
        if id(value) not in self._names:
            self._names[id(value)] = f"c{len(self._constants)}"
            self._constants.append(value)
        return self._names[id(value)]

    def _lines(self, expression: str, indexes: list[int], depth: int) -> Iterator[str]:
        """For routes whose first `depth` hops are the same, and are taken once, by `expression`."""
        ending = [index for index in indexes if len(self._routes[index].hops) == depth]
        onward: dict[Hop, list[int]] = {}
        for index in (each for each in indexes if len(self._routes[each].hops) > depth):
            onward.setdefault(self._routes[index].hops[depth], []).append(index)
        if len(ending) + len(onward) > 1:
            yield f"at{depth} = {expression}"
            expression = f"at{depth}"
        for index in ending:
            route = self._routes[index]
            differs = "!=" if route.by_value else "is not"
            yield f"if {expression} {differs} {self._name(route.expected)}: strays[{index}] = {expression}"
        for (function, *arguments), sharing in onward.items():
            call = f"{self._name(function)}({', '.join([expression, *map(self._name, arguments)])})"
            if function is getattr and arguments == ["__dict__"]:
                call = f"{expression}.__dict__"
            yield from self._lines(call, sharing, depth + 1)


@functools.lru_cache(maxsize=64)
def _compiled(source: str) -> Callable[..., None]:
    """The graphs of a family have the same source."""
    namespace: dict[str, Any] = {}
    exec(compile(source, f"{__file__}:follow", "exec"), namespace)
    return namespace["follow"]
