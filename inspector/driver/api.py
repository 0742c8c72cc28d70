"""Checked calls into the driver."""

import ctypes
import functools
from typing import Any

from ..errors import InspectorError
from ..interrupts import raise_if_from_signal_handler

try:
    from cuda.bindings import driver as cuda
except ImportError:
    # macOS has no wheels. `availability` reports that, and nothing else in this package is then called.
    cuda = None

NOT_READY = 600
# After one of these errors, CUDA is unusable in the whole process.
STICKY_CODES = frozenset({226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})


class CudaError(InspectorError):
    """The error of a driver call that failed with the CUresult `code`."""

    def __init__(self, code: int) -> None:
        self.code = code
        super().__init__(label(code))


def error_name(code: int) -> str:
    try:
        return cuda.CUresult(code).name
    except ValueError:
        return "CUDA_ERROR_UNKNOWN"


def label(code: int) -> str:
    """Return the error's name and number, as messages show them."""
    return f"{error_name(code)}, {code}"


def check(result: tuple[Any, ...]) -> Any:
    """Return the value or values of a cuda.bindings call. Raise CudaError if the call failed."""
    if result[0]:
        raise CudaError(int(result[0]))
    return result[1] if len(result) == 2 else result[1:]


def optional(name: str, *arguments: Any) -> Any:
    """Call the named driver function. Return None if it fails, or if this driver or these bindings lack it."""
    function = getattr(cuda, name, None)
    try:
        return check(function(*arguments)) if function else None
    except CudaError:
        return None
    except RuntimeError as error:
        raise_if_from_signal_handler(error)
        return None


@functools.cache
def entry_point(name: str, version: int, argument_count: int) -> Any:
    """Return the driver's C function, for calls that the bindings get wrong. Every argument is pointer-sized."""
    address = int(check(cuda.cuGetProcAddress(name.encode(), version, 0))[0])
    if not address:
        raise InspectorError(f"This CUDA driver has no {name}. Update it to one for CUDA 12.4 or later.")
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * argument_count)(address)
