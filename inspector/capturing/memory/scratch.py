"""Find the memory in a graph's pool that an operator's kernels use besides its operands."""

import functools

from ...integrations.observations import Operation
from ...model.addresses import AddressRange, AddressSet
from .evidence import Evidence
from .pointers import PointerArgument

_BLOCK_ALIGNMENT = 512


class Scratch:
    """A lookup of the whole block behind a scratch pointer. `operations` and `pointers` are keyed by node."""

    def __init__(
        self, evidence: Evidence, operations: dict[int, Operation], pointers: list[list[PointerArgument]]
    ) -> None:
        self._evidence, self._addresses = evidence, dict[int, set[int]]()
        for number in (number for number, operation in operations.items() if operation.workspace_bytes):
            self._addresses.setdefault(id(operations[number]), set()).update(
                pointer.address for pointer in pointers[number]
            )

    def temporary_at(self, address: int, operation: Operation) -> AddressRange | None:
        return next((span for span in operation.temporaries if span.holds(address)), None)

    def workspace_at(self, address: int, operation: Operation) -> AddressRange | None:
        """Return a workspace that a library keeps, as cuBLAS does, or borrows for one call, as cuDNN does."""
        if (kept := self._kept_at(address)) or not operation.workspace_bytes:
            return kept
        # A borrowed workspace starts at the lowest address in the pool that nothing else accounts for.
        pool = AddressSet(self._evidence.pool)
        known = AddressSet([*operation.temporaries, *(array.range for array, _ in operation.arrays)])
        others = sorted(
            candidate
            for candidate in self._addresses[id(operation)]
            if pool.holds(candidate) and not known.holds(candidate)
        )
        start = next(
            (candidate for candidate in others if not candidate % _BLOCK_ALIGNMENT and not self._kept_at(candidate)), 0
        )
        borrowed = AddressRange(start, operation.workspace_bytes)
        return borrowed if borrowed.holds(address) else None

    def _kept_at(self, address: int) -> AddressRange | None:
        """Return the block at an address if it outlived the capture though no array is in it."""
        allocation = self._evidence.space.allocation_at(address)
        block = self._evidence.space.block_at(address, allocation) if allocation else None
        return block if block and self._arrays.first_in(block) is None else None

    @functools.cached_property
    def _arrays(self) -> AddressSet:
        named = (array for _, array in self._evidence.after.arrays)
        return AddressSet(array.range for array in (*named, *self._evidence.seen.survivors))
