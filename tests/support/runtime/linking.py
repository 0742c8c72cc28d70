"""Make the libraries' calls reach our functions instead of NVIDIA's."""

import ctypes
import importlib
import mmap
import os
import struct
import subprocess
from pathlib import Path

from cudagraph_inspector.emulator import entry_points, loader
from cudagraph_inspector.emulator.calls.device import DRIVER_VERSION


def _exported():
    """Each symbol, and the function behind it. cuda.h turns many plain names into their _v2."""
    names = {name: name for name in entry_points._forms}
    return {f"{name}_v2": name for name in names if name != "cuGetProcAddress"} | names


def _address(name):
    # A plain symbol is the function's first form.
    return entry_points.resolve(name.encode(), 0) or entry_points.resolve(name.encode(), DRIVER_VERSION)


def build(folder):
    """The emulator's libcuda, with a symbol for every function. Loaded first and globally, it hides the real ones."""
    source, library = folder / "runtime.c", folder / loader.SONAME
    relays = "".join(f"RELAY({name}, {index})\n" for index, name in enumerate(_exported()))
    source.write_text(loader._SOURCE.read_text() + Path(__file__).with_name("relay.c").read_text() + relays)
    subprocess.run(["cc", "-shared", "-fPIC", f"-Wl,-soname,{loader.SONAME}", "-o", library, source], check=True)
    return library


def connect(library):
    targets = (ctypes.c_void_p * len(_exported())).in_dll(ctypes.CDLL(library), "relay_targets")
    for index, name in enumerate(_exported().values()):
        targets[index] = _address(name)


def redirect(module_name):
    """For an extension with the runtime linked in statically: in memory, its functions become jumps to ours."""
    path = importlib.import_module(module_name).__file__
    symbols = [line.split() for line in subprocess.check_output(["nm", "--defined-only", path], text=True).splitlines()]
    offsets = {name: int(offset, 16) for offset, _, name in symbols}
    start = f"PyInit_{module_name.rpartition('.')[2]}"
    base = ctypes.cast(ctypes.CDLL(path, os.RTLD_NOLOAD)[start], ctypes.c_void_p).value - offsets[start]
    library = ctypes.CDLL(loader.SONAME)
    for name in (each for each in offsets if each.startswith("cuda") and hasattr(library, each)):
        ours = ctypes.cast(library[name], ctypes.c_void_p).value
        # movabs rax, ours; jmp rax
        at, jump = base + offsets[name], b"\x48\xb8" + struct.pack("Q", ours) + b"\xff\xe0"
        pages = ctypes.c_void_p(at - at % mmap.PAGESIZE), ctypes.c_size_t(at % mmap.PAGESIZE + len(jump))
        assert not ctypes.CDLL(None).mprotect(*pages, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
        ctypes.memmove(at, jump, len(jump))
