"""Find the kernels that a source defines, and the names and types of their parameters."""

import re
from typing import NamedTuple

from ...model.arguments import is_pointer
from ...model.kernel_names import demangle, qualified_name
from ...model.nodes import READ, WRITE, Parameter
from .pointer_use import KernelBody
from .syntax import closing_bracket, split_list, without_comments

_CALL_OR_END = re.compile(r"(\w+)\s*(?:<[^(){};]*>\s*)?\(|[;{]")
_ATTRIBUTES = ("__launch_bounds__", "__cluster_dims__", "__maxnreg__", "__attribute__")
_BODY = re.compile(r"\s*(?:noexcept\s*)?\{")
_QUALIFIER = re.compile(r"\b(?:__restrict(?:__)?|restrict|__grid_constant__|struct)\b")
_DECLARATION = re.compile(r"(.*?[\s*&>])(\w+)\s*((?:\[[^\]]*\]\s*)*)", re.DOTALL)
_TYPE_WORDS = ("char", "short", "int", "long", "float", "double", "const")


class Definition(NamedTuple):
    declarations: list[str]
    body: str


def definitions_in(source: str) -> dict[str, list[Definition]]:
    text = without_comments(source)
    found: dict[str, list[Definition]] = {}
    for keyword in re.finditer(r"\b__global__\b", text):
        end = keyword.end()
        while (call := _CALL_OR_END.search(text, end)) and call[1]:
            end = closing_bracket(text, call.end() - 1)
            if call[1] in _ATTRIBUTES:
                continue
            declarations = text[call.end() : end]
            # Which side of an `#if` was compiled is not known.
            if (opening := _BODY.match(text, end + 1)) and "#" not in declarations:
                body = text[opening.end() - 1 : closing_bracket(text, opening.end() - 1)]
                found.setdefault(call[1], []).append(Definition(split_list(declarations), body))
            break
    return found


def function_name(symbol: str) -> str:
    return qualified_name(demangle(symbol).replace("(anonymous namespace)::", "")).rpartition("::")[2]


def parameters_of(definition: Definition, symbol: str) -> list[Parameter]:
    """Return a kernel's parameters. A mangled symbol gives exact types, with templates and typedefs resolved."""
    declared = [_name_and_type(declaration) for declaration in definition.declarations]
    types = _types_in(demangle(symbol)) if symbol.startswith("_Z") else [c_type for _, c_type in declared]
    if len(types) != len(declared):
        return []
    body = KernelBody(definition.body)
    return [_parameter(name, _tidied(c_type), body) for (name, _), c_type in zip(declared, types, strict=True)]


def _types_in(signature: str) -> list[str]:
    depth = 0
    for position in reversed(range(len(signature))):
        depth += (signature[position] == ")") - (signature[position] == "(")
        if not depth:
            return split_list(signature[position + 1 : -1])
    return []


def _name_and_type(declaration: str) -> tuple[str, str]:
    text = _QUALIFIER.sub("", declaration.partition("=")[0]).strip()
    found = _DECLARATION.fullmatch(text)
    if not found or found[2] in _TYPE_WORDS or found[1].strip() == "const":
        return "", text
    return found[2], found[1] + ("*" if found[3] else "")


def _tidied(c_type: str) -> str:
    """Normalise a type to the form `const float*`. A `const` on the parameter itself is dropped as irrelevant."""
    text = re.sub(r"\s*\*", "*", " ".join(_QUALIFIER.sub("", c_type).split())).removesuffix("const").strip()
    text = re.sub(r"^([^*]*) const\*", r"const \1*", text)
    return text if "*" in text else text.removeprefix("const ")


def _parameter(name: str, c_type: str, body: KernelBody) -> Parameter:
    if not is_pointer(c_type):
        return Parameter(name, c_type)
    use = body.use_of(name)
    # With several stars, an assignment may be to what the table points to.
    if use.is_assigned and c_type.count("*") == 1:
        return Parameter(name, c_type, WRITE, use.is_used_otherwise, use.first_thread_assigns_start)
    pointee = re.sub(r"<.*>", "", c_type[:-1]).rpartition("*")[2]
    is_read = "const" in pointee.split() and not use.may_lose_const
    return Parameter(name, c_type, READ if is_read else None, from_start=use.is_indexed_from_start)
