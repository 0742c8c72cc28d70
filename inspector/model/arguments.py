"""Interprets a kernel argument's bytes. The driver gives no types, so without source the likeliest one is assumed."""

import math
import struct

import numpy as np

LOWEST_ADDRESS, HIGHEST_ADDRESS = 1 << 32, 1 << 57
# The sizes are those of 64-bit Linux.
_DTYPES = {
    c_type: np.dtype(code)
    for code, names in {
        "?": "bool",
        "i1": "char, signed char, int8_t",
        "u1": "unsigned char, uint8_t",
        "i2": "short, int16_t",
        "u2": "unsigned short, uint16_t",
        "i4": "int, int32_t, tl.int32",
        "u4": "unsigned, unsigned int, uint32_t, tl.uint32",
        "i8": "long, long long, int64_t, ptrdiff_t, tl.int64",
        "u8": "unsigned long, unsigned long long, uint64_t, size_t, tl.uint64",
        "f2": "half, __half",
        "f4": "float, tl.float32",
        "f8": "double, tl.float64",
    }.items()
    for c_type in names.split(", ")
}


def dtype_of(c_type: str) -> np.dtype | None:
    """Return the dtype of a C type, or None for a pointer, a struct or a user-defined type."""
    return _DTYPES.get(c_type)


def is_pointer(c_type: str) -> bool:
    return c_type.endswith("*")


def as_float(data: bytes) -> float | None:
    """Return the bytes as a float if that is plausible. Small integers and addresses read as absurdly small floats."""
    value = struct.unpack("<f" if len(data) == 4 else "<d", data)[0] if len(data) in (4, 8) else 0.0
    return value if 1e-20 < abs(value) < 1e20 or math.isinf(value) else None


def as_text(data: bytes) -> str:
    real = as_float(data)
    return str(int.from_bytes(data, "little", signed=True)) if real is None else repr(float(f"{real:.7g}"))


def may_be_address(data: bytes) -> bool:
    return len(data) == 8 and LOWEST_ADDRESS <= int.from_bytes(data, "little") < HIGHEST_ADDRESS
