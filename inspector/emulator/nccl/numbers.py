"""NCCL's types and reductions. Floats narrower than float32 are reduced in float32, and then rounded."""

import functools
from typing import NamedTuple

import numpy as np


class DataType(NamedTuple):
    name: str
    # These are the NumPy dtype and the type's name in NCCL's kernels, which sum signed integers as unsigned ones.
    storage: str
    in_kernel_name: str

    @property
    def size(self) -> int:
        return np.dtype(self.storage).itemsize

    @property
    def is_float(self) -> bool:
        return "float" in self.name


# The next two lists are indexed by ncclDataType_t and ncclRedOp_t.
TYPES = [
    DataType("int8", "i1", "u8"),
    DataType("uint8", "u1", "u8"),
    DataType("int32", "i4", "u32"),
    DataType("uint32", "u4", "u32"),
    DataType("int64", "i8", "u64"),
    DataType("uint64", "u8", "u64"),
    DataType("float16", "f2", "f16"),
    DataType("float32", "f4", "f32"),
    DataType("float64", "f8", "f64"),
    DataType("bfloat16", "u2", "bf16"),
    DataType("float8_e4m3", "u1", "f8e4m3"),
    DataType("float8_e5m2", "u1", "f8e5m2"),
]
REDUCTIONS = ["sum", "product", "max", "min", "avg"]
_UFUNCS = {"product": np.multiply, "max": np.fmax, "min": np.fmin}
_FLOAT8_NAN = 0x7F


@functools.cache
def _float8_values(name: str) -> np.ndarray:
    codes = np.arange(256)
    if name == "float8_e5m2":
        return (codes << 8).astype("u2").view("f2").astype("f4")
    exponent, fraction = codes >> 3 & 15, (codes & 7) / 8
    values = np.where(exponent, (1 + fraction) * 2.0 ** (exponent - 7), fraction / 64)
    return np.where(codes & 127 == _FLOAT8_NAN, np.nan, np.where(codes & 128, -values, values)).astype("f4")


def _decoded(raw: bytes, kind: DataType) -> np.ndarray:
    values = np.frombuffer(raw, kind.storage)
    if kind.name == "bfloat16":
        return (values.astype("u4") << 16).view("f4")
    if kind.name.startswith("float8"):
        return _float8_values(kind.name)[values]
    return values.astype("f4") if kind.name == "float16" else values


def _encoded(values: np.ndarray, kind: DataType) -> bytes:
    """Return the values as bytes of `kind`, rounded to nearest even. float8 saturates."""
    if kind.name == "bfloat16":
        bits = values.view("u4")
        values = np.where(np.isnan(values), 0x7FFF, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    elif kind.name.startswith("float8"):
        positive = _float8_values(kind.name)[:128]
        finite = positive[np.isfinite(positive)]
        middles = (finite[1:] + finite[:-1]) / 2
        low, high = np.searchsorted(middles, abs(values), "left"), np.searchsorted(middles, abs(values), "right")
        values = np.where(np.isnan(values), _FLOAT8_NAN, np.where(low % 2, high, low) | np.signbit(values) << 7)
    return values.astype(kind.storage).tobytes()


def scaled(raw: bytes, factor: bytes, kind: DataType) -> bytes:
    with np.errstate(all="ignore"):
        return _encoded(_decoded(raw, kind) * _decoded(factor, kind), kind)


def reduced(parts: list[bytes], reduction: str, kind: DataType) -> bytes:
    """Reduce the parts in rank order, so that every rank gets the same bits."""
    with np.errstate(all="ignore"):
        values = [_decoded(part, kind) for part in parts]
        if reduction == "avg" and kind.is_float:
            values = [value * (1 / len(parts)) for value in values]
        total = functools.reduce(_UFUNCS.get(reduction, np.add), values)
        if reduction == "avg" and not kind.is_float:
            total = (total - np.fmod(total, len(parts))) // len(parts)
        return _encoded(total, kind)
