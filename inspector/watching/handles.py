"""Map the bare handles of graphs and executables to the record that each stands for now.

A graph may be instantiated many times, changed afterwards, and destroyed while its executables live on. A record is of
one state of a graph, and lasts for as long as the graph or an executable has that state.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cachetools import FIFOCache

from ..analysis.diff import Diff
from ..driver import executable as executables
from ..driver import graphs
from ..driver.walk import GraphWalk
from ..errors import InspectorError
from ..graphs.checker import Checker
from ..graphs.graph_record import GraphRecord
from ..integrations.events import CaptureSource, FinishedCapture, NodeChange
from ..model.findings import Finding, Gap
from ..model.location import Stack
from ..rules import code_unloaded, update_refused
from ..variables.files import place_of, users_frame, users_frames, users_place
from .built import record_of_built
from .capture import capturing_frame
from .hub import Hub, shielded
from .node_changes import follow_change
from .replays import Replays
from .watched_captures import Captures

_MOST_GRAPHS_BEING_BUILT = 1_000
_CHANGED_NODES = Gap(
    "Some nodes were changed in an executable graph, where CUDA cannot read them, so their buffers were not checked.",
    "limit",
)


class GraphState:
    """A stand-in for a library's graph object, for one state of a graph. Its record is destroyed with it."""

    def __init__(self, handle: int, walk: GraphWalk) -> None:
        self.graph, self.executables = handle, list[int]()
        self.contents = _contents(walk)
        self.allocates, self.frees = (
            {node["address"] for _, node in walk.graph.nodes(data=True) if node["kind"] == kind}
            for kind in ("mem_alloc", "mem_free")
        )
        self.numbers = {handle: number for number, handle in walk.graph.nodes(data="handle")}

    def handles(self) -> tuple[int, int]:
        return self.graph if graphs.exists(self.graph) else 0, next(reversed(self.executables), 0)


@dataclass
class _HandleEntry:
    """The object behind a handle: a `GraphState`, or the graph object of a library, which is not kept alive."""

    owner: Callable[[], Any]
    # A weak reference to the Python object that destroys the handle when it dies.
    holder: object = None
    # For an executable: whether a launch first frees the last launch's allocations, and its last refused update.
    has_auto_free: bool = False
    refusal: Finding | None = None


def _contents(walk: GraphWalk) -> object:
    return [dict(node) for _, node in walk.graph.nodes(data=True)], list(walk.graph.edges(data=True))


class Handles:
    """The watcher's implementation of `HandleEvents`. Graph and executable handles are addresses, so never clash."""

    def __init__(self, hub: Hub, captures: Captures, replays: Replays) -> None:
        self.hub, self._captures, self._replays = hub, captures, replays
        self._entries: dict[int, _HandleEntry] = {}
        # The user's frames that added each node, by graph and node.
        self._stacks: FIFOCache[int, dict[int, Stack]] = FIFOCache(_MOST_GRAPHS_BEING_BUILT)
        # The addresses that launches have allocated and nothing has freed since.
        self._allocated: set[int] = set()

    def clear(self) -> None:
        """Forget all handles, since nothing reports on them once the hooks are removed."""
        self._entries.clear()
        self._stacks.clear()
        self._allocated.clear()

    def record_of(self, handle: int) -> GraphRecord | None:
        return self.hub.graph_of(self._owner_of(handle))

    def _owner_of(self, handle: int) -> Any:
        """Return the object behind a handle. A graph that another library captured belongs to that library's object."""
        if handle in self._entries:
            return self._entries[handle].owner()
        owners = (record.owner for record in list(self.hub.graphs.values()) if record.owner)
        return next((owner.graph() for owner in owners if handle and handle in owner.own_handles()), None)

    def _keep(self, handle: int, owner: Any, holder: object) -> _HandleEntry:
        def forget(reference: object) -> None:
            if handle in self._entries and self._entries[handle].holder is reference:
                self._forget(handle)

        self._forget(handle)
        reference = (lambda: owner) if isinstance(owner, GraphState) else weakref.ref(owner)
        self._entries[handle] = _HandleEntry(reference, None if holder is None else weakref.ref(holder, forget))
        return self._entries[handle]

    def _forget(self, handle: int) -> None:
        """Forget a handle. This is safe in a finalizer."""
        entry = self._entries.pop(handle, None)
        if entry and isinstance(state := entry.owner(), GraphState):
            state.graph = 0 if state.graph == handle else state.graph
            state.executables = [executable for executable in state.executables if executable != handle]

    def _finished(self, state: GraphState) -> FinishedCapture:
        return FinishedCapture(state, self._launch, handles=GraphState.handles)

    def _launch(self, state: GraphState) -> None:
        if not state.executables or (record := self.hub.graph_of(state)) is None:
            raise InspectorError("The program has no executable of this graph, so it cannot be replayed from here.")
        executables.launch(state.executables[-1], record.stream)

    @shielded
    def captured(self, stream: int, graph: int, holder: object = None) -> None:
        self._stacks.pop(graph, None)
        self._keep(graph, state := GraphState(graph, GraphWalk(graph)), holder)
        self._captures.ended(stream, self._finished(state))

    @shielded
    def node_added(self, graph: int, node: int) -> None:
        self._stacks.setdefault(graph, {})[node] = tuple(map(place_of, reversed(users_frames())))

    @shielded
    def cloned(self, graph: int, clone: int) -> None:
        stacks = self._stacks_of(graph)
        self._stacks[clone] = {
            graphs.find_in_clone(clone, node): stacks[node] for node in graphs.nodes(graph) if node in stacks
        }

    def _stacks_of(self, graph: int) -> dict[int, Stack]:
        record, numbers = self.record_of(graph), getattr(self._owner_of(graph), "numbers", {})
        captured = {node: record.snapshot.nodes[at].get("frames", ()) for node, at in numbers.items()} if record else {}
        return captured | self._stacks.get(graph, {})

    @shielded
    def reading(self, graph: int, capture_source: CaptureSource, holder: object = None) -> None:
        if not graphs.exists(graph) or (frame := capturing_frame(capture_source)) is None:
            return None
        owner = self._owner_of(graph)
        record = self.hub.graph_of(owner)
        walk = GraphWalk(graph) if record is None or isinstance(owner, GraphState) else None
        if record and (walk is None or _is_unchanged(owner, walk)):
            # The instantiation or update that follows would crash the process on unloaded code.
            unloaded = [fault for fault in Checker(record).faults() if fault.rule == code_unloaded.RULE.name]
            return self.hub.report(unloaded, record, times=0)
        assert walk
        stacks = self._stacks_of(graph)
        if _has_conditionals(walk):
            stacks = {
                node: stack for stacks_of_graph in self._stacks.values() for node, stack in stacks_of_graph.items()
            } | stacks
        self._keep(graph, state := GraphState(graph, walk), holder)
        place = users_frame(frame) or frame
        record, release, variables = record_of_built(
            self._finished(state), capture_source, place, walk, stacks, self.hub.is_graph_allocation
        )
        return self._captures.add_built(state, record, release, variables)

    @shielded
    def instantiated(self, graph: int, executable: int, has_auto_free: bool, holder: object = None) -> None:
        self._forget(executable)
        if (owner := self._owner_of(graph)) is not None:
            self._keep(executable, owner, holder).has_auto_free = has_auto_free
        if isinstance(owner, GraphState):
            owner.executables.append(executable)

    @shielded
    def updated(self, executable: int, graph: int, is_accepted: bool) -> None:
        old, new, entry = self.record_of(executable), self.record_of(graph), self._entries.get(executable)
        if is_accepted:
            holder = entry.holder() if entry and callable(entry.holder) else None
            self.instantiated(graph, executable, bool(entry and entry.has_auto_free), holder)
            if old and new:
                new.snapshot.name = old.snapshot.name
        elif old and new:
            # The bindings drop the reason and the node. A refused update changes nothing, so it can be offered again.
            with new.context.relaxed_capture_mode():
                verdict = executables.update(executable, graph)
            diff, numbers = Diff(old.snapshot, new.snapshot), getattr(self._owner_of(graph), "numbers", {})
            finding = update_refused.finding(verdict.result, numbers.get(verdict.node_handle), diff, users_place())
            for log in self.hub.logs:
                log.add_refused_update(finding, diff.snapshot)
            self.hub.report([finding], old)
            (entry or self._keep(executable, self._owner_of(executable), None)).refusal = finding

    @shielded
    def node_changed(self, executable: int, node: int, change: NodeChange | None = None) -> None:
        if (record := self.record_of(executable)) is None:
            return
        numbers = getattr(self._owner_of(executable), "numbers", record.snapshot.numbers_by_handle)
        state = self._owner_of(executable)
        # A record stands for all the executables of its graph, so it can follow only a lone one.
        if change is not None and node in numbers and isinstance(state, GraphState) and len(state.executables) == 1:
            with record.context.relaxed_capture_mode():
                if follow_change(record, numbers[node], change):
                    # The next executable of that graph gets a record of its own.
                    state.contents = None
                    return
        # After an update, the driver still knows a node by its handle in the graph that was instantiated.
        changed = {numbers[node]} if node in numbers else set(record.snapshot.graph)
        for number, child in enumerate(record.snapshot.nodes):
            if child["parent"] in changed:
                changed.add(number)
        if changed - record.unreadable_nodes:
            record.unreadable_nodes |= changed
            record.checks.found.clear()
            self.hub.note_gap(_CHANGED_NODES)

    def launching(self, executable: int) -> None:
        __tracebackhide__ = True
        self._before_launch(executable)
        # These libraries do not report their waits, so the stream would only raise false alarms.
        self._replays.launching(self._owner_of(executable), None)

    @shielded
    def _before_launch(self, executable: int) -> None:
        if (entry := self._entries.get(executable)) is None or (record := self.record_of(executable)) is None:
            return
        if entry.refusal:
            self.hub.report([update_refused.launched_anyway(entry.refusal)], record, users_place())
        if isinstance(state := entry.owner(), GraphState):
            # Another graph or a later call may free an allocation, so only the next launch shows that none has.
            if state.allocates & self._allocated and not entry.has_auto_free:
                record.frees_allocations = False
                record.checks.found.clear()
            self._allocated = (self._allocated | state.allocates) - state.frees

    @shielded
    def destroyed(self, handle: int) -> None:
        self._forget(handle)
        self._stacks.pop(handle, None)
        self.hub.drop_destroyed_graphs()

    @shielded
    def memory_freed(self, address: int) -> None:
        self._allocated.discard(address)
        if not address:
            return
        for record in list(self.hub.graphs.values()):
            keeps_operands = record.capture_source and record.capture_source.keeps_operands
            if not keeps_operands and record.dependencies.note_freed(address, users_place):
                record.checks.found.clear()


def _is_unchanged(state: GraphState, walk: GraphWalk) -> bool:
    """Tell whether a graph still has a state. A kernel whose code is gone is unreadable, and counts as unchanged."""
    if not all(function.symbol for function in walk.functions.values()):
        return state.numbers.keys() == {handle for _, handle in walk.graph.nodes(data="handle")}
    return state.contents == _contents(walk)


def _has_conditionals(walk: GraphWalk) -> bool:
    """Tell whether a graph has conditional nodes, whose bodies are graphs with handles of their own."""
    return any(kind == "conditional" for _, kind in walk.graph.nodes(data="kind"))
