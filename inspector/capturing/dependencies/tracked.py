"""Track one buffer that a graph depends on: what owned it at the capture, and whether it still exists."""

from dataclasses import dataclass

from ...analysis.users import possible_writers
from ...driver import memory
from ...driver.memory import Allocation
from ...model.buffers import BLAS_WORKSPACE, OUTPUT, UNNAMED, Buffer
from ...model.facts import BufferState
from ...model.location import Location
from ...model.nodes import OPTIMIZER
from ...model.roles import Role
from ...model.snapshot import Snapshot
from ...variables.owner_refs import OwnerRef
from ...variables.scan import Path
from ..memory.address_space import AddressSpace
from ..memory.evidence import Evidence
from ..memory.naming import NamedBuffer


@dataclass
class TrackedBuffer:
    """A buffer that outlives a launch, with what is needed to tell later whether it is still there."""

    buffer: Buffer
    # The graph's first pointer into it.
    address: int
    allocation: Allocation | None
    owner_refs: list[OwnerRef]
    paths: list[Path]
    owned_by_graph: bool
    # Pointers into memory that belonged to no array at the capture, and so may be handed to one later.
    scratch: list[int]
    in_allocator_block: bool
    # This flag is never cleared, since the same page or block may since have gone to something else.
    is_freed: bool
    # The attributes and items in which the run stored an output, except gradients that the graph applies itself.
    left_as: list[Path]
    made_at: Location | None
    freed_at: Location | None = None

    @classmethod
    def of(
        cls, snapshot: Snapshot, index: int, named: NamedBuffer, evidence: Evidence, retain: bool
    ) -> "TrackedBuffer":
        region, allocation, usage = named.region, evidence.space.allocation_at(named.address), evidence.usage
        named = named._replace(owned_by_graph=named.owned_by_graph or evidence.is_graph_allocation(named.address))
        is_ownerless = not named.owned_by_graph and (region.role == UNNAMED or region.is_raw_address)
        is_ownerless &= allocation is not None and not named.owners
        users = snapshot.users[index] if is_ownerless else ()
        uses = (use for number in users for use in snapshot.nodes[number]["uses"])
        stable = [path for path in region.paths if path.root not in usage.assigns]
        return cls(
            snapshot.buffers[index],
            named.address,
            allocation,
            owner_refs=[] if named.owned_by_graph else [OwnerRef.on(owner, retain) for owner in named.owners],
            paths=region.paths,
            owned_by_graph=named.owned_by_graph,
            scratch=sorted({use.address for use in uses if use.buffer == index and use.certain}),
            in_allocator_block=is_ownerless
            and region.role == UNNAMED
            and _is_in_block(named.address, allocation, evidence),
            is_freed=_was_lost_already(named, allocation, evidence),
            left_as=[path for path in stable if path.steps] if _is_result(snapshot, index, region.paths) else [],
            made_at=evidence.made_at(region.array.range) if region.role != OUTPUT else None,
        )

    @property
    def needs_the_driver(self) -> bool:
        """Tell whether the memory can be freed with no sign from its owner or its allocator."""
        return not (self._is_guarded or self.owned_by_graph or self.in_allocator_block)

    @property
    def _is_guarded(self) -> bool:
        return bool(self.owner_refs) and all(owner_ref.guards_its_memory for owner_ref in self.owner_refs)

    @property
    def is_device_output(self) -> bool:
        return self.buffer.role == OUTPUT and self.buffer.space == "device"

    def is_lost(self) -> bool:
        """Tell whether the driver, or for pageable memory the operating system, has lost the buffer."""
        if self.buffer.space == "host":
            return not memory.is_host_mapped(self.buffer.address, self.buffer.nbytes or 1)
        now = memory.allocation_at(self.address)
        if now is None or self.allocation is None:
            return True
        # An engine's sleep mode unmaps its memory, and maps new memory at the same address, so that graphs stay valid.
        if now.id != self.allocation.id and now.range == self.allocation.range and memory.is_mapping(self.address):
            self.allocation = now
        return now.id != self.allocation.id

    def state(self, space: AddressSpace) -> BufferState:
        state = BufferState(owned_by_graph=self.owned_by_graph, has_owner=bool(self.owner_refs))
        if self.owned_by_graph:
            return state
        buffer, then = self.buffer, self.allocation
        state.made_at = self.made_at
        state.dropped_at = self.freed_at or next(
            filter(None, (owner_ref.dropped_at for owner_ref in self.owner_refs)), None
        )
        state.freed = self.is_freed or (
            bool(self.owner_refs) and all(owner_ref.memory_is_gone for owner_ref in self.owner_refs)
        )
        state.has_moved = any(owner_ref.owner is not None and owner_ref.memory_is_gone for owner_ref in self.owner_refs)
        if buffer.space == "host":
            state.freed |= self.is_lost()
            state.has_owner |= buffer.is_named and buffer.nbytes is not None
        elif then is None:
            # The driver does not know what another graph allocates until that is launched.
            state.freed_during_capture = not self._is_guarded
            state.freed |= state.freed_during_capture
        else:
            # What is freed inside a private pool stays there, until the pool goes.
            is_exposed = self.in_allocator_block and space.pool_at(self.address) is None
            state.freed |= is_exposed and space.block_at(self.address, then) != buffer.range
        self.is_freed = state.freed
        if buffer.space != "host" and then is not None:
            # The driver is asked each time, since what is unmapped may be mapped again.
            state.freed |= self.is_lost()
            if not state.freed and not then.on_host and not memory.is_reachable(self.address):
                state.unreachable_on = then.device
        return state


def _was_lost_already(named: NamedBuffer, allocation: Allocation | None, evidence: Evidence) -> bool:
    if named.region.label == BLAS_WORKSPACE and allocation:
        return evidence.space.block_at(named.address, allocation) is None
    return named.region.array.on_host and not memory.is_host_mapped(*named.region.array.range)


def _is_result(snapshot: Snapshot, index: int, paths: list[Path]) -> bool:
    last = snapshot.users[index][-1]
    is_consumed = snapshot.nodes[last].get("phase") == OPTIMIZER or last not in possible_writers(snapshot, index)
    return snapshot.buffers[index].role == OUTPUT and not (is_consumed and paths[0].role is Role.GRADIENT)


def _is_in_block(address: int, allocation: Allocation | None, evidence: Evidence) -> bool:
    return allocation is not None and evidence.space.block_at(address, allocation) != evidence.space.extent_of(
        allocation
    )
