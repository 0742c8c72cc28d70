"""What is known about memory around one capture: from the variables, the libraries and the driver."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from ...driver import memory
from ...driver.memory import Allocation
from ...frameworks.session import Observations, Session
from ..usage import Usage
from .scan import Path, Scan

Range = tuple[int, int]
# The block in use around an address of a caching allocator; None if it is free; else all of the allocation.
BlockFinder = Callable[[int, Allocation], Range | None]


@dataclass
class Evidence:
    """`before` and `after` are the variables on either side of the run. `pool` is the graph's private memory."""

    usage: Usage
    before: Scan
    after: Scan
    seen: Observations
    allocation_at: Callable[[int], Allocation | None] = field(
        default_factory=lambda: functools.cache(memory.allocation_at)
    )
    pool: list[Range] = field(default_factory=list)
    block_at: BlockFinder = lambda address, whole: whole[:2]

    def end_of(self, allocation: Allocation) -> int:
        """A buffer in mapped memory may run on through the mappings that follow its first."""
        end = allocation.address + allocation.nbytes
        while (
            allocation.reservation
            and (later := self.allocation_at(end))
            and later.reservation == allocation.reservation
        ):
            end = later.address + later.nbytes
        return end

    @functools.cached_property
    def arrays_afterwards(self) -> set[tuple[Path, int]]:
        """Where each name led when the run was over."""
        return {(path, array.address) for path, array in self.after.arrays}


def block_finder(sessions: list[Session]) -> BlockFinder:
    """The allocators are asked once, and only if it comes to that."""

    @functools.cache
    def segments() -> dict[int, tuple[int, list[Range]]]:
        return {start: segment for session in sessions for start, segment in session.live_blocks().items()}

    def block_at(address: int, allocation: Allocation) -> Range | None:
        around = (blocks for start, (size, blocks) in segments().items() if start <= address < start + size)
        return next((block for block in next(around, [allocation[:2]]) if is_within(address, block)), None)

    return block_at


def is_within(address: int, span: Range) -> bool:
    return span[0] <= address < span[0] + span[1]
