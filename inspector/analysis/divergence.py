"""The first difference in GPU work between a graph and another capture of the same code."""

import difflib
import itertools
from collections.abc import Hashable
from typing import Literal, NamedTuple

from ..model import arguments, wording
from ..model.buffers import INPUT, UNNAMED, Buffer
from ..model.location import Location, Stack
from ..model.nodes import Node, argument_title
from ..model.snapshot import Snapshot


class Departure(NamedTuple):
    """`how` goes on from the line's text. `nodes` are the graph's, and `inputs` the other capture's at that place."""

    kind: Literal["adds", "drops", "changes"]
    how: str
    stack: Stack
    nodes: tuple[int, ...] = ()
    inputs: tuple[str, ...] = ()


def first_difference(graph: Snapshot, other: Snapshot) -> Departure | None:
    """Where outputs and temporaries lie is of no account, since each capture has a pool of its own."""
    for number, (old, new) in enumerate(itertools.zip_longest(graph.nodes, other.nodes)):
        if old is None or new is None or _work(old) != _work(new):
            return _other_work(graph, other, number)
        if how := _other_values(old, new) or _other_inputs(_addresses(graph, old), _addresses(other, new)):
            names = tuple(each.name for each in _inputs(other, new))
            return Departure("changes", f"would give `{_title(old)}` {how}", _stack(other, new), (number,), names)
    return None


def _title(node: Node) -> str:
    return (node.get("operator") or node["name"]).removeprefix("aten.")


def _work(node: Node) -> Hashable:
    return node["kind"], node.get("operator") or node["symbol"], node["line"]


def _stack(snapshot: Snapshot, node: Node) -> Stack:
    return node.get("frames") or ((Location(snapshot.file, node["line"], snapshot.name),) if node["line"] else ())


def _other_work(graph: Snapshot, other: Snapshot, start: int) -> Departure:
    ahead = (list(map(_work, each.nodes[start : start + 200])) for each in (graph, other))
    verb = difflib.SequenceMatcher(None, *ahead, autojunk=False).get_opcodes()[0][0]  # type: ignore[call-overload]
    if verb == "delete":
        return Departure(
            "drops",
            f"would not run the graph's `{_title(graph.nodes[start])}`",
            _stack(graph, graph.nodes[start]),
            (start,),
        )
    if start >= len(other.nodes):
        return Departure("drops", "would end before the graph does", _stack(graph, graph.nodes[start]), (start,))
    new, nodes = other.nodes[start], (start,) if verb == "replace" else ()
    names = tuple(each.name for each in _inputs(other, new))
    given = f" on {wording.listed([each.mention for each in _inputs(other, new)])}" if names else ""
    instead = f"where the graph has `{_title(graph.nodes[start])}`" if nodes else "which the graph lacks"
    return Departure("adds", f"would run `{_title(new)}`{given}, {instead}", _stack(other, new), nodes, names)


def _values(node: Node, pair: tuple[Node, Node]) -> dict[str, object]:
    if "operator" in node:
        return dict(node.get("operands") or {})
    # A struct may have padding, and an address is compared as an input.
    given = enumerate(data for _, data in node.get("args") or ())
    scalars = {
        argument_title(index, *pair): arguments.as_text(data)
        for index, data in given
        if len(data) <= 8 and not arguments.may_be_address(data)
    }
    return {"grid": node["grid"], "size": node.get("nbytes"), "value": node.get("value"), **scalars}


def _other_values(old: Node, new: Node) -> str | None:
    then, now = (_values(node, (new, old)) for node in (old, new))
    key = next((key for key in then | now if then.get(key) != now.get(key)), None)
    return key and f"{key} = {now.get(key)}, where the graph has {then.get(key)}"


def _inputs(snapshot: Snapshot, node: Node) -> list[Buffer]:
    buffers = dict.fromkeys(snapshot.buffers[use.buffer] for use in node["uses"] if use.certain)
    # Nameless memory with no type is a library's workspace.
    return [each for each in buffers if each.role == INPUT or (each.role == UNNAMED and each.dtype)]


def _addresses(snapshot: Snapshot, node: Node) -> dict[int, Buffer]:
    """The lowest in each input, since a struct's padding may point further in."""
    inputs, uses = set(_inputs(snapshot, node)), sorted(node["uses"], key=lambda use: -use.address)
    lowest = {snapshot.buffers[use.buffer]: use.address for use in uses if use.certain}
    return {address: buffer for buffer, address in lowest.items() if buffer in inputs}


def _other_inputs(then: dict[int, Buffer], now: dict[int, Buffer]) -> str | None:
    new = next((each for address, each in now.items() if address not in then), None)
    return f"other memory than the graph does, for {new.mention}" if new else None
