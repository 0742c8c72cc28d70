"""Initialisation, errors, devices and contexts."""

import ctypes
import functools

from .. import capture, contexts, hardware, memory, own_runtimes, streams
from ..abi import Code
from ..contexts import Context, check_device, machine, thread
from ..entry_points import Int, Out, OutInt, Uint, entry
from ..handles import CallError, require

_SM_RESOURCE, _RESOURCE_UNION_OFFSET = 1, 96
# Programs search error messages for CUDA's exact text for these codes. Other codes get text made from their names.
_ERROR_STRINGS = {
    Code.SUCCESS: "no error",
    Code.INVALID_VALUE: "invalid argument",
    Code.INVALID_DEVICE: "invalid device ordinal",
    Code.INVALID_CONTEXT: "invalid device context",
    Code.INVALID_HANDLE: "invalid resource handle",
    Code.NOT_FOUND: "named symbol not found",
    Code.ILLEGAL_ADDRESS: "an illegal memory access was encountered",
    Code.ASSERT: "device-side assert triggered",
    Code.LAUNCH_FAILED: "unspecified launch failure",
    Code.NOT_SUPPORTED: "operation not supported",
    Code.STREAM_CAPTURE_UNSUPPORTED: "operation not permitted when stream is capturing",
    Code.STREAM_CAPTURE_INVALIDATED: "operation failed due to a previous error during capture",
    Code.STREAM_CAPTURE_UNJOINED: "capturing stream has unjoined work",
}


@functools.cache
def c_string(text: str) -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(text.encode())


def _code(number: int) -> Code:
    try:
        return Code(number)
    except ValueError:
        raise CallError(Code.INVALID_VALUE) from None


@entry()
def cuInit(flags: Uint) -> None:
    require(flags == 0)
    machine.initialized = True


@entry()
def cuDriverGetVersion(out: OutInt) -> None:
    out.set(machine.driver_version)


@entry()
def cuGetErrorName(number: Int, out: Out) -> None:
    name = f"CUDA_ERROR_{_code(number).name}" if number else "CUDA_SUCCESS"
    out.set(ctypes.addressof(c_string(name)))


@entry()
def cuGetErrorString(number: Int, out: Out) -> None:
    code = _code(number)
    out.set(ctypes.addressof(c_string(_ERROR_STRINGS.get(code) or code.name.lower().replace("_", " "))))


@entry()
def cuDeviceGetCount(out: OutInt) -> None:
    out.set(machine.device_count)


@entry()
def cuDeviceGet(out: OutInt, ordinal: Int) -> None:
    out.set(check_device(ordinal))


@entry()
def cuDeviceGetName(out: int, length: Int, device: Int) -> None:
    check_device(device)
    name = contexts.DEVICE_NAME.encode()[: length - 1] + b"\0"
    ctypes.memmove(out, name, len(name))


@entry()
def cuDeviceGetUuid(out: Out, device: Int) -> None:
    out.fill([0, check_device(device) + 1])


@entry()
def cuDeviceTotalMem(out: Out, device: Int) -> None:
    check_device(device)
    out.set(memory.CAPACITY_BYTES)


@entry()
def cuDeviceGetAttribute(out: OutInt, attribute: Int, device: Int) -> None:
    check_device(device)
    out.set(hardware.ATTRIBUTES.get(attribute, 0))


@entry()
def cuDeviceGetPCIBusId(out: int, length: Int, device: Int) -> None:
    name = f"0000:{check_device(device) + 1:02X}:00.0".encode()[: length - 1] + b"\0"
    ctypes.memmove(out, name, len(name))


@entry()
def cuDeviceCanAccessPeer(out: OutInt, device: Int, peer: Int) -> None:
    out.set(check_device(device) != check_device(peer))


@entry()
def cuCtxEnablePeerAccess(peer: Context, flags: Uint) -> None:
    context = contexts.current().home
    require(peer.device != context.device, Code.INVALID_DEVICE)
    require(peer not in context.peers, Code.PEER_ACCESS_ALREADY_ENABLED)
    context.peers.add(peer)


@entry()
def cuCtxDisablePeerAccess(peer: Context) -> None:
    require(peer in contexts.current().home.peers, Code.PEER_ACCESS_NOT_ENABLED)
    contexts.current().home.peers.remove(peer)


@entry()
def cuDevicePrimaryCtxRetain(out: Out, device: Int) -> None:
    out.set(contexts.primary(device).handle)


@entry()
def cuDevicePrimaryCtxRelease(device: Int) -> None:
    require(check_device(device) in machine.primary, Code.INVALID_CONTEXT)


@entry()
def cuDevicePrimaryCtxGetState(device: Int, flags: OutInt, active: OutInt) -> None:
    flags.set(0)
    active.set(check_device(device) in machine.primary)


@entry()
def cuCtxCreate(out: Out, flags: Uint, device: Int) -> None:
    contexts.replace_current(0, Context(check_device(device)))
    out.set(thread.stack[-1].handle)


@entry("cuCtxCreate", since=11040)
def _create_with_affinity(out: Out, affinity: int, count: Int, flags: Uint, device: Int) -> None:
    cuCtxCreate(out, flags, device)


@entry("cuCtxCreate", since=12050)
def _create_with_params(out: Out, params: int, flags: Uint, device: Int) -> None:
    cuCtxCreate(out, flags, device)


@entry()
def cuCtxDestroy(context: Context) -> None:
    require(context not in machine.primary.values(), Code.INVALID_CONTEXT)
    streams.wait(streams.pending(context.streams))
    context.destroyed = True
    memory.free_all(context)
    if contexts.current_or_none() is context:
        contexts.replace_current(1)


@entry()
def cuCtxPushCurrent(context: Context) -> None:
    contexts.replace_current(0, context)


@entry()
def cuCtxPopCurrent(out: Out) -> None:
    require(thread.stack, Code.INVALID_CONTEXT)
    out.set(thread.stack[-1].handle)
    contexts.replace_current(1)


@entry()
def cuCtxSetCurrent(handle: int) -> None:
    replacement = [Context.from_handle(handle)] if handle else []
    contexts.replace_current(1, *replacement)


@entry()
def cuCtxGetCurrent(out: Out) -> None:
    out.set(thread.stack[-1].handle if thread.stack else 0)


def _named_or_current(handle: int) -> Context:
    return Context.from_handle(handle) if handle else contexts.current()


@entry("cuCtxGetDevice", since=13000)
def _device_of(out: OutInt, handle: int) -> None:
    out.set(_named_or_current(handle).device)


@entry()
def cuCtxGetDevice(out: OutInt) -> None:
    _device_of(out, 0)


@entry()
def cuCtxGetStreamPriorityRange(least: OutInt, greatest: OutInt) -> None:
    least.set(0)
    greatest.set(-5)


@entry()
def cuCtxGetId(handle: int, out: Out) -> None:
    out.set(_named_or_current(handle).id)


@entry("cuCtxSynchronize", since=13000)
def _synchronize(handle: int) -> None:
    context = _named_or_current(handle)
    capture.forbid_in(context)
    streams.wait(streams.pending(context.all_streams))
    context.check_after_wait()


@entry()
def cuCtxSynchronize() -> None:
    _synchronize(0)


@entry(since=12050)
def cuCtxRecordEvent(context: Context, event: streams.Event) -> None:
    capture.forbid_in(context)
    context.check_healthy()
    event.capture, event.tickets = None, streams.pending(context.all_streams)


@entry()
def cuDeviceGetDevResource(device: Int, resource: int, kind: Int) -> None:
    require(kind == _SM_RESOURCE)
    OutInt(resource).set(kind)
    OutInt(resource + _RESOURCE_UNION_OFFSET).set(hardware.MULTIPROCESSORS)


@entry()
def cuDevSmResourceSplitByCount(groups: int, count: OutInt, whole: int, rest: int, flags: Uint, size: Uint) -> None:
    """Split the multiprocessors into one group and a remainder, whose sizes have no effect on the emulator."""
    count.set(1)
    for resource, multiprocessors in ((groups, size), (rest, hardware.MULTIPROCESSORS - size)):
        if resource:
            OutInt(resource).set(_SM_RESOURCE)
            OutInt(resource + _RESOURCE_UNION_OFFSET).set(multiprocessors)


@entry()
def cuDevResourceGenerateDesc(out: Out, resources: int, count: Uint) -> None:
    require(resources and count)
    out.set(resources)


@entry()
def cuGreenCtxCreate(out: Out, description: int, device: Int, flags: Uint) -> None:
    parent = contexts.primary(device)
    parent.green_contexts.append(Context(device, parent))
    out.set(parent.green_contexts[-1].handle)


@entry()
def cuCtxFromGreenCtx(out: Out, green: Context) -> None:
    out.set(green.handle)


@entry()
def cuGreenCtxDestroy(green: Context) -> None:
    streams.wait(streams.pending(green.streams))
    green.destroyed = True


@entry()
def cuGetExportTable() -> None:
    """Refuse the private entry point through which a CUDA runtime reaches the driver, and name its library."""
    own_runtimes.name_the_caller()
    _not_supported()


@entry("emulatorNotSupported")
def _not_supported() -> None:
    raise CallError(Code.NOT_SUPPORTED)


@entry("cuCtxGetLimit", "cuCtxSetLimit", "cuFuncSetAttribute", "cuFuncSetCacheConfig")
def tuning_makes_no_difference() -> None:
    pass
