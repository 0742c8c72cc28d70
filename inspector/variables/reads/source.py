"""Finds the syntax trees of the statements on each line of running code."""

import ast
import functools
import itertools
import linecache
import types
from collections.abc import Iterator
from dataclasses import dataclass, field

from .. import bytecode

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
# A position is a line and a column. An expression or an assignment takes effect at the position where it ends.
Position = tuple[float, float]


@dataclass(eq=False)
class Statement:
    """A simple statement, or the header of a compound one. `parent` is the enclosing header."""

    node: ast.stmt
    parent: "Statement | None" = None
    # This is set once a body under this header has been seen to contain GPU work.
    may_launch: bool = False

    def is_under(self, header: "Statement") -> bool:
        return self.parent is not None and (self.parent is header or self.parent.is_under(header))

    def headers(self) -> Iterator[ast.stmt]:
        """Yield the compound statements around this one, innermost first."""
        if self.parent:
            yield self.parent.node
            yield from self.parent.headers()


@dataclass
class CodeBody:
    """The statements of one function or module."""

    nodes: list[ast.stmt]
    by_line: dict[int, list[Statement]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._index(self.nodes, None)

    def _index(self, nodes: list[ast.stmt], parent: Statement | None) -> None:
        for node in nodes:
            statement = Statement(node, parent)
            inner = list(statements_under(node))
            is_definition = isinstance(node, (*_FUNCTIONS, ast.ClassDef))
            last = max(node.lineno, inner[0].lineno - 1) if inner else node.end_lineno or node.lineno
            for line in range(node.lineno, (node.lineno if is_definition else last) + 1):
                self.by_line.setdefault(line, []).append(statement)
            self._index(inner, statement)


def statements_under(node: ast.stmt) -> Iterator[ast.stmt]:
    """Yield the statements directly inside a compound statement. A definition's body is not run, and is left out."""
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        return
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from child.body


@functools.lru_cache(maxsize=128)
def _parse(text: str) -> tuple[ast.Module, dict[tuple[str, int], list[ast.AST]]]:
    """Parse a file, and index its functions by the name and first line that their code objects have."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        tree = ast.Module([], [])
    functions: dict[tuple[str, int], list[ast.AST]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            functions.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, _FUNCTIONS):
            functions[node.name, min(part.lineno for part in (node, *node.decorator_list))] = [node]
    return tree, functions


def start_of(node: ast.stmt) -> Position:
    return node.lineno, node.col_offset


def end_of(node: ast.stmt) -> Position:
    """Return where a statement takes effect, which for a `for` loop is the end of its header."""
    last = node.iter if isinstance(node, ast.For | ast.AsyncFor) else node
    return last.end_lineno or 0, last.end_col_offset or 0


def position_of(code: types.CodeType, offset: int) -> Position:
    """Return where the instruction at a frame's `f_lasti` takes effect."""
    line, last, column, end = next(itertools.islice(code.co_positions(), offset // 2, None))
    # The instruction that gets a loop's next item may span the whole loop.
    for statement in body_of(code).by_line.get(line or 0, []):
        if isinstance(statement.node, ast.For | ast.AsyncFor) and start_of(statement.node) == (line, column):
            return end_of(statement.node)
    return last or 0, end or 0


def functions_named(name: str, filename: str) -> list[ast.FunctionDef]:
    _, functions = _parse("".join(linecache.getlines(filename)))
    return [node for (own, _), (node, *_) in functions.items() if own == name and isinstance(node, ast.FunctionDef)]


def body_of(code: types.CodeType) -> CodeBody:
    # The file name is part of the cache key, because code objects from different files can compare equal.
    return _body_of(code, code.co_filename)


@functools.lru_cache(maxsize=4096)
def _body_of(code: types.CodeType, filename: str) -> CodeBody:
    tree, functions = _parse("".join(linecache.getlines(filename)))
    if code.co_name == "<module>" and tree.body:
        return _module_body(tree)
    for node in functions.get((code.co_name, code.co_firstlineno), ()):
        if isinstance(node, _FUNCTIONS):
            return CodeBody(node.body)
        if isinstance(node, ast.Lambda) and _is_code_of(node, code):
            return CodeBody([ast.copy_location(ast.Return(node.body), node.body)])
    return CodeBody(list(_guessed_from_bytecode(code)))


@functools.lru_cache(maxsize=128)
def _module_body(tree: ast.Module) -> CodeBody:
    """Return the module's body, which is cached because a notebook compiles each statement of a cell separately."""
    return CodeBody(tree.body)


def _is_code_of(node: ast.Lambda, code: types.CodeType) -> bool:
    """Tell whether the code belongs to this lambda. One line may contain several."""
    spans = {(line, column, end) for line, _, column, end in code.co_positions()}
    parts = (part for part in ast.walk(node.body) if isinstance(part, ast.expr))
    return any((part.lineno, part.col_offset, part.end_col_offset) in spans for part in parts)


def _guessed_from_bytecode(code: types.CodeType) -> Iterator[ast.stmt]:
    """Yield stand-in statements for code with no source: per line, an unknown call of all the names that it loads."""
    loaded: dict[int, list[ast.expr]] = {}
    stored: dict[int, list[ast.expr]] = {}
    chain: list[ast.expr] = []
    for kind, name, verb, line, _ in bytecode.mentions(code):
        loads, stores = loaded.setdefault(line or 0, []), stored.setdefault(line or 0, [])
        if kind in ("global", "free", "local"):
            (loads if verb == "LOAD" else stores).append(ast.Name(name))
            chain = loads if verb == "LOAD" else []
        elif kind in ("attribute", "own attribute") and chain:
            (chain if verb == "LOAD" else stores).append(ast.Attribute(chain.pop(), name))
            chain = chain if verb == "LOAD" else []
        else:
            chain = []
    for line in sorted(filter(None, loaded)):
        call = ast.Call(ast.Name("<unknown>"), [ast.Call(name, [], []) for name in loaded[line]], [])
        yield ast.Assign(stored[line], call, lineno=line, end_lineno=line, col_offset=0)
