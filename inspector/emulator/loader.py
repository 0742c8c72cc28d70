"""Compile the stand-ins for NVIDIA's libraries, and load them ahead of the real ones."""

import _signal  # type: ignore[import-not-found]
import ctypes
import functools
import hashlib
import os
import platform
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from ..errors import InspectorError
from . import contexts, entry_points
from .computations import held_signals

DRIVER, RUNTIME, NVML = "libcuda.so.1", "libcudart-emulated.so", "libnvidia-ml.so.1"
# cuda.h turns a function's name into one of these symbols: a version, and a form for the per-thread default stream.
_SUFFIXES = [version + stream for version in ("", "_v2", "_v3", "_v4") for stream in ("", "_ptds", "_ptsz")]
# This maps the soname of each loaded stand-in to its file.
paths: dict[str, Path] = {}
_note_arrival = held_signals.__setitem__


def load_driver() -> None:
    if sys.platform != "linux":
        raise InspectorError("The emulated device needs Linux. Saved graphs open on any system with cgi.load().")
    if _driver_is_loaded():
        raise InspectorError(
            "This process has already loaded the real CUDA driver. Restart it, and call "
            "cgi.emulator.install() before anything uses CUDA."
        )
    indices = range(len(entry_points.callbacks))
    relays = [f"RELAY(emulator_{index}, {index})" for index in indices]
    library = _load(DRIVER, ["shim.c"], ctypes.RTLD_GLOBAL, [*relays, *_lacking_functions()])
    for index, callback in enumerate(entry_points.callbacks):
        library.emulator_connect(index, callback)
        entry_points.relays.append(ctypes.cast(library[f"emulator_{index}"], ctypes.c_void_p).value or 0)
    guards = (_signal.getsignal, _signal.signal, held_signals, _note_arrival)
    library.emulator_guard(*map(ctypes.py_object, guards), ctypes.c_ulong(threading.main_thread().ident or 0))
    _load(NVML, ["nvml.c"], ctypes.RTLD_LOCAL)


def _lacking_functions() -> list[str]:
    """Return stubs for the missing driver functions.

    An extension loads only if every function that it links to exists.
    """
    from cuda.bindings import cydriver

    symbols = {name + suffix for name in cydriver.__pyx_capi__ for suffix in _SUFFIXES}
    lacking = symbols - entry_points.linkable().keys() - {"cuGetProcAddress_v2"}
    return [f"LACKING({name}, {entry_points.index_of('emulatorLacks')})" for name in sorted(lacking)]


def load_runtime(hides_real_one: bool) -> None:
    """Load the runtime's stand-in. If it is loaded globally, every library imported later links to its functions."""
    sources = ["runtime/locks.c", "runtime/device.c", "runtime/kernels.c", "runtime/rand.c", "nccl/calls.c"]
    _load(RUNTIME, sources, ctypes.RTLD_GLOBAL if hides_real_one else ctypes.RTLD_LOCAL)
    # These calls are too short to be worth releasing the GIL.
    contexts.machine.runtime = ctypes.PyDLL(RUNTIME)


def _driver_is_loaded() -> bool:
    try:
        ctypes.CDLL(DRIVER, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _library_of(function: str) -> str:
    if entry_points.is_driver_function(function):
        return DRIVER
    return NVML if function.startswith("nvml") else RUNTIME


def _load(soname: str, own_sources: list[str], mode: int, more_lines: Sequence[str] = ()) -> ctypes.CDLL:
    symbols = {name: index for name, index in entry_points.linkable().items() if _library_of(name) == soname}
    parts = [Path(__file__).parent.joinpath(name).read_text() for name in ("relay.c", *own_sources)]
    parts += [f"RELAY({name}, {index})" for name, index in symbols.items()]
    paths[soname] = compiled(soname, "\n".join([*parts, *more_lines]))
    return ctypes.CDLL(str(paths[soname]), mode=mode)


def compiled(soname: str, source: str, compiler: str = "cc -x c") -> Path:
    """Return the path of a cached shared library, building it if needed.

    `compiler`'s options are not used for linking.
    """
    digest = hashlib.sha256((source + compiler + platform.machine()).encode()).hexdigest()[:12]
    library = cache_folder() / f"emulator-{digest}" / soname
    if library.exists():
        return library
    library.parent.mkdir(exist_ok=True)
    # The library is built in another folder first, so that a second process never loads half a file.
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
        built, (program, *options) = Path(scratch, library.name), compiler.split()
        steps = (
            [*options, "-fPIC", "-c", "-o", "code.o", "-"],
            ["-shared", f"-Wl,-soname,{soname}", "-o", soname, "code.o"],
        )
        try:
            for step in steps:
                subprocess.run([program, *step], input=source, cwd=scratch, check=True, capture_output=True, text=True)
        except FileNotFoundError:
            raise InspectorError("The emulated device needs a C compiler: put `cc` on PATH (install gcc).") from None
        except subprocess.CalledProcessError as error:
            raise InspectorError(f"`cc` could not build the emulated device: {error.stderr.strip()}") from None
        built.replace(library)
    return library


@functools.cache
def cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cudagraph-inspector")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return Path(tempfile.mkdtemp(prefix="cudagraph-inspector-"))
    return folder if os.access(folder, os.W_OK) else Path(tempfile.mkdtemp(prefix="cudagraph-inspector-"))
