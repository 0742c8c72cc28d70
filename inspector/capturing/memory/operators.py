"""Tie the operators that a library ran to the nodes that they launched."""

import functools
import itertools

from ...analysis.frontiers import launched_between
from ...integrations.observations import Operation
from ...model.kernel_names import name_after_operator
from ...model.nodes import module_path
from ...model.snapshot import Snapshot
from ...variables.paths import is_indirect, without_closures
from .evidence import Evidence
from .pointers import PointerArgument, containing


def attribute_operators(
    snapshot: Snapshot, evidence: Evidence, pointers: list[list[PointerArgument]]
) -> dict[int, Operation]:
    """Return each node's operation. Fill in its `operator`, `operands` and `module`, and add to its `pointers`."""
    found = {}
    after, modules = evidence.after, _module_names(evidence)
    classes = {
        without_closures(path.name): kind.__name__
        for path, kind in after.kinds.items()
        if after.ids[path] in after.names
    }
    for operation in evidence.seen.operations:
        launched = launched_between(snapshot, operation.before, operation.after)
        module = modules[operation.modules]
        for number in launched:
            found[number] = operation
            node = snapshot.nodes[number]
            node["operator"], node["operands"] = operation.name, operation.operands
            if module:
                node["module"] = module
            if operation.phase:
                node["phase"] = operation.phase
        if len(launched) == 1:
            node = snapshot.nodes[launched[0]]
            node["name"] = name_after_operator(node["symbol"], operation.name) or node["name"]
        if launched:
            pointers[max(launched)] += _unseen_operands(operation, [p for number in launched for p in pointers[number]])
    used = {node["module"] for node in snapshot.nodes if "module" in node}
    snapshot.module_classes = {
        name: classes[name] for module in used for name in module_path(module) if name in classes
    }
    return found


def _module_names(evidence: Evidence) -> dict[tuple[int, ...], str | None]:
    """Return a name for each stack of modules. A module with several callers is named inside its current caller."""
    names, stacks = evidence.after.names, {operation.modules for operation in evidence.seen.operations}
    callers: dict[int, set[int]] = {}
    for module, caller in (pair for stack in stacks for pair in itertools.pairwise(stack)):
        callers.setdefault(module, set()).add(caller)
    paths: dict[int, list[str]] = {}
    for path, module in evidence.after.ids.items():
        if module in callers:
            paths.setdefault(module, []).append(without_closures(path.name))

    @functools.cache
    def name_of(stack: tuple[int, ...]) -> str | None:
        is_shared = any(len(callers.get(module, ())) > 1 for module in stack)
        if not is_shared or (caller := name_of(stack[1:])) is None:
            return names.get(stack[0]) if stack else None
        inside = (name for name in paths.get(stack[0], ()) if caller in module_path(name) and not is_indirect(name))
        return min(inside, key=len, default=caller)

    return {stack: name_of(stack) for stack in stacks}


def _unseen_operands(operation: Operation, pointers: list[PointerArgument]) -> list[PointerArgument]:
    """Return the operands that no kernel argument shows, because they are reached through a table on the device."""
    arrays = [array for array, _ in operation.arrays if array.nbytes and not array.on_host]
    shown = containing(sorted({item.address for item in pointers}), ((item.range, item.address) for item in arrays))
    hit = {address for addresses in shown.values() for address in addresses}
    return [
        PointerArgument(address) for address in dict.fromkeys(item.address for item in arrays) if address not in hit
    ]
