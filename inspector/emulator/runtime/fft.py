"""A stand-in for cuFFT, which cannot start on the emulated device. A transform is one kernel, which NumPy computes."""

import ctypes
import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import capture, memory
from ..entry_points import Int, Out, OutInt, entry
from ..streams import Stream
from .stand_ins import Arguments, int32, launch, offer

_INTERNAL_ERROR, _EXEC_FAILED = 5, 6
_INVERSE = 1
# This maps each cufftType to the input's and the output's dtype.
_KINDS = {
    0x2A: ("f4", "c8"),
    0x2C: ("c8", "f4"),
    0x29: ("c8", "c8"),
    0x6A: ("f8", "c16"),
    0x6C: ("c16", "f8"),
    0x69: ("c16", "c16"),
}
# The keys are values of cudaDataType. NumPy has no complex type of half precision.
_DTYPES = {0: "f4", 1: "f8", 4: "c8", 5: "c16"}


class _Layout(NamedTuple):
    """The layout of a batch of signals, in elements. With no `embedding`, the signals are packed."""

    dtype: str
    embedding: list[int]
    stride: int = 1
    distance: int = 0


@dataclass
class _Plan:
    stream: int = 0
    sizes: tuple[int, ...] = ()
    batch: int = 1
    layouts: tuple[_Layout, ...] = ()


_plans: dict[int, _Plan] = {}
_numbers = itertools.count(1)


@entry()
def cufftCreate(out: OutInt) -> None:
    _plans[number := next(_numbers)] = _Plan()
    out.set(number)


@entry()
def cufftDestroy(plan: Int) -> None:
    _plans.pop(plan, None)


@entry()
def cufftSetStream(plan: Int, stream: int) -> None:
    _plans[plan].stream = stream


@entry("cufftSetAutoAllocation", "cufftSetWorkArea")
def _nothing_to_do() -> None:
    pass


def _make_plan(given: Arguments) -> None:
    # cuFFT allocates a plan's tables, and fills them on the default stream.
    capture.forbid_unless_relaxed()
    capture.forbid_implicit(Stream.from_handle(0))
    Out(given["work_size"]).set(0)
    is_wide = "type_in" in given
    plan, rank = _plans[int32(given["plan"])], int32(given.get("rank", 1))

    def number(name: str) -> int:
        return (int if is_wide else int32)(given.get(name, 0))

    def numbers(name: str) -> list[int]:
        array = (ctypes.c_longlong if is_wide else ctypes.c_int) * rank
        return list(array.from_address(given[name])) if given.get(name) else []

    plan.sizes, plan.batch = tuple(numbers("sizes") or [number("size")]), number("batch")
    sides = ("in", "out")
    dtypes = [_DTYPES.get(int32(given[f"type_{side}"]), "") for side in sides] if is_wide else _KINDS[number("kind")]
    plan.layouts = tuple(
        _Layout(dtype, numbers(f"embed_{side}"), number(f"stride_{side}"), number(f"distance_{side}"))
        for side, dtype in zip(sides, dtypes, strict=True)
    )


def _signals(plan: _Plan, layout: _Layout, address: int) -> np.ndarray:
    dtype, shape = np.dtype(layout.dtype), list(plan.sizes)
    if dtype.kind == "c" and any(side.dtype.startswith("f") for side in plan.layouts):
        # Half of a real signal's spectrum mirrors the other half.
        shape[-1] = shape[-1] // 2 + 1
    _, embedding, stride, distance = layout if layout.embedding else _Layout("", shape, 1, math.prod(shape))
    strides = [distance, *(stride * math.prod(embedding[axis + 1 :]) for axis in range(len(shape)))]
    return memory.device_array(address, dtype, [plan.batch, *shape], [step * dtype.itemsize for step in strides])


def _transform(plan: _Plan, given: Arguments) -> None:
    source, target = _signals(plan, plan.layouts[0], given["in"]), _signals(plan, plan.layouts[1], given["out"])
    axes = range(1, source.ndim)
    # cuFFT scales in neither direction.
    if source.dtype.kind == "f":
        target[:] = np.fft.rfftn(source, plan.sizes, axes)
    elif target.dtype.kind == "f":
        target[:] = np.fft.irfftn(source, plan.sizes, axes, "forward")
    elif int32(given["direction"]) == _INVERSE:
        target[:] = np.fft.ifftn(source, plan.sizes, axes, "forward")
    else:
        target[:] = np.fft.fftn(source, plan.sizes, axes)


def _execute(given: Arguments) -> None:
    plan = _plans[int32(given["plan"])]
    action = functools.partial(_transform, plan, given) if all(side.dtype for side in plan.layouts) else None
    launch("emulated_cufft", plan.stream, [given["in"], given["out"]], action)


_IN, _OUT = "embed_in stride_in distance_in", "embed_out stride_out distance_out"
offer("cufftMakePlan1d", "plan size kind batch work_size", _INTERNAL_ERROR, _make_plan)
offer("cufftMakePlanMany", f"plan rank sizes {_IN} {_OUT} kind batch work_size", _INTERNAL_ERROR, _make_plan)
offer(
    "cufftXtMakePlanMany", f"plan rank sizes {_IN} type_in {_OUT} type_out batch work_size", _INTERNAL_ERROR, _make_plan
)
for _name in ("XtExec", "ExecC2C", "ExecR2C", "ExecC2R", "ExecZ2Z", "ExecD2Z", "ExecZ2D"):
    offer(f"cufft{_name}", "plan in out direction", _EXEC_FAILED, _execute)
