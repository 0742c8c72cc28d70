"""Choose the values of a capture that `--probe` patterns ask for. Its graph has not been described yet."""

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


class Chosen(NamedTuple):
    """A value, and the patterns that match it. A kernel's own output may be masked later, so it does not `count`."""

    value: GraphValue
    patterns: list[str]
    is_of_kernel: bool = False
    counts: bool = True


def _matching(patterns: Collection[str], name: str) -> list[str]:
    """Only `*` is special, since names have brackets. A gradient must be asked for, as loss scaling overflows it."""
    asked = (pattern for pattern in patterns if pattern.endswith(GRADIENT) == name.endswith(GRADIENT))
    spellings = {name, re.sub(r"\[(\d+)\]", r".\1", name)}
    return [
        pattern
        for pattern in asked
        if any(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), spelling) for spelling in spellings)
    ]


def choose_values(
    patterns: Collection[str], snapshot: Snapshot, seen: Observations, after: Scan, compiled: CompiledFunction | None
) -> list[Chosen]:
    """In the order of the graph. Memory that no node uses is left out, since it may be freed under the probe."""
    chosen = [Chosen(value, _matching(patterns, value.name)) for value in module_values(snapshot, seen, after.names)]
    if compiled or seen.compiled_kernels:
        name = compiled.name + (GRADIENT if compiled.is_backward else "") if compiled else ""
        chosen += _of_kernels(_matching(patterns, name), snapshot, seen)
    chosen += _of_variables(patterns, snapshot, seen, after, has_modules=bool(chosen))
    used = AddressSet(AddressRange(pointer.address, 1) for node in snapshot.nodes for pointer in pointers_in(node))
    readable = (choice for choice in chosen if choice.patterns and not obstacle(choice.value))
    in_use = (choice for choice in readable if used.overlaps(*choice.value.array.range))
    return sorted(in_use, key=lambda choice: -1 if choice.value.node is None else choice.value.node)


def _of_kernels(patterns: list[str], snapshot: Snapshot, seen: Observations) -> Iterator[Chosen]:
    """Only memory that the capture made: a kernel may write a small part of a cache that was never filled."""
    made = AddressSet(allocation.array.range for allocation in seen.allocations)
    results = AddressSet(array.range for array in seen.survivors)
    values = sorted(kernel_values(snapshot, [*seen.operations, *seen.compiled_kernels]), key=lambda value: value.after)
    later = AddressSet()
    for value in reversed(values):
        if "float" in (value.array.dtype or "") and made.holds(value.array.address):
            is_result = results.holds(value.array.address) and not later.overlaps(*value.array.range)
            yield Chosen(value, patterns, is_of_kernel=True, counts=is_result)
        later.add(value.array.range)


def _of_variables(
    patterns: Collection[str], snapshot: Snapshot, seen: Observations, after: Scan, has_modules: bool
) -> Iterator[Chosen]:
    """A wildcard passes over what is only read, as weights are. With no modules, `*` stands for the graph's results."""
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
        yield Chosen(GraphValue(path.name, array._replace(owner=None), writer, is_lasting=True), matching)
