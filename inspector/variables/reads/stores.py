"""Read from a function's source which names its statements assign, and from which other names."""

import ast
import functools
import types
from collections.abc import Iterator
from typing import NamedTuple

from ..paths import Path
from .source import Statement, body_of

# A name is a variable and the steps from it, as in `("self", ".outputs", '["best"]')`.
Name = tuple[str, ...]
ANY_ITEM = "["
_ADDING_METHODS = ("append", "appendleft", "add", "extend", "insert", "setdefault", "update")


def name_of(path: Path) -> Name:
    return path.root, *(step.text for step in path.steps)


class Store(NamedTuple):
    """An assignment, or an addition to a container. `sources` are the names whose objects it stores as they are."""

    statement: Statement
    target: Name
    sources: list[Name]


def overlap(one: Name, other: Name) -> bool:
    """Tell whether two names may be the same, or one may lie inside the other."""
    pairs = zip(one, other, strict=False)
    return all(a == b or (ANY_ITEM in (a, b) and a[0] == b[0]) for a, b in pairs)


def statements_of(code: types.CodeType) -> list[Statement]:
    return list(dict.fromkeys(statement for line in body_of(code).by_line.values() for statement in line))


def stores_in(code: types.CodeType) -> list[Store]:
    # The file name is part of the cache key, because code objects from different files can compare equal.
    return _stores_in(code, code.co_filename)


@functools.lru_cache(maxsize=256)
def _stores_in(code: types.CodeType, filename: str) -> list[Store]:
    return [
        Store(statement, (*name, ANY_ITEM) if is_addition else name, list(sources_of(value)))
        for statement in statements_of(code)
        for target, value, is_addition in assignments(statement.node)
        if (name := name_in(target))
    ]


def assignments(node: ast.stmt) -> Iterator[tuple[ast.expr, ast.expr, bool]]:
    """Yield each target with its value, and whether the value is added to it."""
    match node:
        case ast.Assign(targets, value):
            yield from ((*pair, False) for target in targets for pair in unpacked(target, value))
        case ast.AnnAssign(target, _, ast.expr() as value) | ast.For(target, value):
            yield from ((*pair, False) for pair in unpacked(target, value))
        case ast.AugAssign(target, ast.Add() | ast.BitOr(), value):
            yield target, value, True
        case ast.Expr(ast.Call(ast.Attribute(target, method), [*_, value])) if method in _ADDING_METHODS:
            yield target, value, True


def unpacked(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, value
        return
    values = value.elts if isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts) else None
    for index, part in enumerate(target.elts):
        yield from unpacked(part, values[index] if values else value)


def name_in(node: ast.AST) -> Name | None:
    match node:
        case ast.Name(variable):
            return (variable,)
        case ast.Attribute(holder, attribute) if name := name_in(holder):
            return *name, f".{attribute}"
        case ast.Subscript(holder, ast.Constant(str() as key)) if name := name_in(holder):
            return *name, f'["{key}"]'
        case ast.Subscript(holder) if name := name_in(holder):
            return *name, ANY_ITEM
    return None


def sources_of(node: ast.expr) -> Iterator[Name]:
    """Yield the names whose objects an expression passes on, by themselves or in a container."""
    match node:
        case ast.Tuple(parts) | ast.List(parts) | ast.Dict(_, parts) | ast.BoolOp(_, parts):
            pass
        case ast.Call(ast.Name("max" | "min"), parts):
            pass
        case ast.ListComp(item, [ast.comprehension(ast.Name(variable), items)]):
            # `[record["out"] for record in kept]` passes on what is in `kept`.
            for source in sources_of(item):
                yield from sources_of(items) if source[0] == variable else [source]
            return
        case ast.IfExp(_, one, other) | ast.BinOp(one, ast.Add(), ast.List() | ast.IfExp() as other):
            parts = [one, other]
        case _:
            yield from filter(None, [name_in(node)])
            return
    for part in parts:
        yield from sources_of(part)
