"""cuBLAS cannot start on the emulated device. Here a product is one kernel with its operands and the workspace."""

import ctypes
import functools
import inspect
import itertools
import types

from cudagraph_inspector.emulator import modules
from cudagraph_inspector.emulator.calls import launch
from cudagraph_inspector.emulator.entry_points import Out, OutInt, entry
from cudagraph_inspector.emulator.streams import Stream

from .compiled import built_in_module

# Where A, B and C are among each function's arguments.
_OPERANDS = {
    "cublasSgemm": (7, 9, 12),
    "cublasSgemv": (5, 7, 10),
    "cublasGemmEx": (7, 10, 14),
    "cublasSgemmStridedBatched": (7, 10, 14),
    "cublasGemmStridedBatchedEx": (7, 11, 16),
}
_handles = {}
_numbers = itertools.count(1)


@entry()
def cublasCreate(out: Out):
    out.set(number := next(_numbers))
    _handles[number] = types.SimpleNamespace(stream=0, workspace=0)


@entry()
def cublasSetStream(handle: int, stream: int):
    _handles[handle].stream = stream


@entry()
def cublasSetWorkspace(handle: int, address: int):
    _handles[handle].workspace = address


@entry("cublasGetMathMode", "cublasGetPointerMode")
def _default_mode(handle: int, out: OutInt):
    out.set(0)


@entry("cublasDestroy", "cublasSetMathMode", "cublasSetPointerMode")
def _nothing_to_do():
    pass


@functools.cache
def _kernel():
    return modules.Function(built_in_module(), "stand_in_gemm", [modules.Parameter(8 * n, 8) for n in range(4)])


def _offer(name, places):
    def multiply(*arguments):
        handle = _handles[arguments[0]]
        words = (ctypes.c_uint64 * 4)(*(arguments[place] for place in places), handle.workspace)
        table = (ctypes.c_uint64 * 4)(*range(ctypes.addressof(words), ctypes.addressof(words) + 32, 8))
        size = (1, 1, 1, 128, 1, 1, 0)
        launch.cuLaunchKernel(_kernel(), *size, Stream.from_handle(handle.stream), ctypes.addressof(table), 0)

    kind = inspect.Parameter.POSITIONAL_ONLY
    multiply.__signature__ = inspect.Signature([inspect.Parameter(f"a{n}", kind, annotation=int) for n in range(17)])
    entry(name)(multiply)


for _name, _places in _OPERANDS.items():
    _offer(_name, _places)
