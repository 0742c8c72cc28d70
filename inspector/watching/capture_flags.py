"""Recognise a flag that says "a graph is being captured", such as SGLang's `is_capture_mode`.

The code around a capture raises such a flag and lowers it again, so it is not meant to hold at any replay.
"""

import ast
import enum
import types
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..variables.reads.log import Read
from ..variables.reads.source import body_of, functions_named
from ..variables.reads.stores import name_in


class Caller(NamedTuple):
    """A function that was running during a capture, and its line."""

    code: types.CodeType
    line: int


def is_raised_for_capture(read: Read, callers: list[Caller], running: Iterable[types.CodeType]) -> bool:
    """Tell whether a function around the capture set a boolean or an enum before it, and set it again afterwards.

    A function that is still `running` at the replay does not count, since it may have changed a setting too late.
    """
    if type(read.then) is not bool and not issubclass(type(read.then), enum.Enum):
        return False
    word = read.path.steps[-1].word if read.path.steps else read.root.name
    unfinished = list(running)
    for nodes, line in (scope for caller in callers for scope in _scopes(caller, read, caller.code not in unfinished)):
        assignments = [
            node
            for statement in nodes
            for node in ast.walk(statement)
            if isinstance(node, ast.Assign) and (name_in(node.targets[0]) or [""])[-1].lstrip(".") == word
        ]
        before = max((node for node in assignments if node.lineno < line), key=lambda node: node.lineno, default=None)
        if before and _spells(before.value, read.then) and any(node.lineno > line for node in assignments):
            return True
    return False


def _spells(node: ast.expr, value: object) -> bool:
    if isinstance(node, ast.Attribute) and isinstance(value, enum.Enum):
        return node.attr == value._name_
    return isinstance(node, ast.Constant) and node.value is value


def _scopes(caller: Caller, read: Read, has_returned: bool) -> Iterator[tuple[list[ast.stmt], int]]:
    """Yield the bodies of a finished caller and of its context managers, each with its line during the capture."""
    body = body_of(caller.code)
    if has_returned and caller.code.co_name != "<module>":
        yield body.nodes, caller.line
    headers = (
        node for statement in body.by_line.get(caller.line, []) for node in (statement.node, *statement.headers())
    )
    for item in (item for node in headers if isinstance(node, ast.With) for item in node.items):
        if not isinstance(item.context_expr, ast.Call) or not (name := name_in(item.context_expr.func)):
            continue
        # The context manager is defined beside its user, or beside the code that reads the flag.
        for file in filter(None, {caller.code.co_filename, read.place.file if read.place else None}):
            for function in functions_named(name[-1].lstrip("."), file):
                yields = (node for node in ast.walk(function) if isinstance(node, ast.Yield))
                yield from ((function.body, node.lineno) for node in yields)
