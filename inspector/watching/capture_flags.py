"""Recognise the values that the code around a capture sets for it alone, which are not meant to hold at any replay.

One kind is a flag that says "a graph is being captured", such as SGLang's `is_capture_mode`. The other is a bound that
replaces the batch's own, as in `state.max_length = self.longest`.
"""

import ast
import enum
import os
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..variables.reads.log import Read
from ..variables.reads.source import body_of, functions_named
from ..variables.reads.stores import name_in, stores_in


class Caller(NamedTuple):
    """A function that was running during a capture, and its line."""

    code: types.CodeType
    line: int


def is_raised_for_capture(read: Read, callers: list[Caller], running: Iterable[types.CodeType]) -> bool:
    """Tell whether a function around the capture set a flag before it, and changed it again afterwards.

    A function that is still `running` at the replay does not count, since it may have changed a setting too late.
    """
    if type(read.then) is not bool and not issubclass(type(read.then), enum.Enum) and read.holder_id != id(os.environ):
        return False
    word = read.path.steps[-1].word if read.path.steps else read.root.name
    unfinished = list(running)
    for nodes, line in (scope for caller in callers for scope in _scopes(caller, read, caller.code not in unfinished)):
        parts: Iterator[Any] = (node for statement in nodes for node in ast.walk(statement))
        changes = [node for node in parts if _word_changed_by(node) == word]
        before = max((node for node in changes if node.lineno < line), key=lambda node: node.lineno, default=None)
        is_raised = isinstance(before, ast.Assign) and _spells(before.value, read.then)
        if is_raised and any(node.lineno > line for node in changes):
            return True
    return False


def is_overridden_for_capture(read: Read, callers: list[Caller], running: Iterable[types.CodeType]) -> bool:
    """Tell whether a finished function around the capture first replaced this part of its argument with its own."""
    unfinished = list(running)
    for caller in (caller for caller in callers if caller.code not in unfinished):
        parameters = caller.code.co_varnames[: caller.code.co_argcount + caller.code.co_kwonlyargcount]
        for statement, (holder, *steps), _ in stores_in(caller.code):
            if (
                holder in parameters
                and steps[-1:] == [read.path.steps[-1].text]
                and statement.node.lineno < caller.line
            ):
                mentions = (node for node in ast.walk(statement.node) if getattr(node, "id", None) == holder)
                # A value that is computed from the argument still depends on it.
                if len(list(mentions)) == 1:
                    return True
    return False


def _word_changed_by(node: ast.AST) -> str | None:
    """Return the variable, attribute or key that a node assigns or removes."""
    match node:
        case ast.Assign([target, *_]) | ast.Delete([target, *_]) if name := name_in(target):
            return name[-1].strip('.["]')
        case ast.Call(ast.Attribute(_, "pop"), [ast.Constant(str() as key), *_]):
            return key
    return None


def _spells(node: ast.expr, value: object) -> bool:
    if isinstance(node, ast.Attribute) and isinstance(value, enum.Enum):
        return node.attr == value._name_
    return isinstance(node, ast.Constant) and type(node.value) is type(value) and node.value == value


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
