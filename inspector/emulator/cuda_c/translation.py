"""Translate a PTX kernel, with the functions that it calls, into one C function that scheduler.c can run.

Registers become C variables. A thread that has to wait returns, and is later resumed through a `switch`, so the
registers that it still needs then are kept in a frame of its own.
"""

import functools
import graphlib
from collections.abc import Callable
from typing import NamedTuple

from . import accesses, arithmetic, control, ptx
from .lockstep import LockstepLoop
from .ptx import Instruction, Label, Unsupported
from .writer import RESERVED_SHARED_BYTES, KernelState, Writer, storage_type

_MOST_STATIC_SHARED_BYTES = 48 << 10
# Each thread gets this much stack for recursion. A GPU gives one kilobyte, unless the program asks for more.
_RECURSION_BYTES = 64 << 10
# These instructions only change registers, as do those that no table lists.
_PURE_WRITERS: dict[str, Callable[[Writer], None]] = {
    **dict.fromkeys(("addc", "subc", "madc"), arithmetic.compute_with_carry),
    **dict.fromkeys(("dp4a", "dp2a"), arithmetic.dot_product),
    **dict.fromkeys(("setp", "set"), arithmetic.compare),
    "slct": arithmetic.select_by_sign,
    "cvt": arithmetic.convert,
    "mov": arithmetic.move,
    **dict.fromkeys(("ld", "ldu"), accesses.load_or_store),
    "cvta": accesses.convert_address,
    "isspacep": accesses.test_space,
}
_OTHER_WRITERS: dict[str, Callable[[Writer], None]] = {
    "st": accesses.load_or_store,
    **dict.fromkeys(("atom", "red"), accesses.atomic),
    "cp": accesses.copy_asynchronously,
    **dict.fromkeys(("membar", "fence", "nanosleep"), accesses.fence),
    **dict.fromkeys(("prefetch", "prefetchu", "griddepcontrol", "pmevent"), lambda writer: None),
    "bra": control.branch,
    "brx": control.branch_by_table,
    "call": control.call,
    "ret": control.leave,
    "exit": functools.partial(control.leave, is_exit=True),
    **dict.fromkeys(("trap", "brkpt"), control.trap),
    **dict.fromkeys(("bar", "barrier"), control.barrier),
    "shfl": control.shuffle,
    "vote": control.vote,
    "match": control.match,
    "redux": control.reduce_over_warp,
    "activemask": control.active_mask,
}
_WRITERS = _PURE_WRITERS | _OTHER_WRITERS
_TEMPLATE = """
{declarations}

static void run(Launch *launch, Block *block, Warp *warp, u32 active_lanes) {{
    Window *const sites = launch->sites;
    char *const block_memory = block->memory, *frame;
    const u64 parameters = launch->parameters, shared_bytes = launch->shared_bytes;
    Thread *const threads = warp->threads, *thread;
    s64 fuel = launch->fuel;
    u32 lanes = active_lanes, lane;
    {registers}
next_lane:
    if (!lanes) {{ launch->fuel = fuel; return; }}
    lane = __builtin_ctz(lanes), lanes &= lanes - 1, thread = threads + lane;
resume:
    frame = thread->frame;
    switch (thread->resume) {{ {cases} }}
    {enter}
{steps}
}}

const Kernel kernel = {{run, DYNAMIC_SHARED_START, LOCAL_BYTES, STACK_BYTES, {site_count}}};
"""


class Translation(NamedTuple):
    source: str
    # A launch must pass the addresses of these module variables, in this order.
    variables: list[ptx.Variable]


def translate(module: ptx.PtxModule, entry: ptx.PtxFunction) -> Translation:
    kernel = KernelState(module, [entry])
    declarations, registers, steps = [], [], []
    loop_functions: list[str] = []
    # The list grows as calls are found.
    for number, _ in enumerate(kernel.functions):
        writer, loops = _write_function(kernel, number)
        at_start, saved = _live_registers(writer)
        fields = ""
        steps.append(f"function_{number}:;")
        for register, bit in writer.registers.items():
            name, stored = writer.register_name(register), storage_type(register.type)
            if saved >> bit & 1:
                fields += f" {stored} saved_{bit};"
                declarations.append(f"#define {name} (((struct frame_{number} *)frame)->saved_{bit})")
            else:
                registers.append(f"{stored} {name};")
            if at_start >> bit & 1:
                steps.append(f"{name} = 0;")
        count = 0 if writer.function.is_kernel else len(writer.function.results + writer.function.parameters)
        declarations.append(f"struct __attribute__((aligned(16))) frame_{number} {{")
        declarations.append(f"    Frame start[{min(number, 1)}]; u64 arguments[{count}];{fields}\n}};")
        declarations.append(f"#define LOCAL_BYTES_{number} {_rounded(ptx.offsets_of(writer.locals)[-1], 32)}")
        steps += (step.code for step in writer.steps)
        loop_functions += (loop.definition(saved) for loop in loops)
    source = _TEMPLATE.format(
        declarations="\n".join(declarations + _sizes(kernel) + loop_functions),
        registers=" ".join(registers),
        cases=" ".join(f"case {point}: goto resume_{point};" for point in range(1, kernel.resume_points + 1)),
        enter="thread->frame = frame = thread->stack;" if kernel.resume_points else "",
        steps="\n".join(steps),
        site_count=kernel.site_count,
    )
    return Translation(source, kernel.variables)


def _write_function(kernel: KernelState, number: int) -> tuple[Writer, list[LockstepLoop]]:
    writer, loops = Writer(kernel, number), []
    # `body` has the instructions since the label `head`, for as long as all of them only load and compute.
    head: Label | None = None
    body: list[Instruction] = []
    for statement in list(writer.function.statements()):
        if isinstance(statement, Label):
            writer.place(statement)
            head, body = statement, []
            continue
        if head and _is_back_edge(statement, head) and writer.last_poll < writer.positions[head]:
            loops.append(loop := LockstepLoop(writer, statement))
            for instruction in body:
                _write_instruction(loop, instruction)
            loop.write_back_edge(statement, head)
        else:
            _write_instruction(writer, statement)
        body.append(statement)
        if statement.guard or statement.opcode in _OTHER_WRITERS:
            head = None
    control.leave(writer)
    return writer, loops


def _is_back_edge(instruction: Instruction, head: Label) -> bool:
    is_conditional_branch = instruction.opcode == "bra" and instruction.guard is not None
    return is_conditional_branch and instruction.scope.get(instruction.operands[0]) is head


def _write_instruction(writer: Writer, instruction: Instruction) -> None:
    writer.instruction, skip = instruction, Label()
    if instruction.guard:
        writer.emit(f"if (!{writer.read(instruction.guard, 'pred')}) goto {writer.label_name(skip)};", skip)
    default = arithmetic.compute_with_carry if "cc" in instruction.modifiers else arithmetic.compute
    try:
        _WRITERS.get(instruction.opcode, default)(writer)
    except (ValueError, IndexError):
        # The instruction's operands or types have a form that the writer does not know.
        raise writer.refuse() from None
    if instruction.guard:
        writer.place(skip)


def _live_registers(writer: Writer) -> tuple[int, int]:
    """Return masks of the registers that are live at the function's start, and of those live across a suspension."""
    steps = writer.steps
    live, has_changed = [0] * (len(steps) + 1), True
    while has_changed:
        has_changed = False
        for position in reversed(range(len(steps))):
            step = steps[position]
            after = live[position + 1] if step.falls_through else 0
            for target in step.targets:
                after |= live[writer.positions[target]]
            before = after & ~step.writes | step.reads
            has_changed |= before != live[position]
            live[position] = before
    saved = 0
    for position, step in enumerate(steps):
        if step.suspends:
            saved |= live[position + 1]
    return live[0], saved


def _sizes(kernel: KernelState) -> list[str]:
    if (static := ptx.offsets_of(kernel.shared)[-1]) > _MOST_STATIC_SHARED_BYTES:
        raise Unsupported(f"it declares {static:,} bytes of shared memory, and a GPU allows 49,152")
    spare = _RECURSION_BYTES if _is_recursive(kernel) else 0
    numbers = range(len(kernel.functions))
    return [
        f"#define DYNAMIC_SHARED_START {RESERVED_SHARED_BYTES + _rounded(static, 128)}",
        f"#define LOCAL_BYTES ({' + '.join(f'LOCAL_BYTES_{number}' for number in numbers)} + {spare})",
        f"#define STACK_BYTES ({' + '.join(f'sizeof(struct frame_{number})' for number in numbers)} + {spare})",
    ]


def _is_recursive(kernel: KernelState) -> bool:
    try:
        graphlib.TopologicalSorter(kernel.callees).prepare()
    except graphlib.CycleError:
        return True
    return False


def _rounded(nbytes: int, unit: int) -> int:
    return nbytes + -nbytes % unit
