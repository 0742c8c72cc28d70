"""cuBLAS cannot start on the emulated device. Here a product is one kernel, a gemm, with its operands and workspace."""

import ctypes
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .. import capture, work
from ..computations import Missing
from ..entry_points import Int, Out, OutInt, entry
from ..modules import Function, Parameter
from ..streams import Stream
from .calls import runtime_call
from .kernels import built_in_module

# Where A, B and the result are among each function's arguments.
_OPERANDS = {
    **{f"cublas{kind}gemm": (7, 9, 12) for kind in "SDCZ"},
    **{f"cublas{kind}gemv": (5, 7, 10) for kind in "SDCZ"},
    **{f"cublas{kind}gemmStridedBatched": (7, 10, 14) for kind in "SDCZ"},
    **{f"cublas{name}": (2, 4, 6) for name in ("Sdot", "Ddot", "Cdotu", "Cdotc", "Zdotu", "Zdotc")},
    "cublasDotEx": (2, 5, 8),
    "cublasGemmEx": (7, 10, 14),
    "cublasSgemmEx": (7, 10, 14),
    "cublasGemmStridedBatchedEx": (7, 11, 16),
}
_POINTERS = ("A", "B", "result", "added", "workspace")
_MOST_ARGUMENTS = 17
_BIAS_POINTER = 8


@dataclass
class _Object:
    """A handle or a description. It is zeroed memory, which a real cuBLAS function takes for uninitialised."""

    memory: Any = field(default_factory=lambda: ctypes.create_string_buffer(4096))
    stream: int = 0
    workspace: int = 0
    bias: int = 0


_objects: dict[int, _Object] = {}


@entry("cublasCreate", "cublasLtMatmulDescCreate", "cublasLtMatrixLayoutCreate", "cublasLtMatmulPreferenceCreate")
def _create(out: Out) -> None:
    made = _Object()
    _objects[ctypes.addressof(made.memory)] = made
    out.set(ctypes.addressof(made.memory))


@entry("cublasDestroy", "cublasLtMatmulDescDestroy", "cublasLtMatrixLayoutDestroy", "cublasLtMatmulPreferenceDestroy")
def _destroy(handle: int) -> None:
    _objects.pop(handle, None)


@entry()
def cublasSetStream(handle: int, stream: int) -> None:
    _objects[handle].stream = stream


@entry()
def cublasSetWorkspace(handle: int, address: int) -> None:
    _objects[handle].workspace = address


@entry("cublasGetMathMode", "cublasGetPointerMode")
def _default_mode(handle: int, out: OutInt) -> None:
    out.set(0)


@entry(
    "cublasSetMathMode",
    "cublasSetPointerMode",
    "cublasLtMatrixLayoutSetAttribute",
    "cublasLtMatmulPreferenceSetAttribute",
)
def _nothing_to_do() -> None:
    pass


@entry()
def cublasLtMatmulDescSetAttribute(description: int, attribute: Int, value: Out) -> None:
    if attribute == _BIAS_POINTER:
        _objects[description].bias = value.get()


@functools.cache
def _gemm() -> Function:
    layout = [Parameter(8 * index, 8) for index in range(len(_POINTERS))]
    function = Function(built_in_module(), "emulated_cublas_gemm", layout)
    function.computation = Missing("a cuBLAS product outside torch")
    return function


def _launch(stream: int, *pointers: int) -> None:
    arguments = [pointer.to_bytes(8, "little") for pointer in pointers]
    capture.submit(Stream.from_handle(stream), work.Kernel(_gemm(), (1, 1, 1), (128, 1, 1), 0, arguments))


def _offer(name: str, function: Callable[[tuple[int, ...]], None]) -> None:
    """For functions with many arguments, of which few matter."""

    def call(*arguments: int) -> None:
        function(arguments)

    words = [
        inspect.Parameter(f"a{n}", inspect.Parameter.POSITIONAL_ONLY, annotation=int) for n in range(_MOST_ARGUMENTS)
    ]
    call.__signature__ = inspect.Signature(words)  # type: ignore[attr-defined]
    runtime_call(name)(call)


def _multiply(places: tuple[int, ...], arguments: tuple[int, ...]) -> None:
    handle = _objects[arguments[0]]
    _launch(handle.stream, *(arguments[place] for place in places), 0, handle.workspace)


def _multiply_with_lt(arguments: tuple[int, ...]) -> None:
    _, description, _, a, _, b, _, _, c, _, d, _, _, workspace, _, stream, _ = arguments
    _launch(stream, a, b, d, _objects[description].bias or c, workspace)


for _name, _places in _OPERANDS.items():
    _offer(_name, functools.partial(_multiply, _places))
_offer("cublasLtMatmul", _multiply_with_lt)
_offer("cublasLtMatmulAlgoGetHeuristic", lambda arguments: OutInt(arguments[9]).set(1))
