"""Translate PTX's loads, stores and atomics to C."""

from .arithmetic import halves, is_float, packed, with_operands
from .ptx import bits_of, elements
from .writer import Writer, encoded, storage_type

_SPACES = ("global", "shared", "local", "const", "param")
# These modifiers mean that another thread may be using the memory.
_ORDERS = ("volatile", "relaxed", "acquire", "release", "acq_rel", "cv")
_HINTS = ("weak", "cta", "gpu", "sys", "nc", "ca", "cg", "cs", "lu", "wb", "wt", "L1", "L2", "noftz")
_VECTORS = ("v2", "v4", "v8")
# Each expression gives the stored value, in terms of the old value a and the operands b and c.
_ATOMICS = {
    "add": "a + b",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
    "min": "MIN(a, b)",
    "max": "MAX(a, b)",
    "inc": "a >= b ? 0 : a + 1",
    "dec": "!a || a > b ? b : a - 1",
    "exch": "b",
    "cas": "a == b ? c : a",
}


def _space(writer: Writer, *others: str) -> str | None:
    """Return the instruction's state space, or None for a generic address.

    An unknown modifier not in `others` is refused.
    """
    modifiers = writer.instruction.modifiers
    words = [modifier.partition("::")[0] for modifier in modifiers]
    if "shared::cluster" in modifiers or set(words) - {*_SPACES, *_ORDERS, *_HINTS, *others}:
        raise writer.refuse()
    return next((word for word in words if word in _SPACES), None)


def load_or_store(writer: Writer) -> None:
    instruction, space = writer.instruction, _space(writer, *_VECTORS)
    (ptx_type,), is_store = instruction.types, instruction.opcode == "st"
    address, vector = instruction.operands[:2] if is_store else instruction.operands[1::-1]
    if not is_store and any(order in instruction.modifiers for order in _ORDERS):
        writer.note_poll()
    # Code that was written for warps in lockstep marks their shared data as volatile.
    # Much code also reuses shared memory with no barrier, and works since no thread gets far ahead of the others.
    if "volatile" in instruction.modifiers or (space == "shared" and is_store and writer.has_read_shared):
        writer.stop("IN_STEP")
    if space == "shared":
        writer.has_read_shared = not is_store
    members, stored = elements(vector), storage_type(ptx_type)
    code = f"{stored} *at = ({stored} *){writer.pointer(address, space, len(members) * bits_of(ptx_type) // 8)};"
    for index, member in enumerate(members):
        if is_store:
            code += f" at[{index}] = {writer.read(member, ptx_type)};"
        else:
            code += writer.write(member, ptx_type, f"at[{index}]")
    writer.emit(f"{{ {code} }}")


def atomic(writer: Writer) -> None:
    """Write an atomic. It is atomic on the host too, since other streams' kernels and the program run concurrently."""
    instruction, space = writer.instruction, _space(writer, *_ATOMICS, *_VECTORS)
    (ptx_type,), operation = instruction.types, next(word for word in instruction.modifiers if word in _ATOMICS)
    if bits_of(ptx_type) > 64 or (is_float(ptx_type) and operation != "add"):
        raise writer.refuse()
    results, address, *operands = instruction.operands if instruction.opcode == "atom" else ["_", *instruction.operands]
    operands = operands[: 2 if operation == "cas" else 1]
    rows, stored = list(zip(*map(elements, operands), strict=True)), storage_type(ptx_type)
    code = f"{stored} *at = ({stored} *){writer.pointer(address, space, len(rows) * bits_of(ptx_type) // 8)};"
    code += f" {stored} old[{len(rows)}], new;"
    for index, row in enumerate(rows):
        columns = [
            halves(value, ptx_type) for value in (f"old[{index}]", *(writer.read(part, ptx_type) for part in row))
        ]
        values = (with_operands(_ATOMICS[operation], list(half), [ptx_type] * 3) for half in zip(*columns, strict=True))
        new = packed([encoded(value, ptx_type.removesuffix("x2")) for value in values], ptx_type)
        swap = f"__atomic_compare_exchange(at + {index}, old + {index}, &new, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)"
        code += f" old[{index}] = at[{index}]; do new = {new}; while (!{swap});"
    code += "".join(writer.write(result, ptx_type, f"old[{index}]") for index, result in enumerate(elements(results)))
    if writer.function.body.count(results) > 1:
        writer.note_poll()
    writer.emit(f"{{ {code} }}")


def copy_asynchronously(writer: Writer) -> None:
    """Write cp.async as an immediate copy, so that its waits have nothing to do."""
    instruction = writer.instruction
    if {"commit_group", "wait_group", "wait_all"} & set(instruction.modifiers) and "bulk" not in instruction.modifiers:
        return
    _space(writer, "async")
    target, source, size, *rest = instruction.operands
    if "L2::cache_hint" in instruction.modifiers:
        rest.pop()
    nbytes, given = int(size), writer.read(rest[0] if rest else size, "u32")
    # The fourth operand is the number of bytes to copy, or a predicate that says to copy none.
    if rest and getattr(instruction.scope.get(rest[0]), "type", None) == "pred":
        given = f"({given} ? 0 : {nbytes})"
    code = f"char *to = {writer.pointer(target, 'shared', nbytes)}; __builtin_memset(to, 0, {nbytes});"
    code += f" if ({given}) __builtin_memcpy(to, {writer.pointer(source, 'global', nbytes)}, MIN({given}, {nbytes}));"
    writer.emit(f"{{ {code} }}")


def convert_address(writer: Writer) -> None:
    instruction, space = writer.instruction, _space(writer, "to")
    (ptx_type,), (target, source) = instruction.types, instruction.operands
    address = writer.read(source, "u64")
    if space == "shared":
        address += f" {'-' if 'to' in instruction.modifiers else '+'} (u64)block_memory"
    writer.emit(writer.write(target, ptx_type, address))


def test_space(writer: Writer) -> None:
    space, (target, source) = _space(writer), writer.instruction.operands
    tests = {"shared": "IS_SHARED({0})", "local": "IS_LOCAL({0})", "global": "!IS_SHARED({0}) && !IS_LOCAL({0})"}
    if space not in tests:
        raise writer.refuse()
    writer.emit(writer.write(target, "pred", tests[space].format(writer.read(source, "u64"))))


def fence(writer: Writer) -> None:
    writer.note_poll()
    writer.emit("__atomic_thread_fence(__ATOMIC_SEQ_CST);")
