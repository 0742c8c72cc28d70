"""Allocation, pointer queries, copies and memsets."""

import ctypes

from .. import abi, capture, contexts, memory, streams, work
from ..abi import Code, MemoryType
from ..contexts import Context
from ..entry_points import Int, Out, OutInt, Uint, entry
from ..handles import CallError, require
from ..streams import Stream
from .node import BATCHED_COPY_NODES

COPY_DIRECTIONS = {
    "": (MemoryType.UNIFIED, MemoryType.UNIFIED),
    "HtoD": (MemoryType.HOST, MemoryType.DEVICE),
    "DtoH": (MemoryType.DEVICE, MemoryType.HOST),
    "DtoD": (MemoryType.DEVICE, MemoryType.DEVICE),
}
_CONTEXT, _TYPE, _DEVICE_POINTER, _HOST_POINTER, _BUFFER_ID, _MANAGED, _ORDINAL = 1, 2, 3, 4, 7, 8, 9
_RANGE_START, _RANGE_SIZE = 11, 12


def _allocating_context() -> Context:
    context = contexts.current().home
    context.check_healthy()
    capture.forbid_unless_relaxed()
    return context


def _free(address: int, kind: MemoryType) -> None:
    context, allocation = _allocating_context(), memory.allocations.at(address)
    streams.wait(streams.pending([*context.all_streams, *(allocation.context.all_streams if allocation else ())]))
    memory.free(address, kind)


@entry()
def cuMemAlloc(out: Out, nbytes: int) -> None:
    out.set(memory.allocate(_allocating_context(), nbytes))


@entry()
def cuMemAllocManaged(out: Out, nbytes: int, flags: Uint) -> None:
    out.set(memory.allocate_on_host(_allocating_context(), nbytes, managed=True))


@entry("cuMemAllocHost", "cuMemHostAlloc")
def cuMemAllocHost(out: Out, nbytes: int) -> None:
    out.set(memory.allocate_on_host(_allocating_context(), nbytes))


@entry()
def cuMemHostRegister(address: int, nbytes: int, flags: Uint) -> None:
    memory.pin(_allocating_context(), memory.host_bytes(address, nbytes))


@entry()
def cuMemFree(address: int) -> None:
    if address:
        _free(address, MemoryType.DEVICE)


@entry("cuMemFreeHost", "cuMemHostUnregister")
def cuMemFreeHost(address: int) -> None:
    _free(address, MemoryType.HOST)


@entry()
def cuMemHostGetDevicePointer(out: Out, address: int, flags: Uint) -> None:
    require(memory.allocations.at(address))
    out.set(address)


@entry()
def cuMemAllocAsync(out: Out, nbytes: int, stream: Stream) -> None:
    if not nbytes:
        out.set(0)
    elif capture.capture_of(stream):
        out.set(address := memory.reserve(nbytes))
        capture.submit(stream, work.Allocate(address, nbytes))
    else:
        stream.context.check_healthy()
        out.set(memory.allocate(stream.context, nbytes))


@entry()
def cuMemFreeAsync(address: int, stream: Stream) -> None:
    if not address:
        return
    if capture.capture_of(stream):
        capture.submit(stream, work.Free(address))
    else:
        streams.wait(streams.pending([stream, *stream.implicit_peers()]))
        memory.free(address, _allocation_at(address).type)


@entry()
def cuMemGetInfo(free: Out, total: Out) -> None:
    contexts.current().check_healthy()
    free.set(memory.CAPACITY_BYTES - memory.bytes_in_use(contexts.current().device))
    total.set(memory.CAPACITY_BYTES)


def _allocation_at(address: int) -> memory.Allocation:
    if allocation := memory.allocations.at(address):
        return allocation
    raise CallError(Code.INVALID_VALUE)


@entry()
def cuMemGetAddressRange(start: Out, nbytes: Out, address: int) -> None:
    require(memory.allocations.at(address), Code.NOT_FOUND)
    start.set(_allocation_at(address).address)
    nbytes.set(_allocation_at(address).nbytes)


def _pointer_out(attribute: int, address: int) -> Out:
    return OutInt(address) if attribute in (_TYPE, _MANAGED, _ORDINAL) else Out(address)


@entry()
def cuPointerGetAttribute(out: int, attribute: Int, address: int) -> None:
    allocation = _allocation_at(address)
    on_host = allocation.type == MemoryType.HOST or allocation.managed
    whole, current = allocation.reservation or allocation, contexts.current_or_none()
    values = {
        _CONTEXT: allocation.context.handle,
        _TYPE: allocation.type,
        _BUFFER_ID: allocation.id,
        _MANAGED: allocation.managed,
        _ORDINAL: allocation.context.device,
        _RANGE_START: whole.address,
        _RANGE_SIZE: whole.nbytes,
    }
    if on_host:
        values[_HOST_POINTER] = address
    if on_host or (current and current.reaches(allocation.context)):
        values[_DEVICE_POINTER] = address
    require(attribute in values)
    _pointer_out(attribute, out).set(values[attribute])


@entry()
def cuPointerGetAttributes(count: Uint, attributes: int, outs: int, address: int) -> None:
    keys, targets = (ctypes.c_int * count).from_address(attributes), (ctypes.c_uint64 * count).from_address(outs)
    for attribute, out in zip(keys, targets, strict=True):
        try:
            cuPointerGetAttribute(out, attribute, address)
        except CallError:
            # cuPointerGetAttributes returns zeros where cuPointerGetAttribute fails.
            _pointer_out(attribute, out).set(0)


def run_now(job: work.Work) -> None:
    stream = Stream.from_handle(0)
    capture.forbid_implicit(stream)
    streams.wait([stream.enqueue(job)])
    stream.context.check_after_wait()


def submit_copy(stream: Stream, copy: work.Memcpy) -> None:
    ticket = capture.submit(stream, copy)
    # Outside a capture, the driver has finished with pageable memory by the time that the call returns.
    if ticket and copy.uses_pageable_memory:
        streams.wait([ticket])


def _register_copies(direction: str, src_type: MemoryType, dst_type: MemoryType) -> None:
    @entry(f"cuMemcpy{direction}")
    def synchronous(dst: int, src: int, nbytes: int) -> None:
        run_now(work.Memcpy.linear(dst, dst_type, src, src_type, nbytes))

    @entry(f"cuMemcpy{direction}Async")
    def asynchronous(dst: int, src: int, nbytes: int, stream: Stream) -> None:
        submit_copy(stream, work.Memcpy.linear(dst, dst_type, src, src_type, nbytes))


@entry()
def cuMemcpyPeer(dst: int, dst_context: Context, src: int, src_context: Context, nbytes: int) -> None:
    run_now(work.Memcpy.linear(dst, MemoryType.DEVICE, src, MemoryType.DEVICE, nbytes))


@entry()
def cuMemcpyPeerAsync(dst: int, dst_context: Context, src: int, src_context: Context, nbytes: int, on: Stream) -> None:
    submit_copy(on, work.Memcpy.linear(dst, MemoryType.DEVICE, src, MemoryType.DEVICE, nbytes))


@entry()
def cuMemcpy3DAsync(params: abi.MemcpyParams, stream: Stream) -> None:
    submit_copy(stream, work.Memcpy(params))


@entry()
def cuMemcpy2DAsync(params: abi.Memcpy2DParams, stream: Stream) -> None:
    sides = [
        abi.CopySide(x=side.x, y=side.y, type=side.type, host=side.host, device=side.device, pitch=side.pitch)
        for side in (params.src, params.dst)
    ]
    cuMemcpy3DAsync(abi.MemcpyParams(*sides, params.width, params.height, 1), stream)


def _register_memsets(size: int) -> None:
    @entry(f"cuMemsetD{8 * size}")
    def synchronous(dst: int, value: Uint, count: int) -> None:
        run_now(work.Memset(abi.MemsetParams(dst, 0, value, size, count, 1)))

    @entry(f"cuMemsetD2D{8 * size}Async")
    def rows(dst: int, pitch: int, value: Uint, width: int, height: int, stream: Stream) -> None:
        capture.submit(stream, work.Memset(abi.MemsetParams(dst, pitch, value, size, width, height)))

    @entry(f"cuMemsetD{8 * size}Async")
    def asynchronous(dst: int, value: Uint, count: int, stream: Stream) -> None:
        rows(dst, 0, value, count, 1, stream)


def _register_memory_operation(name: str, operation: int) -> None:
    @entry(name)
    def submit(stream: Stream, address: int, value: Uint, flags: Uint) -> None:
        capture.submit(stream, work.MemoryOperations.of(abi.MemoryOperation(operation, address, value, flags)))


for _direction, _types in COPY_DIRECTIONS.items():
    _register_copies(_direction, *_types)
for _size in (1, 2, 4):
    _register_memsets(_size)
_register_memory_operation("cuStreamWriteValue32", work.MemoryOperations.WRITE_32)
_register_memory_operation("cuStreamWaitValue32", work.MemoryOperations.WAIT_32)


@entry(since=13000)
def cuMemcpyBatchAsync(
    targets: int, sources: int, sizes: int, count: int, attributes: int, firsts: int, kinds: int, stream: Stream
) -> None:
    if contexts.machine.driver_version < BATCHED_COPY_NODES:
        capture.forbid([stream.capture])
    batch = work.MemcpyBatch.from_caller(count, targets, sources, sizes)
    if (ticket := capture.submit(stream, batch)) and any(copy.uses_pageable_memory for copy in batch.copies):
        streams.wait([ticket])
