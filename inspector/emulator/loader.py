"""Compile the stand-ins for NVIDIA's libraries, and load them ahead of the real ones."""

import ctypes
import hashlib
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from ..errors import InspectorError
from . import entry_points

DRIVER, RUNTIME = "libcuda.so.1", "libcudart-emulated.so"
# The file of each library that has been loaded.
paths: dict[str, Path] = {}
_resolver = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int)(entry_points.resolve)


def load_driver() -> None:
    if sys.platform != "linux":
        raise InspectorError("The emulated device needs Linux. Saved graphs open on any system with cgi.load().")
    if _driver_is_loaded():
        raise InspectorError(
            "This process has already loaded the real CUDA driver. Restart it, and call "
            "cgi.emulator.install() before anything uses CUDA."
        )
    library = _load(DRIVER, "shim.c", ctypes.RTLD_GLOBAL)
    ctypes.c_void_p.in_dll(library, "emulator_resolve").value = ctypes.cast(_resolver, ctypes.c_void_p).value


def load_runtime(hides_real_one: bool) -> None:
    """Loaded globally, its functions are the ones that every library imported later links to."""
    _load(RUNTIME, "runtime/device.c", ctypes.RTLD_GLOBAL if hides_real_one else ctypes.RTLD_LOCAL)


def _driver_is_loaded() -> bool:
    try:
        ctypes.CDLL(DRIVER, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _load(soname: str, own_source: str, mode: int) -> ctypes.CDLL:
    linkable = entry_points.linkable().items()
    functions = {name: at for name, at in linkable if entry_points.is_driver_function(name) == (soname == DRIVER)}
    parts = [Path(__file__).parent.joinpath(name).read_text() for name in (own_source, "relay.c")]
    parts += [f"RELAY({name}, {index})" for index, name in enumerate(functions)]
    paths[soname] = _compiled(soname, "\n".join(parts))
    library = ctypes.CDLL(str(paths[soname]), mode=mode)
    for index, address in enumerate(functions.values()):
        library.emulator_connect(index, ctypes.c_void_p(address))
    return library


def _compiled(soname: str, source: str) -> Path:
    digest = hashlib.sha256((source + platform.machine()).encode()).hexdigest()[:12]
    library = _cache_folder() / f"emulator-{digest}" / soname
    if library.exists():
        return library
    library.parent.mkdir(exist_ok=True)
    # Built under another name, so that a second process never loads half a file.
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
        built = Path(scratch, library.name)
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{soname}", "-o", str(built), "-x", "c", "-"]
        try:
            subprocess.run(command, input=source, check=True, capture_output=True, text=True)
        except FileNotFoundError:
            raise InspectorError("The emulated device needs a C compiler: put `cc` on PATH (install gcc).") from None
        except subprocess.CalledProcessError as error:
            raise InspectorError(f"`cc` could not build the emulated device: {error.stderr.strip()}") from None
        built.replace(library)
    return library


def _cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cudagraph-inspector")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return Path(tempfile.mkdtemp(prefix="cudagraph-inspector-"))
    return folder if os.access(folder, os.W_OK) else Path(tempfile.mkdtemp(prefix="cudagraph-inspector-"))
