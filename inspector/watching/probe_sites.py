"""Choose the values that `--probe` patterns ask for, in a capture whose graph has not been described yet."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..analysis.frontiers import last_node
from ..capturing.intermediates import GRADIENT, GraphValue, kernel_values, module_values
from ..capturing.memory.pointers import pointers_in
from ..graphs.probes import obstacle
from ..integrations.observations import Observations
from ..model.addresses import AddressRange, AddressSet
from ..model.compiled import CompiledFunction
from ..model.nodes import WRITE
from ..model.snapshot import Snapshot
from ..variables.scan import Scan

EVERY_MODULE = "*"


class ChosenValue(NamedTuple):
    """A value and the patterns that match it. `counts` is false for a kernel's output that may be masked later."""

    value: GraphValue
    patterns: list[str]
    is_of_kernel: bool = False
    counts: bool = True


def _matching(patterns: Collection[str], name: str) -> list[str]:
    """Return the patterns that match a name. Only `*` is special, since names contain brackets.

    A gradient must be asked for explicitly, because loss scaling makes it overflow.
    """
    asked = (pattern for pattern in patterns if pattern.endswith(GRADIENT) == name.endswith(GRADIENT))
    spellings = {name, re.sub(r"\[(\d+)\]", r".\1", name)}
    return [
        pattern
        for pattern in asked
        if any(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), spelling) for spelling in spellings)
    ]


def choose_values(
    patterns: Collection[str], snapshot: Snapshot, seen: Observations, after: Scan, compiled: CompiledFunction | None
) -> list[ChosenValue]:
    """Return the chosen values in graph order. Memory that no node uses is left out, as it may be freed."""
    chosen = [
        ChosenValue(value, _matching(patterns, value.name)) for value in module_values(snapshot, seen, after.names)
    ]
    if compiled or seen.compiled_kernels:
        name = compiled.name + (GRADIENT if compiled.is_backward else "") if compiled else ""
        chosen += _of_kernels(_matching(patterns, name), snapshot, seen)
    chosen += _of_variables(patterns, snapshot, seen, after, has_modules=bool(chosen))
    used = AddressSet(AddressRange(pointer.address, 1) for node in snapshot.nodes for pointer in pointers_in(node))
    readable = (choice for choice in chosen if choice.patterns and not obstacle(choice.value))
    in_use = (choice for choice in readable if used.overlaps(*choice.value.array.range))
    return sorted(in_use, key=lambda choice: -1 if choice.value.node is None else choice.value.node)


def _of_kernels(patterns: list[str], snapshot: Snapshot, seen: Observations) -> Iterator[ChosenValue]:
    """Yield kernels' outputs in the capture's own memory only, since a kernel may write part of an unfilled cache."""
    made = AddressSet(allocation.array.range for allocation in seen.allocations)
    results = AddressSet(array.range for array in seen.survivors)
    values = sorted(kernel_values(snapshot, [*seen.operations, *seen.compiled_kernels]), key=lambda value: value.after)
    later = AddressSet()
    for value in reversed(values):
        if "float" in (value.array.dtype or "") and made.holds(value.array.address):
            is_result = results.holds(value.array.address) and not later.overlaps(*value.array.range)
            yield ChosenValue(value, patterns, is_of_kernel=True, counts=is_result)
        later.add(value.array.range)


def _of_variables(
    patterns: Collection[str], snapshot: Snapshot, seen: Observations, after: Scan, has_modules: bool
) -> Iterator[ChosenValue]:
    """Yield the matching variables. A wildcard skips read-only arrays; with no modules, `*` means the results."""
    writers = {
        array.address: last_node(snapshot, operation.after)
        for operation in seen.operations
        for array, mode in operation.arrays
        if mode == WRITE
    }
    filled = {made.array.address for made in seen.allocations if not made.is_empty}
    for path, array in after.arrays:
        matching = _matching(patterns, path.name)
        if array.range in seen.inputs and array.address not in writers:
            matching = [pattern for pattern in matching if "*" not in pattern]
        if has_modules or (seen.operations and array.address not in filled):
            matching = [pattern for pattern in matching if pattern != EVERY_MODULE]
        writer = (writers[array.address],) if array.address in writers else ()
        yield ChosenValue(GraphValue(path.name, array._replace(owner=None), writer, is_lasting=True), matching)
