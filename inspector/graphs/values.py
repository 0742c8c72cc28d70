"""Find the value that a *where* stands for: a node's number, a variable's name, or a module's path."""

import difflib
import re

from ..analysis.users import possible_writers
from ..capturing.intermediates import GRADIENT, GraphValue
from ..errors import OptionError
from ..integrations.values import Array
from ..model import wording
from ..model.buffers import INPUT, OUTPUT, TEMPORARY
from ..model.mentions import describe_nodes
from ..model.nodes import READ, WRITE, module_path
from .graph_record import GraphRecord

Where = int | str


def find_value(record: GraphRecord, where: Where) -> GraphValue:
    """Return the value that `where` stands for. Raise if it is unknown or ambiguous."""
    if not isinstance(where, str):
        return _output_of(record, checked_node(record, where))
    found = _values_called(record, where) or _values_called(record, with_brackets(where))
    if not found:
        raise OptionError(_unknown(record, where))
    if found[1:]:
        nodes = wording.listed([str(value.node) for value in found], 12)
        raise OptionError(f"`{where}` could mean {len(found):,} values, made by nodes {nodes}. Give a node's number.")
    return found[0]


def with_brackets(path: str) -> str:
    """Turn `model.layers.3.mlp`, as torch's `named_modules` spells it, into `model.layers[3].mlp`."""
    return re.sub(r"\.(\d+)(?=\.|$)", r"[\1]", path)


def _values_called(record: GraphRecord, name: str) -> list[GraphValue]:
    return _buffers_called(record, name) or _module_values(record, name)


def checked_node(record: GraphRecord, number: object) -> int:
    if isinstance(number, bool) or not hasattr(number, "__index__") or number not in record.snapshot.graph:
        raise OptionError(f"There is no node {number!r}: this graph has nodes 0 to {len(record.snapshot.nodes) - 1}.")
    return number.__index__()


def nodes_of(record: GraphRecord, where: Where) -> list[int]:
    """Return all nodes of a module, or of the operator that launched a node or produced a value."""
    if isinstance(where, str):
        names = {where, with_brackets(where)}
        paths = (module_path(node.get("module") or "") for node in record.snapshot.nodes)
        if inside := [number for number, path in enumerate(paths) if not names.isdisjoint(path)]:
            return inside
        is_module = any(value.name in names for value in record.dependencies.module_values)
        if is_module and not where.endswith(GRADIENT):
            raise OptionError(f"`{where}` has no node of its own in this graph. It only hands on another's result.")
    return operator_nodes(record, last_node_of(record, where))


def last_node_of(record: GraphRecord, where: Where) -> int:
    number = find_value(record, where).node if isinstance(where, str) else checked_node(record, where)
    if number is None:
        raise OptionError(f"No node of this graph writes `{where}`.")
    return number


def operator_nodes(record: GraphRecord, number: int) -> list[int]:
    operator = record.trace and record.trace.by_node.get(number)
    return operator.nodes if operator else [number]


def written_by(record: GraphRecord, number: int) -> list[Array]:
    """Return the arrays that a node may write. An operator's are exact, with mutated operands before results."""
    if operator := record.trace and record.trace.by_node.get(number):
        return list(map(record.edits.relocated, operator.written))
    node = record.snapshot.nodes[number]
    if compiled := [
        value.array for value in record.dependencies.kernel_values if "operator" not in node and value.node == number
    ]:
        return list(map(record.edits.relocated, compiled))
    uses = [] if node["kind"].startswith("mem_") else [use for use in node["uses"] if use.certain]
    return list({record.dependencies.arrays[use.buffer]: None for use in uses if use.access != READ})


def overwriter_of(record: GraphRecord, value: GraphValue, has_run: list[int]) -> int | None:
    """Return the first node in `has_run` that overwrote the value after it was produced, or None."""
    if value.is_lasting:
        return None
    made_at = max((at for at, number in enumerate(has_run) if number in value.after), default=-1)
    for number in has_run[made_at + 1 :]:
        if any(array.range.overlaps(value.array.range) for array in written_by(record, number)):
            return number
    return None


def _output_of(record: GraphRecord, number: int) -> GraphValue:
    """Return a node's output. An operator's is its first result, which is complete after its last node."""
    snapshot, nodes = record.snapshot, operator_nodes(record, number)
    if len(compiled := [value for value in record.dependencies.kernel_values if value.node == number]) == 1:
        return compiled[0]._replace(array=record.edits.relocated(compiled[0].array))
    uses = [use for member in nodes for use in snapshot.nodes[member]["uses"] if use.certain and use.access != READ]
    uses = [use for use in uses if use.access == WRITE] or uses
    buffers = {use.buffer: snapshot.buffers[use.buffer] for use in uses}
    arrays = [array for array in written_by(record, number) if any(array.range.holds(use.address) for use in uses)]
    new = [made.range for index, made in buffers.items() if made.role in (TEMPORARY, OUTPUT)]
    results = [array for array in arrays if array.range in new] if "operator" in snapshot.nodes[number] else []
    is_in_place = (snapshot.nodes[number].get("operator") or "").endswith("_")
    if len(arrays) == 1 or (results and not is_in_place):
        return GraphValue(f"node {number}", (results or arrays)[0], (nodes[-1],))
    # A kernel that is the first to use a buffer of the graph's own has that buffer as its result.
    made = [index for index in buffers if snapshot.buffers[index].range in new and snapshot.users[index][0] == number]
    if len(made) == 1 and "operator" not in snapshot.nodes[number]:
        return GraphValue(f"node {number}", record.dependencies.arrays[made[0]], (number,))
    node = wording.capitalized(describe_nodes(snapshot, [number]))
    if not arrays:
        raise OptionError(f"{node} writes no memory that is known.")
    names = wording.listed([f"`{buffer.name}`" for buffer in buffers.values()], 8)
    raise OptionError(f"{node} may write {names}, so it has no one output. Give one of those names.")


def _buffers_called(record: GraphRecord, name: str) -> list[GraphValue]:
    """Return the values of the buffers called `name`. A variable assigned several times means its last value."""
    snapshot, dependencies = record.snapshot, record.dependencies
    names = {name, f"local `{name}`"}
    found = [
        index for index, buffer in enumerate(snapshot.buffers) if not names.isdisjoint((buffer.name, *buffer.aliases))
    ]
    if named := [index for index in found if snapshot.buffers[index].role in (INPUT, OUTPUT)]:
        found = [max(named, key=lambda index: (snapshot.buffers[index].role == OUTPUT, index))]
    view = dependencies.named_results.get(name)
    if view and not found:
        # The name is a view into an output, and no node points at the view itself.
        found = [
            index
            for index, buffer in enumerate(snapshot.buffers)
            if buffer.role == OUTPUT and buffer.range.holds(view.address)
        ][-1:]
    values = []
    for index in found:
        writers = possible_writers(snapshot, index)
        after = (operator_nodes(record, writers[-1])[-1],) if writers else ()
        values.append(
            GraphValue(name, view or dependencies.arrays[index], after, snapshot.buffers[index].role != TEMPORARY)
        )
    return values


def _module_values(record: GraphRecord, name: str) -> list[GraphValue]:
    """Return the module outputs or gradients called `name`.

    A variable that holds a module's output has that module's gradient.
    """
    known = record.dependencies.module_values
    found = [value for value in known if value.name == name]
    needs_lookup = name.endswith(GRADIENT) and not found
    variables = _buffers_called(record, name.removesuffix(GRADIENT)) if needs_lookup else []
    for variable in variables:
        later = (value for value in known if variable.is_lasting and (value.node or 0) >= (variable.node or 0))
        outputs = {value.name + GRADIENT for value in later if value.array == variable.array}
        found = list({value[1:]: value._replace(name=name) for value in known if value.name in outputs}.values())
    return [value._replace(array=record.edits.relocated(value.array)) for value in found]


def _unknown(record: GraphRecord, name: str) -> str:
    snapshot = record.snapshot
    modules = dict.fromkeys(value.name for value in record.dependencies.module_values)
    known = [*(buffer.name for buffer in snapshot.buffers if buffer.is_named), *modules]
    if name.endswith(GRADIENT) and name.removesuffix(GRADIENT) in known:
        return f"The graph has no `{name}`. After a backward pass, leaves and modules' outputs have gradients."
    endings = [other for other in known if other.endswith(f".{with_brackets(name)}")]
    close = endings or difflib.get_close_matches(name, known, 4) or known
    hint = f" It has {wording.listed([f'`{other}`' for other in close], 8)}." if close else ""
    return f"No array or module of this graph is called {name!r}.{hint}"
