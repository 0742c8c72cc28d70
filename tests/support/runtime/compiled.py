"""Launching the libraries' own kernels: those built into torch, and those that Triton and CuPy compile."""

import ctypes
import functools
import threading

from cudagraph_inspector.emulator import abi, contexts, modules
from cudagraph_inspector.emulator.calls import launch
from cudagraph_inspector.emulator.entry_points import Int, Out, OutInt, entry
from cudagraph_inspector.emulator.streams import Stream

from . import cubins
from .calls import runtime_call

_registered = {}
_thread = threading.local()
# CUfunction_attribute: the most threads in a block, and registers for each.
_FUNCTION_ATTRIBUTES = {0: 1024, 4: 32}


@functools.cache
def built_in_module():
    module = modules.Module(contexts.machine.primary[0])
    module.give_to_caller()
    return module


@functools.cache
def _function(host_function):
    fatbin, name = _registered[host_function]
    return modules.Function(built_in_module(), name, cubins.layouts_in_fatbin(fatbin)[name])


@entry("__cudaRegisterFunction")
def _register(fatbin: Out, host_function: int, device_function: int, name: bytes):
    _registered[host_function] = fatbin.get(), name.decode()


@entry("__cudaGetKernel")
def _get_kernel(out: Out, host_function: int):
    out.set(host_function)


@entry("__cudaPushCallConfiguration")
def _push(grid_xy: int, grid_z: int, block_xy: int, block_z: int, shared_bytes: int, stream: int):
    _thread.configuration = _dim3(grid_xy, grid_z), _dim3(block_xy, block_z), shared_bytes, stream


@entry("__cudaPopCallConfiguration")
def _pop(grid: OutInt, block: OutInt, shared_bytes: Out, stream: Out):
    for out, value in zip((grid.fill, block.fill, shared_bytes.set, stream.set), _thread.configuration, strict=True):
        out(value)


def _dim3(xy, z):
    """A dim3 comes in two registers."""
    return xy & 0xFFFF_FFFF, xy >> 32, z & 0xFFFF_FFFF


@runtime_call("cudaLaunchKernel", "__cudaLaunchKernel")
def _launch(kernel: int, grid_xy: int, grid_z: int, block_xy: int, block_z: int, args: int, shared: int, stream: int):
    size = (*_dim3(grid_xy, grid_z), *_dim3(block_xy, block_z), shared)
    launch.cuLaunchKernel(_function(kernel), *size, Stream.from_handle(stream), args, 0)


@runtime_call()
def cudaLaunchKernelExC(config: abi.LaunchConfig, kernel: int, args: int):
    # The runtime's struct has a size_t where the driver's has an int and padding.
    size = (*config.grid, *config.block, config.shared_bytes)
    launch.cuLaunchKernel(_function(kernel), *size, Stream.from_handle(config.stream), args, 0)


@entry("cuModuleLoadData", "cuModuleLoadDataEx")
def _load(out: Out, image: int):
    if ctypes.string_at(image, 4) != b"\x7fELF":
        return launch._load_data(out, ctypes.string_at(image))
    module = modules.Module(contexts.current())
    for name, layout in cubins.layouts_in_cubin(cubins.cubin_at(image)).items():
        modules.Function(module, name, layout)
    return out.set(module.give_to_caller())


@entry()
def cuModuleLoad(out: Out, path: bytes):
    with open(path, "rb") as file:
        image = ctypes.create_string_buffer(file.read())
    _load(out, ctypes.addressof(image))


@entry()
def cuFuncGetAttribute(out: OutInt, attribute: Int):
    out.set(_FUNCTION_ATTRIBUTES.get(attribute, 0))


@entry()
def cudaFuncGetAttributes(out: int):
    """Its sizes of memory, threads in a block, registers, and the versions of PTX and of the binary."""
    Out(out).fill([0, 0, 0])
    OutInt(out + 24).fill([*_FUNCTION_ATTRIBUTES.values(), 90, 90])


@entry("cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags", "cuOccupancyMaxActiveBlocksPerMultiprocessor")
def _occupancy(out: OutInt):
    out.set(2)


@entry("cudaFuncSetAttribute", "cuFuncSetAttribute", "cuFuncSetCacheConfig", "cuCtxGetLimit", "cuCtxSetLimit")
def _tuning_makes_no_difference():
    pass
