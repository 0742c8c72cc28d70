"""Format the text of a kernel's `printf`."""

import re
import struct
from collections.abc import Callable

Reader = Callable[[int, int], bytes]

_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?([hlzjt]*)([diuoxXcpsfFeEgGaA%])")


def string_at(read: Reader, address: int) -> str:
    text = bytearray()
    while (byte := read(address + len(text), 1)) != b"\0":
        text += byte
    return text.decode(errors="replace")


def formatted(read: Reader, form: int, arguments: int) -> str:
    """Format the string at the address `form` with the values at `arguments`, which are each aligned to their size."""

    def take(code: str) -> int | float:
        nonlocal arguments
        size = struct.calcsize(code)
        arguments += -arguments % size + size
        return struct.unpack(code, read(arguments - size, size))[0]

    def convert(found: re.Match[str]) -> str:
        flags, width, precision, length, kind = found.groups()
        if kind == "%":
            return "%"
        width, precision = (str(take("i")) if part == "*" else part for part in (width, precision))
        start = f"%{flags}{width}" + ("" if precision is None else f".{precision}")
        if kind in "aA":
            return float(take("d")).hex()
        if kind in "sp":
            address = int(take("Q"))
            return f"{start}s" % (hex(address) if kind == "p" else string_at(read, address) if address else "(null)")
        if kind == "c":
            return f"{start}c" % (int(take("I")) & 0xFF)
        integer = "q" if length.strip("h") else "i"
        return f"{start}{kind}" % take(integer if kind in "di" else integer.upper() if kind in "uoxX" else "d")

    return _CONVERSION.sub(convert, string_at(read, form))
