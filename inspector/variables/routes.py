"""Follows thousands of paths at once, and tells which no longer lead to the expected value.

Routes are compiled to straight-line Python, which is twice as fast as any loop over them. The generated source has only
numbered names, and every key and value of the user's is passed in.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ..integrations.values import Hop
from ..interrupts import raise_if_from_signal_handler

# Routes are batched, because compiling a long function takes much memory, and a broken route slows its whole batch.
_BATCH = 512


class Route(NamedTuple):
    """A sequence of hops that should lead to the `expected` object, or with `by_value` to an equal one."""

    hops: tuple[Hop, ...]
    expected: object
    by_value: bool = False

    def holds(self, value: object) -> bool:
        try:
            for function, *arguments in self.hops:
                value = function(value, *arguments)
        except Exception as error:
            raise_if_from_signal_handler(error)
            return False
        return value is self.expected or (
            self.by_value and type(value) is type(self.expected) and value == self.expected
        )


class Routes:
    """A compiled set of routes from one starting value. The objects along the routes are not kept alive."""

    def __init__(self, routes: Iterable[Route]) -> None:
        # Sorting puts routes with the same prefix into one batch.
        numbers: dict[object, int] = collections.defaultdict(itertools.count().__next__)
        numbered = sorted(enumerate(routes), key=lambda pair: [numbers[part] for part in pair[1].hops])
        self._batches = [_Batch(dict(numbered[at : at + _BATCH])) for at in range(0, len(numbered), _BATCH)]

    def mismatches(self, start: object) -> list[int]:
        """Return the indexes of the routes that no longer lead from `start` to the expected value."""
        return [index for batch in self._batches for index in batch.mismatches(start)]


class _Batch:
    def __init__(self, routes: dict[int, Route]) -> None:
        self._routes = routes
        self._names: dict[int, str] = {}
        self._constants: list[object] = []
        body = list(self._lines("start", list(routes), 0))
        # A function's first 256 locals are quicker to reach than the rest.
        places = [f"at{depth}" for depth in range(1 + max(len(route.hops) for route in routes.values()))]
        head = ["def follow(start, constants, mismatches):", f"{' = '.join(places)} = None"]
        head.append(f"[{', '.join(self._names.values())}] = constants")
        self._follow = _compiled("\n ".join(head + body))

    def mismatches(self, start: object) -> list[int]:
        found: list[int] = []
        try:
            self._follow(start, self._constants, found)
        except Exception as error:
            raise_if_from_signal_handler(error)
            return [index for index, route in self._routes.items() if not route.holds(start)]
        return found

    def _name(self, value: object) -> str:
        if id(value) not in self._names:
            self._names[id(value)] = f"c{len(self._constants)}"
            self._constants.append(value)
        return self._names[id(value)]

    def _lines(self, expression: str, indexes: list[int], depth: int) -> Iterator[str]:
        """Yield the checks for routes that share their first `depth` hops, which `expression` evaluates once."""
        ending = [index for index in indexes if len(self._routes[index].hops) == depth]
        onward: dict[Hop, list[int]] = {}
        for index in indexes:
            hops = self._routes[index].hops
            if len(hops) > depth:
                onward.setdefault(hops[depth], []).append(index)
        if len(ending) + len(onward) > 1 or any(hasattr(function, "inline") for function, *_ in onward):
            yield f"at{depth} = {expression}"
            expression = f"at{depth}"
        for index in ending:
            route = self._routes[index]
            differs = "!=" if route.by_value else "is not"
            yield f"if {expression} {differs} {self._name(route.expected)}: mismatches.append({index})"
        for (function, *arguments), sharing in onward.items():
            if function is getattr and arguments in (["__dict__"], ["__code__"], ["cell_contents"]):
                call = f"{expression}.{arguments[0]}"
            elif inline := getattr(function, "inline", None):
                call = inline.format(expression, *map(self._name, arguments))
            else:
                call = f"{self._name(function)}({', '.join([expression, *map(self._name, arguments)])})"
            yield from self._lines(call, sharing, depth + 1)


@functools.lru_cache(maxsize=64)
def _compiled(source: str) -> Callable[..., None]:
    """Compile a batch. The result is cached, because the graphs of a family generate the same source."""
    namespace: dict[str, Any] = {}
    exec(compile(source, f"{__file__}:follow", "exec"), namespace)
    return namespace["follow"]
