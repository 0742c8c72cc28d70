"""Translate PTX's branches, calls, barriers and warp functions to C."""

from . import ptx
from .arithmetic import with_operands
from .ptx import Label, Unsupported, elements
from .writer import Writer, position_in

# launches.py implements these functions of the device runtime. Each value is the name of the method there.
_RUNTIME = {"vprintf": "printf", "__assertfail": "fail_assertion", "cudaGraphSetConditional": "set_conditional"}
# An entry gives the source lane, in terms of the operand b, and the comparison that tells whether it is within the
# segment.
_SHUFFLES = {
    "up": ("(s32)lane - b", ">="),
    "down": ("lane + b", "<="),
    "bfly": ("lane ^ b", "<="),
    "idx": ("(lane & segment) | (b & ~segment)", "<="),
}
_VOTES = {"ballot": "a", "any": "a != 0", "all": "a == b", "uni": "!a || a == b"}
_REDUCTIONS = {"add": "a + b", "min": "MIN(a, b)", "max": "MAX(a, b)", "and": "a & b", "or": "a | b", "xor": "a ^ b"}
_BARRIER_RESULTS = {"popc": "a", "or": "a != 0", "and": "a == b"}


def _label(writer: Writer, name: str) -> Label:
    if not isinstance(label := writer.instruction.scope.get(name), Label):
        raise writer.refuse()
    return label


def _begin_next_pass(writer: Writer, targets: list[Label]) -> None:
    """Make a backward branch interruptible, and let other threads run if its loop may be waiting for one of them."""
    if starts := [writer.positions[target] for target in targets if target in writer.positions]:
        writer.emit("USE_FUEL();")
        if min(starts) <= writer.last_poll:
            writer.stop("POLLING")


def branch(writer: Writer) -> None:
    target = _label(writer, writer.instruction.operands[0])
    _begin_next_pass(writer, [target])
    writer.emit(f"goto {writer.label_name(target)};", target, falls_through=False)


def branch_by_table(writer: Writer) -> None:
    index, table = writer.instruction.operands
    targets = [_label(writer, name) for name in _label(writer, table).targets]
    _begin_next_pass(writer, targets)
    cases = "".join(f" case {at}: goto {writer.label_name(target)};" for at, target in enumerate(targets))
    code = f'switch ({writer.read(index, "u32")}) {{{cases} default: FAIL("bad_jump", 0); }}'
    writer.emit(code, *targets, falls_through=False)


def leave(writer: Writer, is_exit: bool = False) -> None:
    if is_exit or writer.function.is_kernel:
        code = "thread->resume = 0; goto next_lane;"
    else:
        code = "thread->resume = ((Frame *)frame)->return_point; thread->frame = ((Frame *)frame)->caller; goto resume;"
    writer.emit(code, falls_through=False)


def trap(writer: Writer) -> None:
    writer.emit('FAIL("trap", 0);', falls_through=False)


def call(writer: Writer) -> None:
    """Write a call.

    Frames are on the emulated thread's own stack, so that the thread can be suspended inside a function.
    """
    operands, module = list(writer.instruction.operands), writer.kernel.module
    results = elements(operands.pop(0)) if operands[0].startswith("(") else []
    name, arguments = operands[0], elements(operands[1]) if operands[1:] and operands[1].startswith("(") else []
    given = [variable for word in results + arguments if (variable := writer.variable(word))]
    if len(given) != len(results + arguments):
        raise Unsupported(f"it passes registers to `{name}`")
    if name in _RUNTIME and name not in module.functions:
        words = (
            f"*(u{8 * part.nbytes} *){writer.pointer(part.name, None, part.nbytes)}" for part in given[len(results) :]
        )
        writer.emit(f'ASK("{_RUNTIME[name]}", {", ".join(words)});')
        return
    if name in module.functions:
        pointer, callees = str(module.address_of(name)), [module.functions[name]]
    elif name in writer.instruction.scope:
        pointer, callees = writer.read(name, "u64"), _functions_taking(module, given)
    else:
        raise Unsupported(f"it calls `{name}`")
    point, cases = writer.kernel.new_resume_point(), ""
    addresses = ", ".join(writer.read(variable.name, "u64") for variable in given)
    for callee in callees:
        number = position_in(writer.kernel.functions, callee)
        writer.kernel.callees.setdefault(writer.number, set()).add(number)
        cases += f" case {module.address_of(callee.name)}: CALL({writer.number}, {number}, {point}, {addresses});"
    # The function may read what another thread writes.
    writer.note_poll()
    writer.emit(f'switch ({pointer}) {{{cases} default: FAIL("bad_jump", 0); }} resume_{point}:;', suspends=True)


def _functions_taking(module: ptx.PtxModule, given: list[ptx.Variable]) -> list[ptx.PtxFunction]:
    sizes = [variable.nbytes for variable in given]
    return [
        function
        for function in module.functions.values()
        if not function.is_kernel and [part.nbytes for part in function.results + function.parameters] == sizes
    ]


def barrier(writer: Writer) -> None:
    instruction = writer.instruction
    kind = [modifier for modifier in instruction.modifiers if modifier not in ("cta", "aligned", "sync", "red")]
    if kind == ["warp"]:
        _exchange(writer, "0", instruction.operands[0])
        return
    if kind and (kind[0] not in _BARRIER_RESULTS or kind[1:]):
        raise writer.refuse()
    number, *count = instruction.operands[1:-1] if kind else instruction.operands

    def state() -> str:
        return f"block->barriers[{writer.read(number, 'u32')} % BARRIERS]"

    before = f"{state()}.expected = {writer.read(count[0], 'u32')};" if count else ""
    if kind:
        before += f"{state()}.votes += {writer.read(instruction.operands[-1], 'pred')};"
    writer.stop(f"AT_BARRIER + {writer.read(number, 'u32')} % BARRIERS", before)
    writer.has_read_shared = False
    if kind:
        counts = [f"{state()}.last_votes", f"{state()}.last_arrivals"]
        result = with_operands(_BARRIER_RESULTS[kind[0]], counts, ["u32"] * 2)
        writer.emit(writer.write(instruction.operands[0], instruction.types[0], result))


def _exchange(writer: Writer, value: str, members: str) -> None:
    """Suspend the thread until its warp has exchanged values.

    Afterwards `warp->values` has each member's value, and `thread->members` has the members that had not exited.
    """
    writer.stop("EXCHANGING", f"thread->value = {value}; thread->members = {writer.read(members, 'u32')};")


def _variant(writer: Writer, table: dict[str, str] | dict[str, tuple[str, str]]) -> str:
    modifiers = writer.instruction.modifiers
    others = [modifier for modifier in modifiers if modifier != "sync"]
    if "sync" not in modifiers or len(others) != 1 or others[0] not in table:
        raise writer.refuse()
    return others[0]


def _write_pair(writer: Writer, targets: str, value: str, truth: str) -> str:
    """Return C that stores to a result such as `%r1|%p1`, whose predicate is optional."""
    target, _, predicate = targets.partition("|")
    return writer.write(target, "u32", value) + writer.write(predicate or "_", "pred", truth)


def shuffle(writer: Writer) -> None:
    source, comparison = _SHUFFLES[_variant(writer, _SHUFFLES)]
    targets, value, distance, bounds, members = writer.instruction.operands
    _exchange(writer, writer.read(value, "u32"), members)
    code = f"s32 b = {writer.read(distance, 'u32')} & 31, c = {writer.read(bounds, 'u32')}, segment = c >> 8 & 31;"
    code += f" s32 from = {source}; pred is_valid = from {comparison} (s32)((lane & segment) | (c & 31 & ~segment));"
    # CUDA leaves the value of a lane that takes no part undefined.
    code += " from = is_valid ? from : lane; u32 found = thread->members >> from & 1 ? warp->values[from] : 0;"
    writer.emit(f"{{ {code} {_write_pair(writer, targets, 'found', 'is_valid')} }}")


def vote(writer: Writer) -> None:
    expression, (target, value, members) = _VOTES[_variant(writer, _VOTES)], writer.instruction.operands
    _exchange(writer, writer.read(value, "pred"), members)
    result = with_operands(expression, ["ballot(warp, thread->members)", "thread->members"], ["u32"] * 2)
    writer.emit(writer.write(target, writer.instruction.types[0], result))


def match(writer: Writer) -> None:
    results = {"any": "same", "all": "same == thread->members ? same : 0"}
    result, (targets, value, members) = results[_variant(writer, results)], writer.instruction.operands
    _exchange(writer, writer.read(value, writer.instruction.types[0]), members)
    stores = _write_pair(writer, targets, result, "same == thread->members")
    writer.emit(f"{{ u32 same = matching(warp, thread->members, thread->value); {stores} }}")


def reduce_over_warp(writer: Writer) -> None:
    expression, (target, value, members) = _REDUCTIONS[_variant(writer, _REDUCTIONS)], writer.instruction.operands
    if (ptx_type := writer.instruction.types[0]) == "f32":
        raise writer.refuse()
    _exchange(writer, writer.read(value, ptx_type), members)
    combined = with_operands(expression, ["total", "warp->values[other]"], [ptx_type] * 2)
    code = "u32 total = thread->value; for (u32 other = 0; other < 32; other++)"
    code += f" if (other != lane && thread->members >> other & 1) total = {combined};"
    writer.emit(f"{{ {code} {writer.write(target, ptx_type, 'total')} }}")


def active_mask(writer: Writer) -> None:
    writer.stop("IN_STEP")
    writer.emit(writer.write(writer.instruction.operands[0], "u32", "active_lanes"))
