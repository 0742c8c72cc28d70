"""The one watcher of the process. The libraries' hooks report to its parts, which share a `Hub`."""

import functools
import os
import traceback
import weakref
from collections.abc import Callable
from typing import Any

from ..capturing import captures
from ..capturing.failure import exception_chain
from ..driver import streams
from ..driver.api import label
from ..integrations import uncomputed
from ..model.events import Replayed
from ..model.findings import ERROR, Finding
from ..model.location import Location
from ..rules import cuda_error
from ..rules.silencing import is_silenced
from ..variables.files import is_source_file
from .compiled import CompiledCalls
from .handles import Handles
from .hub import Hub, shielded
from .log import Log
from .probing import Probing
from .replays import Replays
from .stamps import Stamps
from .subscriptions import Subscriptions
from .watched_captures import Captures
from .work import WorkWatcher


class Watcher:
    """The implementation of `GraphEvents` that all hooks report to."""

    def __init__(self) -> None:
        self._subscriptions, stamps = Subscriptions(self), Stamps()
        self.hub = hub = Hub(self._subscriptions)
        self.lock, self.failed, self.steps = hub.lock, hub.failed, hub.steps
        self.work = WorkWatcher(hub, stamps)
        self.probing = Probing(hub)
        self.captures = Captures(hub, stamps, self.work, self.probing)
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

    @shielded
    def program_raised(self, error: BaseException) -> None:
        """Explain an exception that ends the watched code, if a stale output or a CUDA error caused it."""
        entries = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        own = [
            Location(code.co_filename, line, code.co_name) for code, line in entries if is_source_file(code.co_filename)
        ]
        place = own[-1] if own else None
        self.compiler.program_raised(error, place)
        # The error's causes count too, since a framework may wrap CUDA's error in its own.
        texts = (text for cause in exception_chain(error) for text in traceback.format_exception_only(cause))
        found = cuda_error.of_exception("".join(texts), place, self._last_replay(), bool(self._sticky_error()))
        self._report_unexplained(found)

    @shielded
    def process_ending(self) -> None:
        if code := self._sticky_error():
            self._report_unexplained(cuda_error.of_poisoned_context(label(code), self._last_replay()))

    def _sticky_error(self) -> int | None:
        contexts = {graph.context for log in self.hub.logs for graph in log.graphs}
        for context in (context for context in contexts if not context.is_destroyed):
            with context.relaxed_capture_mode():
                # Asking the default stream would break a capture that is still running.
                if not captures.in_progress() and (code := streams.fault(0)):
                    return code
        return None

    def _last_replay(self) -> Replayed | None:
        return next((graph.last_replay for graph in self.hub.shadow.replayed_since(0)), None)

    def _report_unexplained(self, finding: Finding | None) -> None:
        for log in self.hub.logs:
            if finding and not is_silenced(finding) and not any(fault.severity == ERROR for fault in log.faults):
                log.add_fault(finding)

    def _follow_reset(self, owner: Any) -> None:
        """Wrap one graph's `reset`, which must still release our clone after the hooks are removed."""
        if hasattr(owner, "reset") and hasattr(owner, "__dict__"):
            owner.reset = functools.partial(self._reset, weakref.ref(owner))

    def _reset(self, owner: Callable[[], Any]) -> None:
        type(owner()).reset(owner())
        self.captures.reset(owner())


WATCHER = Watcher()
uncomputed.listeners.append(WATCHER.hub.note_gap)
