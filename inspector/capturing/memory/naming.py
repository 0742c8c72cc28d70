"""Tie each address in a graph to a buffer with the user's name for it. This also works on recordings."""

import bisect
import dataclasses
from collections.abc import Hashable
from typing import NamedTuple

from ...integrations.cuda_c import add_parameters
from ...integrations.observations import Operation
from ...integrations.values import Array
from ...model.buffers import BLAS_WORKSPACE, INPUT, TEMPORARY, UNNAMED, Buffer
from ...model.kernel_names import PADDED_KERNELS
from ...model.nodes import READ, WRITE, Use
from ...model.snapshot import Snapshot
from .evidence import Evidence
from .operators import attribute_operators
from .pointers import PointerArgument, containing, pointers_in
from .regions import Region, Regions
from .scratch import Scratch

# An aligned argument this close to real allocations is a pointer too, though the driver no longer knows it.
_NEARBY_BYTES, _ALLOCATION_ALIGNMENT = 1 << 30, 256
_SMALLEST_WORKSPACE = 1 << 20


class NamedBuffer(NamedTuple):
    """The memory behind one of `Snapshot.buffers`: its region, the first pointer into it, and its possible owners."""

    region: Region
    address: int
    owners: list[object]
    owned_by_graph: bool


def name_memory(snapshot: Snapshot, evidence: Evidence) -> list[NamedBuffer]:
    """Fill in `snapshot.buffers`, and each node's `uses`, `parameters` and operator."""
    add_parameters(snapshot.nodes)
    return _Namer(snapshot, evidence).run()


class _Namer:
    """The state of one pass over a graph's pointers, which creates its buffers."""

    def __init__(self, snapshot: Snapshot, evidence: Evidence) -> None:
        self._snapshot, self._evidence = snapshot, evidence
        self._pointers = [list(pointers_in(node)) for node in snapshot.nodes]
        self._operations = attribute_operators(snapshot, evidence, self._pointers)
        self._regions = Regions(snapshot, evidence, self._pointers)
        self._scratch = Scratch(evidence, self._operations, self._pointers)
        self._made: dict[Hashable, Region] = {}
        self._buffer_numbers: dict[Region, int] = {}
        self._named: list[NamedBuffer] = []
        self._modes: tuple[Operation | None, dict[int, list[str]]] = (None, {})
        self._known = list(filter(evidence.space.allocation_at, self._regions.addresses))

    def run(self) -> list[NamedBuffer]:
        for number, node in enumerate(self._snapshot.nodes):
            uses = (self._use(number, pointer) for pointer in self._pointers[number])
            node["uses"] = tuple(use for use in uses if use)
        self._name_locals()
        return self._named

    def _name_locals(self) -> None:
        """Give each local variable's name to the latest buffer at its address, since locals are read at the return."""
        buffers = self._snapshot.buffers
        latest = {buffer.address: index for index, buffer in enumerate(buffers)}
        for address, name in self._evidence.local_names.items():
            if (index := latest.get(address)) is None:
                continue
            buffer = buffers[index]
            if not buffer.is_named:
                buffers[index] = dataclasses.replace(buffer, name=f"local `{name}`")
            elif name not in (buffer.name, *buffer.aliases):
                buffers[index] = dataclasses.replace(buffer, aliases=(*buffer.aliases, name))

    def _use(self, number: int, pointer: PointerArgument) -> Use | None:
        operation, address = self._operations.get(number), pointer.address
        modes = self._operand_modes(operation).get(address, []) if operation else []
        region = self._regions.at(number, pointer)
        is_padded = self._snapshot.nodes[number].get("library") in PADDED_KERNELS
        if operation and not modes:
            # The operator overrules the scan: what is not an operand is padding, or the operator's own scratch.
            if address in self._regions.graphs_own:
                region = self._scratch_region(number, address, operation, is_padded and pointer.in_struct)
                if pointer.in_struct and not region:
                    return None
            elif pointer.in_struct and (region or is_padded):
                return None
        region = region or self._nameless_region(number, pointer)
        if region is None:
            return None
        # Padding seldom points at the very start of a workspace; but an operator has already named its operands.
        is_start = not operation and region.role != INPUT and address == region.array.address
        is_start &= not (is_padded and region.role == UNNAMED)
        is_start |= self._is_workspace_start(region, address)
        certain = not pointer.in_struct or bool(modes) or region.is_read or is_start
        access = pointer.access
        if not access and modes:
            access = WRITE if WRITE in modes else READ
        return Use(self._buffer(region, number, address), address, access, pointer.argument, certain)

    def _is_workspace_start(self, region: Region, address: int) -> bool:
        """Tell whether an address starts cuBLAS's workspace, which is a large block that no operator made."""
        span = region.array.range
        is_start = region.label == BLAS_WORKSPACE and address == span.address and span.nbytes >= _SMALLEST_WORKSPACE
        return is_start and self._evidence.made_at(span) is None

    def _scratch_region(self, number: int, address: int, operation: Operation, may_be_padding: bool) -> Region | None:
        span, label = self._scratch.temporary_at(address, operation), None
        if span is None and not may_be_padding:
            span, label = self._scratch.workspace_at(address, operation), "workspace"
        key = (span, label, self._snapshot.nodes[number]["line"])
        return span and self._made.setdefault(key, Region(Array(*span), TEMPORARY, label=label))

    def _operand_modes(self, operation: Operation) -> dict[int, list[str]]:
        if self._modes[0] is not operation:
            ranges = ((array.range, mode) for array, mode in operation.arrays)
            self._modes = (operation, containing(self._regions.addresses, ranges))
        return self._modes[1]

    def _nameless_region(self, number: int, pointer: PointerArgument) -> Region | None:
        address, line = pointer.address, self._snapshot.nodes[number]["line"]
        # cuBLAS's operands are known from the operator, or else come first among its arguments.
        is_workspace = self._snapshot.nodes[number].get("library") == "cuBLAS" and not pointer.nbytes
        is_workspace &= number in self._operations or pointer is self._pointers[number][-1]
        # A temporary of another live graph's pool is as safe as one of this graph's. A workspace dies with its graph.
        if address in self._regions.graphs_own or (self._is_in_other_pool(pointer) and not is_workspace):
            return self._made.setdefault((address, line), Region(Array(address, 0), TEMPORARY))
        if allocation := self._evidence.space.allocation_at(address):
            block = self._evidence.space.block_at(address, allocation)
            if block is None and pointer.in_struct:
                return None
            array, label = Array(*(block or (address, 0)), on_host=allocation.on_host), "unnamed buffer"
        elif pointer.nbytes or self._is_stray_pointer(pointer):
            array = Array(address, pointer.nbytes or 0, on_host=pointer.on_host)
            label = "unnamed host memory" if pointer.on_host else "unnamed buffer"
        else:
            return None
        label = BLAS_WORKSPACE if is_workspace else label
        return self._made.setdefault(array.range if allocation else address, Region(array, UNNAMED, label=label))

    def _is_in_other_pool(self, pointer: PointerArgument) -> bool:
        space = self._evidence.space
        allocation = None if space.pool_at(pointer.address) is None else space.allocation_at(pointer.address)
        return bool(allocation and not pointer.in_struct and space.block_at(pointer.address, allocation) is None)

    def _is_stray_pointer(self, pointer: PointerArgument) -> bool:
        if pointer.in_struct or pointer.address % _ALLOCATION_ALIGNMENT:
            return False
        at = bisect.bisect(self._known, pointer.address)
        return any(abs(known - pointer.address) < _NEARBY_BYTES for known in self._known[max(at - 1, 0) : at + 1])

    def _was_written_as_part(self, region: Region, before: int) -> bool:
        """Tell whether a region is a view into an array that an operator wrote whole, as FSDP's gradients are."""
        operations = filter(None, map(self._operations.get, range(before - 1, region.start - 1, -1)))
        written = (array.range for operation in operations for array, mode in operation.arrays if mode == WRITE)
        return any(span.holds(region.array.address) for span in written)

    def _after_operator(self, array: Array, number: int, line: int | None) -> str | None:
        """Name a temporary after its operator: `temporary of mul in model.mlp`, or `sort[1]` for a second."""
        operation, module = self._operations.get(number), self._snapshot.nodes[number].get("module")
        written = [made.range for made, mode in operation.arrays if mode == WRITE] if operation else []
        results = [span for span in written if span.address in self._regions.graphs_own]
        if not operation or array.range not in results:
            return None
        index = results.index(array.range)
        operator = operation.name.removeprefix("aten.") + (f"[{index}]" if index else "")
        if module:
            return f"temporary of {operator} in {module}"
        return f"temporary of {operator}" + (f" from line {line}" if line else "")

    def _buffer(self, region: Region, number: int, address: int) -> int:
        if region in self._buffer_numbers:
            return self._buffer_numbers[region]
        if region.is_empty and region.paths:
            region.is_empty = not self._was_written_as_part(region, number)
        array, names = region.array, [path.name for path in region.paths]
        line = None if region.role == INPUT else region.line or self._snapshot.nodes[number]["line"]
        preposition = "from" if region.role == TEMPORARY else "of"
        nameless = f"{region.label or 'temporary'} {preposition} line {line}" if line else region.label or "temporary"
        if region.role == TEMPORARY and not region.label:
            nameless = self._after_operator(array, number, line) or nameless
        space = "device"
        if array.on_host:
            space = "pinned" if self._evidence.space.allocation_at(address) else "host"
        known_size = None if region.is_raw_address and array.nbytes == 1 else array.nbytes or None
        name, aliases = names[0] if names else nameless, tuple(names[1:])
        self._snapshot.buffers.append(
            Buffer(name, array.address, known_size, region.role, space, array.dtype, array.shape, line, aliases)
        )
        owners = self._regions.owners_of(address)
        self._named.append(NamedBuffer(region, address, owners, address in self._regions.graphs_own))
        self._buffer_numbers[region] = len(self._named) - 1
        return len(self._named) - 1
