"""The values inside a graph that a person would ask for by a module's name, or by a compiled kernel's node."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..integrations.observations import Observations, Operation
from ..integrations.values import Array
from ..model.nodes import WRITE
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


def kernel_values(snapshot: Snapshot, operations: Iterable[Operation]) -> Iterator[Value]:
    """What each compiled kernel wrote, and each operator's first result, since attention pads its others with Inf."""
    numbers = snapshot.numbers_by_handle
    for operation in operations:
        written = [array for array, mode in operation.arrays if mode == WRITE]
        if len(operation.after) == 1 and (node := numbers.get(operation.after[0])) is not None:
            yield from (Value(f"node {node}", array, (node,)) for array in (written[:1] if operation.name else written))
