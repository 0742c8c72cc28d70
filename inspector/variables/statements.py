"""Finds the statement in the user's source that changed a name, if only one statement can have done so."""

import ast
import functools
import linecache
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..model.location import Location

# These torch methods give an array other memory.
_MOVING_METHODS = ("resize_", "resize_as_", "set_")
# These methods may give other memory to all the arrays in a module.
_CONVERSIONS = ("to", "to_empty", "type", "cuda", "cpu", "half", "bfloat16", "float", "double")


class ChangingStatement(NamedTuple):
    """A statement that assigns to `target`, or calls a `method` of it that moves its memory."""

    place: Location
    target: str
    # The statement may run after any line before this one, which is its own or the first after its enclosing loops.
    reach: int
    method: str | None = None


def find_changing_statement(
    name: str, files: Iterable[str], after: Iterable[Location], moves: bool = False
) -> ChangingStatement | None:
    """Return the only statement that can have reassigned `name`, or with `moves` moved its memory, or else None.

    Statements in a constructor do not count, nor do assignments that can only run before a place in `after`.
    """
    ending = _ending(name)
    limits = {(place.file, place.function): place.line for place in after}
    possible = [
        statement
        for file in set(files)
        for statement in _statements(file, "".join(linecache.getlines(file)))
        if statement.place.function != "__init__"
        and (moves or statement.reach > limits.get((file, statement.place.function), 0))
    ]
    methods = _MOVING_METHODS if moves else (None,)
    found = [statement for statement in possible if _ending(statement.target) == ending and statement.method in methods]
    indirect = [statement for statement in possible if not moves and _changes_indirectly(statement, name)]
    return found[0] if found and len({statement.place for statement in found + indirect}) == 1 else None


def _changes_indirectly(statement: ChangingStatement, name: str) -> bool:
    """Tell whether the statement may change `name` indirectly, as `model.half()` may change `model.fc.weight`."""
    holders = [_ending(name[: separator.start()]) for separator in re.finditer(r"[.\[]", name)]
    if statement.method:
        return _ending(statement.target) in (holders if statement.method in _CONVERSIONS else [_ending(name)])
    # The root variable is skipped, because any function may have an unrelated variable of that name.
    return _ending(statement.target) in holders[1:] or _ending(statement.target.removesuffix(".data")) == _ending(name)


def _ending(name: str) -> str:
    """Return a path's last attribute and keys, `.io["x"]` for `self.io['x']`. The object has other names elsewhere."""
    return re.sub(r"^.*(?=\.\w+(\[[^]]*\])*$)", "", name.replace("'", '"'))


@functools.lru_cache(maxsize=32)
def _statements(file: str, source: str) -> list[ChangingStatement]:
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
                found.append(ChangingStatement(place, ast.unparse(node), reach))
            elif isinstance(node, ast.Attribute) and node.attr in _MOVING_METHODS + _CONVERSIONS:
                found.append(ChangingStatement(place, ast.unparse(node.value), reach, node.attr))
    return found
