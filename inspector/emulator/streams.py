"""Streams and events. Work runs on a thread per busy stream, so a launch returns before it is done."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

from . import collector, contexts, waits
from .contexts import Context
from .graphs import Node
from .handles import Handle, lock
from .work import Kernel, Work

if TYPE_CHECKING:
    from .capture import Capture

_DEFAULT_HANDLES = (0, 1, 2)
# A driver takes about this many launches ahead of the GPU, and then blocks the next.
QUEUE_LENGTH = 1024


class Ticket:
    """One piece of queued work, which can be waited for."""

    def __init__(self, work: Work, after: list["Ticket"]) -> None:
        self.work = work
        self.after = after
        self.finished_at: float | None = None

    def finish(self) -> None:
        with lock:
            self.finished_at, self.after = time.perf_counter(), []
            lock.notify_all()


def all_done(tickets: Iterable[Ticket]) -> bool:
    return all(ticket.finished_at is not None for ticket in tickets)


def wait(tickets: list[Ticket]) -> None:
    waits.until(lambda: all_done(tickets))


def pending(streams: Iterable["Stream"]) -> list[Ticket]:
    return [stream.queue[-1] for stream in streams if stream.queue]


class Stream(Handle):
    def __init__(self, context: Context, flags: int = 0, priority: int = 0) -> None:
        super().__init__()
        self.context = context
        self.flags = flags
        self.priority = priority
        self.queue: deque[Ticket] = deque()
        self.capture: Capture | None = None
        self.frontier: list[Node] = []
        context.streams.append(self)

    @classmethod
    def from_handle(cls, handle: int) -> Self:
        if handle not in _DEFAULT_HANDLES:
            return super().from_handle(handle)
        context = contexts.current()
        context.default_stream = context.default_stream or cls(context)
        return context.default_stream

    def check_usable(self) -> None:
        self.context.check_usable()

    def destroy(self) -> None:
        self.context.streams = [stream for stream in self.context.streams if stream is not self or stream.queue]
        super().destroy()

    @property
    def is_default(self) -> bool:
        return self is self.context.default_stream

    def implicit_peers(self) -> list["Stream"]:
        """Return the streams that this one implicitly waits for.

        The default stream and blocking streams wait for each other.
        """
        if self.is_default:
            return [stream for stream in self.context.streams if not stream.flags & 1]
        default = self.context.default_stream
        return [default] if default and not self.flags & 1 else []

    def enqueue(self, work: Work, after: Iterable[Ticket] = ()) -> Ticket:
        if len(self.queue) >= QUEUE_LENGTH:
            waits.until(lambda: len(self.queue) < QUEUE_LENGTH)
        self.context.check_healthy()
        ticket = Ticket(work, [*after, *pending(self.implicit_peers())])
        if self.queue:
            self.queue.append(ticket)
        else:
            collector.pause()
            self.queue.append(ticket)
            thread = threading.Thread(target=self._drain, name="emulated stream", daemon=True)
            thread.start()
            waits.stream_threads.add(thread.ident)
        return ticket

    def _drain(self) -> None:
        while True:
            ticket = self.queue[0]
            wait(ticket.after)
            if isinstance(ticket.work, Kernel):
                ticket.work.report_if_uncomputed()
            ticket.work.perform(self.context)
            with lock:
                self.queue.popleft()
                ticket.finish()
                if not self.queue:
                    waits.stream_threads.discard(threading.get_ident())
                    break
        collector.resume()


class Event(Handle):
    def __init__(self, context: Context, flags: int) -> None:
        super().__init__()
        self.context = context
        self.timed = not flags & 2
        self.tickets: list[Ticket] = []
        self.capture: Capture | None = None
        self.frontier: list[Node] = []

    def check_usable(self) -> None:
        self.context.check_usable()
