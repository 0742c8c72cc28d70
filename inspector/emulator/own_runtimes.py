"""Warn when a library tries to start a CUDA runtime of its own, which only NVIDIA's driver can serve.

The library itself can report only a bare code, and some libraries go on silently without running a kernel.
"""

import ctypes
import logging
import re
from pathlib import PurePath

from .loader import DRIVER

_log = logging.getLogger("cudagraph_inspector.emulator")
_FRAMES = 64
# These callers get no warning. The inspector asks the bindings' runtime before the driver, the compilers work without a
# driver, and device.c explains libcudart's errors. CuPy starts its runtime for any error's text, and cupy_errors.py
# explains its errors.
_EXPECTED = re.compile("cuda/bindings/|libnvrtc|libnvJitLink|libcudart|cupy_backends/cuda/api/runtime")
_named: set[str] = set()


class _Place(ctypes.Structure):
    _fields_ = [
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("at", ctypes.c_void_p),
    ]


def _caller() -> str:
    """Return the file of the native code that called the driver."""
    libc, frames, place = ctypes.CDLL(None), (ctypes.c_void_p * _FRAMES)(), _Place()
    count = libc.backtrace(frames, _FRAMES) if hasattr(libc, "backtrace") else 0
    files = [place.file.decode() for pc in frames[:count] if libc.dladdr(ctypes.c_void_p(pc), ctypes.byref(place))]
    pairs = zip(files, files[1:], strict=False)
    return next((outer for inner, outer in pairs if inner.endswith(DRIVER) and outer != inner), "")


def name_the_caller() -> None:
    if not (file := _caller()) or file in _named or _EXPECTED.search(file):
        return
    _named.add(file)
    _log.warning(
        "The emulated device cannot run %s, which has a CUDA runtime of its own. What is asked of it fails or "
        "computes nothing, so check that on a GPU.",
        PurePath(file).name,
    )
