"""Compare the arrays that the user's variables refer to now with those at the capture."""

from collections.abc import Callable
from typing import Any

from ...integrations.values import Array, is_from_pool
from ...model.addresses import AddressSet
from ...model.facts import BufferState
from ...model.nodes import READ
from ...model.roles import Role
from ...variables.reads.log import Read, ValueKind
from ...variables.scan import Path, Scan, address_of, package_of, scan_variables
from ...variables.scope import Variables
from ...variables.usage import UnknownUsage
from ..memory.evidence import Evidence
from ..memory.pointers import containing
from .guarded import GuardedState
from .tracked import TrackedBuffer


class Bindings:
    """The variables that referred to a graph's buffers. `entries` and `states` are keyed by buffer index."""

    def __init__(self, entries: dict[int, TrackedBuffer], evidence: Evidence) -> None:
        self._entries, self._usage = entries, evidence.usage
        self._arrays_then = evidence.arrays_afterwards
        self._ranges_then = {array.range for scan in (evidence.before, evidence.after) for _, array in scan.arrays}
        self.scratch = _scratch_among(entries, evidence)
        # For each name, the id of its value and the cell that assigned it.
        self._bound: dict[str, tuple[int, str | None]] = {}

    def note(self, variables: Variables, cell: str | None) -> None:
        """Record the variables after a notebook cell, so that a finding can say which cell reassigned one."""
        variables = variables.current()
        for name in self._usage.reads:
            identity = id(variables.get(name))
            if name not in self._bound or self._bound[name][0] != identity:
                self._bound[name] = (identity, cell)

    def _is_new(self, path: Path, array: Array) -> bool:
        return (path, array.address) not in self._arrays_then

    def find_reused_addresses(self, states: dict[int, BufferState], now: Scan, watched: dict[int, list[int]]) -> None:
        """Find arrays made since the capture that occupy the `watched` addresses, which the graph still uses."""
        addresses = sorted({address for pointers in watched.values() for address in pointers})
        new = ((array.range, (path, array)) for path, array in now.arrays if self._is_new(path, array))
        occupants = containing(addresses, new)
        for index, pointers in watched.items():
            for address in pointers:
                for path, array in occupants.get(address, ()):
                    if states[index].freed or not self._is_view(array, self._entries[index], address):
                        states[index].taken_by.setdefault(path.name, array.range)

    def _is_view(self, array: Array, entry: TrackedBuffer, address: int) -> bool:
        """Tell whether an array is only a new view of the memory that was there at the capture."""
        if array.owner is None or array.range in self._ranges_then:
            return True
        # CuPy's pool hands out whole allocations too; from anywhere else, one is the same buffer under a new name.
        if entry.allocation and array.range == entry.allocation.range and not is_from_pool(array.owner):
            return True
        return entry.buffer.is_named and address == entry.buffer.address and array.nbytes == entry.buffer.nbytes

    def compare(
        self,
        states: dict[int, BufferState],
        now: Scan,
        guarded: GuardedState,
        changed: dict[Read, Any],
        name_of: Callable[[Read], str],
    ) -> None:
        addresses = sorted({entry.address for entry in self._entries.values()})
        named = containing(addresses, ((array.range, path) for path, array in now.arrays))
        for index, entry in self._entries.items():
            states[index].is_nameless = is_nameless = entry.address not in named
            states[index].only_held_by_inspector = is_nameless and any(
                owner_ref.is_only_reference for owner_ref in entry.owner_refs
            )
        # Without source code to say which name the graph used, any remaining name is enough.
        needs_no_name = self._entries.keys() if isinstance(self._usage, UnknownUsage) else self.scratch
        for read, value in changed.items():
            is_address = address_of(value) or type(value) in (int, float)
            inputs = guarded.inputs.get(read, ()) if is_address else ()
            for index in inputs:
                # A caller's name and the parameter that it fed are one mistake.
                is_told = states[index].rebound and (read in guarded.refill_names or read.root.fed_by)
                if not is_told and (states[index].is_nameless or index not in needs_no_name):
                    self._note_rebound(states[index], read, value, name_of(read))
            for state in (states[index] for index in guarded.outputs.get(read, ()) if states[index].is_nameless):
                state.abandoned.append(name_of(read))
                state.is_gradient |= read.path.role is Role.GRADIENT

    def _note_rebound(self, state: BufferState, read: Read, value: object, name: str) -> None:
        state.rebound[name], state.used_at = self._bound.get(read.path.root, (0, None))[1], read.place
        state.package = package_of(value)
        inside = scan_variables(Variables({}), (), {name: value}).plain
        state.is_trained = any(path.role is Role.TRAINABLE and flag for path, flag in inside.items())
        if read.kind is ValueKind.ARRAY and type(value) in (int, float):
            state.now_numbers.add(name)


def _scratch_among(entries: dict[int, TrackedBuffer], evidence: Evidence) -> set[int]:
    """Return the buffers that the graph overwrites and then reads, as scratch.

    While the program keeps such a buffer alive, its name may safely move on to a larger one.
    """
    seen = evidence.seen
    if not seen.overwritten:
        return set()
    given = AddressSet(seen.inputs.keys() - seen.overwritten)
    read = (array.range for operation in seen.operations for array, mode in operation.arrays if mode == READ)
    used = AddressSet(seen.overwritten.intersection(read))
    spans = {index: entry.buffer.range for index, entry in entries.items()}
    return {index for index, span in spans.items() if used.overlaps(*span) and not given.overlaps(*span)}
