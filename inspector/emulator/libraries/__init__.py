"""Run torch, Triton, CuPy, Warp and the bindings' runtime on the emulated device, by hooking each at its import.

Start with `install_import_hooks` in this file, then read a library's `*_kernels.py`, such as `torch_kernels.py`.
"""

import ctypes
import importlib
import importlib.util
import os
import platform
import sys
import types
import warnings

import wrapt

from ...integrations import builds
from ...integrations.library import release_of
from ...interrupts import raise_if_from_signal_handler
from .. import contexts, loader, nccl, runtime
from ..cuda_c import nvrtc
from ..runtime.redirect import redirect_exports, redirect_opened

__all__ = ["install_import_hooks", "nccl", "obstacle", "runtime"]

_CUDA = 13
_TITLES = {"torch": "PyTorch", "cupy": "CuPy", "warp": "Warp"}
# From this release on, Warp can run a whole block of threads on the CPU.
_OLDEST_WARP = (1, 20)
_INSTALL = {
    "torch": "pip install 'torch>=2.11', whose default build for Linux is one",
    "cupy": "pip install cupy-cuda13x in place of this one",
}
# These libraries were imported before the emulated device was installed.
_too_early: set[str] = set()


def install_import_hooks() -> None:
    _too_early.update(name for name in _TITLES if sys.modules.get(name))
    if not _machine_obstacle():
        # A torch for another CUDA would call the same names with other arguments.
        hides_real_one = not (importlib.util.find_spec("torch") and obstacle("torch"))
        loader.load_runtime(hides_real_one)
        if hides_real_one:
            wrapt.wrap_function_wrapper(ctypes.CDLL, "__init__", redirect_opened)
    for name in _TITLES:
        wrapt.register_post_import_hook(_start, name)
    nvrtc.install()
    wrapt.register_post_import_hook(_start_triton, "triton")
    wrapt.register_post_import_hook(_start_runtime, "cuda.bindings.cyruntime")


def obstacle(library: str) -> str | None:
    """Return why the installed library cannot run on the emulated device and what to do, or None if it can."""
    if reason := _machine_obstacle():
        return reason
    if library not in _TITLES:
        return None
    found = builds.installed(library)
    if library == "warp":
        is_old = found is None or release_of(found.version) < _OLDEST_WARP
        return f"it is too old. Run: pip install 'warp-lang>={_OLDEST_WARP[0]}.{_OLDEST_WARP[1]}'" if is_old else None
    built_for = found.cuda if found else None
    if built_for != _CUDA:
        build = f"is built for CUDA {built_for}" if built_for else "is not a build for CUDA"
        return f"it {build}. Install a build for CUDA {_CUDA} ({_INSTALL[library]}), and restart Python."
    if library in _too_early:
        return f"it was imported first. Restart Python, and call cgi.emulator.install() before `import {library}`."
    return None


def _machine_obstacle() -> str | None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return f"that needs x86-64 Linux, and this is {platform.machine()}. Use such a machine or container, or a GPU."
    if contexts.machine.driver_version < 1000 * _CUDA:
        return f"that needs a driver for CUDA {_CUDA}. Restart Python, and leave driver_version out."
    return None


def _start(module: types.ModuleType) -> None:
    library = module.__name__
    reason = obstacle(library)
    if reason is None:
        try:
            importlib.import_module(f".{library}_kernels", __name__).install()
        except Exception as error:
            raise_if_from_signal_handler(error)
            reason = f"setting this version up failed ({type(error).__name__}: {error}). Try an earlier one."
    if reason:
        message = f"{_TITLES[library]} cannot run on the emulated device: {reason} cuda.bindings code still can."
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _start_runtime(module: types.ModuleType) -> None:
    # Bindings for another CUDA would call the same names with other arguments.
    if not _machine_obstacle() and release_of(sys.modules["cuda.bindings"].__version__)[0] == _CUDA:
        redirect_exports(module)


def _start_triton(module: types.ModuleType) -> None:
    if not obstacle("torch"):
        # Triton links its launchers against the driver.
        os.environ["TRITON_LIBCUDA_PATH"] = str(loader.paths[loader.DRIVER].parent)
        importlib.import_module(".triton_kernels", __name__).install()
