"""The statements that a capture covered, compiled as a function that can be run again."""

import ast
import linecache
import types

from ..errors import InspectorError
from .scope import Scope


def block_of(scope: Scope) -> types.CodeType:
    """The scope's locals are its free variables. A `with` statement stays whole, so its capture must be left out."""
    assert scope.file and scope.lines
    code, lines = scope.codes[0], scope.lines
    try:
        statements = _statements_in(ast.parse("".join(linecache.getlines(scope.file))), lines)
        names = {node.id for each in statements for node in ast.walk(each) if isinstance(node, ast.Name)}
        own = sorted(names & {*code.co_varnames, *code.co_cellvars, *code.co_freevars})
        shared = sorted(names - set(own))
        declarations = [f"{word} {', '.join(each)}" for word, each in (("nonlocal", own), ("global", shared)) if each]
        outer = ast.parse(f"def outer({', '.join(own)}):\n def block():\n  {'; '.join([*declarations, 'pass'])}")
        outer.body[0].body[0].body += statements  # type: ignore[attr-defined]
        compiled = compile(outer, scope.file, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise InspectorError(f"its statements cannot run alone ({error.msg})") from None
    for _ in ("outer", "block"):
        compiled = next(each for each in compiled.co_consts if isinstance(each, types.CodeType))
    return compiled.replace(co_name=code.co_name)


def _statements_in(tree: ast.AST, lines: range) -> list[ast.stmt]:
    """The `with` statement that spans those lines, or else what stands between the first of them and the last."""
    for node in ast.walk(tree):
        if isinstance(node, ast.With) and (node.lineno, node.end_lineno) == (lines[0], lines[-1]):
            return [node]
    for body in (getattr(node, field, None) for node in ast.walk(tree) for field in ("body", "orelse", "finalbody")):
        simple = [each for each in body if not hasattr(each, "body")] if isinstance(body, list) else []
        first, last = (
            next((each for each in simple if each.lineno <= line <= each.end_lineno), None)
            for line in (lines[0], lines[-1])
        )
        if first and last and isinstance(body, list) and first is not last:
            return body[body.index(first) + 1 : body.index(last)]
    raise InspectorError("its source is not at hand, or its capture does not begin and end in one block")
