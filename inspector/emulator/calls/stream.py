"""Streams, events and capture."""

import ctypes

from .. import abi, capture, contexts, streams, work
from ..abi import CaptureMode, Code
from ..entry_points import Int, Out, OutFloat, OutInt, Uint, entry
from ..graphs import Graph
from ..handles import CallError, require
from ..streams import Event, Stream
from .graph import nodes_at

_EXTERNAL = 1
_CAPTURE_NONE, _CAPTURE_ACTIVE, _CAPTURE_INVALIDATED = 0, 1, 2
# These arrays, which cuStreamGetCaptureInfo last returned for each stream, must outlive the call.
_frontier_arrays: dict[int, tuple[object, object]] = {}


@entry()
def cuStreamCreateWithPriority(out: Out, flags: Uint, priority: Int) -> None:
    contexts.current().check_healthy()
    out.set(Stream(contexts.current(), flags, priority).give_to_caller())


@entry()
def cuStreamCreate(out: Out, flags: Uint) -> None:
    cuStreamCreateWithPriority(out, flags, 0)


@entry()
def cuGreenCtxStreamCreate(out: Out, green: contexts.Context, flags: Uint, priority: Int) -> None:
    out.set(Stream(green, flags, priority).give_to_caller())


def _forbid_query(stream: Stream) -> None:
    """Fail a query that breaks a capture. A capturing stream may be asked only for its context, flags and priority."""
    capture.forbid([stream.capture])
    capture.forbid_implicit(stream)


@entry()
def cuStreamGetDevice(stream: Stream, out: OutInt) -> None:
    _forbid_query(stream)
    out.set(stream.context.device)


@entry()
def cuStreamGetId(stream: Stream, out: Out) -> None:
    _forbid_query(stream)
    out.set(stream.handle)


@entry()
def cuStreamGetGreenCtx(stream: Stream, out: Out) -> None:
    _forbid_query(stream)
    out.set(0 if stream.context.home is stream.context else stream.context.handle)


@entry()
def cuStreamDestroy(stream: Stream) -> None:
    require(not stream.is_default, Code.INVALID_HANDLE)
    _frontier_arrays.pop(stream.handle, None)
    stream.destroy()


@entry()
def cuStreamGetFlags(stream: Stream, out: OutInt) -> None:
    out.set(stream.flags)


@entry()
def cuStreamGetPriority(stream: Stream, out: OutInt) -> None:
    out.set(stream.priority)


@entry()
def cuStreamGetCtx(stream: Stream, out: Out) -> None:
    out.set(stream.context.handle)


def _outstanding(stream: Stream) -> list[streams.Ticket]:
    _forbid_query(stream)
    capture.forbid_unless_relaxed()
    return streams.pending([stream, *stream.implicit_peers()] if stream.is_default else [stream])


@entry()
def cuStreamSynchronize(stream: Stream) -> None:
    streams.wait(_outstanding(stream))
    stream.context.check_after_wait()


@entry()
def cuStreamQuery(stream: Stream) -> None:
    done = streams.all_done(_outstanding(stream))
    stream.context.check_healthy()
    require(done, Code.NOT_READY)


@entry()
def cuStreamWaitEvent(stream: Stream, event: Event, flags: Uint) -> None:
    if flags & _EXTERNAL:
        require(stream.capture, Code.ILLEGAL_STATE)
        capture.submit(stream, work.EventWait(event.handle))
    else:
        capture.wait_event(stream, event)


@entry()
def cuEventCreate(out: Out, flags: Uint) -> None:
    contexts.current().check_healthy()
    out.set(Event(contexts.current(), flags).give_to_caller())


@entry()
def cuEventDestroy(event: Event) -> None:
    event.destroy()


@entry()
def cuEventRecord(event: Event, stream: Stream) -> None:
    capture.record_event(event, stream)


@entry()
def cuEventRecordWithFlags(event: Event, stream: Stream, flags: Uint) -> None:
    if flags & _EXTERNAL:
        require(stream.capture, Code.ILLEGAL_STATE)
        capture.submit(stream, work.EventRecord(event.handle))
    else:
        capture.record_event(event, stream)


@entry()
def cuEventSynchronize(event: Event) -> None:
    capture.forbid([event.capture], Code.CAPTURED_EVENT)
    capture.forbid_unless_relaxed()
    streams.wait(event.tickets)
    event.context.check_after_wait()


@entry()
def cuEventQuery(event: Event) -> None:
    capture.forbid([event.capture], Code.CAPTURED_EVENT)
    capture.forbid_unless_relaxed()
    done = streams.all_done(event.tickets)
    event.context.check_healthy()
    require(done, Code.NOT_READY)


@entry()
def cuEventElapsedTime(out: OutFloat, start: Event, end: Event) -> None:
    times = []
    for event in (start, end):
        require(event.timed and event.tickets, Code.INVALID_HANDLE)
        capture.forbid([event.capture], Code.CAPTURED_EVENT)
        event.context.check_healthy()
        require(streams.all_done(event.tickets), Code.NOT_READY)
        times.append(event.tickets[0].finished_at or 0.0)
    out.set((times[1] - times[0]) * 1000)


@entry()
def cuStreamBeginCapture(stream: Stream, mode: Int) -> None:
    capture.Capture(stream, CaptureMode(mode), None, [])


@entry()
def cuStreamBeginCaptureToGraph(stream: Stream, graph: Graph, after: int, data: int, count: int, mode: Int) -> None:
    capture.Capture(stream, CaptureMode(mode), graph, nodes_at(after, count))


@entry()
def cuStreamEndCapture(stream: Stream, out: Out) -> None:
    out.set(0)
    ending = stream.capture
    if ending is None:
        raise CallError(Code.ILLEGAL_STATE)
    if ending.origin is not stream:
        capture.forbid([ending], Code.STREAM_CAPTURE_UNMATCHED)
    graph = ending.end()
    out.set(graph.give_to_caller() if ending.owns_graph else graph.handle)


@entry()
def cuStreamIsCapturing(stream: Stream, status: OutInt) -> None:
    if stream.is_default:
        require(not any(peer.capture for peer in stream.implicit_peers()), Code.STREAM_CAPTURE_IMPLICIT)
    if stream.capture is None:
        status.set(_CAPTURE_NONE)
    else:
        status.set(_CAPTURE_INVALIDATED if stream.capture.invalidated else _CAPTURE_ACTIVE)


@entry("cuStreamGetCaptureInfo", since=12030)
def capture_info(stream: Stream, status: OutInt, id_: Out, graph: Out, nodes: Out, data: Out, count: Out) -> None:
    cuStreamIsCapturing(stream, status)
    if stream.capture is None or stream.capture.invalidated:
        return
    size = len(stream.frontier)
    handles, edges = (ctypes.c_uint64 * size)(*(node.handle for node in stream.frontier)), (abi.EdgeData * size)()
    _frontier_arrays[stream.handle] = (handles, edges)
    id_.set(stream.capture.id)
    graph.set(stream.capture.graph.handle)
    nodes.set(ctypes.addressof(handles))
    data.set(ctypes.addressof(edges))
    count.set(size)


@entry(since=11030)
def cuStreamGetCaptureInfo(stream: Stream, status: OutInt, id_: Out, graph: Out, nodes: Out, count: Out) -> None:
    capture_info(stream, status, id_, graph, nodes, Out(0), count)


@entry()
def cuStreamUpdateCaptureDependencies(stream: Stream, nodes: int, count: int, replace: Uint) -> None:
    if (current := capture.capture_of(stream)) is None:
        raise CallError(Code.ILLEGAL_STATE)
    current.set_frontier(stream, [*([] if replace else stream.frontier), *nodes_at(nodes, count)])


@entry("cuStreamUpdateCaptureDependencies", since=12030)
def update_dependencies(stream: Stream, nodes: int, data: int, count: int, replace: Uint) -> None:
    cuStreamUpdateCaptureDependencies(stream, nodes, count, replace)


@entry()
def cuThreadExchangeStreamCaptureMode(mode: OutInt) -> None:
    mode.set(contexts.exchange_capture_mode(mode.get()))
