"""The one watcher of the process. The libraries' hooks report to its parts, which share a `Hub`."""

import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

from ..integrations import uncomputed
from .compiled import CompiledCalls
from .handles import Handles
from .hub import Hub
from .log import Log
from .probing import Probing
from .replays import Replays
from .stamps import Stamps
from .subscriptions import Subscriptions
from .watched_captures import Captures
from .work import EagerWork


class Watcher:
    """It implements `GraphEvents`."""

    def __init__(self) -> None:
        self._subscriptions, stamps = Subscriptions(self), Stamps()
        self.hub = hub = Hub(self._subscriptions)
        self.lock, self.failed, self.steps = hub.lock, hub.failed, hub.steps
        self.work = EagerWork(hub, stamps)
        self.probing = Probing(hub)
        self.captures = Captures(hub, stamps, self.work.eager_lines, self.probing)
        self.replays = Replays(hub, self.work, self.captures.adopt_views, self.probing)
        self.handles = Handles(hub, self.captures, self.replays)
        self.compiler = CompiledCalls(hub, self.work)

    def subscribe(self, log: Log) -> None:
        self.hub.rank = int(rank) if (rank := os.environ.get("RANK", "")).isdecimal() else None
        self._subscriptions.add(log)

    def unsubscribe(self, log: Log) -> None:
        with self.lock:
            self.hub.families.name_graphs()
            self.probing.settle()
            if self.hub.logs == [log]:
                while self.captures.running:
                    self.captures.running.popitem()[1].close()
                for graph in list(self.hub.graphs.values()):
                    self._follow_reset(graph.owner and graph.owner.graph())
                self.handles.clear()
                self.hub.shadow.forget_writes()
                for part in (self.work, self.compiler, self.steps):
                    part.forget()
                # Waits go unseen from here on.
                self.work.synchronized()
            self._subscriptions.remove(log)

    def _follow_reset(self, owner: Any) -> None:
        """The hooks are gone, and a reset must still release our clone."""
        if hasattr(owner, "reset") and hasattr(owner, "__dict__"):
            owner.reset = functools.partial(self._reset, weakref.ref(owner))

    def _reset(self, owner: Callable[[], Any]) -> None:
        type(owner()).reset(owner())
        self.captures.reset(owner())


WATCHER = Watcher()
uncomputed.listeners.append(WATCHER.hub.note_gap)
