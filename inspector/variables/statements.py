"""Find the statement in the user's source that changes a name, where only one can have."""

import ast
import functools
import linecache
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..model.location import Location

# torch's methods that give an array other memory.
_MOVING_METHODS = ("resize_", "resize_as_", "set_")


class Statement(NamedTuple):
    """It assigns to `target`, or else calls a `method` of it that moves its memory."""

    place: Location
    target: str
    # It may run after any line before this one: its own, or the first after the loops around it.
    reach: int
    method: str | None = None


def the_one_that_changes(
    name: str, files: Iterable[str], after: Iterable[Location], moves: bool = False
) -> Statement | None:
    """Those in a constructor do not count, nor those that lead up to one of the places in `after`."""
    ending, limits = _ending(name), {(each.file, each.function): each.line for each in after}
    found = [
        each
        for file in set(files)
        for each in _statements(file, "".join(linecache.getlines(file)))
        if _ending(each.target) == ending and bool(each.method) == moves and each.place.function != "__init__"
        if moves or each.reach > limits.get((file, each.place.function), 0)
    ]
    return found[0] if len({each.place for each in found}) == 1 else None


def _ending(name: str) -> str:
    """`.io["x"]` for `self.io['x']`, since the same object has other names elsewhere."""
    return re.sub(r"^.*(?=\.\w+(\[[^]]*\])*$)", "", name.replace("'", '"'))


@functools.lru_cache(maxsize=32)
def _statements(file: str, source: str) -> list[Statement]:
    try:
        pending: list[tuple[ast.AST, str, int]] = [(ast.parse(source), "<module>", 0)]
    except SyntaxError:
        return []
    found = []
    while pending:
        node, function, loop_end = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            function, loop_end = node.name, 0
        elif isinstance(node, ast.For | ast.While):
            loop_end = max(loop_end, (node.end_lineno or 0) + 1)
        pending += [(child, function, loop_end) for child in ast.iter_child_nodes(node)]
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            place, reach = Location(file, node.lineno, function), max(node.lineno, loop_end)
            if not isinstance(node.ctx, ast.Load):
                found.append(Statement(place, ast.unparse(node), reach))
            elif isinstance(node, ast.Attribute) and node.attr in _MOVING_METHODS:
                found.append(Statement(place, ast.unparse(node.value), reach, node.attr))
    return found
