"""A cell as a plain program, with the help that the inspector gave it spelled out."""

import ast
import string
import textwrap
from importlib import resources

from .. import integrations
from ..errors import InspectorError
from ..model import wording
from ..model.buffers import INPUT, OUTPUT
from ..model.mentions import variable_of
from ..model.snapshot import Snapshot
from ..variables.checkpoints.reach import Reach
from ..variables.usage import Usage
from .options import Options
from .program import Program


def as_program(program: Program, snapshot: Snapshot, options: Options, has_output: bool) -> str:
    usage, packages = Usage.of(program), Reach.of(program).packages
    library = next((name for name in ("torch", "cupy") if name in packages | usage.imports), None)
    if library is None or "cudagraph_inspector" in packages:
        raise InspectorError("Only a cell of torch or CuPy code that does not use the inspector can be written out.")
    name = snapshot.name.strip("_") if program.file is None else "graph"
    template = resources.files(integrations).joinpath("exports", f"{library}.txt").read_text(encoding="utf-8")
    is_taken = program.file is None and "output" in usage.assigns.keys() | usage.reads.keys()
    output = f"{name}_output" if is_taken else "output"
    body = _body(program, output if has_output else None)
    results = sorted(usage.assigns.keys() - usage.reads.keys()) if program.file is None else []
    results += [output] * has_output
    forget = (
        " = ".join([*results, "None"]) + "  # They may hold an autograd graph from another stream." if results else ""
    )
    return string.Template(template).substitute(
        name=name,
        mode=options.mode,
        warmup=max(1, options.warmup),
        warm_up_body=textwrap.indent("\n".join(filter(None, (forget, body))), " " * 8),
        forget=forget,
        body=textwrap.indent(body, " " * 4),
        deep_body=textwrap.indent(body, " " * 8),
        inputs=_names(snapshot, INPUT, output),
        outputs=_names(snapshot, OUTPUT, output),
    )


def _body(program: Program, output: str | None) -> str:
    """`output` is the variable for the value of a cell's trailing expression."""
    if program.file is None:
        text = program.unmasked_body
        try:
            tree = ast.parse(textwrap.dedent(text))
        except SyntaxError:
            raise InspectorError("The cell has IPython's own syntax in it, which a program cannot.") from None
        lines = textwrap.dedent(text).encode().split(b"\n")
        if output and isinstance(last := tree.body[-1], ast.Expr):
            line, at = lines[last.lineno - 1], last.col_offset
            lines[last.lineno - 1] = line[:at] + f"{output} = ".encode() + line[at:]
        text = b"\n".join(lines).decode()
        # Indenting would change a string of several lines.
        has_long_string = any(
            isinstance(n, ast.Constant | ast.JoinedStr) and n.lineno != n.end_lineno for n in ast.walk(tree)
        )
        return ast.unparse(ast.parse(text)) if has_long_string else text.strip("\n")
    if not program.codes or program.codes[0].co_name != getattr(program.run, "__name__", "") or program.name == "graph":
        raise InspectorError("The code can call only a function with a name and no arguments: capture one of those.")
    return f"output = {program.codes[0].co_name}()"


def _names(snapshot: Snapshot, role: str, output: str) -> str:
    """By variable, and those that are arrays themselves first."""
    found = sorted(
        (each.name for each in snapshot.buffers if each.role == role), key=lambda name: not name.isidentifier()
    )
    names = dict.fromkeys(output if variable_of(name) == snapshot.name else variable_of(name) for name in found)
    return wording.listed(list(names), 12) or "none"
