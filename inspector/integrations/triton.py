"""Report Triton's launches and signatures. A kernel's source tells which arguments it reads and writes."""

import ast
import builtins
import contextlib
import re
import sys
import weakref
from collections.abc import Callable
from typing import Any

from ..model.nodes import Parameter
from .cuda_c import declare
from .events import wrapped

JIT = "triton.runtime.jit"
# A listener takes the kernel's name, and (value, is read, is written) for each argument.
Hear = Callable[[str, list[tuple[Any, bool, bool]]], None]
_TYPE_PREFIXES = {"fp": "float", "bf": "bfloat", "i": "int", "u": "uint"}
_MOST_SCRATCH_POINTERS = 2
_accesses: "weakref.WeakKeyDictionary[Any, tuple[set[str], set[str]]]" = weakref.WeakKeyDictionary()


def intercepting_launches(module: Any, callback: Hear) -> contextlib.AbstractContextManager[None]:
    """Report each Triton launch to `callback`. `module` is the module named by `JIT`."""

    def run(method: Callable[..., Any], kernel: Any, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not kwargs.get("warmup"):
            read, written = pointers_used(kernel)
            given = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
            # A kernel that copies several tensors at once takes them as a tuple.
            groups = {name: value if isinstance(value, tuple) else (value,) for name, value in given.items()}
            uses = [(value, name in read, name in written) for name, group in groups.items() for value in group]
            callback(kernel.fn.__name__, uses)
        return method(*args, **kwargs)

    return wrapped(module.JITFunction, run=run)


def noting_signatures() -> contextlib.AbstractContextManager[None]:
    """Record the signatures of the kernels launched in the block."""

    def run(method: Callable[..., Any], kernel: Any, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        compiled = method(*args, **kwargs)
        note_signature(getattr(compiled, "name", ""), getattr(getattr(compiled, "src", None), "signature", {}))
        return compiled

    module = sys.modules.get("triton.runtime.jit")
    return wrapped(module.JITFunction, run=run) if module else contextlib.nullcontext()


def note_signature(symbol: str, signature: dict[str, Any]) -> None:
    """Declare a kernel's parameters. Constants are compiled in, and Triton may append scratch pointers."""
    kinds = {name: kind for name, kind in signature.items() if kind != "constexpr"}
    if kinds and all(type(kind) is str and not kind.startswith("tensordesc") for kind in kinds.values()):
        own = tuple(Parameter(name, _type_name(kind)) for name, kind in kinds.items())
        for scratch_count in range(_MOST_SCRATCH_POINTERS + 1):
            declare(symbol, own + (Parameter("", "void*"),) * scratch_count)


def _type_name(kind: str) -> str:
    """Convert a signature's type, such as `*fp32`, to the form `tl.float32*`."""
    name = re.sub(r"^(fp|bf|i|u)(?=\d)", lambda found: _TYPE_PREFIXES[found[1]], kind.lstrip("*k"))
    return f"tl.{name}{'*' if kind.startswith('*') else ''}"


def pointers_used(kernel: Any) -> tuple[set[str], set[str]]:
    """Return the parameters that a kernel certainly loads from, and those that it or a callee may store to."""
    if kernel.fn not in _accesses:
        # A recursive kernel finds this conservative guess.
        _accesses[kernel.fn] = set(), set(kernel.arg_names)
        _accesses[kernel.fn] = _pointers_used(ast.parse(kernel.src), kernel.arg_names, kernel.fn.__globals__)
    return _accesses[kernel.fn]


def _pointers_used(kernel: ast.AST, parameters: list[str], namespace: dict[str, Any]) -> tuple[set[str], set[str]]:
    sources = {name: {name} for name in parameters}

    def pointers_in(node: ast.AST) -> set[str]:
        """Return the pointers that an expression derives from. A loaded value does not derive from its pointer."""
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "load":
            return set()
        found = sources.get(node.id, set()) if isinstance(node, ast.Name) else set()
        return found.union(*map(pointers_in, ast.iter_child_nodes(node)))

    assignments = [node for node in ast.walk(kernel) if isinstance(node, ast.Assign | ast.AugAssign)]
    for node in sorted(assignments, key=lambda node: node.lineno):
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            for name in (part.id for part in ast.walk(target) if isinstance(part, ast.Name)):
                sources[name] = sources.get(name, set()) | pointers_in(node.value)
    read: set[str] = set()
    written: set[str] = set()
    for call in (node for node in ast.walk(kernel) if isinstance(node, ast.Call) and node.args):
        function = getattr(call.func, "attr", "")
        if function == "load" or function.startswith("atomic_"):
            read |= pointers_in(call.args[0])
        if function == "store" or function.startswith("atomic_"):
            written |= pointers_in(call.args[0])
        elif isinstance(callee := namespace.get(getattr(call.func, "id", "")), sys.modules[JIT].JITFunction):
            given = dict(zip(callee.arg_names, call.args, strict=False)) | {
                word.arg: word.value for word in call.keywords
            }
            written = written.union(*(pointers_in(given[name]) for name in pointers_used(callee)[1] & given.keys()))
        elif not function and getattr(call.func, "id", "") not in vars(builtins):
            written = written.union(*map(pointers_in, call.args))
    return read, written
