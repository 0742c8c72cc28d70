"""Modules, functions, and launching kernels and host functions."""

import ctypes
from pathlib import Path
from typing import Any

from .. import abi, capture, contexts, cuda_c, hardware, work
from ..abi import Code
from ..computations import NoStandIn
from ..entry_points import Int, Out, OutInt, Uint, entry
from ..graphs import Node
from ..handles import CallError, require
from ..modules import Function, Module
from ..streams import Stream
from .device import c_string


@entry("cuModuleLoadData", "cuModuleLoadDataEx")
def cuModuleLoadData(out: Out, image: int) -> None:
    require(image)
    context = contexts.current()
    context.check_healthy()
    out.set(cuda_c.load(context, image).give_to_caller())


@entry()
def cuModuleLoad(out: Out, path: bytes) -> None:
    require(Path(path.decode()).is_file(), Code.FILE_NOT_FOUND)
    image = ctypes.create_string_buffer(Path(path.decode()).read_bytes())
    cuModuleLoadData(out, ctypes.addressof(image))


@entry()
def cuModuleUnload(module: Module) -> None:
    module.destroy()


@entry()
def cuModuleGetFunction(out: Out, module: Module, name: bytes) -> None:
    require(name.decode() in module.functions, Code.NOT_FOUND)
    out.set(module.functions[name.decode()].handle)


@entry("cuModuleGetGlobal", "cuLibraryGetGlobal", "cuLibraryGetManaged")
def _get_variable(address: Out, nbytes: Out, module: Module, name: bytes) -> None:
    found = module.find_variable(name.decode(), contexts.current())
    address.set(found[0])
    nbytes.set(found[1])


@entry()
def cuFuncGetName(out: Out, function: Function) -> None:
    out.set(ctypes.addressof(function.c_name))


@entry()
def cuKernelGetLibrary(out: Out, function: Function) -> None:
    out.set(function.module.handle)


@entry()
def cuFuncGetModule(out: Out, function: Function) -> None:
    contexts.current()
    out.set(function.module.handle)


@entry()
def cuFuncGetParamInfo(function: Function, index: int, offset: Out, size: Out) -> None:
    require(index < len(function.parameters))
    offset.set(function.parameters[index].offset)
    size.set(function.parameters[index].size)


@entry()
def cuFuncGetAttribute(out: OutInt, attribute: Int, function: Function) -> None:
    out.set(hardware.FUNCTION_ATTRIBUTES.get(attribute, 0))


@entry()
def cuOccupancyMaxActiveBlocksPerMultiprocessor(out: OutInt) -> None:
    out.set(2)


@entry()
def emulatorNodeComputes(node: Node, reason: Out) -> None:
    """Fail with a reason if the node's kernel computes nothing.

    This function is not in cuda.h. The panel calls it to name such kernels without importing the emulator.
    """
    if isinstance(node.work, work.Kernel) and not node.work.computes:
        reason.set(ctypes.addressof(c_string(node.work.obstacle or "")))
        raise CallError(Code.NOT_FOUND)


def launch(stream: Stream, attributes: dict[int, bytes], *given: Any) -> None:
    try:
        require(stream.context.device == (contexts.current_or_none() or stream.context).device, Code.INVALID_HANDLE)
        kernel = work.Kernel.from_caller(*given)
    except CallError as failure:
        capture.forbid([stream.capture], failure.code)
        raise
    kernel.attributes = attributes
    if (operator := contexts.thread.unregistered_operator) and not kernel.computes:
        reason = f'it is a kernel of `{operator}`: register a torch function with @cgi.emulator.operator("{operator}")'
        kernel.computation = NoStandIn(kernel.function.name, reason)
    require(stream.capture or not kernel.is_device_updatable)
    capture.submit(stream, kernel)


@entry()
def cuLaunchKernel(
    function: Function,
    grid_x: Uint,
    grid_y: Uint,
    grid_z: Uint,
    block_x: Uint,
    block_y: Uint,
    block_z: Uint,
    shared_bytes: Uint,
    stream: Stream,
    params: int,
    extra: int,
) -> None:
    launch(stream, {}, function, (grid_x, grid_y, grid_z), (block_x, block_y, block_z), shared_bytes, params, extra)


@entry()
def cuLaunchCooperativeKernel(
    function: Function,
    grid_x: Uint,
    grid_y: Uint,
    grid_z: Uint,
    block_x: Uint,
    block_y: Uint,
    block_z: Uint,
    shared_bytes: Uint,
    stream: Stream,
    params: int,
) -> None:
    attributes: dict[int, bytes] = {abi.Attribute.COOPERATIVE: (1).to_bytes(4, "little")}
    launch(stream, attributes, function, (grid_x, grid_y, grid_z), (block_x, block_y, block_z), shared_bytes, params, 0)


@entry()
def cuLaunchKernelEx(config: abi.LaunchConfig, function: Function, params: int, extra: int) -> None:
    given = (abi.LaunchAttribute * config.attribute_count).from_address(config.attributes)
    attributes = {attribute.id: bytes(attribute.value) for attribute in given}
    stream = Stream.from_handle(config.stream)
    launch(stream, attributes, function, config.grid, config.block, config.shared_bytes, params, extra)


@entry()
def cuLaunchHostFunc(stream: Stream, function: int, user_data: int) -> None:
    require(function)
    capture.submit(stream, work.HostCall(function, user_data))
