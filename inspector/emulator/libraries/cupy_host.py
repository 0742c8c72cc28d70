"""CuPy writes its elementwise and reduction kernels as C++ loops, which the host's compiler can build too.

Each access goes through the device's address map, so a stray index faults as it does on a GPU.
"""

import ctypes
import re
from pathlib import Path

from ...errors import InspectorError
from ...interrupts import raise_if_from_signal_handler
from .. import loader, memory
from ..computations import Computation, Launch

_FAULT, _DIVIDED_BY_ZERO = 1, 2
_COMPILE = "c++ -x c++ -std=c++17 -O1 -w -fwrapv -fno-strict-aliasing -fsanitize=integer-divide-by-zero"
_INCLUDE = re.compile(r"^\s*#\s*include.*", re.MULTILINE)
_REDUCTION_THREADS = re.compile(r"char _sdata_raw\[(\d+) \*")
# The host cannot follow a pointer that was made from a device's address, nor survive a failed assert.
_UNSAFE = re.compile(r"reinterpret_cast<(?!_type_reduce\*>)|\*\s*\)|\basm\b|\bassert\b")


class _Window(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in ("start", "size", "host")]


@ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_uint64, ctypes.POINTER(_Window))
def _find_window(address: int, window: "ctypes._Pointer[_Window]") -> bool:
    if segment := memory.segment_at(address):
        window[0] = _Window(segment.address, segment.nbytes, segment.data.ctypes.data)
    return segment is not None


class _OnHost(Computation):
    def __init__(self, name: str, library: Path, threads: int | None) -> None:
        super().__init__(name)
        self._library, self._threads = ctypes.CDLL(str(library)), threads

    def run(self, launch: Launch) -> None:
        arguments = launch.arguments
        if self._threads:
            # The last argument is the number of results that a block works on at once.
            arguments = [*arguments[:-1], self._threads.to_bytes(4, "little")]
        outcome = self._library.emulated_run((ctypes.c_char_p * len(arguments))(*arguments), _find_window)
        if outcome == _FAULT:
            raise memory.Fault
        if outcome == _DIVIDED_BY_ZERO:
            raise ZeroDivisionError("it divides an integer by zero")


def compiled(name: str, parameters: str, source: str) -> Computation | None:
    """Nothing for a kernel that needs more of CUDA than cupy_host.h has, or on a machine with no C++ compiler."""
    reduction = _REDUCTION_THREADS.search(source)
    if not (reduction or "CUPY_FOR(" in source) or "*" in parameters or _UNSAFE.search(source):
        return None
    header = Path(__file__).with_suffix(".h").read_text()
    threads = f"#define THREADS {reduction[1]}" if reduction else ""
    # Under its own name, the kernel could be taken for a function of the C library's.
    body = _INCLUDE.sub("", source).replace(f'extern "C" __global__ void {name}(', "static void emulated_kernel(")
    try:
        library = loader.compiled("kernel.so", f"{threads}\n{header}\n{body}\nENTRY(emulated_kernel)", _COMPILE)
        return _OnHost(name, library, int(reduction[1]) if reduction else None)
    except (InspectorError, OSError) as error:
        raise_if_from_signal_handler(error)
        return None
