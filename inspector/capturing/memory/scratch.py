"""The memory in a graph's pool that an operator's kernels use besides its operands."""

import functools

from ...integrations.observations import Operation
from ...model.addresses import AddressRange, AddressSet
from .evidence import Evidence
from .pointers import PointerArgument

_BLOCK_ALIGNMENT = 512


class Scratch:
    """Finds the whole block behind such a pointer. `operations` and `pointers` are by node."""

    def __init__(
        self, evidence: Evidence, operations: dict[int, Operation], pointers: list[list[PointerArgument]]
    ) -> None:
        self._evidence, self._addresses = evidence, dict[int, set[int]]()
        for number in (number for number, operation in operations.items() if operation.workspace_bytes):
            self._addresses.setdefault(id(operations[number]), set()).update(each.address for each in pointers[number])

    def temporary_at(self, address: int, operation: Operation) -> AddressRange | None:
        return next((each for each in operation.temporaries if each.holds(address)), None)

    def workspace_at(self, address: int, operation: Operation) -> AddressRange | None:
        """One that a library keeps, as cuBLAS does, or one that it borrows for a call, as cuDNN does."""
        if (kept := self._kept_at(address)) or not operation.workspace_bytes:
            return kept
        # It starts at the lowest address in the pool that nothing else accounts for.
        pool = AddressSet(self._evidence.pool)
        known = AddressSet([*operation.temporaries, *(array.range for array, _ in operation.arrays)])
        others = sorted(each for each in self._addresses[id(operation)] if pool.holds(each) and not known.holds(each))
        start = next((each for each in others if not each % _BLOCK_ALIGNMENT and not self._kept_at(each)), 0)
        borrowed = AddressRange(start, operation.workspace_bytes)
        return borrowed if borrowed.holds(address) else None

    def _kept_at(self, address: int) -> AddressRange | None:
        """A block that outlived the capture, though no array is in it."""
        allocation = self._evidence.space.allocation_at(address)
        block = self._evidence.space.block_at(address, allocation) if allocation else None
        return block if block and self._arrays.first_in(block) is None else None

    @functools.cached_property
    def _arrays(self) -> AddressSet:
        named = (array for _, array in self._evidence.after.arrays)
        return AddressSet(each.range for each in (*named, *self._evidence.seen.survivors))
