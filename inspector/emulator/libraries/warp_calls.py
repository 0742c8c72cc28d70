"""Stand-ins for the functions of Warp's native library that use CUDA.

That library has a CUDA runtime of its own and no symbols, so it is replaced where Warp's Python calls it.
"""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

from .. import abi, capture, contexts, hardware, memory, streams, work
from ..abi import Code, MemoryType
from ..calls import device, pools, stream
from ..calls.memory import submit_copy
from ..contexts import Context
from ..entry_points import Out, OutFloat, uninterrupted
from ..graphs import Edge, Graph, Node, with_ancestors
from ..handles import CallError
from ..streams import Event, Stream

CURRENT_STREAM = 2**64 - 1
# The stand-ins are keyed by the name of Warp's function.
functions: dict[str, Callable[..., Any]] = {}
# This maps each stream that Warp is capturing to its capture mode.
captures: dict[int, int] = {}
last_error = [""]

_HOST, _DEVICE, _UNIFIED = MemoryType.HOST, MemoryType.DEVICE, MemoryType.UNIFIED
_UNKNOWN_MEMORY, _PINNED_MEMORY, _DEVICE_MEMORY, _MANAGED_MEMORY = 0, 2, 3, 5
_current_streams: dict[Context, int] = {}
# These releases wait for the captures to end. Each has its context, or 0 if that is unknown.
_deferred: list[tuple[int, Callable[[], object]]] = []
# This maps each address that a graph allocates to the graph and the node. Addresses in `_dropped` have lost their
# array.
_graph_allocations: dict[int, tuple[Graph, Node]] = {}
_dropped: set[int] = set()


def word(argument: Any) -> int:
    """Return a ctypes argument as the integer that C would receive."""
    if argument is None or isinstance(argument, int):
        return argument or 0
    if isinstance(argument, ctypes._SimpleCData):
        return argument.value or 0
    return ctypes.cast(argument, ctypes.c_void_p).value or 0


def offer(name: str, function: Callable[..., Any], failed: object = False, read: Callable[[Any], Any] = word) -> None:
    """Register a stand-in.

    After an error it prints as Warp does and returns `failed`. A result of None becomes True.
    """

    def call(*arguments: Any) -> Any:
        results: list[Any] = []
        if code := uninterrupted(lambda: results.append(function(*map(read, arguments)))):
            last_error[0] = f"Warp CUDA error {code}: {Code(code).name.lower().replace('_', ' ')} (in function {name})"
            print(last_error[0], file=sys.stderr)
        if not results:
            return failed
        return True if results[0] is None else results[0]

    functions[name] = call


def native(failed: object = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        offer(function.__name__, function, failed)
        return function

    return register


def enter(context: int) -> Context:
    """Make a call's context current and leave it current, as Warp does."""
    if context:
        device.cuCtxSetCurrent(context)
    return contexts.current()


def stream_of(context: int, handle: int = CURRENT_STREAM) -> Stream:
    current = enter(context)
    return Stream.from_handle(_current_streams.get(current, 0) if handle == CURRENT_STREAM else handle)


def release(action: Callable[[], object], context: int = 0) -> None:
    """Run a release now, or after the captures have ended, since Warp frees nothing while it is capturing."""
    _deferred.append((context, action))
    run_deferred()


def run_deferred() -> None:
    while _deferred and not captures:
        _deferred.pop(0)[1]()


def _initialize(version: bytes) -> int:
    contexts.machine.initialized = True
    return 0


def _constant(value: object) -> Callable[..., Any]:
    return lambda *arguments: value


_CONSTANTS = {
    "driver_is_initialized": True,
    "device_get_name": contexts.DEVICE_NAME.encode(),
    "device_get_arch": 10 * hardware.LIMITS["major"].value,
    "device_get_sm_count": hardware.MULTIPROCESSORS,
    "device_get_max_shared_memory": hardware.LIMITS["sharedMemPerBlockOptin"].value,
    "get_max_cluster_dim": 1,
    **dict.fromkeys(("device_is_uva", "device_is_mempool_supported", "device_get_managed_memory_supported"), 1),
    **dict.fromkeys(("device_set_mempool_release_threshold", "profiler_start", "profiler_stop"), 1),
    **dict.fromkeys(("stream_register", "stream_unregister", "device_get_mempool_release_threshold"), 0),
    **dict.fromkeys(("device_get_uuid", "device_get_pci_domain_id", "device_get_pci_device_id"), 0),
    **dict.fromkeys(("device_get_pageable_memory_access", "device_get_direct_managed_mem_access_from_host"), 0),
    **dict.fromkeys(("device_get_host_native_atomic_supported", "device_get_concurrent_managed_access_supported"), 0),
    **dict.fromkeys(("device_is_ipc_supported", "is_peer_access_supported", "is_peer_access_enabled"), 0),
    **dict.fromkeys(("is_mempool_access_enabled", "timing_begin", "timing_get_result_count", "timing_end"), 0),
}
functions.update({f"wp_cuda_{name}": _constant(value) for name, value in _CONSTANTS.items()})
functions.update(
    wp_init=_initialize,
    wp_cuda_driver_version=lambda: contexts.machine.driver_version,
    wp_cuda_device_get_count=lambda: contexts.machine.device_count,
    wp_cuda_device_get_pci_bus_id=lambda ordinal: ordinal,
    wp_cuda_device_get_mempool_used_mem_current=memory.bytes_in_use,
    wp_cuda_device_get_graph_mem_current=lambda ordinal: memory.graph_usage[ordinal].reserved,
    wp_cuda_context_get_current=lambda: contexts.thread.stack[-1].handle if contexts.thread.stack else None,
)
offer("wp_cuda_device_graph_mem_trim", pools.cuDeviceGraphMemTrim)
offer("wp_cuda_context_set_current", device.cuCtxSetCurrent)
offer("wp_cuda_context_push_current", lambda handle: device.cuCtxPushCurrent(Context.from_handle(handle)))
offer("wp_cuda_context_pop_current", lambda: device.cuCtxPopCurrent(Out(0)))
offer("wp_cuda_device_get_primary_context", lambda ordinal: contexts.primary(ordinal).handle, None)
offer("wp_cuda_context_get_device_ordinal", lambda handle: Context.from_handle(handle).device, -1)
offer("wp_cuda_context_is_primary", lambda handle: Context.from_handle(handle) in contexts.machine.primary.values())
offer("wp_cuda_stream_destroy", lambda context, handle: stream.cuStreamDestroy(Stream.from_handle(handle)))
offer("wp_cuda_stream_synchronize", lambda handle: stream.cuStreamSynchronize(Stream.from_handle(handle)))
offer("wp_cuda_stream_is_capturing", lambda handle: bool(handle and Stream.from_handle(handle).capture))
offer("wp_cuda_stream_is_blocking", lambda handle: not (handle and Stream.from_handle(handle).flags & 1))
offer("wp_cuda_stream_get_priority", lambda handle: Stream.from_handle(handle).priority)
offer("wp_cuda_stream_get_capture_id", lambda handle: getattr(Stream.from_handle(handle).capture, "id", 0))
offer("wp_cuda_event_create", lambda context, flags: Event(Context.from_handle(context), flags).give_to_caller(), None)
offer("wp_cuda_event_destroy", lambda handle: Event.from_handle(handle).destroy())
offer("wp_cuda_event_synchronize", lambda handle: stream.cuEventSynchronize(Event.from_handle(handle)))


def _status(query: Callable[[Any], None], kind: Any, handle: int) -> int:
    try:
        query(kind.from_handle(handle))
    except CallError as failure:
        return failure.code
    return Code.SUCCESS


offer("wp_cuda_stream_query", functools.partial(_status, stream.cuStreamQuery, Stream))
offer("wp_cuda_event_query", functools.partial(_status, stream.cuEventQuery, Event))


@native(failed=None)
def wp_cuda_context_create(ordinal: int) -> int:
    device.cuCtxCreate(Out(0), 0, ordinal)
    return contexts.current().handle


@native()
def wp_cuda_context_destroy(handle: int) -> None:
    """Destroy a context, after running its deferred releases."""
    _current_streams.pop(context := Context.from_handle(handle), None)
    for owner, action in [entry for entry in _deferred if entry[0] == handle]:
        _deferred.remove((owner, action))
        action()
    device.cuCtxDestroy(context)


@native(failed=None)
def wp_cuda_stream_create(context: int, priority: int) -> int:
    return Stream(Context.from_handle(context), 0, priority).give_to_caller()


@native()
def wp_cuda_context_set_stream(context: int, handle: int, waits: int) -> None:
    home = Context.from_handle(context)
    old, _current_streams[home] = _current_streams.get(home), handle
    if waits and old:
        capture.record_event(event := Event(home, 0), Stream.from_handle(old))
        capture.wait_event(stream_of(context), event)


@native()
def wp_cuda_context_synchronize(context: int) -> None:
    enter(context)
    device.cuCtxSynchronize()


@native(failed=Code.UNKNOWN)
def wp_cuda_context_check(context: int) -> int:
    home = enter(context)
    if not capture.active:
        streams.wait(streams.pending(home.all_streams))
    return home.fault or Code.SUCCESS


@native()
def wp_cuda_event_record(event: int, handle: int, is_external: int) -> None:
    on = Stream.from_handle(handle)
    stream.cuEventRecordWithFlags(Event.from_handle(event), on, bool(is_external and on.capture))


@native()
def wp_cuda_stream_wait_event(handle: int, event: int, is_external: int) -> None:
    on = Stream.from_handle(handle)
    stream.cuStreamWaitEvent(on, Event.from_handle(event), bool(is_external and on.capture))


@native()
def wp_cuda_stream_wait_stream(handle: int, other: int, event: int, is_external: int) -> None:
    wp_cuda_event_record(event, other, is_external)
    wp_cuda_stream_wait_event(handle, event, is_external)


@native(failed=0.0)
def wp_cuda_event_elapsed_time(start: int, end: int) -> float:
    elapsed = ctypes.c_float()
    stream.cuEventElapsedTime(OutFloat(ctypes.addressof(elapsed)), Event.from_handle(start), Event.from_handle(end))
    return elapsed.value


@native(failed=-1)
def wp_cuda_thread_exchange_capture_mode(mode: int) -> int:
    return contexts.exchange_capture_mode(mode)


@native()
def wp_cuda_device_get_memory_info(ordinal: int, free: int, total: int) -> None:
    Out(free).set(memory.CAPACITY_BYTES - memory.bytes_in_use(ordinal))
    Out(total).set(memory.CAPACITY_BYTES)


@native(failed=_UNKNOWN_MEMORY)
def wp_cuda_pointer_get_memory_kind(context: int, address: int) -> int:
    if (allocation := memory.allocations.at(address)) is None:
        return _UNKNOWN_MEMORY
    if allocation.managed:
        return _MANAGED_MEMORY
    return _PINNED_MEMORY if allocation.type == _HOST else _DEVICE_MEMORY


@native(failed=None)
def wp_alloc_pinned(nbytes: int, *tag: int) -> int:
    capture.forbid_unless_relaxed()
    return memory.allocate_on_host(contexts.current_or_none() or contexts.primary(0), nbytes)


@native(failed=None)
def wp_alloc_device_managed(context: int, nbytes: int, *tag: int) -> int:
    capture.forbid_unless_relaxed()
    return memory.allocate_on_host(enter(context), nbytes, managed=True)


@native(failed=None)
def wp_alloc_device_default(context: int, nbytes: int, *tag: int) -> int:
    capture.forbid_unless_relaxed()
    return memory.allocate(enter(context), nbytes)


@native(failed=None)
def wp_alloc_device_async(context: int, nbytes: int, handle: int, *tag: int) -> int:
    on = stream_of(context, handle)
    if (current := capture.capture_of(on)) is None:
        return memory.allocate(on.context, nbytes)
    capture.submit(on, work.Allocate(address := memory.reserve(nbytes), nbytes))
    _graph_allocations[address] = current.graph, on.frontier[0]
    return address


def _free_now(address: int) -> None:
    if allocation := memory.allocations.spans.get(address):
        streams.wait(streams.pending(allocation.context.all_streams))
        memory.free(address, allocation.type)


def _free(address: int, context: int = 0) -> None:
    release(functools.partial(_free_now, address), context)


offer("wp_free_pinned", _free)
offer("wp_free_device_default", lambda context, address: _free(address, context))


@native()
def wp_free_device_async(context: int, address: int, node_out: int = 0) -> None:
    if address not in _graph_allocations:
        return _free(address, context)
    graph, allocation = _graph_allocations[address]
    # A conditional ends the capture of its graph, and another capture goes on with that graph after the body.
    made_in = next((current for current in capture.active if current.graph is graph), None)
    if made_in is None or made_in.invalidated:
        return _dropped.add(address)
    # The free depends on every successor of the allocation, on whichever stream.
    del _graph_allocations[address]
    last = [leaf for leaf in made_in.graph.leaves() if allocation in with_ancestors([leaf])]
    free = made_in.graph.add(work.Free(address), [(leaf, Edge()) for leaf in last])
    Out(node_out).set(free.handle)
    for joined in made_in.streams:
        if not set(last).isdisjoint(joined.frontier):
            made_in.set_frontier(joined, [free, *(node for node in joined.frontier if node not in last)])
    return None


def destroy_graph(handle: int) -> None:
    """Destroy a graph and free what it allocated, except memory that an array still owns."""
    graph = Graph.from_handle(handle)
    for address in [address for address, (owner, _) in _graph_allocations.items() if owner is graph]:
        del _graph_allocations[address]
        if address in _dropped:
            _dropped.remove(address)
            _free_now(address)
    graph.destroy()


def _copy(target: MemoryType, source: MemoryType, context: int, to: int, start: int, nbytes: int, handle: int) -> None:
    submit_copy(stream_of(context, handle), work.Memcpy.linear(to, target, start, source, nbytes))


offer("wp_memcpy_h2d", functools.partial(_copy, _DEVICE, _HOST))
offer("wp_memcpy_d2h", functools.partial(_copy, _HOST, _DEVICE))
offer("wp_memcpy_d2d", functools.partial(_copy, _DEVICE, _DEVICE))
offer("wp_memcpy_p2p", lambda context, to, other, *rest: _copy(_UNIFIED, _UNIFIED, context, to, *rest))


@native()
def wp_memset_device(context: int, address: int, value: int, nbytes: int, handle: int) -> None:
    if nbytes:
        capture.submit(stream_of(context, handle), work.Memset(abi.MemsetParams(address, 0, value, 1, nbytes, 1)))
