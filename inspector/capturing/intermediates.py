"""Find a graph's intermediate values, named by their module or by a compiled kernel's node."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..integrations.observations import Observations, Operation
from ..integrations.values import Array
from ..model.nodes import WRITE
from ..model.snapshot import Snapshot

GRADIENT = ".grad"


class GraphValue(NamedTuple):
    """An array that is valid once the nodes in `after` have run, and until the graph ends if `is_lasting`."""

    name: str
    array: Array
    after: tuple[int, ...]
    is_lasting: bool = False

    @property
    def node(self) -> int | None:
        return max(self.after, default=None)


def module_values(snapshot: Snapshot, seen: Observations, names: dict[int, str]) -> Iterator[GraphValue]:
    """Yield each module call's output and its gradient, in the order of creation. `names` is keyed by module id."""
    numbers = snapshot.numbers_by_handle
    for module_id, frontier, array, is_gradient in seen.module_values:
        if module_id in names and all(handle in numbers for handle in frontier):
            name = names[module_id] + (GRADIENT if is_gradient else "")
            yield GraphValue(name, array, tuple(numbers[handle] for handle in frontier))


def kernel_values(snapshot: Snapshot, operations: Iterable[Operation]) -> Iterator[GraphValue]:
    """Yield all outputs of compiled kernels, and the first of each operator. Attention pads its others with Inf."""
    numbers = snapshot.numbers_by_handle
    for operation in operations:
        written = [array for array, mode in operation.arrays if mode == WRITE]
        if len(operation.after) == 1 and (node := numbers.get(operation.after[0])) is not None:
            yield from (
                GraphValue(f"node {node}", array, (node,)) for array in (written[:1] if operation.name else written)
            )
