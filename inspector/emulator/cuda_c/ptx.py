"""Parse PTX, the assembly language that NVRTC makes of CUDA C."""

import math
import re
import struct
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_NOISE = re.compile(r"^\s*\.(?:loc|file)\b[^\n]*|//[^\n]*|/\*(?s:.*?)\*/|\.section\b[^}]*\}", re.MULTILINE)
_FUNCTION = re.compile(
    r"\.(entry|func)\b\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?(?:\.pragma[^;]*;|[^{;])*([{;])"
)
_BRACE = re.compile("[{}]")
_MODULE_VARIABLE = re.compile(r"(?:\.extern\s+)?\.(?:global|const|shared)\s[^;]*")
_VARIABLE = re.compile(r"(.*?)\s*(?<![.\w$])([\w$%]+)\s*((?:\[\d*\])*)\s*(?:=(.*))?", re.DOTALL)
_STATEMENT = re.compile(r"\s*(?:([{}])|([\w$]+)\s*:(?!:)|([^;]*);)")
_INSTRUCTION = re.compile(r"(?:@(!?[\w$%]+)\s+)?([\w.:]+)(.*)", re.DOTALL)
_OPERAND = re.compile(r"(?:\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,])+")
_REGISTER = re.compile(r"([\w$%]+)(?:<(\d+)>)?")
_TYPE = re.compile(r"pred|(?:[bsuf]|bf|tf)\d+(?:x2)?|e\dm\d(?:x2)?")


class Unsupported(Exception):
    """The kernel cannot be built for the host. The message gives the reason, as a clause."""


def bits_of(ptx_type: str) -> int:
    if ptx_type.endswith("x2"):
        return 2 * bits_of(ptx_type[:-2])
    return 8 if ptx_type == "pred" or ptx_type[0] == "e" else int(ptx_type.lstrip("bsutf"))


def literal_bits(text: str, ptx_type: str) -> int | None:
    """Return the bits of a numeric literal as `ptx_type`, or None if the text is not a number."""
    if not text.lstrip("-")[:1].isdigit():
        return None
    mask = (1 << bits_of(ptx_type)) - 1
    if text[:2].lower() in ("0f", "0d"):
        raw = bytes.fromhex(text[2:])
        if 8 * len(raw) == bits_of(ptx_type):
            return int.from_bytes(raw)
        (number,) = struct.unpack(">f" if len(raw) == 4 else ">d", raw)
    elif ptx_type in ("f32", "f64"):
        number = float(text)
    else:
        return int(re.sub(r"^(-?0)(?=\d)", r"\1o", text.rstrip("Uu")), 0) & mask
    return int.from_bytes(struct.pack(">d" if ptx_type == "f64" else ">f", number))


@dataclass(eq=False)
class Variable:
    """A named piece of memory. `space` is global, const, shared, local or param."""

    name: str
    space: str
    type: str
    align: int
    nbytes: int
    is_array: bool
    is_extern: bool
    is_managed: bool
    initial: list[str]

    @classmethod
    def parse(cls, text: str) -> "Variable":
        found = _VARIABLE.fullmatch(text.strip())
        # What follows `.ptr` describes the memory that a parameter points to.
        words = re.findall(r"\w+", found[1].partition(".ptr")[0]) if found else []
        if not found or not (ptx_type := next(filter(_TYPE.fullmatch, words), None)):
            raise Unsupported(f"it has the declaration `{' '.join(text.split())[:60]}`")
        initial = re.findall(r"[^{},\s]+", found[4] or "")
        element = bits_of(ptx_type) // 8 * next((int(word[1]) for word in words if word in ("v2", "v4")), 1)
        count = math.prod(int(size or len(initial)) for size in re.findall(r"\[(\d*)\]", found[3]))
        align = int(words[words.index("align") + 1]) if "align" in words else element
        is_extern = words[0] == "extern"
        space, is_array, is_managed = words[is_extern], bool(found[3]), "managed" in words
        return cls(found[2], space, ptx_type, align, element * count, is_array, is_extern, is_managed, initial)


def offsets_of(variables: list[Variable]) -> list[int]:
    """Return each variable's offset when they are laid out in order, followed by the end of the last one."""
    offsets = [0]
    for variable in variables:
        offsets[-1] += -offsets[-1] % variable.align
        offsets.append(offsets[-1] + variable.nbytes)
    return offsets


@dataclass(eq=False)
class Register:
    type: str


@dataclass(eq=False)
class Label:
    # The label of a jump table lists its target labels here.
    targets: list[str] = field(default_factory=list)


Scope = ChainMap[str, Variable | Register | Label]


class Instruction(NamedTuple):
    """One PTX instruction.

    `mul.wide.s32` has the opcode mul, the modifier wide and the type s32. `guard` is its predicate.
    """

    name: str
    opcode: str
    modifiers: list[str]
    types: list[str]
    operands: list[str]
    guard: str | None
    scope: Scope


@dataclass(eq=False)
class PtxFunction:
    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    body: str

    def statements(self) -> Iterator[Instruction | Label]:
        """Yield the instructions and labels.

        A scope is complete only at the end, since a branch may precede its label.
        """
        scope: Scope = ChainMap({variable.name: variable for variable in self.results + self.parameters})
        label = Label()
        for brace, label_name, text in _STATEMENT.findall(self.body):
            if brace:
                scope = scope.new_child() if brace == "{" else scope.parents
            elif label_name:
                scope[label_name] = label = Label()
                yield label
            elif text.startswith(".reg"):
                scope.update(_registers(text))
            elif text.startswith(".branchtargets"):
                label.targets = re.findall(r"[\w$]+", text)[1:]
            elif text.startswith((".param", ".local", ".shared", ".global", ".const")):
                variable = Variable.parse(text)
                scope[variable.name] = variable
            elif text and not text.startswith((".pragma", ".callprototype", ".calltargets")):
                yield _instruction(text, scope)


def _registers(declaration: str) -> Iterator[tuple[str, Register]]:
    _, ptx_type, *names = _REGISTER.findall(declaration)
    if not _TYPE.fullmatch(ptx_type[0]):
        raise Unsupported(f"it has the declaration `{declaration}`")
    for name, count in names:
        for suffix in range(int(count)) if count else [""]:
            yield f"{name}{suffix}", Register(ptx_type[0])


def _instruction(text: str, scope: Scope) -> Instruction:
    if not (found := _INSTRUCTION.fullmatch(text)):
        raise Unsupported(f"it has the statement `{' '.join(text.split())[:60]}`")
    opcode, *words = found[2].split(".")
    types = [word for word in words if _TYPE.fullmatch(word)]
    modifiers = [word for word in words if word not in types]
    return Instruction(found[2], opcode, modifiers, types, _OPERAND.findall("".join(found[3].split())), found[1], scope)


def elements(operand: str) -> list[str]:
    """Return the members of a vector or an argument list. Any other operand gives a list of itself."""
    return re.findall(r"[^{}(),]+", operand)


class PtxModule:
    """A PTX module. Its variables are parsed on demand, because headers can declare thousands of them."""

    def __init__(self, text: str) -> None:
        text = _NOISE.sub("", text)
        self.functions: dict[str, PtxFunction] = {}
        self._declarations: dict[str, str] = {}
        self._variables: dict[str, Variable] = {}
        position = 0
        while found := _FUNCTION.search(text, position):
            self._note_variables(text[position : found.start()])
            position = found.end()
            if found[5] == "{":
                position = _end_of_block(text, position)
                results, parameters = ([*map(Variable.parse, re.findall(r"\.[^,]+", found[n] or ""))] for n in (2, 4))
                body = text[found.end() : position]
                self.functions[found[3]] = PtxFunction(found[3], found[1] == "entry", results, parameters, body)
        self._note_variables(text[position:])

    def _note_variables(self, text: str) -> None:
        for declaration in _MODULE_VARIABLE.findall(text):
            name = re.split(r"[\[=]", declaration, maxsplit=1)[0].split()[-1]
            self._declarations[name] = declaration

    def variable(self, name: str) -> Variable | None:
        if name in self._declarations and name not in self._variables:
            self._variables[name] = Variable.parse(self._declarations[name])
        return self._variables.get(name)

    def address_of(self, function: str) -> int:
        """Return the value of a pointer to the function, which is lower than any memory address."""
        return 16 * (1 + list(self.functions).index(function))


def _end_of_block(text: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise Unsupported("a function of its PTX has no end")
