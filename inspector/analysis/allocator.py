"""Simulates torch's caching allocator, to tell how much a pool reserves for a sequence of captures."""

import bisect
from collections.abc import Iterable, Sequence

from ..model.steps import PoolAllocation

_MIB = 1 << 20
# From c10/core/AllocatorConfig.h: small blocks share 2 MiB segments, and others under 10 MiB share 20 MiB segments.
_LARGEST_SMALL = _MIB
_SMALL_SEGMENT = 2 * _MIB
_SMALLEST_ALONE = 10 * _MIB
_MEDIUM_SEGMENT = 20 * _MIB
_UNIT = 512


def reserved_bytes(captures: Iterable[Sequence[PoolAllocation]], keeps_outputs: bool) -> int:
    """Return the bytes that one pool reserves for the captures.

    Unless `keeps_outputs` is set, whatever a capture leaves allocated is freed before the next capture.
    """
    small_heap, large_heap = _Heap(), _Heap()
    for allocations in captures:
        # The key is the index of the allocation before which the blocks are freed, or None for the outputs.
        to_free: dict[int | None, list[tuple[_Heap, int, int]]] = {}
        for index, (nbytes, freed_before, recorded_at) in enumerate(allocations):
            # After `record_stream`, torch does not reuse a freed block until the capture ends.
            if recorded_at and freed_before is not None:
                freed_before = len(allocations)
            for heap, address, size in to_free.pop(index, ()):
                heap.free(address, size)
            heap = large_heap if nbytes > _LARGEST_SMALL else small_heap
            address, size = heap.allocate(nbytes)
            to_free.setdefault(freed_before, []).append((heap, address, size))
        if keeps_outputs:
            to_free.pop(None, None)
        for blocks in to_free.values():
            for heap, address, size in blocks:
                heap.free(address, size)
    return small_heap.reserved + large_heap.reserved


def peak_bytes(allocations: Sequence[PoolAllocation]) -> int:
    """Return the most bytes that are allocated at one time."""
    freed: dict[int | None, int] = {}
    alive = peak = 0
    for index, (nbytes, freed_before, _) in enumerate(allocations):
        alive += nbytes - freed.get(index, 0)
        freed[freed_before] = freed.get(freed_before, 0) + nbytes
        peak = max(peak, alive)
    return peak


def kept_bytes(allocations: Sequence[PoolAllocation]) -> int:
    """Return the bytes that are still allocated when the capture ends."""
    return sum(allocation.nbytes for allocation in allocations if allocation.freed_before is None)


class _Heap:
    """A best-fit heap. Adjacent free blocks merge, and an unused byte between segments keeps those from merging."""

    def __init__(self) -> None:
        self.reserved = self._end = 0
        self._by_size: list[tuple[int, int]] = []
        self._size_at: dict[int, int] = {}
        self._start_before: dict[int, int] = {}

    def allocate(self, nbytes: int) -> tuple[int, int]:
        """Return the address and size of a block of at least `nbytes`, reserving a new segment if none is free."""
        is_small = nbytes <= _LARGEST_SMALL
        if (at := bisect.bisect_left(self._by_size, (nbytes, 0))) < len(self._by_size):
            size, address = self._by_size[at]
            self._take(address)
        else:
            if is_small:
                size = _SMALL_SEGMENT
            elif nbytes < _SMALLEST_ALONE:
                size = _MEDIUM_SEGMENT
            else:
                size = -(-nbytes // _SMALL_SEGMENT) * _SMALL_SEGMENT
            address = self._end
            self._end += size + 1
            self.reserved += size
        if size - nbytes < (_UNIT if is_small else _LARGEST_SMALL + 1):
            return address, size
        self._put(address + nbytes, size - nbytes)
        return address, nbytes

    def free(self, address: int, size: int) -> None:
        if address + size in self._size_at:
            size += self._take(address + size)
        if (before := self._start_before.get(address)) is not None:
            address, size = before, size + self._take(before)
        self._put(address, size)

    def _put(self, address: int, size: int) -> None:
        bisect.insort(self._by_size, (size, address))
        self._size_at[address] = size
        self._start_before[address + size] = address

    def _take(self, address: int) -> int:
        size = self._size_at.pop(address)
        del self._start_before[address + size], self._by_size[bisect.bisect_left(self._by_size, (size, address))]
        return size
