"""How much a pool of torch's caching allocator reserves for some captures, by playing their allocations through."""

import bisect
from collections.abc import Iterable, Sequence

from ..model.steps import Allocation

_MIB = 1 << 20
# From c10/core/AllocatorConfig.h: small blocks share segments of 2 MiB, and those under 10 MiB segments of 20.
_LARGEST_SMALL, _SMALL_SEGMENT, _SMALLEST_ALONE, _MEDIUM_SEGMENT, _UNIT = _MIB, 2 * _MIB, 10 * _MIB, 20 * _MIB, 512


def reserved_for(captures: Iterable[Sequence[Allocation]], keeps_outputs: bool) -> int:
    """Without `keeps_outputs`, what a capture leaves is dropped before the next."""
    heaps = _Heap(), _Heap()
    for allocations in captures:
        due: dict[int | None, list[tuple[_Heap, int, int]]] = {}
        for at, (nbytes, freed_before, recorded_at) in enumerate(allocations):
            if recorded_at and freed_before is not None:
                freed_before = len(allocations)
            for heap, *block in due.pop(at, ()):
                heap.free(*block)
            heap = heaps[nbytes > _LARGEST_SMALL]
            due.setdefault(freed_before, []).append((heap, *heap.allocate(nbytes)))
        for heap, *block in (
            each for when, all_ in due.items() if when is not None or not keeps_outputs for each in all_
        ):
            heap.free(*block)
    return sum(each.reserved for each in heaps)


def peak_of(allocations: Sequence[Allocation]) -> int:
    freed, alive, peak = dict[int | None, int](), 0, 0
    for at, (nbytes, freed_before, _) in enumerate(allocations):
        alive += nbytes - freed.get(at, 0)
        freed[freed_before] = freed.get(freed_before, 0) + nbytes
        peak = max(peak, alive)
    return peak


def kept_by(allocations: Sequence[Allocation]) -> int:
    return sum(each.nbytes for each in allocations if each.freed_before is None)


class _Heap:
    """Best fit. Free neighbours merge, but never across segments, which is why an unused byte lies between those."""

    def __init__(self) -> None:
        self.reserved = self._end = 0
        self._by_size: list[tuple[int, int]] = []
        self._size_at: dict[int, int] = {}
        self._start_before: dict[int, int] = {}

    def allocate(self, nbytes: int) -> tuple[int, int]:
        is_small = nbytes <= _LARGEST_SMALL
        if (at := bisect.bisect_left(self._by_size, (nbytes, 0))) < len(self._by_size):
            size, address = self._by_size[at]
            self._take(address)
        else:
            whole = -(-nbytes // _SMALL_SEGMENT) * _SMALL_SEGMENT
            size = _SMALL_SEGMENT if is_small else _MEDIUM_SEGMENT if nbytes < _SMALLEST_ALONE else whole
            address, self._end, self.reserved = self._end, self._end + size + 1, self.reserved + size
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
        self._size_at[address], self._start_before[address + size] = size, address

    def _take(self, address: int) -> int:
        size = self._size_at.pop(address)
        del self._start_before[address + size], self._by_size[bisect.bisect_left(self._by_size, (size, address))]
        return size
