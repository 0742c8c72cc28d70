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
from ..interrupts import raise_if_from_signal_handler

# Compiling a long function takes much memory, and one broken route slows all those of its batch.
_BATCH = 512


class Route(NamedTuple):
    """From some value, by hops, to what is `expected`: that very object, or with `by_value` an equal one."""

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
    """It keeps nothing on the way alive."""

    def __init__(self, routes: Iterable[Route]) -> None:
        # Routes that begin alike go into one batch.
        numbers: dict[object, int] = collections.defaultdict(itertools.count().__next__)
        numbered = sorted(enumerate(routes), key=lambda each: [numbers[part] for part in each[1].hops])
        self._batches = [_Batch(dict(numbered[at : at + _BATCH])) for at in range(0, len(numbered), _BATCH)]

    def strays(self, start: object) -> list[int]:
        """The indexes of the routes that no longer lead from `start` to what was expected."""
        return [index for batch in self._batches for index in batch.strays(start)]


class _Batch:
    def __init__(self, routes: dict[int, Route]) -> None:
        self._routes = routes
        self._names: dict[int, str] = {}
        self._constants: list[object] = []
        body = list(self._lines("start", list(routes), 0))
        # A function's first 256 locals are quicker to reach than the rest.
        places = [f"at{depth}" for depth in range(1 + max(len(each.hops) for each in routes.values()))]
        head = ["def follow(start, constants, strays):", f"{' = '.join(places)} = None"]
        head.append(f"[{', '.join(self._names.values())}] = constants")
        self._follow = _compiled("\n ".join(head + body))

    def strays(self, start: object) -> list[int]:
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
        """For routes whose first `depth` hops are the same, and are taken once, by `expression`."""
        ending = [index for index in indexes if len(self._routes[index].hops) == depth]
        onward: dict[Hop, list[int]] = {}
        for index in (each for each in indexes if len(self._routes[each].hops) > depth):
            onward.setdefault(self._routes[index].hops[depth], []).append(index)
        if len(ending) + len(onward) > 1 or any(hasattr(function, "inline") for function, *_ in onward):
            yield f"at{depth} = {expression}"
            expression = f"at{depth}"
        for index in ending:
            route = self._routes[index]
            differs = "!=" if route.by_value else "is not"
            yield f"if {expression} {differs} {self._name(route.expected)}: strays.append({index})"
        for (function, *arguments), sharing in onward.items():
            if function is getattr and arguments in (["__dict__"], ["__code__"]):
                call = f"{expression}.{arguments[0]}"
            elif inline := getattr(function, "inline", None):
                call = inline.format(expression, *map(self._name, arguments))
            else:
                call = f"{self._name(function)}({', '.join([expression, *map(self._name, arguments)])})"
            yield from self._lines(call, sharing, depth + 1)


@functools.lru_cache(maxsize=64)
def _compiled(source: str) -> Callable[..., None]:
    """The graphs of a family have the same source."""
    namespace: dict[str, Any] = {}
    exec(compile(source, f"{__file__}:follow", "exec"), namespace)
    return namespace["follow"]
