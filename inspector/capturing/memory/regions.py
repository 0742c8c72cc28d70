"""Divide memory into regions, each with one identity from some node on, since pools reuse addresses."""

import bisect
import functools
from collections.abc import Hashable
from dataclasses import dataclass, field

from ...analysis.frontiers import last_node
from ...integrations.values import Array
from ...model.buffers import INPUT, OUTPUT, TEMPORARY, UNNAMED
from ...model.roles import Role
from ...model.snapshot import Snapshot
from ...variables.scan import Path
from .evidence import Evidence
from .pointers import PointerArgument, containing


@dataclass(eq=False)
class Region:
    """Memory with one identity, from node `start` on."""

    array: Array
    role: str
    paths: list[Path] = field(default_factory=list)
    start: int = 0
    line: int | None = None
    is_read: bool = False
    is_raw_address: bool = False
    is_empty: bool = False
    label: str | None = None


class Regions:
    """The regions that a graph points into, by the addresses in `pointers`, which has a list for each node."""

    def __init__(self, snapshot: Snapshot, evidence: Evidence, pointers: list[list[PointerArgument]]) -> None:
        self._snapshot, self._evidence, self._pointers = snapshot, evidence, pointers
        self.addresses = sorted({pointer.address for of_node in pointers for pointer in of_node})
        allocated = self._allocation_nodes()
        own = (*evidence.pool, *(region.array.range for region in allocated))
        # The addresses in the graph's private pool, or in its allocation nodes.
        self.graphs_own = containing(self.addresses, ((span, True) for span in own)).keys()
        self._allocations = self._indexed(
            sorted(self._allocated_in_pools() + allocated, key=lambda region: region.start)
        )
        self._variables = self._indexed(self._of_variables())

    def at(self, number: int, pointer: PointerArgument) -> Region | None:
        """Return the variable's region, or else the temporary's, that node `number` points into."""
        address = pointer.address
        variables = [region for region in self._variables.get(address, ()) if region.start <= number]
        if (reborn := self._allocations.get(address)) and reborn[0].start <= number:
            # An array from before has died, or its memory could not have been handed out.
            # An allocation node gets the same address at each capture, but an old integer is not a pool's new block.
            keeps_address = not any(span.holds(address) for span in self._evidence.pool)
            variables = [r for r in variables if r.role not in (INPUT, UNNAMED) or (r.is_raw_address and keeps_address)]
        if not pointer.nbytes and not self._evidence.space.allocation_at(address) and address not in self.graphs_own:
            # Kernels cannot use pageable memory, and an integer argument is not a buffer.
            variables = [region for region in variables if not (region.array.on_host or region.is_raw_address)]
        if variables:
            return min(variables, key=lambda r: (r.is_raw_address, not r.paths, not r.is_read, r.array.nbytes))
        births = self._allocations.get(address, [])
        born = bisect.bisect_right(births, number, key=lambda region: region.start)
        return births[born - 1] if born else None

    def owners_of(self, address: int) -> list[object]:
        return [region.array.owner for region in self._variables.get(address, ()) if region.array.owner is not None]

    def _indexed(self, regions: list[Region]) -> dict[int, list[Region]]:
        return containing(self.addresses, ((region.array.range, region) for region in regions))

    def _allocation_nodes(self) -> list[Region]:
        nodes = [(number, node) for number, node in enumerate(self._snapshot.nodes) if node["kind"] == "mem_alloc"]
        arrays = [(number, Array(node.get("address") or 0, node.get("nbytes") or 0)) for number, node in nodes]
        return [Region(array, TEMPORARY, start=number) for number, array in arrays if array.address]

    def _allocated_in_pools(self) -> list[Region]:
        return [
            Region(array, TEMPORARY, start=1 + last_node(self._snapshot, frontier), is_empty=is_empty)
            for array, frontier, _, is_empty in self._evidence.seen.allocations
        ]

    def _of_variables(self) -> list[Region]:
        evidence = self._evidence
        regions: dict[Hashable, Region] = {}
        for scan, role in ((evidence.before, INPUT), (evidence.after, OUTPUT)):
            for raw, found in ((False, scan.arrays), (True, self._sized(scan.addresses))):
                for path, array in found:
                    region = regions.setdefault((raw, array.range), Region(array, role, is_raw_address=raw))
                    # Of two names for one range, one may be a bare view: with no dtype, or owning nothing.
                    owner = array.owner if region.array.owner is None else region.array.owner
                    region.array = (region.array if region.array.dtype else array)._replace(owner=owner)
                    # The last step's gradients linger as padding in an optimiser's kernels, long after zero_grad().
                    is_cleared = path.role is Role.GRADIENT and (path, array.address) not in evidence.arrays_afterwards
                    region.is_read |= role == INPUT and evidence.usage.may_read(path) and not is_cleared
                    if path not in region.paths:
                        region.paths.append(path)
        for array in evidence.seen.inputs.values():
            if array.address not in self.graphs_own:
                label = (
                    evidence.seen.origins.get(array.range) or f"unnamed {array.dtype}{list(array.shape or ())} tensor"
                )
                regions.setdefault((False, array.range), Region(array, UNNAMED, label=label))
        first_nodes = {node["line"]: number for number, node in reversed(list(enumerate(self._snapshot.nodes)))}
        for region in regions.values():
            region.paths.sort(key=lambda path: not evidence.usage.may_read(path))
            if region.role == OUTPUT:
                self._set_start(region, first_nodes)
        return list(regions.values())

    def _sized(self, addresses: list[tuple[Path, Array]]) -> list[tuple[Path, Array]]:
        """Extend each raw address to the end of its allocation.

        An address that the driver does not know gets one byte.
        """
        sized = []
        for path, array in addresses:
            allocation = self._evidence.space.allocation_at(array.address)
            # The driver knows nothing of a graph's own allocation before a launch.
            born = next((region.array for region in reversed(self._allocations.get(array.address, []))), None)
            if allocation:
                end = self._evidence.space.extent_of(allocation).end
            elif born:
                end = born.range.end
            else:
                end = array.address + 1
            nbytes = end - array.address
            sized.append((path, array._replace(nbytes=nbytes, on_host=bool(allocation and allocation.on_host))))
        return sized

    def _set_start(self, region: Region, first_nodes: dict[int | None, int]) -> None:
        """Set the node from which an output occupies its memory, where an earlier temporary may have been."""
        address, nbytes = region.array.range
        line = region.line = self._evidence.usage.assigns.get(region.paths[0].root)
        if births := self._allocations.get(address):
            region.start, region.is_empty = births[-1].start, births[-1].is_empty
        elif any(span.holds(address) for span in self._evidence.pool):
            # Without the allocator's reports, only the last use on the assigning line is certain to be this array's.
            first, stop = (bisect.bisect_left(self.addresses, bound) for bound in (address, address + nbytes))
            users = [number for inside in self.addresses[first:stop] for number in self._users[inside]]
            in_line = [number for number in users if self._snapshot.nodes[number]["line"] == line]
            region.start = max(in_line or users, default=0)
        elif line is not None:
            later = [number for other, number in first_nodes.items() if other is not None and other >= line]
            region.start = min(later, default=0)

    @functools.cached_property
    def _users(self) -> dict[int, list[int]]:
        users: dict[int, list[int]] = {}
        for number, pointers in enumerate(self._pointers):
            for pointer in pointers:
                users.setdefault(pointer.address, []).append(number)
        return users
