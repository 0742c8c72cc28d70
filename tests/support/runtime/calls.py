"""The runtime API, on top of the emulator's driver functions. Most of its error codes are the driver's."""

import ctypes
import functools
import threading

from cuda.bindings import runtime

from cudagraph_inspector.emulator import contexts, entry_points, memory
from cudagraph_inspector.emulator.abi import Code
from cudagraph_inspector.emulator.calls import device
from cudagraph_inspector.emulator.entry_points import Int, Out, OutInt, Uint, entry
from cudagraph_inspector.emulator.handles import Failure, require
from cudagraph_inspector.emulator.streams import Stream

# An H100's limits, from which the libraries choose kernels and launch sizes: cudaDeviceProp's name, and the number.
_LIMITS = {
    "maxThreadsPerBlock": (1, 1024),
    "sharedMemPerBlock": (8, 49152),
    "warpSize": (10, 32),
    "regsPerBlock": (12, 65536),
    "multiProcessorCount": (16, 132),
    "l2CacheSize": (38, 50 << 20),
    "maxThreadsPerMultiProcessor": (39, 2048),
    "major": (75, 9),
    "sharedMemPerMultiprocessor": (81, 233472),
    "regsPerMultiprocessor": (82, 65536),
    "sharedMemPerBlockOptin": (97, 232448),
    "maxBlocksPerMultiProcessor": (106, 32),
}
_BLOCK, _GRID, _PROPERTIES_BYTES = [1024, 1024, 64], [2**31 - 1, 65535, 65535], 1008
# Those that take the same arguments as a driver function, and how many.
_SAME = {
    "cudaDeviceGetAttribute": ("cuDeviceGetAttribute", 3),
    "cudaDeviceGetStreamPriorityRange": ("cuCtxGetStreamPriorityRange", 2),
    "cudaEventCreateWithFlags": ("cuEventCreate", 2),
    "cudaEventDestroy": ("cuEventDestroy", 1),
    "cudaEventElapsedTime": ("cuEventElapsedTime", 3),
    "cudaEventQuery": ("cuEventQuery", 1),
    "cudaEventRecord": ("cuEventRecord", 2),
    "cudaEventRecordWithFlags": ("cuEventRecordWithFlags", 3),
    "cudaEventSynchronize": ("cuEventSynchronize", 1),
    "cudaFree": ("cuMemFree", 1),
    "cudaFreeAsync": ("cuMemFreeAsync", 2),
    "cudaFreeHost": ("cuMemFreeHost", 1),
    "cudaGetDeviceCount": ("cuDeviceGetCount", 1),
    "cudaGraphDestroy": ("cuGraphDestroy", 1),
    "cudaGraphExecDestroy": ("cuGraphExecDestroy", 1),
    "cudaGraphGetNodes": ("cuGraphGetNodes", 3),
    "cudaGraphInstantiate": ("cuGraphInstantiateWithFlags", 3),
    "cudaGraphInstantiateWithFlags": ("cuGraphInstantiateWithFlags", 3),
    "cudaGraphLaunch": ("cuGraphLaunch", 2),
    "cudaHostAlloc": ("cuMemHostAlloc", 2),
    "cudaMalloc": ("cuMemAlloc", 2),
    "cudaMallocAsync": ("cuMemAllocAsync", 3),
    "cudaMemGetInfo": ("cuMemGetInfo", 2),
    "cudaMemcpy": ("cuMemcpy", 3),
    "cudaMemset": ("cuMemsetD8", 3),
    "cudaMemsetAsync": ("cuMemsetD8Async", 4),
    "cudaStreamBeginCapture": ("cuStreamBeginCapture", 2),
    "cudaStreamCreateWithFlags": ("cuStreamCreate", 2),
    "cudaStreamCreateWithPriority": ("cuStreamCreateWithPriority", 3),
    "cudaStreamDestroy": ("cuStreamDestroy", 1),
    "cudaStreamEndCapture": ("cuStreamEndCapture", 2),
    "cudaStreamGetFlags": ("cuStreamGetFlags", 2),
    "cudaStreamIsCapturing": ("cuStreamIsCapturing", 2),
    "cudaStreamQuery": ("cuStreamQuery", 1),
    "cudaStreamSynchronize": ("cuStreamSynchronize", 1),
    "cudaStreamWaitEvent": ("cuStreamWaitEvent", 3),
    "cudaThreadExchangeStreamCaptureMode": ("cuThreadExchangeStreamCaptureMode", 1),
}
_thread = threading.local()


def initialize():
    device.cuInit(0)
    device._DEVICE_ATTRIBUTES.update([*_LIMITS.values(), *enumerate(_BLOCK + _GRID, 2)])


def runtime_call(*names):
    """As `entry`, but the call makes the primary context current, and its error stays until it is asked for."""

    def register(function):
        @functools.wraps(function)
        def call(*arguments):
            if not contexts.thread.stack:
                device.cuDevicePrimaryCtxRetain(Out(0), 0)
                contexts.thread.stack.append(contexts.machine.primary[0])
            try:
                function(*arguments)
            except Failure as failure:
                if failure.code != Code.NOT_READY:
                    _thread.error = failure.code
                raise

        entry(*names)(call)
        return function

    return register


def _driver(name, *arguments, version=12000):
    function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * len(arguments))
    code = function(entry_points.resolve(name.encode(), version))(*arguments)
    require(not code, Code(code))


def _forward(name, driver_name, count):
    @runtime_call(name)
    def forward(a: int, b: int, c: int, d: int):
        _driver(driver_name, *(a, b, c, d)[:count])


for _name, _target in _SAME.items():
    _forward(_name, *_target)


@entry()
def cudaPeekAtLastError():
    require(not getattr(_thread, "error", None), getattr(_thread, "error", None))


@entry()
def cudaGetLastError():
    error, _thread.error = getattr(_thread, "error", None), None
    require(not error, error)


@runtime_call("cudaDriverGetVersion", "cudaRuntimeGetVersion")
def _version(out: OutInt):
    out.set(device.DRIVER_VERSION)


@runtime_call()
def cudaSetDevice(ordinal: Int):
    contexts.check_device(ordinal)


@runtime_call()
def cudaDeviceSynchronize():
    device.cuCtxSynchronize()


@runtime_call()
def cudaGetDeviceProperties(out: int, ordinal: Int):
    properties = runtime.cudaDeviceProp()
    for name, (_, value) in _LIMITS.items():
        setattr(properties, name, value)
    properties.name, properties.totalGlobalMem = contexts.DEVICE_NAME.encode().ljust(256, b"\0"), memory.CAPACITY_BYTES
    properties.maxThreadsDim, properties.maxGridSize = _BLOCK, _GRID
    ctypes.memmove(out, properties.getPtr(), _PROPERTIES_BYTES)


@runtime_call()
def cudaGetDriverEntryPointByVersion(name: bytes, out: Out, version: Uint, flags: int, status: OutInt):
    # torch insists on finding functions that it then never calls.
    out.set(entry_points.resolve(name, version) or entry_points.resolve(b"cuNotSupported", 0))
    status.set(0)


@entry("cuNotSupported", "cuGetExportTable")
def _not_supported():
    raise Failure(Code.NOT_SUPPORTED)


@runtime_call()
def cudaMemcpyAsync(dst: int, src: int, nbytes: int, direction: Int, stream: int):
    if nbytes:
        _driver("cuMemcpyAsync", dst, src, nbytes, stream)


@runtime_call()
def cudaPointerGetAttributes(out: int, address: int):
    allocation = memory.allocations.at(address)
    OutInt(out).fill([allocation.type, 0] if allocation else [0, -2])
    Out(out + 8).fill([address, address])


@runtime_call()
def cudaStreamGetCaptureInfo(stream: int, status: int, id_: int, graph: int, nodes: int, data: int, count: int):
    _driver("cuStreamGetCaptureInfo", stream, status, id_, graph, nodes, data, count, version=device.DRIVER_VERSION)


@runtime_call()
def cudaStreamGetDevice(stream: Stream, out: OutInt):
    out.set(stream.context.device)
