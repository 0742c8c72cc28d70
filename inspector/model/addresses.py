"""Address ranges, and sets of them."""

import bisect
from collections.abc import Iterable
from typing import NamedTuple


class AddressRange(NamedTuple):
    """The `nbytes` bytes of memory that start at `address`."""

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
    """A union of address ranges."""

    def __init__(self, ranges: Iterable[AddressRange] = ()) -> None:
        # The sorted list alternates the start and the end of each disjoint range.
        self._bounds: list[int] = []
        for span in sorted(span for span in ranges if span.nbytes):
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
        first = bisect.bisect_left(self._bounds, span.address)
        last = bisect.bisect_right(self._bounds, span.end)
        # An odd index lies inside an existing range, which then supplies that bound.
        start = [] if first % 2 else [span.address]
        end = [] if last % 2 else [span.end]
        self._bounds[first:last] = start + end

    def holds(self, address: int) -> bool:
        return bisect.bisect_right(self._bounds, address) % 2 == 1

    def overlaps(self, address: int, nbytes: int) -> bool:
        index = bisect.bisect_right(self._bounds, address)
        return index % 2 == 1 or (index < len(self._bounds) and self._bounds[index] < address + nbytes)

    def covers(self, span: AddressRange) -> bool:
        index = bisect.bisect_right(self._bounds, span.address)
        return index % 2 == 1 and span.end <= self._bounds[index]

    def first_in(self, span: AddressRange) -> int | None:
        """Return the lowest address of `span` that is in the set, or None."""
        index = bisect.bisect_right(self._bounds, span.address)
        if index % 2:
            return span.address
        return self._bounds[index] if index < len(self._bounds) and self._bounds[index] < span.end else None

    def first_shared(self, other: "AddressSet") -> int | None:
        """Return the lowest address that is in both sets, or None."""
        fewer, more = (self, other) if len(self) < len(other) else (other, self)
        return next((found for span in fewer.ranges if (found := more.first_in(span)) is not None), None)
