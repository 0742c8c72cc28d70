"""The one watcher of the process. It has hooks in the libraries for as long as any watch is on."""

import collections
import contextlib
import functools
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import wrapt

from .. import frameworks
from ..capturing import current
from ..errors import InspectorError, ReplayError
from ..frameworks.events import ArrayAccess, Finished, Maker
from ..model.addresses import AddressRange
from ..model.facts import Facts, Work
from ..model.findings import ERROR, Finding
from ..model.location import Location
from ..model.snapshot import Snapshot
from ..model.trace import CAPTURE, REPLAY, RESET
from ..process import releases
from ..rules import pool_overwrite, unordered_replay
from ..rules.silencing import is_silenced
from ..variables.files import users_frame, users_place
from ..variables.scan import scan_variables
from ..variables.scope import FrameVariables
from .capture import WatchedCapture, capturing_frame
from .families import Families
from .graph import SeenGraph
from .log import Log
from .probes import one_sided_work
from .shared_memory import SharedMemory

P = ParamSpec("P")
T = TypeVar("T")
_MOST_BIRTHS, _MOST_BROKEN = 100_000, 20


def _shielded(method: Callable[P, T]) -> Callable[P, T | None]:
    """No failure of ours may reach the program, and its compiler must not trace us."""

    @functools.wraps(method)
    def shielded(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            with WATCHER.lock:
                return method(*args, **kwargs)
        except Exception as error:
            WATCHER.failed(error)
            return None

    return shielded


class Watcher:
    """Hears the libraries' `GraphEvents` and `WorkEvents`, and writes to every log."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._logs: list[Log] = []
        self._hooks = contextlib.ExitStack()
        self._hooked: set[tuple[str, str]] = set()
        self._awaited: set[str] = set()
        self._has_warned = False
        # By the id of the owner's object. They stay known after the watch, for as long as that lives.
        self._graphs: dict[int, SeenGraph] = {}
        self._dead: collections.deque[tuple[int, SeenGraph]] = collections.deque()
        self._captures: dict[int, tuple[WatchedCapture, list[Any]]] = {}
        self._families, self._memory = Families(), SharedMemory()
        self._births: dict[int, tuple[int, Location]] = {}
        self._eager_lines: set[tuple[str, int]] = set()

    def subscribe(self, log: Log) -> None:
        with self.lock:
            self._logs.append(log)
            for name in frameworks.NAMES:
                if name in sys.modules:
                    self._hook(name)
                elif name not in self._awaited:
                    self._awaited.add(name)
                    wrapt.register_post_import_hook(lambda module: self._hook(module.__name__), name)

    def unsubscribe(self, log: Log) -> None:
        with self.lock:
            self._logs[:] = [each for each in self._logs if each is not log]
            if not self._logs:
                while self._captures:
                    self._captures.popitem()[1][0].close()
                self._hooks.close()
                self._hooked.clear()
                for graph in list(self._graphs.values()):
                    self._follow_reset(graph.owner())
                self._births.clear()
                # Waits go unseen from here on.
                self._memory.order.synchronized()
                self._has_warned = False

    def _follow_reset(self, owner: Any) -> None:
        """The hooks are gone, and a reset must still release our clone."""
        if hasattr(owner, "reset") and hasattr(owner, "__dict__"):
            owner.reset = functools.partial(self._reset, weakref.ref(owner))

    def _reset(self, owner: Callable[[], Any]) -> None:
        type(owner()).reset(owner())
        self.graph_reset(owner())

    @_shielded
    def _hook(self, name: str) -> None:
        kinds = ["watching"] * bool(self._logs) + ["watching_work"] * any(log.operators for log in self._logs)
        for kind in (each for each in kinds if (name, each) not in self._hooked):
            self._hooked.add((name, kind))
            library = frameworks.adapter_of(name)
            library.hide_from_compiler(Watcher.launched)
            self._hooks.enter_context(getattr(library, kind)(self))
        for missing in frameworks.adapter_of(name).private_names.missing if self._logs else ():
            if missing.loss.breaks_watch:
                self.failed(InspectorError(missing.sentence))

    def graph_of(self, owner: object) -> SeenGraph | None:
        graph = self._graphs.get(id(owner))
        return graph if graph and graph.owner() is owner else None

    def failed(self, error: Exception) -> None:
        sentence = f"cudagraph-inspector's watch failed, and may miss faults: {type(error).__name__}: {error}"
        if not self._has_warned:
            self._has_warned = True
            for log in self._logs:
                log.note(sentence)
            # The program may have made warnings errors.
            with contextlib.suppress(Exception):
                warnings.warn(sentence, RuntimeWarning, stacklevel=2)

    @_shielded
    def capture_began(self, stream: int, maker: Maker) -> None:
        if (frame := capturing_frame(maker)) is not None:
            operators = any(log.operators for log in self._logs)
            self._captures[stream] = WatchedCapture(stream, maker, frame, operators), self._memory.living_values()

    @_shielded
    def capture_ending(self, stream: int) -> None:
        if stream in self._captures:
            self._captures[stream][0].stop()

    @_shielded
    def capture_ended(self, stream: int, outcome: Finished | BaseException) -> None:
        if stream not in self._captures:
            return
        capture, earlier = self._captures.pop(stream)
        capture.close()
        if isinstance(outcome, Finished) and capture.walk:
            self._add_graph(capture, outcome, earlier, stream)
        elif error := capture.explanation(outcome if isinstance(outcome, BaseException) else None):
            for log in self._logs:
                log.broken = [*log.broken, *filter(None, [error.snapshot])][-_MOST_BROKEN:]
            self._report(error.findings, None)
        releases.flush()

    def _add_graph(self, capture: WatchedCapture, finished: Finished, earlier: list[Any], stream: int) -> None:
        assert capture.walk
        self.graph_reset(finished.graph)
        self._suspect_workspaces()
        with capture.context.relaxed_capture_mode():
            evidence = capture.observer.evidence("graph", finished.pools)
            evidence.made_at = self._made_at
            if capture.maker.manager:
                # `model = make_graphed_callables(model)` gives the name back.
                evidence.usage.assigns.clear()
            graph = SeenGraph(capture, finished, capture.observer.describe(capture.walk, "graph", evidence, False))
        graph.divergences += one_sided_work(graph.snapshot, capture.observer.codes_run, self._eager_lines)
        self._graphs[key := id(finished.graph)] = graph
        weakref.finalize(finished.graph, _bury, self._dead, key, weakref.ref(graph)).atexit = False
        siblings = self._families.add(graph)
        if capture.maker.manager:
            graph.snapshot.name = f"{capture.maker.manager} #{len(siblings)}"
        for each in () if capture.maker.manager else siblings:
            each.take_name(evidence.after, has_siblings=len(siblings) > 1)
        if capture.observer.seen.operations and not capture.maker.checks_memory:
            self._memory.add(graph, evidence, earlier)
        if evidence.seen.failure:
            self.failed(InspectorError(evidence.seen.failure))
        del evidence
        for log in self._logs:
            log.add_event(CAPTURE, graph, stream)
        self._report(graph.faults(), graph, count=0)

    def _made_at(self, span: AddressRange) -> Location | None:
        nbytes, place = self._births.get(span.address, (None, None))
        return place if nbytes == span.nbytes else None

    @_shielded
    def graph_reset(self, graph: object) -> None:
        if seen := self.graph_of(graph):
            self._dead.append((id(graph), seen))
        self.drop_destroyed_graphs()

    def drop_destroyed_graphs(self) -> None:
        while self._dead:
            key, graph = self._dead.popleft()
            if self._graphs.get(key) is not graph:
                continue
            del self._graphs[key]
            graph.close()
            self._memory.remove(graph)
            self._families.remove(graph)
            for log in (each for each in self._logs if graph in each.graphs):
                log.add_event(RESET, graph)
                log.drop_old_graphs()
            self._suspect_workspaces()

    def _suspect_workspaces(self) -> None:
        """A graph may take another's workspace with it, and the next capture gives that memory back to the driver."""
        for graph in (each for each in self._graphs.values() if each.dependencies.has_unguarded_memory):
            graph.forget_checks()

    def replaying(self, graph: object, stream: int | None) -> None:
        __tracebackhide__ = True
        if errors := self._check_replay(graph, stream):
            raise ReplayError(f"Replay refused. {errors[0].quoted}", None, next(iter(errors[0].nodes), None), errors)

    @_shielded
    def _check_replay(self, owner: object, stream: int | None) -> list[Finding]:
        """The errors that are to stop it."""
        self.drop_destroyed_graphs()
        if (graph := self.graph_of(owner)) is None:
            return []
        if not graph.replays and not graph.maker.manager and (frame := users_frame(sys._getframe(1))):
            names = frame.f_code.co_names + frame.f_code.co_varnames
            graph.take_name(
                scan_variables(FrameVariables(frame), names, only_first=True), self._families.has_siblings(graph)
            )
        work = Work(f"the replay of `{graph.snapshot.name}`", users_place(), stream)
        found = graph.faults() + _order_findings(self._memory.before_replay(graph, work))
        self._report(found, graph, work.place)
        halting = [log for log in self._logs if log.halts]
        if errors := [f for f in found if f.severity == ERROR and any(f.rule not in log.ignored for log in halting)]:
            return errors
        graph.replays += 1
        graph.dependencies.bindings.note_replay()
        self._report(_order_findings(self._memory.replayed(graph, work)), graph)
        for log in self._logs:
            log.add_event(REPLAY, graph, stream, replays=1)
        return []

    def _report(
        self, findings: list[Finding], graph: SeenGraph | None, replay: Location | None = None, count: int = 1
    ) -> None:
        for finding in findings:
            # A fault in eager work belongs to the graph that it speaks of.
            graph = graph or next((g for g in self._graphs.values() if f"`{g.snapshot.name}`" in finding.message), None)
            for log in self._logs:
                log.add_fault(finding, graph, None if replay and finding.stack == (replay,) else replay, count)

    @property
    def tracks_host_memory(self) -> bool:
        return bool(self._memory.host_users)

    def is_tracked(self, address: int) -> bool:
        return self._memory.tracked.holds(address)

    @_shielded
    def touching(self, operator: str, stream: int | None, touches: list[ArrayAccess]) -> None:
        if not self._is_captured_work():
            self.drop_destroyed_graphs()
            name = operator.removeprefix("aten.").replace("_local_scalar_dense", "item").replace("_to_copy", "to")
            self._report(_order_findings(self._memory.touched(Work(f"`{name}`", users_place(), stream), touches)), None)

    def _is_captured_work(self) -> bool:
        """A cell of the inspector's counts too: it waits through the driver, which no library reports."""
        return bool(self._captures) or current.is_cell_running()

    @_shielded
    def launched(self, made: tuple[int, int] | None) -> None:
        if not self._is_captured_work() and (place := users_place()):
            self._eager_lines.add((place.file or "", place.line))
            if made and (len(self._births) < _MOST_BIRTHS or made[0] in self._births):
                self._births[made[0]] = made[1], place

    @_shielded
    def event_recorded(self, event: int, stream: int) -> None:
        self._memory.order.event_recorded(event, stream)

    @_shielded
    def event_awaited(self, event: int, stream: int | None = None) -> None:
        self._memory.order.event_awaited(event, stream)

    def event_deleted(self, event: int) -> None:
        self._memory.order.event_deleted(event)

    @_shielded
    def synchronized(self, stream: int | None = None) -> None:
        self._memory.order.synchronized(stream)


def _bury(dead: collections.deque[tuple[int, SeenGraph]], key: int, graph: Callable[[], SeenGraph | None]) -> None:
    """A finalizer may run anywhere, so it only queues."""
    dead.extend((key, each) for each in [graph()] if each)


def _order_findings(facts: Facts | None) -> list[Finding]:
    if facts is None:
        return []
    nowhere = Snapshot()
    found = (each for rule in (pool_overwrite, unordered_replay) for each in rule.check(nowhere, facts))
    return [each for each in found if not is_silenced(each, nowhere)]


WATCHER = Watcher()
