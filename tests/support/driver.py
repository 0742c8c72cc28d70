"""Raw driver work that the toy library has no words for."""

import contextlib
import ctypes
import functools
import gc

import numpy as np
from cuda.bindings import driver as cuda

import cudagraph_inspector as cgi
from cudagraph_inspector.driver.api import entry_point
from cudagraph_inspector.examples import toy
from cudagraph_inspector.examples.toy import check

IS_13 = hasattr(cuda, "cuCtxGetDevice_v2")
WILD_ADDRESS = cuda.CUdeviceptr(0x7000_0000_0000)
RELAXED = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
# One kernel that takes a struct {int n; float* data; void* padding} and does nothing.
STRUCT_PTX = b""".version 7.0
.target sm_75
.address_size 64
.visible .entry takes_struct(.param .align 8 .b8 takes_struct_param_0[24]) { ret; }
\0"""


@functools.cache
def side_stream(index=0):
    return toy.new_stream()


def raw_capture(body, mode=RELAXED, blocking=False):
    stream = check(cuda.cuStreamCreate(0 if blocking else 1))
    check(cuda.cuStreamBeginCapture(stream, mode))
    body(stream)
    graph = check(cuda.cuStreamEndCapture(stream))
    check(cuda.cuStreamDestroy(stream))
    return graph


def _continue_after(stream, node):
    arguments = ([node], None, 1, 1) if IS_13 else ([node], 1, 1)
    check(cuda.cuStreamUpdateCaptureDependencies(stream, *arguments))


def add_child(stream, body):
    child = raw_capture(body)
    _, _, graph, frontier, *_ = check(cuda.cuStreamGetCaptureInfo(stream))
    _continue_after(stream, check(cuda.cuGraphAddChildGraphNode(graph, frontier or None, len(frontier), child)))
    check(cuda.cuGraphDestroy(child))


def add_if(stream, taken, *bodies):
    _, _, graph, frontier, *_ = check(cuda.cuStreamGetCaptureInfo(stream))
    context, params = check(cuda.cuCtxGetCurrent()), cuda.CUgraphNodeParams()
    params.type = cuda.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    params.conditional.handle = check(cuda.cuGraphConditionalHandleCreate(graph, context, int(taken), 1))
    params.conditional.type = cuda.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_IF
    params.conditional.size, params.conditional.ctx = len(bodies), context
    after = (frontier or None, None) if IS_13 else (frontier or None,)
    node = check(cuda.cuGraphAddNode(graph, *after, len(frontier), params))
    for index, body in enumerate(bodies):
        inner = side_stream(9)
        check(cuda.cuStreamBeginCaptureToGraph(inner, params.conditional.phGraph_out[index], None, None, 0, RELAXED))
        body(inner)
        check(cuda.cuStreamEndCapture(inner))
    _continue_after(stream, node)


def add_edge(graph, source, target):
    check(cuda.cuGraphAddDependencies(graph, [source], [target], *([None] if IS_13 else []), 1))


def fill_with(array, value, **attributes):
    """toy's fill, launched with `cooperative`, `cluster`, `device_updatable` or `programmatic`."""
    config, made = cuda.CUlaunchConfig(), []
    config.gridDimX, config.blockDimX = 4, 64
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
    config.hStream = cuda.CUstream(int(cgi.stream()))
    for key, setting in attributes.items():
        made.append(attribute := cuda.CUlaunchAttribute())
        ids = cuda.CUlaunchAttributeID
        if key == "cluster":
            attribute.id = ids.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z = setting, 1, 1
        elif key == "device_updatable":
            attribute.id = ids.CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE
            attribute.value.deviceUpdatableKernelNode.deviceUpdatable = setting
        elif key == "cooperative":
            attribute.id, attribute.value.cooperative = ids.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, setting
        else:
            attribute.id = ids.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            attribute.value.programmaticStreamSerializationAllowed = setting
    config.attrs, config.numAttrs = made, len(made)
    function = check(cuda.cuModuleGetFunction(toy._module(), b"fill"))
    arguments = ((array.address, value, array.size), (ctypes.c_void_p, ctypes.c_float, ctypes.c_int))
    check(cuda.cuLaunchKernelEx(config, function, arguments, 0))


@functools.cache
def _struct_function():
    return check(cuda.cuModuleGetFunction(check(cuda.cuModuleLoadData(STRUCT_PTX)), b"takes_struct"))


def launch_struct(data, padding=0):
    struct = np.array([7, data, padding], np.uint64)
    table = np.array([struct.ctypes.data], np.uint64)
    check(cuda.cuLaunchKernel(_struct_function(), 1, 1, 1, 1, 1, 1, 0, cgi.stream(), table.ctypes.data, 0))


@contextlib.contextmanager
def new_context():
    """Current inside the block, and left alive after it."""
    # Bindings 13 know only the form of CUDA 12.5.
    handle = ctypes.c_void_p()
    assert not entry_point("cuCtxCreate", 3020, 3)(ctypes.byref(handle), 0, 0)
    context = cuda.CUcontext(handle.value)
    try:
        yield context
    finally:
        check(cuda.cuCtxPopCurrent())


class Gate:
    """Makes a graph hang until `open` is called."""

    def __init__(self):
        # Freeing memory waits for the GPU, so no garbage may be left to be collected while it hangs.
        gc.collect()
        self.flag = check(cuda.cuMemHostAlloc(4, 2))
        ctypes.c_uint32.from_address(self.flag).value = 0

    def wait(self):
        gc.collect()
        check(cuda.cuStreamWaitValue32(cgi.stream(), self.flag, 1, 0))

    def open(self):
        ctypes.c_uint32.from_address(self.flag).value = 1


class Module:
    """toy's kernels in a module of their own, which is unloaded with this object."""

    def __init__(self):
        self.handle = check(cuda.cuModuleLoadData(toy.ptx()))

    def __del__(self):
        cuda.cuModuleUnload(self.handle)


class Pool:
    """A caching allocator, which the driver sees as one allocation."""

    def __init__(self):
        base = int(check(cuda.cuMemAlloc(1 << 16)))
        # Offsets, so that no attribute gives a block's address away.
        self.at = lambda offset, base=base: base + offset
        self.free_offsets = list(range(1 << 15, 0, -1024))

    def empty(self):
        return Block(self)


class Block(toy.Array):
    def __init__(self, pool):
        self.pool, self.offset = pool, pool.free_offsets.pop()
        self.size, self.nbytes, self.address = 256, 1024, pool.at(self.offset)

    def __del__(self):
        self.pool.free_offsets.append(self.offset)


def green_stream():
    """A stream of a new green context, with all of the device's multiprocessors."""
    resource = check(cuda.cuDeviceGetDevResource(0, cuda.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM))
    green = check(cuda.cuGreenCtxCreate(check(cuda.cuDevResourceGenerateDesc([resource], 1)), 0, 1))
    return check(cuda.cuGreenCtxStreamCreate(green, 1, 0))


def map_memory(chunks):
    """The start of a reservation of 8 GiB, whose first chunks of 2 MiB each have a mapping."""
    properties, access, size = cuda.CUmemAllocationProp(), cuda.CUmemAccessDesc(), 2 << 20
    properties.type = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = access.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    access.flags = cuda.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    start = int(check(cuda.cuMemAddressReserve(8 << 30, 0, 0, 0)))
    for index in range(chunks):
        check(cuda.cuMemMap(start + index * size, size, 0, check(cuda.cuMemCreate(size, properties, 0)), 0))
    check(cuda.cuMemSetAccess(start, chunks * size, [access], 1))
    return start


def handle_of(graph):
    """The driver's graph behind a live one."""
    return graph._record.handle
