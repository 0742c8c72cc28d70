"""Say so when a library tries to start a CUDA runtime of its own, which nothing but NVIDIA's driver can serve.

All that the library itself can report is a bare code, and some go on in silence with no kernel run.
"""

import ctypes
import logging
import re
from pathlib import PurePath

from .loader import DRIVER

_log = logging.getLogger("cudagraph_inspector.emulator")
_FRAMES = 64
# The inspector asks the bindings' runtime before the driver, compilers do without, and device.c speaks for libcudart.
# CuPy's runtime starts for any error's text, and cupy_errors.py speaks for it.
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
    """The file of the code that called the driver."""
    libc, frames, place = ctypes.CDLL(None), (ctypes.c_void_p * _FRAMES)(), _Place()
    count = libc.backtrace(frames, _FRAMES) if hasattr(libc, "backtrace") else 0
    files = [place.file.decode() for each in frames[:count] if libc.dladdr(ctypes.c_void_p(each), ctypes.byref(place))]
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
