"""The one address space of the process: the driver's allocations, and the libraries' blocks and pools inside them."""

import bisect
import functools
from collections.abc import Callable, Collection

from ... import integrations
from ...driver import memory
from ...driver.memory import Allocation
from ...integrations.library import Segment
from ...integrations.setup import PoolId
from ...model.addresses import AddressRange


class AddressSpace:
    """The process's memory at one moment. The driver and the libraries are each asked once, and only when needed.

    Pools belong here and not to a graph, since several graphs may share one or read each other's.
    """

    def __init__(self) -> None:
        self.allocation_at = functools.cache(_allocation_finder())
        # The segments of the pools in question are tried first, since listing all gets slower with each live graph.
        self._in_pools: list[Segment] = []

    @functools.cached_property
    def segments(self) -> list[Segment]:
        return _segments(None)

    def _segment_at(self, address: int) -> Segment | None:
        return _holding(address, self._in_pools) or _holding(address, self.segments)

    def pool_at(self, address: int) -> PoolId | None:
        """Return the private pool that contains an address, whichever graphs use it."""
        segment = self._segment_at(address)
        return segment.pool if segment else None

    def ranges_of(self, pools: Collection[PoolId]) -> list[AddressRange]:
        self._in_pools = vars(self).get("segments") or _segments(pools)
        return [segment.range for segment in self._in_pools if segment.pool in pools]

    def block_at(self, address: int, allocation: Allocation) -> AddressRange | None:
        """Return the caching allocator's block at an address, or None if it is free.

        Other memory counts as one block.
        """
        segment = self._segment_at(address)
        if segment is None or segment.blocks is None:
            return self.extent_of(allocation)
        return next((block for block in segment.blocks if block.holds(address)), None)

    def extent_of(self, allocation: Allocation) -> AddressRange:
        """Return an allocation's range, extended through the adjacent mappings of the same reservation."""
        end = allocation.range.end
        while allocation.reservation and (later := self.allocation_at(end)):
            if later.reservation != allocation.reservation:
                break
            end = later.range.end
        return AddressRange(allocation.address, end - allocation.address)


def _allocation_finder() -> Callable[[int], Allocation | None]:
    """Return a lookup that tries the last answer first, since a caching allocator puts many arrays in one block."""
    latest: Allocation | None = None

    def allocation_at(address: int) -> Allocation | None:
        nonlocal latest
        if not (latest and latest.range.holds(address)):
            latest = memory.allocation_at(address)
        return latest

    return allocation_at


def _segments(pools: Collection[PoolId] | None) -> list[Segment]:
    found = (segment for library in integrations.loaded() for segment in library.segments(pools))
    return sorted(found, key=lambda segment: segment.range)


def _holding(address: int, segments: list[Segment]) -> Segment | None:
    index = bisect.bisect_right(segments, address, key=lambda segment: segment.range.address) - 1
    return segments[index] if index >= 0 and segments[index].range.holds(address) else None
