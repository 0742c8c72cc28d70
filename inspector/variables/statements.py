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
# Those that may give other memory to all the arrays in a module.
_CONVERSIONS = ("to", "to_empty", "type", "cuda", "cpu", "half", "bfloat16", "float", "double")


class Statement(NamedTuple):
    """It assigns to `target`, or else calls a `method` of it that moves memory."""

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
    possible = [
        each
        for file in set(files)
        for each in _statements(file, "".join(linecache.getlines(file)))
        if each.place.function != "__init__" and (moves or each.reach > limits.get((file, each.place.function), 0))
    ]
    methods = _MOVING_METHODS if moves else (None,)
    found = [each for each in possible if _ending(each.target) == ending and each.method in methods]
    rivals = [each for each in possible if not moves and _changes_it_indirectly(each, name)]
    return found[0] if found and len({each.place for each in found + rivals}) == 1 else None


def _changes_it_indirectly(statement: Statement, name: str) -> bool:
    """As `model.fc = head`, `model.half()` and `model.fc.weight.data = new` do to `model.fc.weight`."""
    holders = [_ending(name[: each.start()]) for each in re.finditer(r"[.\[]", name)]
    if statement.method:
        return _ending(statement.target) in (holders if statement.method in _CONVERSIONS else [_ending(name)])
    # Any function may have a variable of the same name as the first.
    return _ending(statement.target) in holders[1:] or _ending(statement.target.removesuffix(".data")) == _ending(name)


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
            elif isinstance(node, ast.Attribute) and node.attr in _MOVING_METHODS + _CONVERSIONS:
                found.append(Statement(place, ast.unparse(node.value), reach, node.attr))
    return found
