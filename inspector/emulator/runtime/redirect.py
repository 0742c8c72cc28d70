"""Lead code to our runtime and NCCL where linking does not: a static copy, as in CuPy, or a library opened by hand."""

import ctypes
import mmap
import os
import re
import struct
import subprocess
import types
from collections.abc import Callable
from typing import Any

from .. import entry_points, loader

_OPENED_BY_HAND = re.compile(r"libnccl\.so|libcudart\.so\.13")
# These are written in C, and so have no entry point.
_IN_C = ("cudaGetDevice", "ncclCommInitRank", "ncclCommInitRankConfig", "ncclCommGetAsyncError", "ncclGetLastError")


def redirect(module: types.ModuleType) -> None:
    """In memory, its copies of the runtime's functions become jumps to ours."""
    path = str(module.__file__)
    symbols = [line.split() for line in subprocess.check_output(["nm", "--defined-only", path], text=True).splitlines()]
    offsets = {name: int(offset, 16) for offset, _, name in symbols}
    start = f"PyInit_{module.__name__.rpartition('.')[2]}"
    base = _address(ctypes.CDLL(path, os.RTLD_NOLOAD), start) - offsets[start]
    _jump_to_ours({name: base + offset for name, offset in offsets.items()})


def redirect_exports(module: types.ModuleType) -> None:
    """For a Cython module whose C interface is the runtime's, as that of cuda.bindings is."""
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address_of = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))
    _jump_to_ours({name: address_of(capsule, name_of(capsule)) for name, capsule in module.__pyx_capi__.items()})


def redirect_opened(init: Callable[..., None], library: ctypes.CDLL, args: Any, kwargs: Any) -> None:
    """Wraps `ctypes.CDLL.__init__`. A library's own handle finds its own functions, whatever was loaded globally."""
    init(*args, **kwargs)
    if _OPENED_BY_HAND.search(str(library._name)):
        names = (*entry_points.linkable(), *_IN_C)
        _jump_to_ours({name: _address(library, name) for name in names if hasattr(library, name)})


def _jump_to_ours(addresses: dict[str, int]) -> None:
    runtime, libc = ctypes.CDLL(loader.RUNTIME), ctypes.CDLL(None, use_errno=True)
    # Ours would look for a shared runtime, which such an extension does not bring.
    addresses.pop("cudaGetErrorString", None)
    for name in (each for each in addresses if each.startswith(("cuda", "nccl")) and hasattr(runtime, each)):
        # movabs rax, ours; jmp rax
        at, jump = addresses[name], b"\x48\xb8" + struct.pack("Q", _address(runtime, name)) + b"\xff\xe0"
        pages = ctypes.c_void_p(at - at % mmap.PAGESIZE), ctypes.c_size_t(at % mmap.PAGESIZE + len(jump))
        if libc.mprotect(*pages, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC):
            raise OSError(ctypes.get_errno(), "its code cannot be made writable")
        ctypes.memmove(at, jump, len(jump))


def _address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0
