"""The runtime API, on top of the emulator's driver functions. Most of its error codes are the driver's."""

import ctypes
import threading
from collections.abc import Callable

from .. import abi, capture, contexts, entry_points, hardware, memory, work
from ..abi import Code, MemoryType, NodeType
from ..calls import device, graph, launch, node, stream
from ..calls import memory as memory_calls
from ..entry_points import CallT, Int, Out, OutInt, Uint, entry
from ..graphs import Graph
from ..handles import CallError, require
from ..streams import Stream

# These are sizeof(cudaDeviceProp) and the offset of its totalGlobalMem, in CUDA 13.
_PROPERTIES_BYTES, _TOTAL_MEMORY_OFFSET = 1008, 288
_UNREGISTERED_MEMORY, _NO_DEVICE = 0, -2
_H, _D, _U = MemoryType.HOST, MemoryType.DEVICE, MemoryType.UNIFIED
# This lists the source's and the destination's memory type for each cudaMemcpyKind.
COPY_KINDS = [(_H, _H), (_H, _D), (_D, _H), (_D, _D), (_U, _U)]
# These runtime functions take the same arguments as a driver function.
_DRIVER_EQUIVALENTS: dict[str, Callable[..., None]] = {
    "cudaDeviceCanAccessPeer": device.cuDeviceCanAccessPeer,
    "cudaDeviceGetAttribute": device.cuDeviceGetAttribute,
    "cudaDeviceGetPCIBusId": device.cuDeviceGetPCIBusId,
    "cudaDeviceGetStreamPriorityRange": device.cuCtxGetStreamPriorityRange,
    "cudaDeviceSynchronize": device.cuCtxSynchronize,
    "cudaDriverGetVersion": device.cuDriverGetVersion,
    "cudaEventCreateWithFlags": stream.cuEventCreate,
    "cudaEventDestroy": stream.cuEventDestroy,
    "cudaEventElapsedTime": stream.cuEventElapsedTime,
    "cudaEventQuery": stream.cuEventQuery,
    "cudaEventRecord": stream.cuEventRecord,
    "cudaEventRecordWithFlags": stream.cuEventRecordWithFlags,
    "cudaEventSynchronize": stream.cuEventSynchronize,
    "cudaFree": memory_calls.cuMemFree,
    "cudaFreeAsync": memory_calls.cuMemFreeAsync,
    "cudaFreeHost": memory_calls.cuMemFreeHost,
    "cudaFuncSetAttribute": device.tuning_makes_no_difference,
    "cudaGetDeviceCount": device.cuDeviceGetCount,
    "cudaGraphDebugDotPrint": graph.cuGraphDebugDotPrint,
    "cudaGraphDestroy": graph.cuGraphDestroy,
    "cudaGraphExecDestroy": graph.cuGraphExecDestroy,
    "cudaGraphGetNodes": graph.cuGraphGetNodes,
    "cudaGraphInstantiate": graph.cuGraphInstantiateWithFlags,
    "cudaGraphInstantiateWithFlags": graph.cuGraphInstantiateWithFlags,
    "cudaGraphLaunch": graph.cuGraphLaunch,
    "cudaGraphRetainUserObject": graph.cuGraphRetainUserObject,
    "cudaGraphUpload": graph.cuGraphUpload,
    "cudaHostAlloc": memory_calls.cuMemAllocHost,
    "cudaHostGetDevicePointer": memory_calls.cuMemHostGetDevicePointer,
    "cudaHostRegister": memory_calls.cuMemHostRegister,
    # The emulator's cuMemFreeHost also serves as cuMemHostUnregister.
    "cudaHostUnregister": memory_calls.cuMemFreeHost,
    "cudaLaunchHostFunc": launch.cuLaunchHostFunc,
    "cudaMalloc": memory_calls.cuMemAlloc,
    "cudaMallocAsync": memory_calls.cuMemAllocAsync,
    "cudaMallocManaged": memory_calls.cuMemAllocManaged,
    "cudaMemGetInfo": memory_calls.cuMemGetInfo,
    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags": launch.cuOccupancyMaxActiveBlocksPerMultiprocessor,
    "cudaRuntimeGetVersion": device.cuDriverGetVersion,
    "cudaStreamBeginCapture": stream.cuStreamBeginCapture,
    "cudaStreamBeginCaptureToGraph": stream.cuStreamBeginCaptureToGraph,
    "cudaStreamCreateWithFlags": stream.cuStreamCreate,
    "cudaStreamCreateWithPriority": stream.cuStreamCreateWithPriority,
    "cudaStreamDestroy": stream.cuStreamDestroy,
    "cudaStreamEndCapture": stream.cuStreamEndCapture,
    "cudaStreamGetCaptureInfo": stream.capture_info,
    "cudaStreamGetDevice": stream.cuStreamGetDevice,
    "cudaStreamGetFlags": stream.cuStreamGetFlags,
    "cudaStreamGetId": stream.cuStreamGetId,
    "cudaStreamGetPriority": stream.cuStreamGetPriority,
    "cudaStreamIsCapturing": stream.cuStreamIsCapturing,
    "cudaStreamQuery": stream.cuStreamQuery,
    "cudaStreamSynchronize": stream.cuStreamSynchronize,
    "cudaStreamUpdateCaptureDependencies": stream.update_dependencies,
    "cudaStreamWaitEvent": stream.cuStreamWaitEvent,
    "cudaThreadExchangeStreamCaptureMode": stream.cuThreadExchangeStreamCaptureMode,
    "cudaUserObjectCreate": graph.cuUserObjectCreate,
    "cudaUserObjectRelease": graph.cuUserObjectRelease,
}


class _RuntimeThreadState(threading.local):
    last_error: int = Code.SUCCESS


_thread = _RuntimeThreadState()


def runtime_call(*names: str) -> Callable[[CallT], CallT]:
    """Register a runtime function, which makes the primary context current and keeps its error for cudaGetLastError."""
    return entry(*names, around=_call_and_record_error)


def enter_primary_context() -> None:
    contexts.machine.initialized = True
    if not contexts.thread.stack:
        # The current device is kept in C, since a thread that Python did not start loses its locals after each call.
        contexts.thread.stack.append(contexts.primary(contexts.machine.runtime.emulator_get_device()))


def _call_and_record_error(call: Callable[[], None]) -> None:
    enter_primary_context()
    try:
        call()
    except CallError as failure:
        if failure.code != Code.NOT_READY:
            _thread.last_error = failure.code
        raise


for _name, _function in _DRIVER_EQUIVALENTS.items():
    runtime_call(_name)(_function)


@entry()
def cudaPeekAtLastError() -> None:
    # A failed `require` makes its code the status that the call returns.
    require(not _thread.last_error, _thread.last_error)


@entry()
def cudaGetLastError() -> None:
    error, _thread.last_error = _thread.last_error, Code.SUCCESS
    require(not error, error)


@runtime_call()
def cudaSetDevice(ordinal: Int) -> None:
    if ordinal != contexts.thread.stack[-1].device:
        contexts.replace_current(1, contexts.primary(ordinal))


@runtime_call()
def cudaDeviceEnablePeerAccess(peer: Int, flags: Uint) -> None:
    device.cuCtxEnablePeerAccess(contexts.primary(peer), flags)


@runtime_call()
def cudaDeviceDisablePeerAccess(peer: Int) -> None:
    device.cuCtxDisablePeerAccess(contexts.primary(peer))


@runtime_call()
def cudaEventCreate(out: Out) -> None:
    stream.cuEventCreate(out, 0)


@runtime_call()
def cudaStreamCreate(out: Out) -> None:
    stream.cuStreamCreate(out, 0)


@runtime_call()
def cudaGetDeviceProperties(out: int, ordinal: Int) -> None:
    contexts.check_device(ordinal)
    ctypes.memmove(out, contexts.DEVICE_NAME.encode().ljust(_PROPERTIES_BYTES, b"\0"), _PROPERTIES_BYTES)
    Out(out + _TOTAL_MEMORY_OFFSET).set(memory.CAPACITY_BYTES)
    for limit in hardware.LIMITS.values():
        OutInt(out + limit.offset).set(limit.value)


@runtime_call()
def cudaGetDriverEntryPointByVersion(name: bytes, out: Out, version: Uint, flags: int, status: OutInt) -> None:
    # torch requires some functions that it then never calls.
    out.set(entry_points.resolve(name, version) or entry_points.resolve(b"emulatorNotSupported", 0) or 0)
    status.set(0)


def copy_of(dst: int, src: int, nbytes: int, kind: int) -> work.Memcpy:
    src_type, dst_type = COPY_KINDS[kind]
    return work.Memcpy.linear(dst, dst_type, src, src_type, nbytes)


@runtime_call()
def cudaMemcpy(dst: int, src: int, nbytes: int, kind: Int) -> None:
    if nbytes:
        memory_calls.run_now(copy_of(dst, src, nbytes, kind))


@runtime_call()
def cudaMemcpyAsync(dst: int, src: int, nbytes: int, kind: Int, on_stream: Stream) -> None:
    if nbytes:
        memory_calls.submit_copy(on_stream, copy_of(dst, src, nbytes, kind))


@runtime_call()
def cudaMemcpyPeer(dst: int, dst_device: Int, src: int, src_device: Int, nbytes: int) -> None:
    if nbytes:
        memory_calls.cuMemcpyPeer(dst, contexts.primary(dst_device), src, contexts.primary(src_device), nbytes)


@runtime_call()
def cudaMemcpyPeerAsync(dst: int, dst_device: Int, src: int, src_device: Int, nbytes: int, on_stream: Stream) -> None:
    if nbytes:
        memory_calls.cuMemcpyPeerAsync(
            dst, contexts.primary(dst_device), src, contexts.primary(src_device), nbytes, on_stream
        )


def _byte_memset(dst: int, value: int, nbytes: int) -> work.Memset:
    return work.Memset(abi.MemsetParams(dst=dst, value=value, element_size=1, width=nbytes, height=1))


@runtime_call()
def cudaMemset(dst: int, value: Uint, nbytes: int) -> None:
    if nbytes:
        memory_calls.run_now(_byte_memset(dst, value, nbytes))


@runtime_call()
def cudaMemsetAsync(dst: int, value: Uint, nbytes: int, on_stream: Stream) -> None:
    if nbytes:
        capture.submit(on_stream, _byte_memset(dst, value, nbytes))


@runtime_call()
def cudaPointerGetAttributes(out: int, address: int) -> None:
    allocation = memory.allocations.at(address)
    OutInt(out).fill([allocation.type, allocation.context.device] if allocation else [_UNREGISTERED_MEMORY, _NO_DEVICE])
    Out(out + 8).fill([address, address])


@runtime_call()
def cudaGraphConditionalHandleCreate(out: Out, owner: Graph, default: Uint, flags: Uint) -> None:
    node.cuGraphConditionalHandleCreate(out, owner, 0, default, flags)


@runtime_call()
def cudaGraphAddNode(out: Out, owner: Graph, dependencies: int, edge_data: int, count: int, params: int) -> None:
    # The runtime's parameters for these two node types have a different layout from the driver's.
    require(OutInt(params).get() not in (NodeType.KERNEL, NodeType.MEMCPY), Code.NOT_SUPPORTED)
    node.add_node(out, owner, dependencies, edge_data, count, params)
