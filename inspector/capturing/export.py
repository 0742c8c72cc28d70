"""Export a cell as a plain program that does for itself what the inspector did for the cell."""

import ast
import re
import string
import textwrap
from collections.abc import Iterable
from importlib import resources

from .. import integrations
from ..analysis.users import possible_writers
from ..errors import InspectorError
from ..model import wording
from ..model.buffers import INPUT, OUTPUT
from ..model.mentions import variable_of
from ..model.nodes import OPTIMIZER
from ..model.snapshot import Snapshot
from ..variables.checkpoints.reach import Reach
from ..variables.usage import VariableUsage
from .options import Options
from .program import Program

_COMMENT_WIDTH = 116
# A buffer's name may not be valid code, as when a key that could be a secret is masked in it.
_EXPRESSION = re.compile(r"""\w+(\.\w+|\[(-?\d+|"[\w ./:-]*")\])*""")
# All state of these optimisers starts at zero, so zeroing it undoes the steps that made it.
_STARTING_AT_ZERO = {"Adam", "AdamW", "Adamax", "Adadelta", "RAdam", "RMSprop", "SGD"}


def as_program(program: Program, snapshot: Snapshot, options: Options, has_output: bool, problems: list[str]) -> str:
    """Return the program's source. The graph's known `problems` go into a comment at the top."""
    usage, packages = VariableUsage.of(program), Reach.of(program).packages
    library = next((name for name in ("torch", "cupy") if name in packages | usage.imports), None)
    if library is None or "cudagraph_inspector" in packages:
        raise InspectorError("Only a cell of torch or CuPy code that does not use the inspector can be written out.")
    is_cell = program.file is None
    name = snapshot.name.strip("_") if is_cell else "graph"
    is_taken = is_cell and "output" in usage.assigns.keys() | usage.reads.keys()
    output = []
    if has_output:
        output.append(f"{name}_output" if is_taken else "output")
    assigned = sorted(usage.assigns) if is_cell else []
    state = _State(program, snapshot)
    moved = [variable for variable in assigned if variable in usage.reads]
    new = [*(variable for variable in assigned if variable not in moved), *output]
    results = {variable_of(buffer.name) for buffer in snapshot.buffers if buffer.role == OUTPUT}.intersection(assigned)
    returned = dict.fromkeys([*sorted(results), *filter(str.isidentifier, state.written), *output])
    body = [f"global {', '.join([*assigned, *output])}"] if assigned or output else []
    if new and library == "torch":
        body.append(f"{' = '.join(new)} = None  # They may hold an autograd graph from another stream.")
    body.append(_body(program, output[0] if output else None))
    kept = (variable_of(buffer.name) for buffer in snapshot.buffers if buffer.role == INPUT)
    template = resources.files(integrations).joinpath("exports", f"{library}.txt").read_text(encoding="utf-8")
    code = string.Template(template).substitute(
        heading=_heading([*problems, *state.caveats]),
        name=name,
        mode=options.mode,
        warmup=max(1, options.warmup),
        body=textwrap.indent("\n".join(body), " " * 8),
        inputs=_as_dict(state.inputs),
        outputs=_as_dict(returned),
        written=_as_list(state.written),
        zeroed=_as_list(state.zeroed),
        moved=repr(moved),
        kept=wording.listed(list(dict.fromkeys([*state.inputs, *kept])), 12) or "none",
    )
    try:
        compile(code, "export", "exec")
    except SyntaxError as error:
        raise InspectorError(f"The cell cannot be written as a function: {error.msg}.") from None
    return code


class _State:
    """Expressions for the arrays from before the capture: the `inputs` that are variables, and the `written` arrays.

    `zeroed` has the written arrays that start at zero if the warm-up has to make them.
    """

    def __init__(self, program: Program, snapshot: Snapshot) -> None:
        self.inputs: list[str] = []
        self.written: dict[str, None] = {}
        self.zeroed: dict[str, None] = {}
        self._program, self._lost = program, dict[str, None]()
        for index, buffer in enumerate(snapshot.buffers):
            root = variable_of(buffer.name)
            is_global = program.variables.get(root) is program.variables.namespace.get(root, self)
            if buffer.role == INPUT and buffer.dtype and is_global and buffer.name == root:
                self.inputs.append(root)
            writers = possible_writers(snapshot, index) if buffer.role == INPUT else []
            if writers and is_global and buffer.dtype:
                self._add_written(buffer.name, root, snapshot.nodes[writers[-1]].get("phase") == OPTIMIZER)
            elif writers:
                self._lost[root] = None

    def _add_written(self, name: str, root: str, is_trained: bool) -> None:
        value, is_gradient = self._program.variables.get(root), name.endswith(".grad")
        is_in_module = any(library.forward_of(value) for library in integrations.loaded())
        starts_at_zero = is_gradient
        if optimizer := re.match(r"(.+)\.state\[param ", name):
            name = f"*(value for state in {optimizer[1]}.state.values() for value in state.values())"
            if not (starts_at_zero := type(value).__name__ in _STARTING_AT_ZERO):
                self._lost[f"any state that it makes for {optimizer[1]}"] = None
        elif is_in_module and is_gradient:
            name = f"*(parameter.grad for parameter in {root}.parameters())"
        elif is_in_module and is_trained:
            name = f"*{root}.parameters()"
        elif not _EXPRESSION.fullmatch(name):
            self._lost[name] = None
            return
        self.written[name] = None
        if starts_at_zero:
            self.zeroed[name] = None

    @property
    def caveats(self) -> list[str]:
        if not self._lost:
            return []
        return [f"The warm-up is a real run, and does not put back {wording.listed(list(self._lost))}."]


def _heading(problems: list[str]) -> str:
    lines = ["Check these before you use this program:"] if problems else []
    for problem in problems:
        lines += textwrap.wrap(wording.printable(problem), _COMMENT_WIDTH, initial_indent="- ", subsequent_indent="  ")
    return "".join(f"# {line}\n" for line in lines)


def _as_dict(names: Iterable[str]) -> str:
    return "{" + ", ".join(f'"{name}": {name}' for name in names) + "}"


def _as_list(items: Iterable[str]) -> str:
    if len(line := f"[{', '.join(items)}]") < _COMMENT_WIDTH // 2:
        return line
    return "[\n" + "".join(f"{' ' * 12}{item},\n" for item in items) + " " * 8 + "]"


def _body(program: Program, output: str | None) -> str:
    """Return the code to capture. `output` names the variable for a cell's trailing expression."""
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
