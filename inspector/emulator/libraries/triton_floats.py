"""bfloat16 and float8 for Triton's interpreter, which would do integer arithmetic on their bits.

Here a kernel holds such a value as a float32, and rounds it after each step. Only memory has the narrow form.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

_NARROW = {"bf16": torch.bfloat16, "fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}
_Handle, _builder = interpreter.TensorHandle, interpreter.interpreter_builder
_stored_dtype, _check_handle = interpreter._get_np_dtype, _Handle.__post_init__


def _is_narrow(dtype: Any) -> bool:
    return dtype.scalar.name in _NARROW


def _held_dtype(dtype: Any) -> np.dtype:
    return np.dtype(np.float32) if _is_narrow(dtype) else _stored_dtype(dtype)


def _to_bits(values: np.ndarray, dtype: Any) -> np.ndarray:
    if not _is_narrow(dtype):
        return values
    wide = np.array(values, np.float32)
    narrow = torch.from_numpy(wide).to(_NARROW[dtype.scalar.name])
    if narrow.itemsize == 1:
        return narrow.view(torch.uint8).numpy()
    # A value that needs no rounding keeps its bits, even a NaN, because a kernel may be moving integers as floats.
    bits = wide.view(np.uint32)
    return np.where(bits & 0xFFFF, narrow.view(torch.uint16).numpy(), bits >> 16).astype(np.uint16)


def _from_bits(bits: np.ndarray, dtype: Any) -> np.ndarray:
    if not _is_narrow(dtype):
        return bits.view(_stored_dtype(dtype))
    return torch.from_numpy(np.array(bits).view(_stored_dtype(dtype))).view(_NARROW[dtype.scalar.name]).float().numpy()


def _round(handle: Any) -> None:
    if _is_narrow(handle.dtype):
        handle.data = _from_bits(_to_bits(handle.data, handle.dtype), handle.dtype)
    else:
        _check_handle(handle)


def _convert(values: np.ndarray, source: Any, target: Any, rounding: Any) -> np.ndarray:
    if any(dtype.is_fp8() and not _is_narrow(dtype) for dtype in (source, target)):
        raise NotImplementedError(f"it converts {source} to {target}")
    if target.is_fp8():
        # A GPU's conversion saturates.
        largest = torch.finfo(_NARROW[target.name]).max
        values = np.clip(values, -largest, largest)
    nearest = _Handle(values.astype(_held_dtype(target)), target).data
    if getattr(rounding, "name", None) != "RTZ":
        return nearest
    bits = _to_bits(nearest, target).view(f"u{target.primitive_bitwidth // 8}")
    return _from_bits(bits - (abs(nearest) > abs(values)), target)


def _load(pointers: Any, mask: Any, other: Any, *_: Any, **__: Any) -> Any:
    dtype = pointers.get_element_ty()
    stored = _stored_dtype(dtype)
    others = np.zeros(pointers.data.shape, stored) if other is None else _to_bits(other.data, dtype)
    return _Handle(_from_bits(interpreter._interpreter.load(pointers.data, mask.data, others, stored), dtype), dtype)


def _store(pointers: Any, value: Any, mask: Any, *_: Any) -> None:
    interpreter._interpreter.store(pointers.data, _to_bits(value.data, value.dtype), mask.data)


def _bitcast(source: Any, target: Any) -> Any:
    return _Handle(_from_bits(_to_bits(source.data, source.dtype), target), target.scalar)


def _compare_and_swap(pointers: Any, expected: Any, value: Any, *order: Any) -> Any:
    bits = (_Handle(_to_bits(operand.data, operand.dtype), tl.uint64) for operand in (expected, value))
    found = type(_builder).create_atomic_cas(_builder, pointers, *bits, *order)
    return _Handle(_from_bits(found.data, value.dtype), value.dtype.scalar)


def _atomic(operation: Any, pointers: Any, value: Any, mask: Any, *order: Any) -> Any:
    if not _is_narrow(value.dtype):
        return type(_builder).create_atomic_rmw(_builder, operation, pointers, value, mask, *order)
    combine: Any = {"FADD": np.add, "XCHG": lambda old, new: new}[operation.name]
    found, always = np.zeros(pointers.data.shape, np.float32), _builder.get_int1(True)
    # The elements are updated one at a time, since several may point at the same address.
    for at in zip(*np.broadcast_to(mask.data, found.shape).nonzero(), strict=True):
        pointer = _Handle(pointers.data[at].reshape(1), pointers.dtype)
        found[at] = (old := _load(pointer, always, None).data)[0]
        _store(pointer, _Handle(combine(old, value.data[at].reshape(1)), value.dtype), always)
    return _Handle(found, value.dtype.scalar)


def _widening(original: Callable[[Any], np.ndarray]) -> Callable[[Any], np.ndarray]:
    return lambda handle: original(handle) if handle.dtype == tl.uint8 else handle.data.astype(np.float32)


def argument(raw: bytes, dtype: Any) -> Any:
    return tl.tensor(_Handle(_from_bits(np.frombuffer(raw, _stored_dtype(dtype), 1).copy(), dtype), dtype), dtype)


def replacements() -> list[tuple[Any, str, Any]]:
    """Return the attributes to patch while a kernel is interpreted."""
    found = [
        (interpreter, "_get_np_dtype", _held_dtype),
        (interpreter, "_convert_float", _convert),
        (_Handle, "__post_init__", _round),
        (_builder, "get_bf16", lambda value: _Handle(np.array([value], np.float32), tl.bfloat16)),
        (_builder, "create_masked_load", _load),
        (_builder, "create_masked_store", _store),
        (_builder, "create_bitcast", _bitcast),
        (_builder, "create_fabs", lambda value: _builder.unary_op(value, np.abs)),
        (_builder, "create_atomic_cas", _compare_and_swap),
        (_builder, "create_atomic_rmw", _atomic),
    ]
    if scaled := getattr(interpreter, "_mxfp_value_handle_to_float32", None):
        found.append((interpreter, "_mxfp_value_handle_to_float32", _widening(scaled)))
    return found
