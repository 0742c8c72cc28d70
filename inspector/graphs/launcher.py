"""The executable of a live graph."""

import dataclasses
import functools
import time
import weakref
from collections.abc import Callable

from ..capturing import releases
from ..driver import executable, graphs
from ..driver.api import CudaError
from ..driver.context import Context
from ..driver.executable import Executable, Verdict
from ..driver.markers import MarkedCopy
from ..errors import InspectorError
from ..model.nodes import handle_of
from .graph_record import GraphRecord


@dataclasses.dataclass
class _Handles:
    """What a launcher has made in the driver. A launch on `stream` may still be using it."""

    context: Context
    stream: int | None = None
    executable: Executable | None = None
    marked: MarkedCopy | None = None
    # The driver knows a child graph by its node in the graph that was instantiated, so that graph is kept.
    instantiated_from: int | None = None

    def release_marked(self) -> None:
        if self.marked:
            releases.release_later(self.context, self.stream, self.marked.destroy)
        self.marked = None

    def release(self) -> None:
        """Safe in a finalizer: it only queues."""
        self.release_marked()
        if self.executable:
            releases.release_later(self.context, self.stream, self.executable.destroy)
        if self.instantiated_from:
            releases.release_later(self.context, self.stream, functools.partial(graphs.destroy, self.instantiated_from))
        self.executable = self.instantiated_from = None


class Launcher:
    """Has a graph's executable, and launches and updates it. Its context must be current.

    `graph` is the record that it was last made or updated from.
    """

    def __init__(self, graph: GraphRecord) -> None:
        self.graph = graph
        self.instantiation_seconds = 0.0
        self._handles = _Handles(graph.context, graph.stream if graph.has_stream else None)
        self._original_nodes: list[int] = []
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
        self.instantiation_seconds = time.perf_counter() - start

    def launch_function(self) -> Callable[[], object]:
        """The executable is uploaded first, which keeps that cost out of its first launch's time."""
        if launch := self.graph.owners_launch:
            return launch
        own = self._own()
        own.upload(self.graph.stream)
        return functools.partial(own.launch, self.graph.stream)

    def _own(self) -> Executable:
        if self._handles.executable is None:
            raise InspectorError(f"The graph could not be instantiated ({self.graph.instantiation_error}).")
        return self._handles.executable

    def marked_copy(self) -> MarkedCopy | None:
        """None if the graph cannot be cloned."""
        graph = self.graph
        if self._handles.marked is None and graph.own_handle is not None:
            try:
                self._handles.marked = MarkedCopy(graph.own_handle, graph.snapshot.graph, graph.context)
            except CudaError:
                return None
        return self._handles.marked

    def update(self, new: GraphRecord, keeps_order: bool) -> Verdict:
        """If the driver accepts, `new` replaces the graph."""
        verdict = self._own().update(new.handle)
        if verdict.result == "SUCCESS":
            self._swap(new)
            self._original_nodes = self._original_nodes if keeps_order else []
        return verdict

    def update_children(self, new: GraphRecord, holders: set[int]) -> bool:
        """Update just these top-level child graphs. If that fails, a whole update must follow."""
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
        self._handles.release_marked()
        self.graph.release()
        self.graph, self._handles.stream = new, new.stream

    def release(self) -> None:
        self._handles.release()
        self.graph.release()
