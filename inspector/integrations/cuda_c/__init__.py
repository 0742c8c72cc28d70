"""Find a kernel's parameters in its CUDA C source, signature or PTX, since the driver gives only their sizes.

Start at `add_parameters` below. `nvrtc.py` collects the sources, and `signatures.py` parses them.
"""

import re

from ...model.arguments import dtype_of, is_pointer
from ...model.nodes import Node, Parameter
from . import nvrtc
from .signatures import Definition, definitions_in, function_name, parameters_of

# The definitions in each source that has been read, by kernel name.
_definitions: dict[str, dict[str, list[Definition]]] = {}
# The parameters that Triton or a module's PTX declared, by symbol, for kernels whose source was not seen.
_declared: dict[str, set[tuple[Parameter, ...]]] = {}
_PTX_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)")
_PTX_PARAMETER = re.compile(r"\.param\s+\.(\w+)[^,]*?([\w$]+)\s*(?:\[\d*\])?\s*(?:,|$)")
# PTX does not tell a pointer from a long, or whether an integer has a sign.
_PTX_TYPES = {"f32": "float", "f64": "double", "u32": "int", "s32": "int"}


def declare(symbol: str, parameters: tuple[Parameter, ...]) -> None:
    _declared.setdefault(symbol, set()).add(parameters)


def add_parameters(nodes: list[Node]) -> None:
    """Fill in `parameters` for each kernel whose source was seen."""
    while nvrtc.sources:
        source = nvrtc.sources.pop()
        for name, definitions in definitions_in(source).items():
            _definitions.setdefault(name, {})[source] = definitions
    while nvrtc.ptx_modules:
        for symbol, text in _PTX_ENTRY.findall(nvrtc.ptx_modules.pop()):
            declare(symbol, tuple(map(_ptx_parameter, _PTX_PARAMETER.findall(text))))
    known: dict[tuple[str, tuple[int, ...]], tuple[Parameter, ...] | None] = {}
    if not _definitions and not _declared:
        return
    for node in nodes:
        if node["symbol"] and (arguments := node.get("args")):
            key = node["symbol"], tuple(len(argument.data) for argument in arguments)
            if key not in known:
                known[key] = _parameters(*key)
            if parameters := known[key]:
                node["parameters"] = parameters


def _ptx_parameter(declaration: tuple[str, str]) -> Parameter:
    """Parse a PTX parameter. Only handwritten PTX names it; a compiler numbers it, as in `scale_param_2`."""
    kind, name = declaration
    return Parameter("" if re.search(r"param_\d+$", name) else name, _PTX_TYPES.get(kind, ""))


def _parameters(symbol: str, sizes: tuple[int, ...]) -> tuple[Parameter, ...] | None:
    """Return what all definitions of a kernel agree on. A notebook edit can leave several under one name."""
    by_source = _definitions.get(function_name(symbol), {})
    versions = [parameters_of(definition, symbol) for definitions in by_source.values() for definition in definitions]
    # A source may define another kernel of the same name, so the declarations are tried if no definition fits.
    fitting = _fitting(versions, sizes) or _fitting([list(declared) for declared in _declared.get(symbol, ())], sizes)
    return tuple(map(_agreed, zip(*fitting, strict=True))) or None


def _fits(parameter: Parameter, nbytes: int) -> bool:
    dtype = dtype_of(parameter.type)
    return nbytes == 8 if is_pointer(parameter.type) else dtype is None or nbytes == dtype.itemsize


def _fitting(versions: list[list[Parameter]], sizes: tuple[int, ...]) -> list[list[Parameter]]:
    return [version for version in versions if len(version) == len(sizes) and all(map(_fits, version, sizes))]


def _agreed(versions: tuple[Parameter, ...]) -> Parameter:
    names, types, accesses, also_reads, from_start = map(set, zip(*versions, strict=True))
    name, c_type, access = (values.pop() if len(values) == 1 else None for values in (names, types, accesses))
    return Parameter(name or "", c_type or "", access, any(also_reads), all(from_start))
