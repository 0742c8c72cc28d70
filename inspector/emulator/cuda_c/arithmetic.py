"""Translate PTX's arithmetic, comparisons and conversions to C. A modifier missing from these tables is refused."""

from .ptx import bits_of, elements
from .writer import NARROW_FLOATS, Writer, c_type, decoded, encoded

# These modifiers are ignored: subnormal numbers are kept, and approximate functions are computed exactly.
_MAKE_NO_DIFFERENCE = {"rn", "ftz", "approx", "full"}
_DIRECTIONS = ("rz", "rm", "rp")
_TO_INTEGRAL = ("rni", "rzi", "rmi", "rpi")

# An entry gives the types of the result and operands, and a C expression in the operands a, b, c and d. T is the
# instruction's type, W is the type of twice its width, and N is its number of bits.
_INTEGER = {
    "add": ("T T T", "a + b"),
    "sub": ("T T T", "a - b"),
    "add.sat": ("T T T", "CLAMP((s64)a + b, -0x80000000ll, 0x7fffffff)"),
    "sub.sat": ("T T T", "CLAMP((s64)a - b, -0x80000000ll, 0x7fffffff)"),
    "mul.lo": ("T T T", "a * b"),
    "mul.hi": ("T T T", "({W})a * b >> {N}"),
    "mul.wide": ("W T T", "({W})a * b"),
    "mad.lo": ("T T T T", "a * b + c"),
    "mad.hi": ("T T T T", "(({W})a * b >> {N}) + c"),
    "mad.wide": ("W T T W", "({W})a * b + c"),
    "mul24.lo": ("T T T", "(a << 8 >> 8) * (b << 8 >> 8)"),
    "mad24.lo": ("T T T T", "(a << 8 >> 8) * (b << 8 >> 8) + c"),
    "sad": ("T T T T", "(a < b ? b - a : a - b) + c"),
    # The host would trap where a GPU gives all ones, or wraps around.
    "div": ("T T T", "!b ? -1 : b < 0 && b == -1 ? -a : a / b"),
    "rem": ("T T T", "!b ? -1 : b < 0 && b == -1 ? 0 : a % b"),
    "abs": ("T T", "a < 0 ? -a : a"),
    "neg": ("T T", "-a"),
    "min": ("T T T", "MIN(a, b)"),
    "max": ("T T T", "MAX(a, b)"),
    "and": ("T T T", "a & b"),
    "or": ("T T T", "a | b"),
    "xor": ("T T T", "a ^ b"),
    "not": ("T T", "~a"),
    "cnot": ("T T", "!a"),
    "shl": ("T T u32", "b < {N} ? a << b : 0"),
    "shr": ("T T u32", "b < {N} ? a >> b : a < 0 ? -1 : 0"),
    "shf.l.wrap": ("T T T u32", "((u64)b << 32 | a) << (c & 31) >> 32"),
    "shf.r.wrap": ("T T T u32", "((u64)b << 32 | a) >> (c & 31)"),
    "shf.l.clamp": ("T T T u32", "((u64)b << 32 | a) << MIN(c, 32) >> 32"),
    "shf.r.clamp": ("T T T u32", "((u64)b << 32 | a) >> MIN(c, 32)"),
    "popc": ("u32 T", "__builtin_popcountll(a)"),
    "clz": ("u32 T", "leading_zeros(a) - (64 - {N})"),
    "brev": ("T T", "reverse_bits(a) >> (64 - {N})"),
    "bfind": ("u32 T", "63 - leading_zeros(a < 0 ? ~a : a)"),
    "bfind.shiftamt": ("u32 T", "(a < 0 ? ~a : a) ? leading_zeros(a < 0 ? ~a : a) - (64 - {N}) : -1"),
    "bfe": ("T T u32 u32", "extract_field(a, b, c, ({T})-1 < 0)"),
    "bfi": ("T T T u32 u32", "insert_field(a, b, c, d)"),
    "bmsk.clamp": ("T T T", "a < 32 ? low_bits(b) << a : 0"),
    "bmsk.wrap": ("T T T", "low_bits(b & 31) << (a & 31)"),
    "fns": ("T T u32 s32", "find_set_bit(a, b, c)"),
    "prmt": ("T T T T", "permute_bytes(a, b, c)"),
    "lop3": ("T T T T T", "look_up_logic(a, b, c, d)"),
    "selp": ("T T T pred", "c ? a : b"),
}
_PREDICATE = {**{name: _INTEGER[name] for name in ("and", "or", "xor")}, "not": ("T T", "!a")}
# F is the suffix of C's functions for the type.
_FLOAT = {
    "add": ("T T T", "a + b"),
    "sub": ("T T T", "a - b"),
    "mul": ("T T T", "a * b"),
    "div": ("T T T", "a / b"),
    "fma": ("T T T T", "__builtin_fma{F}(a, b, c)"),
    "mad": ("T T T T", "__builtin_fma{F}(a, b, c)"),
    "abs": ("T T", "__builtin_fabs{F}(a)"),
    "neg": ("T T", "-a"),
    "copysign": ("T T T", "__builtin_copysign{F}(b, a)"),
    "min": ("T T T", "least(a, b)"),
    "max": ("T T T", "greatest(a, b)"),
    "min.NaN": ("T T T", "a != a || b != b ? a + b : least(a, b)"),
    "max.NaN": ("T T T", "a != a || b != b ? a + b : greatest(a, b)"),
    "rcp": ("T T", "1 / a"),
    "sqrt": ("T T", "__builtin_sqrt{F}(a)"),
    "rsqrt": ("T T", "1 / __builtin_sqrt(a)"),
    "sin": ("T T", "__builtin_sin{F}(a)"),
    "cos": ("T T", "__builtin_cos{F}(a)"),
    "tanh": ("T T", "__builtin_tanh{F}(a)"),
    "lg2": ("T T", "__builtin_log2{F}(a)"),
    "ex2": ("T T", "__builtin_exp2{F}(a)"),
    "testp.finite": ("pred T", "__builtin_isfinite(a) != 0"),
    "testp.infinite": ("pred T", "__builtin_isinf(a) != 0"),
    "testp.number": ("pred T", "a == a"),
    "testp.notanumber": ("pred T", "a != a"),
    "selp": _INTEGER["selp"],
}
_COMPARISONS = {
    "eq": "a == b",
    "ne": "a < b || a > b",
    **dict.fromkeys(("lt", "lo"), "a < b"),
    **dict.fromkeys(("le", "ls"), "a <= b"),
    **dict.fromkeys(("gt", "hi"), "a > b"),
    **dict.fromkeys(("ge", "hs"), "a >= b"),
    "equ": "!(a < b || a > b)",
    "neu": "a != b",
    "ltu": "!(a >= b)",
    "leu": "!(a > b)",
    "gtu": "!(a <= b)",
    "geu": "!(a < b)",
    "num": "a == a && b == b",
    "nan": "a != a || b != b",
}
_LOGIC = {"and": "&", "or": "|", "xor": "^"}


def is_float(ptx_type: str) -> bool:
    return ptx_type.removesuffix("x2") in (*NARROW_FLOATS, "f32", "f64")


def halves(stored: str, ptx_type: str) -> list[str]:
    """Return C for the two values in a packed pair, lower first, or for the single value of any other type."""
    if not ptx_type.endswith("x2"):
        return [decoded(stored, ptx_type)]
    scalar, width = ptx_type[:-2], bits_of(ptx_type) // 2
    return [decoded(f"(u{width})({stored} >> {shift})", scalar) for shift in (0, width)]


def packed(codes: list[str], ptx_type: str) -> str:
    width = bits_of(ptx_type) // 2
    return codes[0] if len(codes) == 1 else f"(u{width})({codes[0]}) | (u32)(u{width})({codes[1]}) << {width}"


def with_operands(expression: str, values: list[str], types: list[str], qualifier: str = "") -> str:
    """Return a C expression that evaluates `expression` with a, b, c and d bound to the values."""
    bound = (
        f"{qualifier} {c_type(ptx_type.removesuffix('x2'))} {name} = {value};"
        for name, value, ptx_type in zip("abcd", values, types, strict=False)
    )
    return f"({{{''.join(bound)} {expression}; }})"


def _take(modifiers: list[str], *choices: str) -> str | None:
    """Remove and return the modifier that is among the choices."""
    if found := next((modifier for modifier in modifiers if modifier in choices), None):
        modifiers.remove(found)
    return found


def _modifiers(writer: Writer) -> list[str]:
    return [modifier for modifier in writer.instruction.modifiers if modifier not in _MAKE_NO_DIFFERENCE]


def _limited(value: str, limit: str | None) -> str:
    if limit == "sat":
        return f"least(greatest({value}, 0), 1)"
    return f"({{ f64 whole = {value}; whole <= 0 ? 0 : whole; }})" if limit == "relu" else value


def compute(writer: Writer) -> None:
    instruction, modifiers = writer.instruction, _modifiers(writer)
    if len(instruction.types) != 1 or instruction.types[0] == "f32x2":
        raise writer.refuse()
    (ptx_type,), (target, *sources) = instruction.types, instruction.operands
    scalar = ptx_type.removesuffix("x2")
    direction = limit = None
    if is_float(scalar):
        table = _FLOAT
        direction = _take(modifiers, *_DIRECTIONS)
        limit = _take(modifiers, "sat", "relu")
    else:
        table = _PREDICATE if scalar == "pred" else _INTEGER
    signature, template = table.get(".".join([instruction.opcode, *modifiers]), ("", ""))
    if len(signature.split()) != len(instruction.operands):
        raise writer.refuse()
    wide = f"{c_type(scalar)[0]}{2 * bits_of(scalar)}"
    result_type, *types = ({"T": ptx_type, "W": wide}.get(word, word) for word in signature.split())
    expression = template.format(T=c_type(scalar), W=wide, N=bits_of(scalar), F="f" if scalar == "f32" else "")
    qualifier = ""
    if direction and (instruction.opcode, scalar) == ("fma", "f32"):
        expression = f"rounded_fma(a, b, c, {direction})"
    elif direction:
        expression, qualifier = f"ROUNDED({direction}, {c_type(scalar)}, {expression})", "volatile"
    columns = [halves(writer.read(source, kind), kind) for source, kind in zip(sources, types, strict=True)]
    results = [with_operands(expression, list(row), types, qualifier) for row in zip(*columns, strict=True)]
    codes = [encoded(_limited(result, limit), result_type.removesuffix("x2")) for result in results]
    writer.emit(writer.write(target, result_type, packed(codes, result_type)))


def compute_with_carry(writer: Writer) -> None:
    """Write an addition, subtraction or multiply-add with a carry, from which wide integer arithmetic is built."""
    instruction = writer.instruction
    (ptx_type,), (target, *sources) = instruction.types, instruction.operands
    width, modifiers = bits_of(ptx_type), list(instruction.modifiers)
    sets_carry, half = _take(modifiers, "cc"), _take(modifiers, "lo", "hi")
    if modifiers:
        raise writer.refuse()
    *first, last = (writer.read(source, ptx_type) for source in sources)
    term = f"(s128){first[0]} * {first[1]} >> {width if half == 'hi' else 0}" if half else first[0]
    sign = "-" if instruction.opcode.startswith("sub") else "+"
    carry = writer.read(writer.carry, "u32") if instruction.opcode.endswith("c") else "0"
    code = f"u128 total = (u128)(u{width})({term}) {sign} (u{width}){last} {sign} {carry};"
    code += writer.write(writer.carry, "u32", f"total >> {width} & 1") if sets_carry else ""
    writer.emit(f"{{ {code} {writer.write(target, ptx_type, 'total')} }}")


def dot_product(writer: Writer) -> None:
    """Write dp4a, which multiplies four pairs of bytes, or dp2a, which multiplies two halves by two bytes."""
    instruction = writer.instruction
    (left, right), (target, *sources) = instruction.types, instruction.operands
    a, b, total = (writer.read(source, "u32") for source in sources)
    count, first = int(instruction.opcode[2]), 2 if "hi" in instruction.modifiers else 0
    width = 32 // count
    for index in range(count):
        total += f" + ({left[0]}{width})({a} >> {width * index}) * ({right[0]}8)({b} >> {8 * (first + index)})"
    writer.emit(writer.write(target, "u32", total))


def compare(writer: Writer) -> None:
    """Write setp, which produces predicates, or set, which produces all ones or 1.0."""
    instruction, modifiers = writer.instruction, _modifiers(writer)
    comparison, logic = _take(modifiers, *_COMPARISONS), _take(modifiers, *_LOGIC)
    if modifiers or not comparison:
        raise writer.refuse()
    ptx_type, (targets, left, right, *other) = instruction.types[-1], instruction.operands
    columns = [halves(writer.read(source, ptx_type), ptx_type) for source in (left, right)]
    truths = [with_operands(_COMPARISONS[comparison], list(row), [ptx_type] * 2) for row in zip(*columns, strict=True)]
    if "|" in targets and len(truths) == 1:
        truths.append(f"!{truths[0]}")
    if logic:
        truths = [f"({truth} {_LOGIC[logic]} {writer.read(other[0], 'pred')})" for truth in truths]
    if instruction.opcode == "set":
        result_type = instruction.types[0]
        scalar = result_type.removesuffix("x2")
        codes = [encoded(truth, scalar) if is_float(scalar) else f"-(s64){truth}" for truth in truths]
        writer.emit(writer.write(targets, result_type, packed(codes, result_type)))
    else:
        stores = (writer.write(target, "pred", f"truths[{at}]") for at, target in enumerate(targets.split("|")))
        writer.emit(f"{{ pred truths[] = {{{', '.join(truths)}}}; {''.join(stores)} }}")


def select_by_sign(writer: Writer) -> None:
    (ptx_type, sign_type), (target, first, second, sign) = writer.instruction.types, writer.instruction.operands
    choice = f"{writer.read(sign, sign_type)} >= 0 ? {writer.read(first, ptx_type)} : {writer.read(second, ptx_type)}"
    writer.emit(writer.write(target, ptx_type, choice))


def convert(writer: Writer) -> None:
    instruction, modifiers = writer.instruction, _modifiers(writer)
    integral, direction = _take(modifiers, *_TO_INTEGRAL), _take(modifiers, *_DIRECTIONS, "rna")
    limit, is_finite = _take(modifiers, "sat", "relu"), bool(_take(modifiers, "satfinite"))
    if (
        modifiers
        or len(instruction.types) != 2
        or any(kind[0] == "e" and not is_float(kind) for kind in instruction.types)
    ):
        raise writer.refuse()
    (to_type, from_type), (target, *sources) = instruction.types, instruction.operands
    scalar, codes = to_type.removesuffix("x2"), []
    # Of two operands, the first gives the upper half.
    for value in (half for source in reversed(sources) for half in halves(writer.read(source, from_type), from_type)):
        if integral:
            value = f"to_integral({value}, {integral[:2]})"
        if not is_float(scalar):
            codes.append(_as_integer(value, from_type, scalar) if limit or is_float(from_type) else value)
            continue
        if direction and scalar not in NARROW_FLOATS:
            value = with_operands(f"ROUNDED({direction}, {scalar}, a)", [value], [from_type], "volatile")
        codes.append(encoded(_limited(value, limit), scalar, direction or "rn", is_finite))
    writer.emit(writer.write(target, to_type, packed(codes, to_type)))


def _as_integer(value: str, from_type: str, to_type: str) -> str:
    """Return C that converts to an integer and clamps a number that does not fit, which C itself leaves undefined."""
    width, is_signed = bits_of(to_type), to_type[0] == "s"
    lowest, beyond = (-(1 << width - 1), 1 << width - 1) if is_signed else (0, 1 << width)
    low, high = (f"({to_type}){bound % (1 << 64):#x}ull" for bound in (lowest, beyond - 1))
    if not is_float(from_type):
        return f"({{ s128 a = {value}; CLAMP(a, {low}, {high}); }})"
    for_nan = f"({to_type})(1ull << {width - 1})" if 64 in (width, bits_of(from_type)) else "0"
    nearest = f"a <= {lowest}.0 ? {low} : a >= {beyond}.0 ? {high} : ({to_type})a"
    return f"({{ f64 a = {value}; a != a ? {for_nan} : {nearest}; }})"


def move(writer: Writer) -> None:
    """Write mov, which also packs a vector's members into one register and unpacks them."""
    (ptx_type,), (targets, sources) = writer.instruction.types, map(elements, writer.instruction.operands)
    if writer.instruction.modifiers:
        raise writer.refuse()
    if len(targets) == len(sources) == 1:
        value = writer.read(sources[0], ptx_type)
        writer.emit(writer.write(targets[0], ptx_type, f"{value} != 0" if ptx_type == "pred" else value))
        return
    bits = bits_of(ptx_type)
    from_width, to_width = bits // len(sources), bits // len(targets)
    parts = (
        f"(u{bits}){writer.read(source, f'b{from_width}')} << {at * from_width}" for at, source in enumerate(sources)
    )
    stores = (writer.write(target, f"b{to_width}", f"whole >> {at * to_width}") for at, target in enumerate(targets))
    writer.emit(f"{{ u{bits} whole = {' | '.join(parts)}; {''.join(stores)} }}")
