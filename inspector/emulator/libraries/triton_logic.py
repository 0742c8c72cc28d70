"""Make Triton's interpreter follow Triton's compiler where that differs from Python.

`not`, `and` and `or` work on each element of a block, a loop's variable is a tensor, and programs run concurrently.
"""

import ast
import functools
from collections.abc import Callable, Iterator
from typing import Any

import triton.language as tl
from triton.runtime import interpreter

from .triton_programs import Programs

_semantic = interpreter.interpreter_semantic


def _not(value: Any) -> Any:
    return _semantic.not_(value) if isinstance(value, tl.tensor) else not value


def _combine(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """Evaluate `and` or `or`. As in the compiler, only a constant operand short-circuits."""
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


def _loop(make_range: Callable[..., range], *bounds: Any, **options: Any) -> Iterator[Any]:
    """Yield a loop's indices as tensors, in the widest of the bounds' types."""
    given = (*bounds, options.get("step", 1))
    dtype = functools.reduce(_semantic.integer_promote_impl, (_semantic.to_tensor(bound).dtype for bound in given))
    return (_semantic.scalar_constant(index, dtype) for index in make_range(*bounds, **options))


# A rewritten function needs these names among its globals.
HELPERS = {
    "emulated_not": _not,
    "emulated_combine": _combine,
    "emulated_loop": _loop,
    "emulated_end_pass": lambda: Programs.running.end_pass(),
}


class Transformer(interpreter.ASTTransformer):
    def visit_Assign(self, node: ast.Assign) -> Any:
        return super().visit_Assign(self.generic_visit(node))

    def visit_For(self, node: ast.For) -> ast.For:
        self.generic_visit(node)
        if isinstance(call := node.iter, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "range":
            node.iter = ast.Call(ast.Name("emulated_loop", ast.Load()), [call.func, *call.args], call.keywords)
        return node

    def visit_While(self, node: ast.While) -> ast.While:
        self.generic_visit(node)
        node.body.append(ast.Expr(_call("emulated_end_pass")))
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _call("emulated_not", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        operands = (ast.Lambda(ast.arguments([], [], None, [], [], None, []), value) for value in node.values)
        return _call("emulated_combine", ast.Constant(isinstance(node.op, ast.And)), *operands)


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])
