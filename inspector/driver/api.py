"""Checked calls into the driver."""

import ctypes
import functools
from typing import Any

from ..errors import InspectorError
from ..interrupts import raise_if_from_signal_handler

try:
    from cuda.bindings import driver as cuda
except ImportError:
    # No wheels on macOS. `availability` reports it, and nothing else here gets called.
    cuda = None

NOT_READY = 600
# These end CUDA for the whole process.
STICKY_CODES = frozenset({226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})


class CudaError(InspectorError):
    """A driver call failed with `code`."""

    def __init__(self, code: int) -> None:
        self.code = code
        super().__init__(label(code))


def error_name(code: int) -> str:
    try:
        return cuda.CUresult(code).name
    except ValueError:
        return "CUDA_ERROR_UNKNOWN"


def label(code: int) -> str:
    return f"{error_name(code)}, {code}"


def check(result: tuple[Any, ...]) -> Any:
    """The value or values of a bindings call, or its error raised."""
    if result[0]:
        raise CudaError(int(result[0]))
    return result[1] if len(result) == 2 else result[1:]


def optional(name: str, *arguments: Any) -> Any:
    """The value of a call, or None if it fails, or if this driver or these bindings lack it."""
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
    """The C function itself, for calls that the bindings get wrong. Every argument is pointer-sized."""
    address = int(check(cuda.cuGetProcAddress(name.encode(), version, 0))[0])
    if not address:
        raise InspectorError(f"This CUDA driver has no {name}. Update it to one for CUDA 12.4 or later.")
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * argument_count)(address)
