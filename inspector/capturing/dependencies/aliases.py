"""Names outside the captured code that lead to a graph's inputs, such as those that its caller refills them by."""

from collections.abc import Callable
from typing import NamedTuple

from ...integrations.values import Array
from ...model.location import Location
from ...variables.scan import Path, describe, follow
from ...variables.scope import MISSING, Variables

_MOST_ALIASES = 32


class Alias(NamedTuple):
    """`path` led to `array`, which is the graph's buffer of that index. The user's code has it at `place`."""

    variables: Variables
    path: Path
    buffer: int
    array: Array
    place: Location


class Aliases:
    """A name that moves on to something unlike the buffer has simply been used again."""

    def __init__(self) -> None:
        self._aliases: dict[tuple[int, Path], Alias] = {}
        # Whether some graph uses the memory at an address.
        self.is_in_use: Callable[[int], bool] = lambda address: False

    def add(self, alias: Alias) -> None:
        if len(self._aliases) < _MOST_ALIASES:
            self._aliases.setdefault((alias.buffer, alias.path), alias._replace(array=alias.array._replace(owner=None)))

    def drop(self, buffer: int) -> None:
        self._aliases = {key: each for key, each in self._aliases.items() if each.buffer != buffer}

    def moved(self) -> list[Alias]:
        homes = {id(each.variables): each.variables for each in self._aliases.values()}
        now = {key: home.current() for key, home in homes.items()}
        return [each for each in self._aliases.values() if self._has_moved(each, now[id(each.variables)])]

    def _has_moved(self, alias: Alias, variables: Variables) -> bool:
        value, then = follow(variables, alias.path), alias.array
        now = None if value is MISSING else describe(value)
        if now is None or now.address == then.address:
            return False
        return (now.shape, now.dtype, now.on_host) == (then.shape, then.dtype, then.on_host) and not self.is_in_use(
            now.address
        )
