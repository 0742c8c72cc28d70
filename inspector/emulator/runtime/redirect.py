"""Make an extension that has the runtime linked in statically, as CuPy's has, call ours."""

import ctypes
import mmap
import os
import struct
import subprocess
import types

from .. import loader


def redirect(module: types.ModuleType) -> None:
    """In memory, its copies of the runtime's functions become jumps to ours."""
    path = str(module.__file__)
    symbols = [line.split() for line in subprocess.check_output(["nm", "--defined-only", path], text=True).splitlines()]
    offsets = {name: int(offset, 16) for offset, _, name in symbols}
    start = f"PyInit_{module.__name__.rpartition('.')[2]}"
    base = _address(ctypes.CDLL(path, os.RTLD_NOLOAD), start) - offsets[start]
    runtime, libc = ctypes.CDLL(loader.RUNTIME), ctypes.CDLL(None, use_errno=True)
    # Ours would look for a shared runtime, which this extension does not bring.
    offsets.pop("cudaGetErrorString", None)
    for name in (each for each in offsets if each.startswith("cuda") and hasattr(runtime, each)):
        # movabs rax, ours; jmp rax
        at, jump = base + offsets[name], b"\x48\xb8" + struct.pack("Q", _address(runtime, name)) + b"\xff\xe0"
        pages = ctypes.c_void_p(at - at % mmap.PAGESIZE), ctypes.c_size_t(at % mmap.PAGESIZE + len(jump))
        if libc.mprotect(*pages, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC):
            raise OSError(ctypes.get_errno(), "its code cannot be made writable")
        ctypes.memmove(at, jump, len(jump))


def _address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0
