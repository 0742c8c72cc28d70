"""The one address space of the process: the driver's allocations, and the libraries' blocks and pools inside them."""

import bisect
import functools
from collections.abc import Collection

from .. import frameworks
from ..driver import memory
from ..driver.memory import Allocation
from ..frameworks.library import Segment
from ..frameworks.setup import PoolId
from ..model.addresses import AddressRange


class AddressSpace:
    """The process's memory at one moment. The driver and the libraries are each asked once, and only when needed.

    Pools belong here and not to a graph, since several graphs may share one or read each other's.
    """

    def __init__(self) -> None:
        self.allocation_at = functools.cache(memory.allocation_at)

    @functools.cached_property
    def segments(self) -> list[Segment]:
        found = (segment for library in frameworks.loaded() for segment in library.segments())
        return sorted(found, key=lambda segment: segment.range)

    def _segment_at(self, address: int) -> Segment | None:
        index = bisect.bisect_right(self.segments, address, key=lambda segment: segment.range.address) - 1
        return self.segments[index] if index >= 0 and self.segments[index].range.holds(address) else None

    def pool_at(self, address: int) -> PoolId | None:
        """The private pool that the address is in, whichever graphs use it."""
        segment = self._segment_at(address)
        return segment.pool if segment else None

    def ranges_of(self, pools: Collection[PoolId]) -> list[AddressRange]:
        return [segment.range for segment in self.segments if segment.pool in pools] if pools else []

    def block_at(self, address: int, allocation: Allocation) -> AddressRange | None:
        """A caching allocator's block in use around the address, or None if it is free; else the whole buffer."""
        segment = self._segment_at(address)
        if segment is None or segment.blocks is None:
            return self.extent_of(allocation)
        return next((block for block in segment.blocks if block.holds(address)), None)

    def extent_of(self, allocation: Allocation) -> AddressRange:
        """A buffer in mapped memory may run on through the mappings that follow its first."""
        end = allocation.range.end
        while allocation.reservation and (later := self.allocation_at(end)):
            if later.reservation != allocation.reservation:
                break
            end = later.range.end
        return AddressRange(allocation.address, end - allocation.address)
