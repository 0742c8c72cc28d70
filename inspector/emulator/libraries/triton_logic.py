"""`not`, `and` and `or` work on each element of a block in Triton. Its interpreter would take any block for true."""

import ast
from collections.abc import Callable
from typing import Any

import triton.language as tl
from triton.runtime import interpreter

_semantic = interpreter.interpreter_semantic


def _not(value: Any) -> Any:
    return _semantic.not_(value) if isinstance(value, tl.tensor) else not value


def _combine(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """As in the compiler, only a constant can cut the evaluation short."""
    combined = None
    for operand in operands:
        if not isinstance(value := operand(), tl.tensor):
            if bool(value) != is_and:
                return value
        elif combined is None:
            combined = value
        else:
            combined = (_semantic.logical_and if is_and else _semantic.logical_or)(combined, value)
    return value if combined is None else combined


# What a rewritten function needs among its globals.
HELPERS = {"emulated_not": _not, "emulated_combine": _combine}


class Transformer(interpreter.ASTTransformer):
    def visit_Assign(self, node: ast.Assign) -> Any:
        return super().visit_Assign(self.generic_visit(node))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _call("emulated_not", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        operands = (ast.Lambda(ast.arguments([], [], None, [], [], None, []), each) for each in node.values)
        return _call("emulated_combine", ast.Constant(isinstance(node.op, ast.And)), *operands)


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])
