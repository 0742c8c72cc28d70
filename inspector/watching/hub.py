"""The state that the watcher's parts share: the graphs, the shadow memory, and the route from events to logs."""

import collections
import dataclasses
import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from .. import rules
from ..capturing import current
from ..graphs.checker import Checker
from ..graphs.graph_record import GraphRecord
from ..model import events
from ..model.addresses import AddressRange
from ..model.findings import Finding, Gap
from ..model.location import Location
from ..model.shadow import Shadow
from ..rules.silencing import is_silenced
from ..shield import Shield
from ..variables.files import place_in_library, running_stack, users_frames, users_place
from .families import Families
from .graph_memory import MemoryInUse
from .inputs import InputAccount
from .steps import Steps
from .subscriptions import Subscriptions

P = ParamSpec("P")
T = TypeVar("T")
_OF_GRAPHS = (events.Captured, events.Replayed, events.Destroyed)
_OF_RANKS = (*_OF_GRAPHS, events.Joined, events.CollectiveRan, events.GroupDestroyed)


class _Part(Protocol):
    hub: "Hub"


Part = TypeVar("Part", bound=_Part)


def shielded(method: Callable[Concatenate[Part, P], T]) -> Callable[Concatenate[Part, P], T | None]:
    """Run a hook under the lock. A failure of ours becomes a finding, and never reaches the program."""

    @functools.wraps(method)
    def hook(part: Part, /, *args: P.args, **kwargs: P.kwargs) -> T | None:
        with part.hub.shield, part.hub.lock:
            return method(part, *args, **kwargs)
        return None

    return hook


def _placed(finding: Finding, now: Location | None) -> Finding | None:
    """Add the library's line to a finding about the running statement. None if a comment silences it."""
    if is_silenced(finding):
        return None
    if now is None or finding.stack[:1] != (now,):
        return finding
    # A comment on the user's own line still counts when `--source` has moved the finding into a package.
    for frame in users_frames()[:1]:
        if is_silenced(dataclasses.replace(finding, file=frame.f_code.co_filename, line=frame.f_lineno)):
            return None
    places = dataclasses.replace(finding.places, inner=place_in_library(running_stack()))
    return dataclasses.replace(finding, places=places)


class Hub:
    """The watcher's shared state. A graph stays known for as long as its owner's object lives."""

    def __init__(self, subscriptions: Subscriptions) -> None:
        self.lock, self.logs, self.failed = subscriptions.lock, subscriptions.logs, subscriptions.failed
        self.shield = Shield(self.failed)
        self.shadow, self.memory, self.families = Shadow(), MemoryInUse(), Families()
        self.steps = Steps(self.logs, self.memory, self.shadow, self.is_captured_work)
        self.rank: int | None = None
        # The threads that are capturing or verifying, once for each reason.
        self.busy_threads: list[int] = []
        self.graphs: dict[int, GraphRecord] = {}
        self.inputs: dict[int, InputAccount] = {}
        # Each graph's record and release function, by the id of the owner's object.
        self._by_owner: dict[int, tuple[GraphRecord, Callable[[], object]]] = {}
        self._dead: collections.deque[tuple[int, int, Location | None]] = collections.deque()
        # The `next_reset` that the graphs of each capture stream share. torch frees a stream's workspace with any of
        # them.
        self._next_resets: dict[int | None, list[tuple[str, Location | None]]] = {}
        # Each graph's capture stream, and the memory that its nodes allocate.
        self._streams: dict[int, int | None] = {}
        self._allocations: dict[int, list[AddressRange]] = {}
        # For each graph, the later graphs whose check results hold only while its pool lives.
        self._pool_readers: dict[int, set[int]] = collections.defaultdict(set)

    def is_captured_work(self) -> bool:
        """Tell whether this thread's work is to be ignored, because it is capturing, verifying or running our cell.

        Autograd's threads count while any thread is busy. Our own cells count because no library reports their waits.
        """
        if self.busy_threads:
            thread = threading.current_thread()
            if thread.ident in self.busy_threads or isinstance(thread, threading._DummyThread):
                return True
        return current.is_cell_running()

    def origin(self, stream: int | None, device: int | None = None, place: Location | None = None) -> events.Origin:
        return events.Origin(os.getpid(), self.rank, device, stream, place)

    def emit(self, event: events.Event, count: int = 1) -> list[Finding]:
        """Pass an event to the run's rules, the shadow memory and the logs, and return the rules' findings."""
        judged = rules.check_event(event, self.shadow)
        found = [(placed, graph) for finding, graph in judged if (placed := _placed(finding, event.origin.place))]
        self.shadow.see(event)
        for finding, graph in found:
            self.report([dataclasses.replace(finding, graph=graph.name)], self.graphs.get(graph.number))
        if isinstance(event, _OF_RANKS):
            for log in self.logs:
                log.ranks.see(event, count)
                if isinstance(event, _OF_GRAPHS):
                    log.add_event(event, self.graphs[event.graph.number], count)
        return [finding for finding, _ in found]

    def report(
        self, findings: list[Finding], graph: GraphRecord | None, replay: Location | None = None, times: int = 1
    ) -> None:
        for finding in findings:
            if graph:
                places = dataclasses.replace(finding.places, captured=graph.site, replayed=replay)
                finding = dataclasses.replace(finding, places=places)
                graph.faults.add(finding, times)
            for log in self.logs:
                log.add_fault(finding, times)

    def note_gap(self, gap: Gap) -> None:
        for log in self.logs:
            log.gaps[gap] = None
            log.on_gaps([gap])

    def graph_of(self, owner: object) -> GraphRecord | None:
        graph, _ = self._by_owner.get(id(owner), (None, None))
        return graph if graph and graph.owner and graph.owner.graph() is owner else None

    def keep(self, owner: Any, graph: GraphRecord, release: Callable[[], object], stream: int | None = None) -> None:
        self._by_owner[id(owner)] = graph, release
        self.graphs[graph.number] = graph
        nodes = (node for node in graph.snapshot.nodes if node["kind"] == "mem_alloc")
        if spans := [AddressRange(node.get("address") or 0, node.get("nbytes") or 0) for node in nodes]:
            self._allocations[graph.number] = spans
        graph.checks.is_in_use = self.memory.is_used
        graph.checks.is_refilled = functools.partial(self.shadow.is_refilled, graph=graph.number)
        graph.checks.is_pooled = functools.partial(self._is_pooled, graph.number)
        self._streams[graph.number] = stream
        graph.checks.next_reset = self._next_resets.setdefault(stream, [])
        weakref.finalize(owner, self._note_death, id(owner), graph.number).atexit = False

    def _is_pooled(self, reader: int, address: int) -> bool:
        for number, history in self.shadow.graphs.items():
            if number < reader and history.memory and history.memory.own.holds(address):
                self._pool_readers[number].add(reader)
                return True
        return False

    def _note_death(self, key: int, number: int) -> None:
        """Queue a graph's destruction. A finalizer may run anywhere, so it must do no more than that."""
        self._dead.append((key, number, users_place()))

    def is_graph_allocation(self, address: int) -> bool:
        return any(span.holds(address) for spans in self._allocations.values() for span in spans)

    @property
    def has_graph_allocations(self) -> bool:
        return bool(self._allocations)

    def unlaunched_allocator_of(self, address: int) -> GraphRecord | None:
        """Return the graph that allocates an address, if none of the graphs that share it has been launched yet."""
        graphs = [self.graphs[n] for n, spans in self._allocations.items() if any(s.holds(address) for s in spans)]
        return graphs[-1] if graphs and not any(graph.replays for graph in graphs) else None

    def drop(self, owner: object) -> None:
        if graph := self.graph_of(owner):
            self._note_death(id(owner), graph.number)
        self.drop_destroyed_graphs()

    def drop_destroyed_graphs(self) -> None:
        while self._dead:
            key, number, place = self._dead.popleft()
            if number not in self.graphs:
                continue
            graph, release = self._by_owner.pop(key)
            release()
            self._next_resets.pop(self._streams.pop(number), []).append((graph.snapshot.name, place))
            self.emit(events.Destroyed(self.origin(None, graph.context.device), graph.id))
            del self.graphs[number]
            self.memory.remove(number)
            self.steps.remove_graph(number)
            self._allocations.pop(number, None)
            self.inputs.pop(number, None)
            graph.checks.stale_rows = list
            self.families.remove(graph)
            graph.checks.found.clear()
            for reader in self._pool_readers.pop(number, set()) & self.graphs.keys():
                self.graphs[reader].checks.found.clear()
            graph.release()
            Checker.invalidate_cache()
