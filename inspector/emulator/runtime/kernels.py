"""Launching the kernels that are compiled into a library, as torch's are."""

import ctypes
import functools
import threading
import time
from collections.abc import Callable
from typing import Any

from .. import abi, contexts, cubins, hardware, memory
from ..calls.launch import launch
from ..computations import Computation, Launch, NoStandIn
from ..entry_points import Out, OutInt, entry
from ..graphs import Condition
from ..modules import Function, Module
from ..streams import Stream
from .calls import runtime_call

_CYCLES_PER_SECOND = 2e9
_thread: Any = threading.local()


@functools.cache
def built_in_module() -> Module:
    module = Module(contexts.primary(0))
    module.give_to_caller()
    return module


class _Registration(ctypes.Structure):
    """The first fields of `struct registration` in kernels.c."""

    _fields_ = [("fatbin", ctypes.c_void_p), ("name", ctypes.c_char_p)]


@functools.cache
def _function(stub: int) -> Function:
    find = ctypes.PYFUNCTYPE(ctypes.POINTER(_Registration), ctypes.c_void_p)
    registration = find(("emulator_registration_of", contexts.machine.runtime))(stub).contents
    fatbin, name = registration.fatbin, registration.name
    function = Function(built_in_module(), name.decode(), cubins.layouts_in_fatbin(fatbin)[name.decode()])
    kind = next((kind for part, kind in _OUTSIDE_OPERATORS.items() if part in function.name), NoStandIn)
    function.computation = kind(function.name)
    return function


class _Spin(Computation):
    """The kernel of `torch.cuda._sleep`, with which tests delay a stream. Other streams go on computing meanwhile."""

    def perform(self, launch: Launch) -> None:
        self.run(launch)

    def run(self, launch: Launch) -> None:
        time.sleep(int.from_bytes(launch.arguments[0], "little") / _CYCLES_PER_SECOND)


class _SetCondition(Computation):
    """The kernel that torch launches before a conditional node, and at the end of a loop's body."""

    def run(self, launch: Launch) -> None:
        handle, predicate = (int.from_bytes(raw, "little") for raw in launch.arguments)
        Condition.from_handle(handle).value = int(memory.device_bytes(predicate, 1)[0])


# torch launches these kernels outside any operator. The key is a part of the kernel's name.
_OUTSIDE_OPERATORS: dict[str, Callable[[str], Computation]] = {
    "spin_kernel": _Spin,
    "set_conditional_handle_kernel": _SetCondition,
}


@entry("__cudaGetKernel")
def _get_kernel(out: Out, stub: int) -> None:
    out.set(stub)


@entry("__cudaPushCallConfiguration")
def _push(grid_xy: int, grid_z: int, block_xy: int, block_z: int, shared_bytes: int, stream: int) -> None:
    _thread.configuration = _dim3(grid_xy, grid_z), _dim3(block_xy, block_z), shared_bytes, stream


@entry("__cudaPopCallConfiguration")
def _pop(grid: OutInt, block: OutInt, shared_bytes: Out, stream: Out) -> None:
    for out, size in zip((grid, block), _thread.configuration, strict=False):
        out.fill(size)
    shared_bytes.set(_thread.configuration[2])
    stream.set(_thread.configuration[3])


def _dim3(xy: int, z: int) -> tuple[int, int, int]:
    """Unpack a dim3, which is passed in two registers."""
    return xy & 0xFFFF_FFFF, xy >> 32, z & 0xFFFF_FFFF


@runtime_call("cudaLaunchKernel", "__cudaLaunchKernel")
def _launch(
    stub: int, grid_xy: int, grid_z: int, block_xy: int, block_z: int, args: int, shared_bytes: int, stream: Stream
) -> None:
    launch(stream, {}, _function(stub), _dim3(grid_xy, grid_z), _dim3(block_xy, block_z), shared_bytes, args, 0)


@runtime_call()
def cudaLaunchKernelExC(config: abi.LaunchConfig, stub: int, args: int) -> None:
    # The runtime's struct has a size_t where the driver's has an int and padding.
    size = (config.grid, config.block, config.shared_bytes)
    launch(Stream.from_handle(config.stream), {}, _function(stub), *size, args, 0)


@entry()
def cudaFuncGetAttributes(out: int) -> None:
    """Fill in a kernel's memory sizes, threads per block, registers, and PTX and binary versions."""
    Out(out).fill([0, 0, 0])
    OutInt(out + 24).fill([*hardware.FUNCTION_ATTRIBUTES.values(), 90, 90])
