"""Redirect calls to our runtime and NCCL where linking cannot: in a static copy, as CuPy has, or after a dlopen."""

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

# A wheel may bring its own copy of the runtime, with a hash in its name.
_OPENED_BY_HAND = re.compile(r"libnccl\.so|libcudart([.-]\w+)?\.so\.13")
# These stand-ins are written in C, and so have no entry point.
_IN_C = ("cudaGetDevice", "ncclCommInitRank", "ncclCommInitRankConfig", "ncclCommGetAsyncError", "ncclGetLastError")


def redirect(module: types.ModuleType) -> None:
    """Patch a module's static copies of the runtime's functions, in memory, to jump to ours."""
    path = str(module.__file__)
    symbols = [line.split() for line in subprocess.check_output(["nm", "--defined-only", path], text=True).splitlines()]
    offsets = {name: int(offset, 16) for offset, _, name in symbols}
    start = f"PyInit_{module.__name__.rpartition('.')[2]}"
    base = _address(ctypes.CDLL(path, os.RTLD_NOLOAD), start) - offsets[start]
    _jump_to_ours({name: base + offset for name, offset in offsets.items()})


def redirect_exports(module: types.ModuleType) -> None:
    """Redirect a Cython module that exports the runtime's C interface, as cuda.bindings does."""
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address_of = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))
    _jump_to_ours({name: address_of(capsule, name_of(capsule)) for name, capsule in module.__pyx_capi__.items()})


def redirect_opened(init: Callable[..., None], library: ctypes.CDLL, args: Any, kwargs: Any) -> None:
    """Wrap `ctypes.CDLL.__init__`, since a library's handle finds its own functions whatever was loaded globally."""
    init(*args, **kwargs)
    if _OPENED_BY_HAND.search(str(library._name)):
        names = (*entry_points.linkable(), *_IN_C)
        _jump_to_ours({name: _address(library, name) for name in names if hasattr(library, name)})


def _jump_to_ours(addresses: dict[str, int]) -> None:
    runtime, libc = ctypes.CDLL(loader.RUNTIME), ctypes.CDLL(None, use_errno=True)
    # Our cudaGetErrorString would look for a shared runtime, which such an extension does not ship.
    addresses.pop("cudaGetErrorString", None)
    for name in addresses:
        if not name.startswith(("cuda", "nccl")) or not hasattr(runtime, name):
            continue
        # movabs rax, ours; jmp rax
        at, jump = addresses[name], b"\x48\xb8" + struct.pack("Q", _address(runtime, name)) + b"\xff\xe0"
        pages = ctypes.c_void_p(at - at % mmap.PAGESIZE), ctypes.c_size_t(at % mmap.PAGESIZE + len(jump))
        if libc.mprotect(*pages, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC):
            raise OSError(ctypes.get_errno(), "its code cannot be made writable")
        ctypes.memmove(at, jump, len(jump))


def _address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0
