"""Write the C for one PTX function: its operands as expressions, and its instructions as steps."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from . import ptx
from .ptx import Instruction, Label, Register, Unsupported, Variable, bits_of

NARROW_FLOATS = ("f16", "bf16", "tf32", "e4m3", "e5m2")
# An H100 keeps the first kilobyte of a block's shared memory for itself.
RESERVED_SHARED_BYTES = 1024
_SPECIAL_REGISTERS = {
    **{f"%tid.{axis}": f"thread->{axis}" for axis in "xyz"},
    **{f"%ctaid.{axis}": f"block->{axis}" for axis in "xyz"},
    **{f"%ntid.{axis}": f"launch->block[{index}]" for index, axis in enumerate("xyz")},
    **{f"%nctaid.{axis}": f"launch->grid[{index}]" for index, axis in enumerate("xyz")},
    "%laneid": "lane",
    "%warpid": "warp->number",
    "%nwarpid": "64",
    "%smid": "0",
    "%lanemask_eq": "(1u << lane)",
    "%lanemask_lt": "((1u << lane) - 1)",
    "%lanemask_le": "((2u << lane) - 1)",
    "%lanemask_gt": "(-2u << lane)",
    "%lanemask_ge": "(-1u << lane)",
    "%clock": "(2 * nanoseconds())",
    "%clock64": "(2 * nanoseconds())",
    "%globaltimer": "nanoseconds()",
    "%dynamic_smem_size": "launch->dynamic_shared_bytes",
    # Cooperative groups keep their scratch memory at this offset.
    "%reserved_smem_offset_1": "64",
    "%envreg1": "(launch->workspace >> 32)",
    "%envreg2": "launch->workspace",
    "WARP_SZ": "32",
}
_ADDRESS = re.compile(r"\[?([^-+\]]*)\+?([^\]]*)\]?")


def c_type(ptx_type: str) -> str:
    """Return the C type in which a value is computed."""
    if ptx_type in NARROW_FLOATS:
        return "f64"
    return f"u{bits_of(ptx_type)}" if ptx_type.endswith("x2") or re.fullmatch(r"b\d+", ptx_type) else ptx_type


def storage_type(ptx_type: str) -> str:
    """Return the C type in which a value is kept in a register or in memory."""
    return f"u{bits_of(ptx_type)}" if ptx_type in NARROW_FLOATS else c_type(ptx_type)


def decoded(stored: str, ptx_type: str) -> str:
    return f"widen({stored}, FORMAT_{ptx_type})" if ptx_type in NARROW_FLOATS else stored


def encoded(value: str, ptx_type: str, rounding: str = "rn", saturates: bool = False) -> str:
    if ptx_type not in NARROW_FLOATS:
        return value
    code = f"narrow({value}, FORMAT_{ptx_type}, {rounding}, {saturates:d})"
    return f"{code} << 13" if ptx_type == "tf32" else code


def _reinterpreted(value: str, source: str, target: str) -> str:
    """Return C that converts between two storage types.

    Integers are truncated or extended, and floats keep their bits.
    """
    if source == target:
        return value
    if source[0] == "f":
        value = f"REINTERPRET({source}, u{source[1:]}, {value})"
    return f"REINTERPRET(u{target[1:]}, {target}, {value})" if target[0] == "f" else f"(({target}){value})"


class CodeStep(NamedTuple):
    """A piece of C, with the facts that liveness analysis needs. `reads` and `writes` are bit masks of registers."""

    code: str
    reads: int
    writes: int
    targets: tuple[Label, ...]
    falls_through: bool
    # This is true if other threads or another function run before the next step.
    suspends: bool


@dataclass
class KernelState:
    """The state that the writers of one kernel's functions share."""

    module: ptx.PtxModule
    # The kernel comes first, followed by each function that it is found to call.
    functions: list[ptx.PtxFunction]
    callees: dict[int, set[int]] = field(default_factory=dict)
    # These are the module variables that the kernel uses, in the order of `launch->variables`.
    variables: list[Variable] = field(default_factory=list)
    shared: list[Variable] = field(default_factory=list)
    site_count: int = 0
    resume_points: int = 0

    def new_resume_point(self) -> int:
        self.resume_points += 1
        return self.resume_points

    def new_site(self) -> int:
        self.site_count += 1
        return self.site_count - 1


def position_in(items: list, item: object) -> int:
    if item not in items:
        items.append(item)
    return items.index(item)


class Writer:
    """Writes the C for one function. Registers passed to `read` and `write` are charged to the next emitted step."""

    instruction: Instruction

    def __init__(self, kernel: KernelState, number: int) -> None:
        self.kernel, self.number, self.function = kernel, number, kernel.functions[number]
        self.steps: list[CodeStep] = []
        self.positions: dict[Label, int] = {}
        self.registers: dict[Register, int] = {}
        self.locals: list[Variable] = []
        self.carry = Register("u32")
        # This is the position of the last step that may see another thread's write, as a volatile load does.
        self.last_poll = -1
        # This is true if shared memory was read since the last barrier or store to it, in text order.
        self.has_read_shared = False
        self._labels: dict[Label, int] = {}
        self._reads = self._writes = 0

    def refuse(self) -> Unsupported:
        return Unsupported(f"it uses the PTX instruction `{self.instruction.name}`")

    def emit(self, code: str, *targets: Label, falls_through: bool = True, suspends: bool = False) -> None:
        self.steps.append(CodeStep(code, self._reads, self._writes, targets, falls_through, suspends))
        self._reads = self._writes = 0

    def stop(self, reason: str, before: str = "") -> None:
        """Emit a step that suspends the thread until the scheduler resumes it."""
        self.emit(f"{before} STOP({reason}, {self.kernel.new_resume_point()});", suspends=True)

    def note_poll(self) -> None:
        self.last_poll = len(self.steps)

    def label_name(self, label: Label) -> str:
        return f"label_{self.number}_{self._labels.setdefault(label, len(self._labels))}"

    def place(self, label: Label) -> None:
        self.positions[label] = len(self.steps)
        self.emit(f"{self.label_name(label)}:;")

    def register_name(self, register: Register) -> str:
        return f"r{self.number}_{self.registers.setdefault(register, len(self.registers))}"

    def read(self, operand: str | Register, ptx_type: str) -> str:
        """Return C for the operand in its storage type."""
        target = storage_type(ptx_type)
        if isinstance(operand, str):
            if operand.startswith("!"):
                return f"!{self.read(operand[1:], ptx_type)}"
            if (bits := ptx.literal_bits(operand, ptx_type)) is not None:
                return _reinterpreted(f"{bits:#x}ull", "literal", target)
            if not isinstance(named := self.instruction.scope.get(operand), Register):
                return _reinterpreted(_SPECIAL_REGISTERS.get(operand) or self._address_of(operand), "address", target)
            operand = named
        name = self.register_name(operand)
        self._reads |= 1 << self.registers[operand]
        return _reinterpreted(name, storage_type(operand.type), target)

    def value(self, operand: str, ptx_type: str) -> str:
        """Return C for the operand in the type in which it is computed."""
        return decoded(self.read(operand, ptx_type), ptx_type)

    def write(self, operand: str | Register, ptx_type: str, stored: str) -> str:
        if operand == "_":
            return ""
        register = self.instruction.scope.get(operand) if isinstance(operand, str) else operand
        if not isinstance(register, Register):
            raise self.refuse()
        name, source = self.register_name(register), storage_type(ptx_type)
        self._writes |= 1 << self.registers[register]
        return f"{name} = {_reinterpreted(f'({source})({stored})', source, storage_type(register.type))};"

    def variable(self, name: str) -> Variable | None:
        named = self.instruction.scope.get(name) or self.kernel.module.variable(name)
        return named if isinstance(named, Variable) else None

    def _address_of(self, operand: str) -> str:
        """Return C for an address in the variable's own state space. Only shared addresses differ from generic ones."""
        name, offset = split_address(operand)
        if name in self.kernel.module.functions:
            return str(self.kernel.module.address_of(name))
        if not (variable := self.variable(name)):
            raise Unsupported(f"it uses `{name}`")
        return f"({self._start_of(variable)} + {offset})"

    def _start_of(self, variable: Variable) -> str:
        given = self.function.results + self.function.parameters
        if variable.space == "shared" and variable.is_extern:
            return "DYNAMIC_SHARED_START"
        if variable.is_extern:
            raise Unsupported(f"it uses `{variable.name}`, which another module defines")
        if variable.space == "shared":
            position = position_in(self.kernel.shared, variable)
            return str(RESERVED_SHARED_BYTES + ptx.offsets_of(self.kernel.shared)[position])
        if variable.space in ("global", "const"):
            return f"launch->variables[{position_in(self.kernel.variables, variable)}]"
        if variable in given and self.function.is_kernel:
            return f"parameters + {ptx.offsets_of(given)[given.index(variable)]}"
        if variable in given:
            return f"((struct frame_{self.number} *)frame)->arguments[{given.index(variable)}]"
        position = position_in(self.locals, variable)
        base = "(u64)thread->locals" if self.function.is_kernel else "((Frame *)frame)->locals"
        return f"{base} + {ptx.offsets_of(self.locals)[position]}"

    def pointer(self, operand: str, space: str | None, nbytes: int) -> str:
        """Return C for the host pointer behind an address such as `[%rd1+4]`. A bad address ends the launch."""
        base, offset = split_address(operand)
        variable, address = self.variable(base), f"{self.read(base or '0', 'u64')} + {offset}"
        if (variable.space if variable else space) == "shared":
            return self.shared_pointer(address, nbytes)
        if self.function.is_kernel and variable in self.function.parameters and 0 <= offset <= variable.nbytes - nbytes:
            return f"(char *)({address})"
        return self.mapped_pointer(address, nbytes)

    def shared_pointer(self, address: str, nbytes: int) -> str:
        return f"SHARED({address}, {nbytes})"

    def mapped_pointer(self, address: str, nbytes: int) -> str:
        return f"MAPPED({self.kernel.new_site()}, {address}, {nbytes})"


def split_address(operand: str) -> tuple[str, int]:
    if not (found := _ADDRESS.fullmatch(operand)):
        raise Unsupported(f"it has the operand `{operand}`")
    return found[1], int(found[2] or "0", 0)
