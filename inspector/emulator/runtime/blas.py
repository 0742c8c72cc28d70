"""A stand-in for cuBLAS, which cannot start on the emulated device. A product is one gemm kernel on its operands."""

import contextlib
import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import capture, memory
from ..entry_points import Int, Out, OutInt, entry
from .stand_ins import Arguments, int32, launch, offer

_NOT_INITIALIZED, _EXECUTION_FAILED = 1, 13
_BIAS_POINTER, _TRANSPOSE_A = 8, 3
# The keys are values of cudaDataType.
_DTYPES = {0: "f4", 1: "f8", 2: "f2", 3: "i1", 4: "c8", 5: "c16", 10: "i4"}
_TYPE_OF_LETTER = {"S": 0, "D": 1, "C": 4, "Z": 5}
_COMPUTES_IN_HALF = (2, 64, 65)
# cuBLAS splits a long sum with few results among blocks, and only then uses its workspace.
_SPLIT_LEAST_TERMS, _SPLIT_MOST_RESULTS = 4096, 256

_SIZES = "handle transpose_a transpose_b m n k alpha"
_TYPED = f"{_SIZES} a type_a ld_a b type_b ld_b beta c type_c ld_c"
# This lists each function's parameters, up to the last one that matters. A ? stands for the letter of a type.
_PRODUCTS = {
    "cublas?gemm": f"{_SIZES} a ld_a b ld_b beta c ld_c",
    "cublas?gemmBatched": f"{_SIZES} a ld_a b ld_b beta c ld_c pointers",
    "cublas?gemmStridedBatched": f"{_SIZES} a ld_a stride_a b ld_b stride_b beta c ld_c stride_c count",
    "cublasSgemmEx": _TYPED,
    "cublasGemmEx": f"{_TYPED} compute",
    "cublasGemmStridedBatchedEx": (
        f"{_SIZES} a type_a ld_a stride_a b type_b ld_b stride_b beta c type_c ld_c stride_c count compute"
    ),
    # The remaining functions compute only inside torch's operators.
    "cublas?gemv": "handle transpose rows columns alpha a ld_a b step_b beta c",
    **dict.fromkeys(
        (f"cublas{name}" for name in ("Sdot", "Ddot", "Cdotu", "Cdotc", "Zdotu", "Zdotc")),
        "handle length a step_a b step_b c",
    ),
    "cublasDotEx": "handle length a type_a step_a b type_b step_b c",
}


@dataclass
class _Object:
    """A cuBLAS handle or descriptor.

    It points at zeroed memory, which a real cuBLAS function rejects as uninitialised.
    """

    memory: Any = field(default_factory=lambda: ctypes.create_string_buffer(4096))
    is_set_up: bool = False
    stream: int = 0
    workspace: int = 0
    pointer_mode: int = 0
    bias: int = 0
    transposes_a: bool = False
    shape: tuple[int, int] = (0, 0)


class _BlasThreadState(threading.local):
    stands_in_for_cudnn = False


_objects: dict[int, _Object] = {}
_thread = _BlasThreadState()


@contextlib.contextmanager
def in_place_of_cudnn() -> Iterator[None]:
    """Mark products that replace cuDNN's work. A GPU would not call cuBLAS for them, so they must not warm it up."""
    before, _thread.stands_in_for_cudnn = _thread.stands_in_for_cudnn, True
    try:
        yield
    finally:
        _thread.stands_in_for_cudnn = before


def _set_up(handle: _Object) -> _Object:
    """Apply the capture rules to a handle's first use, when cuBLAS allocates. torch and CuPy make one per thread."""
    if not handle.is_set_up and not _thread.stands_in_for_cudnn:
        capture.forbid_unless_relaxed()
        handle.is_set_up = True
    return handle


def _give(made: _Object, out: Out) -> None:
    _objects[ctypes.addressof(made.memory)] = made
    out.set(ctypes.addressof(made.memory))


@entry("cublasLtMatmulDescCreate", "cublasLtMatmulPreferenceCreate")
def _create(out: Out) -> None:
    _give(_Object(), out)


@entry()
def cublasLtMatrixLayoutCreate(out: Out, kind: Int, rows: int, columns: int) -> None:
    _give(_Object(shape=(rows, columns)), out)


@entry("cublasDestroy", "cublasLtMatmulDescDestroy", "cublasLtMatrixLayoutDestroy", "cublasLtMatmulPreferenceDestroy")
def _destroy(handle: int) -> None:
    _objects.pop(handle, None)


@entry()
def cublasSetStream(handle: int, stream: int) -> None:
    _objects[handle].stream = stream


@entry()
def cublasSetWorkspace(handle: int, address: int) -> None:
    _objects[handle].workspace = address


@entry()
def cublasSetPointerMode(handle: int, mode: Int) -> None:
    _objects[handle].pointer_mode = mode


@entry()
def cublasGetPointerMode(handle: int, out: OutInt) -> None:
    out.set(_objects[handle].pointer_mode)


@entry()
def cublasGetMathMode(handle: int, out: OutInt) -> None:
    out.set(0)


@entry(
    "cublasSetMathMode",
    "cublasSetSmCountTarget",
    "cublasLtMatrixLayoutSetAttribute",
    "cublasLtMatmulPreferenceSetAttribute",
)
def _nothing_to_do() -> None:
    pass


@entry()
def cublasLtMatmulDescSetAttribute(description: int, attribute: Int, value: int) -> None:
    if attribute == _BIAS_POINTER:
        _objects[description].bias = Out(value).get()
    elif attribute == _TRANSPOSE_A:
        _objects[description].transposes_a = bool(OutInt(value).get())


def _launch(
    stream: int, operands: list[int], terms: int, results: int, workspace: int, action: Callable[[], None] | None
) -> None:
    if workspace and terms >= _SPLIT_LEAST_TERMS and results <= _SPLIT_MOST_RESULTS:
        launch("emulated_cublas_gemm_splitK", stream, [*operands, struct.pack("<2Q", terms, workspace)], action)
    else:
        launch("emulated_cublas_gemm", stream, [*operands], action)


def _multiply(types: Arguments, given: Arguments) -> None:
    handle, given = _set_up(_objects[given["handle"]]), types | given
    m, n, k = (int32(given.get(size, 0)) for size in "mnk")
    action = _gemm(given, handle.pointer_mode) if "k" in given else None
    _launch(handle.stream, [given["a"], given["b"], given["c"], 0], k, m * n, handle.workspace, action)


def _multiply_with_lt(given: Arguments) -> None:
    _set_up(_objects.get(given["handle"]) or _Object(is_set_up=True))
    description, (m, n) = _objects[given["description"]], _objects[given["layout_d"]].shape
    k = _objects[given["layout_a"]].shape[not description.transposes_a]
    operands = [given["a"], given["b"], given["d"], description.bias or given["c"]]
    _launch(given["stream"], operands, k, m * n, given["workspace"], None)


def _gemm(given: Arguments, scalars_are_on_device: int) -> Callable[[], None] | None:
    """Return a function that computes C = alpha A B + beta C over a batch, or None if NumPy lacks the types."""
    if not all(int32(given[f"type_{name}"]) in _DTYPES for name in "abc"):
        return None
    result_type = np.dtype(_DTYPES[int32(given["type_c"])])
    wide = np.dtype("f4") if result_type == "f2" else result_type
    scalar = np.dtype("f2") if int32(given.get("compute", 0)) in _COMPUTES_IN_HALF else wide
    m, n, k = (int32(given[size]) for size in "mnk")
    scalars = _scalars(given, scalar, scalars_are_on_device)

    def run() -> None:
        alpha, beta = scalars()
        for index in range(int32(given.get("count", given.get("pointers", 1)))):
            a = _matrix(given, index, "a", m, k)
            b = _matrix(given, index, "b", k, n)
            c = _matrix(given, index, "c", m, n)
            c[:] = alpha * (a.astype(wide) @ b.astype(wide)) + (beta * c if beta else 0)

    return run


def _add(types: Arguments, given: Arguments) -> None:
    """Launch C = alpha A + beta B, which CuPy uses to change a matrix's order."""
    handle, given = _set_up(_objects[given["handle"]]), types | given
    scalar, m, n = np.dtype(_DTYPES[given["type_c"]]), int32(given["m"]), int32(given["n"])
    scalars = _scalars(given, scalar, handle.pointer_mode)

    def run() -> None:
        terms = zip(scalars(), "ab", strict=True)
        _matrix(given, 0, "c", m, n)[:] = sum(
            factor * _matrix(given, 0, name, m, n) for factor, name in terms if factor
        )

    launch("emulated_cublas_geam", handle.stream, [given["a"], given["b"], given["c"], 0], run)


def _scalars(given: Arguments, dtype: np.dtype, are_on_device: int) -> Callable[[], list[Any]]:
    """Return a reader for alpha and beta. Host scalars are fixed at launch, and device scalars are read at run time."""
    addresses = given["alpha"], given["beta"]
    fixed = [] if are_on_device else [ctypes.string_at(address, dtype.itemsize) for address in addresses]

    def read() -> list[Any]:
        raw: list[Any] = fixed or [memory.device_bytes(address, dtype.itemsize) for address in addresses]
        return [np.frombuffer(data, dtype)[0] for data in raw]

    return read


def _matrix(given: Arguments, index: int, name: str, rows: int, columns: int) -> np.ndarray:
    dtype, transpose = np.dtype(_DTYPES[int32(given[f"type_{name}"])]), int32(given.get(f"transpose_{name}", 0))
    if "pointers" in given:
        address = int(memory.device_bytes(given[name] + 8 * index, 8).view("<u8")[0])
    else:
        address = given[name] + index * given.get(f"stride_{name}", 0) * dtype.itemsize
    strides = (dtype.itemsize, int32(given[f"ld_{name}"]) * dtype.itemsize)
    matrix = memory.device_array(address, dtype, (rows, columns), strides[::-1] if transpose else strides)
    return matrix.conj() if transpose == 2 else matrix


for _name, _parameters in _PRODUCTS.items():
    for _letter, _type in _TYPE_OF_LETTER.items() if "?" in _name else [("", 0)]:
        _types = dict.fromkeys(("type_a", "type_b", "type_c"), _type)
        offer(_name.replace("?", _letter), _parameters, _EXECUTION_FAILED, functools.partial(_multiply, _types))
for _letter, _type in _TYPE_OF_LETTER.items():
    offer(
        f"cublas{_letter}geam",
        "handle transpose_a transpose_b m n alpha a ld_a beta b ld_b c ld_c",
        _EXECUTION_FAILED,
        functools.partial(_add, dict.fromkeys(("type_a", "type_b", "type_c"), _type)),
    )
offer("cublasCreate", "out", _NOT_INITIALIZED, lambda given: _give(_set_up(_Object()), Out(given["out"])))
offer(
    "cublasLtMatmul",
    "handle description alpha a layout_a b layout_b beta c layout_c d layout_d algorithm workspace size stream",
    _EXECUTION_FAILED,
    _multiply_with_lt,
)
offer(
    "cublasLtMatmulAlgoGetHeuristic",
    "handle description a b c d preference wanted results count",
    _EXECUTION_FAILED,
    lambda given: OutInt(given["count"]).set(1),
)
