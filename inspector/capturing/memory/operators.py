"""Tie the operators that a library ran to the nodes that they launched."""

from ...analysis.frontiers import launched_between
from ...integrations.observations import Operation
from ...model.kernel_names import name_after_operator
from ...model.nodes import module_path
from ...model.snapshot import Snapshot
from .evidence import Evidence
from .pointers import PointerArgument, containing


def attribute_operators(
    snapshot: Snapshot, evidence: Evidence, pointers: list[list[PointerArgument]]
) -> dict[int, Operation]:
    """Returns each node's operation. Fills in its `operator`, `operands` and `module`, and adds to its `pointers`."""
    found = {}
    names = set(evidence.after.names.values())
    classes = {path.name: kind.__name__ for path, kind in evidence.after.kinds.items() if path.name in names}
    for operation in evidence.seen.operations:
        launched = launched_between(snapshot, operation.before, operation.after)
        module = evidence.after.names.get(operation.module_id or 0)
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
            pointers[max(launched)] += _unseen_operands(operation, [p for each in launched for p in pointers[each]])
    used = {node["module"] for node in snapshot.nodes if "module" in node}
    snapshot.module_classes = {name: classes[name] for each in used for name in module_path(each) if name in classes}
    return found


def _unseen_operands(operation: Operation, pointers: list[PointerArgument]) -> list[PointerArgument]:
    """Those that no argument shows, because they are reached through a table on the device."""
    arrays = [array for array, _ in operation.arrays if array.nbytes and not array.on_host]
    shown = containing(sorted({each.address for each in pointers}), ((each.range, each.address) for each in arrays))
    hit = {address for addresses in shown.values() for address in addresses}
    return [
        PointerArgument(address) for address in dict.fromkeys(each.address for each in arrays) if address not in hit
    ]
