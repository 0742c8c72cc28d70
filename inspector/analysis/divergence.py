"""Finds the first difference in GPU work between a graph and a new capture of the same code."""

import difflib
import itertools
from collections.abc import Hashable
from typing import Literal, NamedTuple

from ..model import arguments, wording
from ..model.buffers import INPUT, UNNAMED, Buffer
from ..model.location import Location, Stack
from ..model.nodes import Node, argument_title
from ..model.snapshot import Snapshot


class WorkDifference(NamedTuple):
    """The first place where a new capture differs from a graph.

    `how` completes a sentence whose subject is the source line. `nodes` are the graph's nodes at that place, and
    `inputs` names the new capture's inputs there.
    """

    kind: Literal["adds", "drops", "changes"]
    how: str
    stack: Stack
    nodes: tuple[int, ...] = ()
    inputs: tuple[str, ...] = ()


def first_difference(graph: Snapshot, other: Snapshot) -> WorkDifference | None:
    """Return the first difference, if any.

    Output and temporary addresses are ignored: each capture has its own pool.
    """
    for number, (old, new) in enumerate(itertools.zip_longest(graph.nodes, other.nodes)):
        if old is None or new is None or _work(old) != _work(new):
            return _different_work(graph, other, number)
        if how := _different_values(old, new) or _different_inputs(_addresses(graph, old), _addresses(other, new)):
            names = tuple(buffer.name for buffer in _inputs(other, new))
            return WorkDifference("changes", f"would give `{_title(old)}` {how}", _stack(other, new), (number,), names)
    return None


def _title(node: Node) -> str:
    return (node.get("operator") or node["name"]).removeprefix("aten.")


def _work(node: Node) -> Hashable:
    return node["kind"], node.get("operator") or node["symbol"], node["line"]


def _stack(snapshot: Snapshot, node: Node) -> Stack:
    return node.get("frames") or ((Location(snapshot.file, node["line"], snapshot.name),) if node["line"] else ())


def _different_work(graph: Snapshot, other: Snapshot, start: int) -> WorkDifference:
    """Describe how the captures differ at node `start`: the new one drops, adds or replaces work."""
    old_work = [_work(node) for node in graph.nodes[start : start + 200]]
    new_work = [_work(node) for node in other.nodes[start : start + 200]]
    verb = difflib.SequenceMatcher(None, old_work, new_work, autojunk=False).get_opcodes()[0][0]
    if verb == "delete":
        return WorkDifference(
            "drops",
            f"would not run the graph's `{_title(graph.nodes[start])}`",
            _stack(graph, graph.nodes[start]),
            (start,),
        )
    if start >= len(other.nodes):
        return WorkDifference("drops", "would end before the graph does", _stack(graph, graph.nodes[start]), (start,))
    new = other.nodes[start]
    nodes = (start,) if verb == "replace" else ()
    names = tuple(buffer.name for buffer in _inputs(other, new))
    given = f" on {wording.listed([buffer.mention for buffer in _inputs(other, new)])}" if names else ""
    instead = f"where the graph has `{_title(graph.nodes[start])}`" if nodes else "which the graph lacks"
    return WorkDifference("adds", f"would run `{_title(new)}`{given}, {instead}", _stack(other, new), nodes, names)


def _values(node: Node, pair: tuple[Node, Node]) -> dict[str, object]:
    """Return the node's comparable values by name: an operator's operands, or else its sizes and scalar arguments."""
    if "operator" in node:
        return dict(node.get("operands") or {})
    # Structs are skipped because they may have padding, and addresses because they are compared as inputs.
    given = enumerate(data for _, data in node.get("args") or ())
    scalars = {
        argument_title(index, *pair): arguments.as_text(data)
        for index, data in given
        if len(data) <= 8 and not arguments.may_be_address(data)
    }
    return {"grid": node["grid"], "size": node.get("nbytes"), "value": node.get("value"), **scalars}


def _different_values(old: Node, new: Node) -> str | None:
    then, now = (_values(node, (new, old)) for node in (old, new))
    key = next((key for key in then | now if then.get(key) != now.get(key)), None)
    return key and f"{key} = {now.get(key)}, where the graph has {then.get(key)}"


def _inputs(snapshot: Snapshot, node: Node) -> list[Buffer]:
    buffers = dict.fromkeys(snapshot.buffers[use.buffer] for use in node["uses"] if use.certain)
    # Unnamed memory with no dtype is a library's workspace.
    return [buffer for buffer in buffers if buffer.role == INPUT or (buffer.role == UNNAMED and buffer.dtype)]


def _addresses(snapshot: Snapshot, node: Node) -> dict[int, Buffer]:
    """Map the lowest address used in each input to its buffer. A higher one may be stale padding in a struct."""
    inputs = set(_inputs(snapshot, node))
    uses = sorted(node["uses"], key=lambda use: -use.address)
    lowest = {snapshot.buffers[use.buffer]: use.address for use in uses if use.certain}
    return {address: buffer for buffer, address in lowest.items() if buffer in inputs}


def _different_inputs(then: dict[int, Buffer], now: dict[int, Buffer]) -> str | None:
    new = next((buffer for address, buffer in now.items() if address not in then), None)
    return f"other memory than the graph does, for {new.mention}" if new else None
