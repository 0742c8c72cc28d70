"""Locate a torch operator's scalar operand among its kernel's arguments.

Only operators that launch the same kernel for any value are listed. `x ** 2`, for one, has a kernel of its own. A place
counts only if the kernel is of the expected kind, and the bytes there are those of the operand's value.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_ELEMENTWISE = re.compile(r"_ZN2at6native\d+(vectorized_|unrolled_|)elementwise_kernelI")
_FOREACH = "multi_tensor_apply_kernel"


def _negated(value: Any) -> Any:
    return -value


def _reciprocal(value: Any) -> Any:
    return float(np.divide(1.0, value))


class _Field(NamedTuple):
    """A member of the kernel's functor, whose type's name matches `functor`. Offsets count in the member's own size.

    `convert` turns the operand into what the kernel is given, and back. Half precision is widened unless `is_narrow`.
    """

    functor: str
    offset: int = 0
    convert: Callable[[Any], Any] = lambda value: value
    is_narrow: bool = False
    default: float | None = None


def _sum(convert: Callable[[Any], Any]) -> dict[str, list[_Field]]:
    alpha = [_Field("CUDAFunctor_add", 0, convert, default=1), _Field("CUDAFunctorOn", 1, convert, default=1)]
    return {"self": [_Field("CUDAFunctorOn")], "other": [_Field("CUDAFunctorOn")], "alpha": alpha}


_FILL, _FACTOR = [_Field("FillFunctor", is_narrow=True)], [_Field("UnaryFunctor", 1)]
_LOWER, _UPPER = ([_Field("ClampScalarFunctor|clamp_scalar", offset)] for offset in (1, 2))
_FOREACH_SCALAR, _FOREACH_ALPHA = [_Field("BinaryOpScalarFunctor")], [_Field("BinaryOpListAlphaFunctor", default=1)]
# The fields of each operand, by operator name without an in-place form's underscore.
_FIELDS: dict[str, dict[str, list[_Field]]] = {
    "add": _sum(lambda value: value),
    "sub": _sum(_negated),
    "rsub": _sum(_negated),
    "mul": {"self": _FACTOR, "other": _FACTOR},
    "div": {"other": [_Field("MulFunctor", 1, _reciprocal)]},
    "fill": {"value": _FILL},
    "scalar_tensor": {"s": _FILL},
    **{name: {"fill_value": _FILL} for name in ("full", "full_like", "new_full")},
    "masked_fill": {"value": [_Field("masked_fill_kernel", is_narrow=True)]},
    "clamp": {"min": _LOWER, "max": _UPPER},
    "clamp_min": {"min": _LOWER},
    "clamp_max": {"max": _LOWER},
    "leaky_relu": {"negative_slope": [_Field("leaky_relu_kernel", default=0.01)]},
    "_foreach_mul": {"scalar": _FOREACH_SCALAR},
    **{name: {"scalar": _FOREACH_SCALAR, "alpha": _FOREACH_ALPHA} for name in ("_foreach_add", "_foreach_sub")},
}


class ScalarPlace(NamedTuple):
    """An operand with that `value` lies at `offset` in one of the kernel's arguments."""

    operand: str
    value: float
    argument: int
    offset: int
    dtype: str
    convert: Callable[[Any], Any]

    def encode(self, value: float) -> bytes:
        with np.errstate(all="ignore"):
            return encode(self.convert(value), self.dtype)

    def decode(self, arguments: Sequence[bytes]) -> float:
        data = arguments[self.argument][self.offset :][: len(self.encode(1))]
        stored = np.frombuffer(b"\0\0" + data, "f4") if self.dtype == "bfloat16" else np.frombuffer(data, self.dtype)
        with np.errstate(all="ignore"):
            return self.convert(stored[0].item())


def encode(value: float, dtype: str) -> bytes:
    """Return a value's bytes. NumPy has no bfloat16, which is the upper half of a float32, rounded to even."""
    if dtype != "bfloat16":
        with np.errstate(over="ignore"):
            return np.array(value).astype(dtype).tobytes()
    bits = int.from_bytes(encode(value, "float32"), "little")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).to_bytes(2, "little")


def scalar_places(
    operator: str, operands: Mapping[str, object], dtype: str, symbol: str, arguments: Sequence[bytes]
) -> Iterator[ScalarPlace]:
    """Yield where a kernel holds each scalar. `operator` is a name like `aten.mul_`, and `dtype` is its result's."""
    fields = _FIELDS.get(operator.removeprefix("aten.").removesuffix("_"), {})
    kernel = _ELEMENTWISE.match(symbol)
    if not (kernel or _FOREACH in symbol) or not re.fullmatch(r"b?float(16|32|64)|u?int\d+", dtype):
        return
    if "clamp" in operator and (operands.get("min") is None or operands.get("max") is None):
        # A lone limit is stored in both places, and read from the first.
        fields = dict.fromkeys(fields, _LOWER)
    for operand, field in ((operand, field) for operand, choices in fields.items() for field in choices):
        value = operands.get(operand, field.default)
        if not re.search(field.functor, symbol) or isinstance(value, bool) or not isinstance(value, int | float):
            continue
        stored = "float32" if dtype.endswith("float16") and not field.is_narrow else dtype
        place = ScalarPlace(operand, value, 1 if kernel else len(arguments) - 1, 0, stored, field.convert)
        data, wanted = arguments[place.argument], place.encode(value)
        found = [at for at in range(0, len(data), len(wanted)) if data.startswith(wanted, at)]
        if not kernel:
            offsets = found if data == wanted else []
        elif kernel[1]:
            # The functor is an argument of its own.
            offsets = [at for at in found if at == field.offset * len(wanted)]
        else:
            # The functor lies among the strides and their unset padding, so only a value that is there once is sure.
            offsets = [] if found[1:] else found
        if offsets:
            yield place._replace(offset=offsets[0])
