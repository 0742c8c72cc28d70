"""Add a sentence to CuPy's errors where the emulated device is the cause. CuPy itself shows only NVIDIA's texts."""

import ctypes
from collections.abc import Callable
from typing import Any

import wrapt
from cupy_backends.cuda.api import runtime

from .. import loader
from ..abi import Code

_BLAS_NOT_INITIALIZED = 1
_NO_STAND_IN = "The emulated device has no stand-in for this function of {}. Check this code on a GPU."


def install() -> None:
    _extend(runtime.CUDARuntimeError, _of_runtime)
    wrapt.register_post_import_hook(
        lambda cublas: _extend(cublas.CUBLASError, _of_blas), "cupy_backends.cuda.libs.cublas"
    )


def _of_runtime(status: int) -> str | None:
    if status == Code.NOT_SUPPORTED:
        return _NO_STAND_IN.format("the CUDA runtime")
    if status not in (Code.INVALID_DEVICE, Code.TIMEOUT):
        return None
    runtime_library = ctypes.CDLL(loader.RUNTIME)
    error_string = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_int)(("cudaGetErrorString", runtime_library))
    return error_string(status).decode()


def _of_blas(status: int) -> str | None:
    return _NO_STAND_IN.format("cuBLAS") if status == _BLAS_NOT_INITIALIZED else None


def _extend(kind: Any, sentence_for: Callable[[int], str | None]) -> None:
    original = kind.__init__

    def __init__(error: Exception, status: int) -> None:
        original(error, status)
        if sentence := sentence_for(status):
            error.args = (f"{error.args[0]}. {sentence}",)

    kind.__init__ = __init__
