"""A stretch of memory."""

import bisect
from collections.abc import Iterable
from typing import NamedTuple


class AddressRange(NamedTuple):
    """`nbytes` of memory from `address` on."""

    address: int
    nbytes: int

    @property
    def end(self) -> int:
        return self.address + self.nbytes

    def holds(self, address: int) -> bool:
        return self.address <= address < self.end

    def overlaps(self, other: "AddressRange") -> bool:
        return self.address < other.end and other.address < self.end


class AddressSet:
    """The union of some ranges."""

    def __init__(self, ranges: Iterable[AddressRange] = ()) -> None:
        # Where each stretch starts and ends, in turn.
        self._bounds: list[int] = []
        for span in sorted(each for each in ranges if each.nbytes):
            if self._bounds and span.address <= self._bounds[-1]:
                self._bounds[-1] = max(self._bounds[-1], span.end)
            else:
                self._bounds += [span.address, span.end]

    @property
    def ranges(self) -> list[AddressRange]:
        return [AddressRange(a, b - a) for a, b in zip(self._bounds[::2], self._bounds[1::2], strict=True)]

    def __len__(self) -> int:
        return len(self._bounds) // 2

    def add(self, span: AddressRange) -> None:
        first, last = bisect.bisect_left(self._bounds, span.address), bisect.bisect_right(self._bounds, span.end)
        self._bounds[first:last] = [span.address] * (first % 2 == 0) + [span.end] * (last % 2 == 0)

    def holds(self, address: int) -> bool:
        return bisect.bisect_right(self._bounds, address) % 2 == 1

    def overlaps(self, address: int, nbytes: int) -> bool:
        index = bisect.bisect_right(self._bounds, address)
        return index % 2 == 1 or (index < len(self._bounds) and self._bounds[index] < address + nbytes)

    def covers(self, span: AddressRange) -> bool:
        index = bisect.bisect_right(self._bounds, span.address)
        return index % 2 == 1 and span.end <= self._bounds[index]

    def first_in(self, span: AddressRange) -> int | None:
        index = bisect.bisect_right(self._bounds, span.address)
        if index % 2:
            return span.address
        return self._bounds[index] if index < len(self._bounds) and self._bounds[index] < span.end else None

    def first_shared(self, other: "AddressSet") -> int | None:
        fewer, more = (self, other) if len(self) < len(other) else (other, self)
        return next((found for span in fewer.ranges if (found := more.first_in(span)) is not None), None)
