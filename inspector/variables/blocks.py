"""Compiles the statements that a capture covered into a function that can be run again."""

import ast
import linecache
import types

from ..errors import InspectorError
from .scope import Scope


def block_of(scope: Scope) -> types.CodeType:
    """Return the code of a function with the scope's statements, whose free variables are the scope's locals.

    A `with` statement is kept whole, so the caller must keep its context manager from starting a capture.
    """
    assert scope.file and scope.lines
    code, lines = scope.codes[0], scope.lines
    try:
        statements = _statements_in(ast.parse("".join(linecache.getlines(scope.file))), lines)
        names = {node.id for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)}
        own = sorted(names & {*code.co_varnames, *code.co_cellvars, *code.co_freevars})
        shared = sorted(names - set(own))
        declarations = [
            f"{word} {', '.join(group)}" for word, group in (("nonlocal", own), ("global", shared)) if group
        ]
        outer = ast.parse(f"def outer({', '.join(own)}):\n def block():\n  {'; '.join([*declarations, 'pass'])}")
        outer.body[0].body[0].body += statements  # type: ignore[attr-defined]
        compiled = compile(outer, scope.file, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise InspectorError(f"its statements cannot run alone ({error.msg})") from None
    for _ in ("outer", "block"):
        compiled = next(constant for constant in compiled.co_consts if isinstance(constant, types.CodeType))
    return compiled.replace(co_name=code.co_name)


def _statements_in(tree: ast.AST, lines: range) -> list[ast.stmt]:
    """Return the `with` statement that spans the lines, or else the statements between the first and last line."""
    for node in ast.walk(tree):
        if isinstance(node, ast.With) and (node.lineno, node.end_lineno) == (lines[0], lines[-1]):
            return [node]
    for body in (getattr(node, field, None) for node in ast.walk(tree) for field in ("body", "orelse", "finalbody")):
        simple = [statement for statement in body if not hasattr(statement, "body")] if isinstance(body, list) else []
        first, last = (
            next((statement for statement in simple if statement.lineno <= line <= statement.end_lineno), None)
            for line in (lines[0], lines[-1])
        )
        if first and last and isinstance(body, list) and first is not last:
            return body[body.index(first) + 1 : body.index(last)]
    raise InspectorError(
        "its source is not at hand, or its capture does not begin and end on two lines of your own block"
    )
