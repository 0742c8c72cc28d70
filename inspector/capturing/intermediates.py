"""The values inside a graph that a person would ask for by a module's name."""

from collections.abc import Iterator
from typing import NamedTuple

from ..integrations.observations import Observations
from ..integrations.values import Array
from ..model.snapshot import Snapshot

GRADIENT = ".grad"


class Value(NamedTuple):
    """An array that holds its value once the nodes of `after` have run. If it `is_lasting`, it keeps it to the end."""

    name: str
    array: Array
    after: tuple[int, ...]
    is_lasting: bool = False

    @property
    def node(self) -> int | None:
        return max(self.after, default=None)


def module_values(snapshot: Snapshot, seen: Observations, names: dict[int, str]) -> Iterator[Value]:
    """Each call's output and the gradient of that, in the order in which they were made. `names` are by module id."""
    numbers = snapshot.numbers_by_handle
    for module_id, frontier, array, is_gradient in seen.module_values:
        if module_id in names and all(handle in numbers for handle in frontier):
            name = names[module_id] + (GRADIENT if is_gradient else "")
            yield Value(name, array, tuple(numbers[handle] for handle in frontier))
