"""Stream capture: fork, join, and the calls that invalidate it."""

import itertools
import struct
import threading
from collections.abc import Iterable
from typing import NoReturn

from . import contexts
from .abi import Attribute, CaptureMode, Code
from .contexts import Context
from .graphs import PROGRAMMATIC, Edge, Graph, Node, with_ancestors
from .handles import CallError, require
from .streams import Event, Stream, Ticket
from .work import Kernel, Work

active: list["Capture"] = []


class Capture:
    """One stream capture in progress, with the streams that have joined it."""

    _ids = itertools.count(1)

    def __init__(self, origin: Stream, mode: CaptureMode, graph: Graph | None, frontier: list[Node]) -> None:
        require(not origin.is_default, Code.STREAM_CAPTURE_UNSUPPORTED)
        require(origin.capture is None, Code.ILLEGAL_STATE)
        origin.context.check_healthy()
        self.id = next(self._ids)
        self.origin = origin
        self.mode = mode
        self.thread = threading.get_ident()
        self.owns_graph = graph is None
        self.graph = graph or Graph(origin.context)
        # The tails are the captured nodes that no captured node follows. Nodes that are added by hand never count.
        self.tails: set[Node] = set()
        self.streams = [origin]
        self.invalidated = False
        origin.capture, origin.frontier = self, frontier
        active.append(self)

    def add(self, stream: Stream, work: Work) -> None:
        overlaps = isinstance(work, Kernel) and work.attribute(Attribute.PROGRAMMATIC_STREAM_SERIALIZATION)
        edges = [
            (source, PROGRAMMATIC if overlaps and isinstance(source.work, Kernel) else Edge())
            for source in stream.frontier
        ]
        if stream.context.device != self.origin.context.device:
            work.context = stream.context
        node = self.graph.add(work, edges)
        self.tails.difference_update(stream.frontier)
        self.tails.add(node)
        stream.frontier = [node]

    def set_frontier(self, stream: Stream, nodes: list[Node]) -> None:
        """Replace a stream's capture dependencies. A node that is then in no stream's frontier need not be joined."""
        before, stream.frontier = stream.frontier, list(dict.fromkeys(nodes))
        self.tails -= set(before).difference(*(joined.frontier for joined in self.streams))

    def end(self) -> Graph:
        active.remove(self)
        loose_ends = self.tails - with_ancestors(self.origin.frontier)
        for stream in self.streams:
            stream.capture, stream.frontier = None, []
        if self.mode != CaptureMode.RELAXED and self.thread != threading.get_ident():
            self._discard(Code.STREAM_CAPTURE_WRONG_THREAD)
        if self.invalidated:
            self._discard(Code.STREAM_CAPTURE_INVALIDATED)
        if loose_ends:
            self._discard(Code.STREAM_CAPTURE_UNJOINED)
        return self.graph

    def _discard(self, code: Code) -> NoReturn:
        if self.owns_graph:
            self.graph.destroy()
        raise CallError(code)


def forbid(captures: Iterable[Capture | None], code: int = Code.STREAM_CAPTURE_UNSUPPORTED) -> None:
    """Invalidate those of the captures that are active, and fail the call if there were any."""
    broken = [capture for capture in captures if capture in active and capture is not None]
    for capture in broken:
        capture.invalidated = True
    require(not broken, code)


def forbid_in(context: Context) -> None:
    forbid(capture for capture in active if context in (capture.origin.context, capture.origin.context.home))


def forbid_unless_relaxed() -> None:
    """Apply the capture modes' rules to a call that a graph could not repeat, such as an allocation."""
    mine, me = contexts.capture_mode(), threading.get_ident()
    if mine == CaptureMode.RELAXED:
        return
    forbid(
        capture
        for capture in active
        if (capture.mode != CaptureMode.RELAXED if capture.thread == me else capture.mode == mine == CaptureMode.GLOBAL)
    )


def forbid_implicit(stream: Stream) -> None:
    if stream.is_default:
        forbid((peer.capture for peer in stream.implicit_peers()), Code.STREAM_CAPTURE_IMPLICIT)


def capture_of(stream: Stream) -> Capture | None:
    """Return the capture that new work on the stream goes into, if any."""
    forbid_implicit(stream)
    require(not (stream.capture and stream.capture.invalidated), Code.STREAM_CAPTURE_INVALIDATED)
    return stream.capture


def submit(stream: Stream, work: Work) -> Ticket | None:
    """Queue the work on the stream, or add it to the stream's capture. Only queued work gets a ticket."""
    capture, launches = capture_of(stream), contexts.thread.launches
    if launches is not None:
        launches.append((stream, work))
    if capture is None:
        stream.context.check_healthy()
        return None if launches is not None and isinstance(work, Kernel) else stream.enqueue(work)
    if isinstance(work, Kernel) and stream.priority:
        work.attributes = {Attribute.PRIORITY: struct.pack("i", stream.priority), **work.attributes}
    capture.add(stream, work)
    return None


def record_event(event: Event, stream: Stream) -> None:
    require(event.context.device == stream.context.device, Code.INVALID_HANDLE)
    event.capture, event.frontier = capture_of(stream), list(stream.frontier)
    event.tickets = [] if event.capture else [stream.enqueue(Work())]


def wait_event(stream: Stream, event: Event) -> None:
    mine, theirs = capture_of(stream), event.capture
    if theirs is None or theirs not in active:
        if mine is None:
            ticket = stream.enqueue(Work(), event.tickets)
            if contexts.thread.launches is not None:
                contexts.thread.launches.append((stream, ticket.work))
        elif event.tickets or theirs:
            forbid([mine], Code.STREAM_CAPTURE_ISOLATION)
        return
    if stream.is_default:
        forbid([theirs], Code.STREAM_CAPTURE_IMPLICIT)
    if mine not in (None, theirs):
        forbid([mine, theirs], Code.STREAM_CAPTURE_MERGE)
    if mine is None:
        stream.capture = theirs
        theirs.streams.append(stream)
    stream.frontier = list(dict.fromkeys([*stream.frontier, *event.frontier]))
