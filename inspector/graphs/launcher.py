"""The executable of a live graph."""

import contextlib
import dataclasses
import functools
import time
import weakref
from collections.abc import Callable

from ..capturing import releases
from ..driver import executable, graphs, setters
from ..driver.api import CudaError
from ..driver.context import Context
from ..driver.executable import Executable, UpdateVerdict
from ..driver.markers import MarkedCopy
from ..errors import InspectorError
from ..model.nodes import Node, handle_of
from .graph_record import GraphRecord
from .probes import Probes


@dataclasses.dataclass
class _Handles:
    """The driver objects that a launcher has made. A launch on `stream` may still be using them."""

    context: Context
    stream: int | None = None
    executable: Executable | None = None
    marked: MarkedCopy | None = None
    probed: Executable | None = None
    # The driver knows a child graph by its node in the graph that was instantiated, so that graph is kept.
    instantiated_from: int | None = None

    def release_copies(self) -> None:
        for copy in (self.marked, self.probed):
            if copy:
                releases.release_later(self.context, self.stream, copy.destroy)
        self.marked = self.probed = None

    def release(self) -> None:
        """Queue all handles for release. This makes no driver call, so a finalizer may use it."""
        self.release_copies()
        if self.executable:
            releases.release_later(self.context, self.stream, self.executable.destroy)
        if self.instantiated_from:
            releases.release_later(self.context, self.stream, functools.partial(graphs.destroy, self.instantiated_from))
        self.executable = self.instantiated_from = None


class Launcher:
    """The owner of a graph's executable, which launches and updates it. The graph's context must be current.

    `graph` is the record that the executable was last instantiated or updated from.
    """

    def __init__(self, graph: GraphRecord) -> None:
        self.graph = graph
        self.instantiation_seconds = 0.0
        self._handles = _Handles(graph.context, graph.stream if graph.has_stream else None)
        self._original_nodes: list[int] = []
        self.probes = Probes()
        self._marked_has_probes = False
        # The driver identifies an executable's nodes by the instantiated graph, which an update does not change.
        self._is_updated = False
        weakref.finalize(self, self._handles.release).atexit = False
        # A borrowed graph that cannot be cloned has one executable at a time, which its owner may want.
        if graph.own_handle is not None:
            self.instantiate()

    @property
    def is_instantiated(self) -> bool:
        return self._handles.executable is not None

    def instantiate(self) -> None:
        graph, handles, start = self.graph, self._handles, time.perf_counter()
        # Instantiating unloaded code would crash the process.
        if handles.executable or graph.dependencies.code.unloaded():
            return
        if graph.owner and any(node["kind"] == "child_graph" for node in graph.snapshot.nodes):
            handles.instantiated_from = handles.instantiated_from or graphs.clone(graph.handle)
            self._original_nodes = graphs.nodes(handles.instantiated_from) if handles.instantiated_from else []
        handles.executable, graph.instantiation_error = executable.instantiate(
            handles.instantiated_from or graph.handle
        )
        self.instantiation_seconds, self._is_updated = time.perf_counter() - start, False
        if handles.executable:
            clone = handles.instantiated_from
            self._switch_off(handles.executable, functools.partial(graphs.find_in_clone, clone) if clone else int)

    def _switch_off(self, made: Executable, twin_of: Callable[[int], int]) -> None:
        for number in self.graph.edits.disabled:
            made.set_enabled(twin_of(handle_of(self.graph.snapshot.nodes[number])), False)

    def change_node(self, old: Node, new: Node) -> None:
        """Change a node in the graph and the executable.

        If the executable cannot take the change, the next replay instantiates a new one.
        """
        handles, context = self._handles, self.graph.context
        has_new_parameters = any(old.get(key) != new.get(key) for key in ("args", "src", "dst", "value", "nbytes"))
        if has_new_parameters:
            setters.set_parameters(new, context)
        self.drop_copies()
        with contextlib.suppress(CudaError):
            if handles.executable and not self._is_updated and not handles.instantiated_from and new["parent"] is None:
                if has_new_parameters:
                    setters.set_parameters(new, context, int(handles.executable))
                if old.get("disabled") != new.get("disabled"):
                    handles.executable.set_enabled(handle_of(new), not new.get("disabled"))
                return
        handles.release()
        # A graph with allocation nodes has one executable at a time.
        releases.flush()

    def drop_copies(self) -> None:
        """Release the marked and probed executables, which a change to the nodes or probes makes stale."""
        self._handles.release_copies()

    def launch_function(self, with_probes: bool) -> Callable[[], object]:
        """Return a function that launches the graph. The upload comes first, to keep it out of the timing."""
        if (launch := self.graph.owners_launch) and not with_probes:
            return launch
        own = self._probed() if with_probes else self._own()
        own.upload(self.graph.stream)
        return functools.partial(own.launch, self.graph.stream)

    def _own(self) -> Executable:
        if self._handles.executable is None:
            raise InspectorError(f"The graph could not be instantiated ({self.graph.instantiation_error}).")
        return self._handles.executable

    def _probed(self) -> Executable:
        if self._handles.probed is None:
            if (clone := graphs.clone(self.graph.handle)) is None:
                raise InspectorError("The driver could not clone the graph for its probes. Remove them to replay it.")
            try:
                self.probes.add_to(self.graph, clone)
                self._handles.probed = Executable(clone)
                self._switch_off(self._handles.probed, functools.partial(graphs.find_in_clone, clone))
            finally:
                graphs.destroy(clone)
        return self._handles.probed

    def marked_copy(self, with_probes: bool) -> MarkedCopy | None:
        """Return the copy of the graph that has fault markers, or None if the graph cannot be cloned."""
        graph = self.graph
        if self._handles.marked and self._marked_has_probes != with_probes:
            self.drop_copies()
        if self._handles.marked is None and graph.own_handle is not None:
            extend = functools.partial(self.probes.add_to, graph) if with_probes else lambda clone: None
            try:
                marked = MarkedCopy(graph.own_handle, graph.snapshot.graph, graph.context, extend)
            except CudaError:
                return None
            self._handles.marked, self._marked_has_probes = marked, with_probes
            self._switch_off(marked.executable, marked.find_in_clone)
        return self._handles.marked

    def update(self, new: GraphRecord, keeps_order: bool) -> UpdateVerdict:
        """Update the executable from `new`, which replaces the graph if the driver accepts it."""
        verdict = self._own().update(new.handle)
        if verdict.result == "SUCCESS":
            self._swap(new)
            self._original_nodes = self._original_nodes if keeps_order else []
        return verdict

    def update_children(self, new: GraphRecord, holders: set[int]) -> bool:
        """Update only these top-level child graphs. If this returns False, a full update must follow."""
        top = [number for number, node in enumerate(new.snapshot.nodes) if node["parent"] is None]
        if len(top) != len(self._original_nodes):
            return False
        for number, original in zip(top, self._original_nodes, strict=True):
            child = graphs.child_graph(handle_of(new.snapshot.nodes[number])) if number in holders else None
            if child and not self._own().set_child(original, child):
                return False
        self._swap(new)
        return True

    def reinstantiate(self, new: GraphRecord) -> None:
        self._handles.release()
        self._original_nodes = []
        if new is not self.graph:
            self._swap(new)
        self.instantiate()

    def _swap(self, new: GraphRecord) -> None:
        self.drop_copies()
        # A disabled node stays disabled across an update, so such an executable is instantiated again.
        has_disabled = self.graph.edits.disabled or new.edits.disabled
        self.graph.release()
        self.graph, self._handles.stream, self._is_updated = new, new.stream, True
        if has_disabled and self.is_instantiated:
            self.reinstantiate(new)

    def release(self) -> None:
        self._handles.release()
        self.probes = Probes()
        self.graph.release()
