"""Compile a cell's body as IPython would, with the editor's line numbers: the magic is line 1."""

import ast
import functools
import inspect
import re
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ...capturing.program import Program
from ...errors import OptionError
from ...model.source import masked_lines
from ...variables.scope import Variables

# The cell magics that run their body once, as Python.
_INNER_MAGIC = re.compile(r"\s*%%(time|prun|capture)\b(.*)")


def compile_cell(shell: Any, first_line: str, body: str, name: str) -> Program:
    if re.search(r"\A\s*%%cudagraph\b", body):
        raise OptionError("A %%cudagraph cannot be nested in another: remove the second one.")
    written = body.rstrip()
    lines = dict(enumerate(masked_lines(f"%%cudagraph {first_line.strip()}\n{written}"), 1))
    inner = _INNER_MAGIC.match(body)
    body = "\n" * inner[0].count("\n") + body[inner.end() :] if inner else body
    # IPython drops leading blank lines.
    blank_lines = len(re.findall("\n", re.match(r"(\s*\n)?", body)[0]))  # type: ignore[index]
    source = "\n" * (1 + blank_lines) + shell.transform_cell(body.split("\n", blank_lines)[-1])
    filename = shell.compile.cache(source, shell.displayhook.prompt_count)
    tree = shell.transform_ast(shell.compile.ast_parse(source, filename))
    if not tree.body:
        raise OptionError("The cell is empty: put the code to capture below %%cudagraph.")
    parts: list[tuple[ast.AST, str]] = [(tree, "exec")]
    if isinstance(tree.body[-1], ast.Expr):
        parts.append((ast.Expression(tree.body.pop().value), "eval"))
    flags = shell.compile.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    codes = tuple(compile(part, filename, mode, flags, dont_inherit=True) for part, mode in parts)  # type: ignore[call-overload]
    if any(code.co_flags & inspect.CO_COROUTINE for code in codes):
        raise OptionError("A top-level `await` cannot be captured: await the value in a cell before this one.")

    def run() -> Any:
        __tracebackhide__ = True
        return [eval(code, shell.user_global_ns, shell.user_ns) for code in codes][-1]

    whole = functools.partial(_under_magic, shell, inner[1], inner[2].strip(), run) if inner else run
    return Program(
        name=name, run=whole, codes=codes, variables=Variables(shell.user_ns), source=lines, unmasked_body=written
    )


def _under_magic(shell: Any, magic: str, arguments: str, run: Callable[[], Any]) -> Any:
    """Run the body under an inner magic, which is given a call: compiling the body again would shift its lines."""
    __tracebackhide__ = True
    outcome: Future[Any] = Future()

    def call() -> None:
        __tracebackhide__ = True
        # Some of these magics would print the exception and go on.
        try:
            outcome.set_result(run())
        except BaseException as error:
            outcome.set_exception(error)

    shell.cudagraph_body = call
    try:
        shell.run_cell_magic(magic, arguments, "get_ipython().cudagraph_body()")
    finally:
        del shell.cudagraph_body
    return outcome.result(timeout=0)
