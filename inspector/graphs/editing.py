"""Change a live graph's executable in place. The graph changes with it, so every tool sees what a replay runs."""

from collections.abc import Hashable, Iterable, Sequence
from typing import cast

from ..driver.api import CudaError
from ..errors import InspectorError, OptionError
from ..model import wording
from ..model.mentions import describe_nodes
from ..model.nodes import OPTIMIZER, Node, parameter_of
from ..model.snapshot import EMULATED, Snapshot
from ..rules.touches import forget_traffic
from .arguments import Editable, captured_node, editable_arguments, with_type_of
from .edits import Disabling, Edit, Rebinding, ValueChange
from .fixes import values_to_set
from .graph_record import GraphRecord
from .launcher import Launcher
from .rebinding import plan_rebinding
from .values import Where, checked_node, nodes_of

SWITCHABLE = ("kernel", "memcpy", "memset")
_TAKE_TENSORS = {"self", "other", "scalar"}


class Editor:
    """Edits one graph, whose context must be current. Each method makes one change that `undo` can revert."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._record = launcher.graph
        self._edits = launcher.graph.edits

    def edit(self, node: int, argument: int | str, value: object) -> Edit:
        found = self._argument(checked_node(self._record, node), argument)
        return self.set_values([(with_type_of(value, found), value)])

    def set_values(self, values: Sequence[tuple[Editable, object]]) -> Edit:
        wanted, changes = dict(self._edits.in_force), []
        for argument, given in values:
            value, node = argument.checked(given), describe_nodes(self._record.snapshot, argument.nodes)
            description = f"`{argument.name}` of {node} is {value!r}, and was captured as {argument.captured!r}"
            changes.append(ValueChange(description, argument.nodes, argument.name, value, argument.patches(value)))
            wanted.pop(argument.key, None)
            if value != argument.captured:
                wanted[argument.key] = changes[-1]
        nodes = tuple(number for change in changes for number in change.nodes)
        others = f", as in {wording.count(len(changes) - 1, 'more place')}" if changes[1:] else ""
        return self._commit(Edit(changes[0].description + others, nodes), wanted)

    def _argument(self, number: int, which: int | str) -> Editable:
        arguments = editable_arguments(self._record, number)
        for argument in arguments:
            if which == argument.name or (type(which) is int and which == argument.position):
                return argument
        node = self._record.snapshot.nodes[number]
        names = wording.listed([f"`{argument.name}`" for argument in arguments], 12)
        is_operand = which in (node.get("operands") or {})
        why = "its bytes cannot be found for certain" if is_operand else "it has no such number"
        pointers = {use.argument: parameter_of(node, use.argument) for use in node["uses"]}
        if any(which in (index, parameter and parameter.name) for index, parameter in pointers.items()):
            why = "it points to an array, which rebind() changes"
        raise OptionError(
            f"Argument {which!r} of {describe_nodes(self._record.snapshot, [number])} cannot be edited, because {why}. "
            + (f"It has {names}. " if names else "")
            + "For any other change, change the code and use Exec update."
        )

    def rebind(self, name: str, array: object = None) -> Edit:
        rebinding, wanted = plan_rebinding(self._record, name, array), dict(self._edits.in_force)
        wanted.pop(rebinding.old.range, None)
        if rebinding.new.address != rebinding.old.address:
            wanted[rebinding.old.range] = rebinding
        return self._commit(rebinding, wanted)

    def switch(self, where: Where | list[int], is_on: bool) -> Edit:
        """Enable or disable nodes, given as a place or a list of numbers. An operator's nodes go together."""
        record, snapshot = self._record, self._record.snapshot
        places = where if isinstance(where, list) else [where]
        chosen = sorted({number for place in places for number in nodes_of(record, place)})
        nodes = [number for number in chosen if snapshot.nodes[number]["kind"] in SWITCHABLE]
        if not nodes or any(snapshot.nodes[number]["parent"] is not None for number in nodes):
            raise OptionError("Only kernels, copies and memsets outside child graphs can be switched off and on.")
        name = f"`{where}`" if isinstance(where, str) else None
        disabled = set(self._edits.disabled)
        changed = tuple(number for number in nodes if (number in disabled) == is_on)
        described = name or describe_nodes(snapshot, changed or nodes)
        if not changed:
            raise OptionError(f"{wording.capitalized(described)} is switched {'on' if is_on else 'off'} already.")
        wanted: dict[Hashable, Edit] = {}
        for key, edit in self._edits.in_force.items():
            if not isinstance(edit, Disabling) or set(changed).isdisjoint(edit.nodes):
                wanted[key] = edit
            elif rest := tuple(sorted(set(edit.nodes).difference(changed))):
                wanted[rest] = Disabling(f"{describe_nodes(snapshot, rest)} is switched off", rest)
        if not is_on:
            wanted[changed] = Disabling(f"{described} is switched off", changed)
        return self._commit(Edit(f"{described} is switched {'on' if is_on else 'off'}", changed), wanted)

    def fix(self, subject: str) -> Edit:
        """Mend a rebound-variable or frozen-value finding by giving the graph the variable's current value."""
        if values := values_to_set(self._record, subject):
            edit = self.set_values(values)
            advice = self._advice_for_number(subject, [argument for argument, _ in values], edit)
            advice += ". Verify tells whether anything else is worked out from it"
        elif not any(subject in (buffer.name, *buffer.aliases) for buffer in self._record.snapshot.buffers):
            raise OptionError(
                f"No edit mends `{subject}`. It is no input of the graph, nor a changed number that is known to be an "
                "argument as it stands. Use Exec update."
            )
        else:
            edit = self.rebind(subject)
            advice = (
                f"write `{subject}.copy_(new)`"
                if self._uses_torch(edit)
                else f"refill it in place, as in `{subject}[...] = new`"
            )
        return Edit(f"{edit}. In your own code, {advice}", edit.nodes)

    def _advice_for_number(self, name: str, arguments: list[Editable], edit: Edit) -> str:
        """Say how to make a frozen number changeable in the user's code.

        Where torch wants a plain number, as for `alpha`, it reads a tensor on the host, which breaks a capture.
        """
        if not self._uses_torch(edit):
            return "keep it in a GPU array"
        refill = f"`{name}.fill_(new)`"
        if any(self._record.snapshot.nodes[number].get("phase") == OPTIMIZER for number in edit.nodes):
            return f"give the optimiser `fused=True` and a GPU tensor for it, if it takes one, and then write {refill}"
        tensor = f"write `{name} = torch.tensor({name}, device='cuda')` before the capture, and then {refill}"
        if plain := sorted({argument.name for argument in arguments} - _TAKE_TENSORS):
            return f"{tensor}. `{plain[0]}` cannot take that tensor, so write the operation out with `*` or torch.where"
        return tensor

    def _uses_torch(self, edit: Edit) -> bool:
        return any("operator" in self._record.snapshot.nodes[number] for number in edit.nodes)

    def undo(self) -> Edit:
        if not self._edits.history:
            raise OptionError("There is no edit to undo.")
        self._activate(self._edits.history[-1][1])
        return self._edits.history.pop()[0]

    def _commit(self, change: Edit, wanted: dict[Hashable, Edit]) -> Edit:
        before = self._edits.in_force
        self._activate(wanted)
        self._edits.history.append((change, before))
        return change

    def _activate(self, wanted: dict[Hashable, Edit]) -> None:
        """Make `wanted` the active edits. Nodes are rebuilt from the capture, so order does not matter."""
        record, edits = self._record, self._edits
        pairs = ((edits.in_force, wanted), (wanted, edits.in_force))
        changed = [edit for ours, theirs in pairs for key, edit in ours.items() if theirs.get(key) is not edit]
        nodes = {number: cast(Node, dict(captured_node(record, number))) for edit in changed for number in edit.nodes}
        for edit in wanted.values():
            for number in nodes.keys() & edit.nodes:
                edit.apply(number, nodes[number])
        self._apply_in_driver(nodes)
        edits.in_force = wanted
        replace_nodes(record, nodes)
        for index in (index for edit in changed if isinstance(edit, Rebinding) for index in edit.buffers):
            captured = edits.captured_buffers.setdefault(index, record.dependencies.buffer_at(index))
            now = next((edit.buffers[index] for edit in edits.rebindings if index in edit.buffers), captured)
            record.dependencies.replace_buffer(record.snapshot, index, *now)
        record.snapshot.edits[:] = [edit.description for edit in wanted.values()]

    def _apply_in_driver(self, nodes: dict[int, Node]) -> None:
        """Apply the changed nodes in the driver, and roll all of them back if one is refused."""
        snapshot, done = self._record.snapshot, []
        try:
            for number, node in nodes.items():
                self._launcher.change_node(snapshot.nodes[number], node)
                done.append(number)
        except CudaError as error:
            for changed in done:
                self._launcher.change_node(nodes[changed], snapshot.nodes[changed])
            who = "The emulated device could not give its values, and" if snapshot.device == EMULATED else "The driver"
            where = describe_nodes(snapshot, [number])
            raise InspectorError(
                f"{who} refused the edit of {where} ({error}). Nothing has changed. Use Exec update."
            ) from None


def replace_nodes(record: GraphRecord, nodes: dict[int, Node]) -> None:
    """Replace nodes in the record's snapshot, and drop the cached results that depended on them."""
    for number, node in nodes.items():
        own = record.snapshot.nodes[number]
        record.edits.captured_nodes.setdefault(number, cast(Node, dict(own)))
        _overwrite(own, node)
    record.checks.found.clear()
    record.checks.safe_state = None
    forget_traffic(record.snapshot)


def as_captured(record: GraphRecord) -> Snapshot:
    """Return a copy of the graph's snapshot without its edits."""
    snapshot = record.snapshot.copy(edits=[])
    for number, node in record.edits.captured_nodes.items():
        _overwrite(snapshot.nodes[number], node)
    for index, (_, tracked) in record.edits.captured_buffers.items():
        snapshot.buffers[index] = tracked.buffer
    return snapshot


def _overwrite(node: Node, new: Node) -> None:
    node.pop("disabled", None)
    node.update(new)


def dropped_note(edits: Iterable[Edit], lost_probes: list[str]) -> str:
    """Return the sentences that tell which edits and probes an update dropped."""
    dropped = [edit.description for edit in edits]
    note = f" It dropped {wording.count(len(dropped), 'edit')}: {'; '.join(dropped)}." if dropped else ""
    if lost_probes:
        note += f" The new graph has no place for the probe on {wording.listed(lost_probes)}."
    return note
