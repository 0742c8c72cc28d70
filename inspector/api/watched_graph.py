"""The public handle of a graph that a watch saw being captured."""

import weakref
from typing import Any

from ..capturing.bound_stream import BoundStream
from ..capturing.options import Options
from ..debug.debugger import Debugger
from ..debug.profile import Profile
from ..debug.stepping import Position
from ..errors import InspectorError, ReplayError
from ..frameworks.owners import Owner
from ..live.adopted import AdoptedGraph
from ..live.replay import Replay, Slices
from ..live.update import UpdateResult
from ..model.findings import Report
from ..watching.graph import SeenGraph
from .device_graph import DeviceGraph
from .graph import LiveGraph


class WatchedGraph(LiveGraph):
    """It takes a stream and an executable of its own only once it is replayed or debugged from here."""

    def __init__(self, seen: SeenGraph) -> None:
        self._seen, self._was_closed = seen, False
        self._runnable: DeviceGraph | None = None
        super().__init__(Options(), seen.snapshot)

    @classmethod
    def of(cls, seen: SeenGraph) -> "WatchedGraph":
        if not isinstance(public_handle := seen.public_handle(), cls):
            seen.public_handle = weakref.ref(public_handle := cls(seen))
        return public_handle

    @property
    def closed(self) -> bool:
        return self._was_closed or self._seen.is_closed

    @closed.setter
    def closed(self, value: bool) -> None:
        self._was_closed = value

    @property
    def replays(self) -> int:
        return self._seen.replays + (self._runnable.replays if self._runnable else 0)

    @property
    def status(self) -> str:
        state = "closed" if self.closed else f"replayed {self.replays:,}×"
        return f"watched in {self._seen.maker.manager or self._seen.maker.library} · {state}"

    def _check(self) -> Report:
        return self._seen.validate()

    def _device_graph(self) -> DeviceGraph:
        seen = self._seen
        if self.closed:
            raise ReplayError(f"`{self.name}` has been closed, or destroyed by its owner. Capture it again.")
        if seen.clone is None:
            raise InspectorError(
                "CUDA cannot clone a graph with allocation or conditional nodes, so only its owner can run it."
            )
        if self._runnable is None:
            owner = Owner(seen.maker.library, lambda: 0 if seen.is_closed else seen.clone or 0, seen.launch, seen.pools)
            bound = BoundStream(Options(), set(), seen.context, blocking=False)
            with seen.context.relaxed_capture_mode():
                resident = AdoptedGraph(owner, None, bound, seen.observed, seen.variables)
            self._runnable = DeviceGraph(resident, Options())
            self._runnable.listeners.append(self._changed)
        return self._runnable

    def replay_in_slices(self, progress: Replay, force: bool = False, marked: int = 0) -> Slices:
        return self._device_graph().replay_in_slices(progress, force, marked)

    @property
    def debugger(self) -> Debugger:
        return self._device_graph().debugger

    @property
    def position(self) -> Position | None:
        return self._runnable.position if self._runnable else None

    @property
    def last_profile(self) -> Profile | None:
        return self._runnable.last_profile if self._runnable else None

    @property
    def has_lost_context(self) -> bool:
        return self._runnable.has_lost_context if self._runnable else False

    def update(self, other: Any = None, options: Options | None = None) -> UpdateResult:
        raise InspectorError("A watched graph belongs to the code that captured it. Run that code again instead.")

    def close(self) -> None:
        """The owner's graph is left as it is."""
        if self._runnable:
            self._runnable.close()
        self._seen.public_handle = type(None)
        super().close()
