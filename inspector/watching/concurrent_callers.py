"""Notice that another thread or asyncio task replayed a graph between a caller's own replay and its read.

The requests of a server share one graph. A handler that awaits, or releases its lock, before it copies the output gets
the result of a later request.
"""

import asyncio
import threading
import types
import weakref
from dataclasses import dataclass, field

from ..graphs.graph_record import GraphRecord
from ..model.events import OutputValue
from ..variables.files import users_frames

# The instruction that each of the user's running functions is at, outermost first.
Offsets = dict[types.CodeType, int]


@dataclass(slots=True)
class _OwnReplay:
    """A caller's latest replay of a graph, and the outputs that it has read since."""

    count: int
    stack: Offsets
    read: set[OutputValue] = field(default_factory=set)


class ConcurrentCallers:
    def __init__(self) -> None:
        self._replays: weakref.WeakKeyDictionary[GraphRecord, weakref.WeakKeyDictionary[object, _OwnReplay]] = (
            weakref.WeakKeyDictionary()
        )

    def before_replay(self, graph: GraphRecord, stack: Offsets) -> None:
        if graph not in self._replays:
            self._replays[graph] = weakref.WeakKeyDictionary()
        self._replays[graph][_caller()] = _OwnReplay(graph.replays + 1, stack)

    def overtaken_by(self, graph: GraphRecord, value: OutputValue, latest: Offsets) -> str | None:
        """Record a read of an output. Return "thread" or "task" if it comes too late for this caller's own replay.

        `latest` is the stack of the graph's latest replay.
        """
        own = self._replays[graph].get(caller := _caller()) if graph in self._replays else None
        if own is None or value in own.read:
            return None
        own.read.add(value)
        if own.count >= graph.replays:
            return None
        now = offsets_of(users_frames())
        shared = [code for code in now if code in own.stack]
        # A read above the replay prepares the next one, and a caller that left the work to others expects theirs.
        if not shared or any(now[code] < own.stack[code] for code in shared) or shared[-1] not in latest:
            return None
        return "thread" if isinstance(caller, threading.Thread) else "task"


def offsets_of(frames: list[types.FrameType]) -> Offsets:
    return {frame.f_code: frame.f_lasti for frame in reversed(frames)}


def _caller() -> object:
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:
        return threading.current_thread()
