"""The executable of a live graph, and the recording that it was last made from."""

import functools
import time
from collections.abc import Callable

from ..driver import executable, graphs
from ..driver.api import CudaError
from ..driver.executable import Executable, Verdict
from ..driver.markers import MarkedCopy
from . import resources
from .recording import Recording


class Launcher:
    """Its methods need the graph's context to be current."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.context = recording.placement.context
        self.executable: Executable | None = None
        self.instantiation_error: str | None = None
        self.instantiation_seconds = 0.0
        self.faulted_nodes: tuple[int, ...] = ()
        self._marked: MarkedCopy | None = None
        # The driver knows a child graph by its node in the graph that was instantiated, so that graph is kept.
        self._instantiated_from: int | None = None
        self._original_nodes: list[int] = []
        # A borrowed graph that cannot be cloned has one executable at a time, which its owner may want.
        if recording.graph is not None:
            self.instantiate()

    @property
    def stream(self) -> int:
        """Never the user's own: that may be busy, capturing or destroyed by now."""
        return self.recording.placement.own_stream

    def instantiate(self) -> None:
        recording, start = self.recording, time.perf_counter()
        assert recording.ledger
        # Instantiating unloaded code would crash the process.
        if self.executable or recording.ledger.code.unloaded():
            return
        if recording.owner and any(node["kind"] == "child_graph" for node in recording.snapshot.nodes):
            self._instantiated_from = self._instantiated_from or graphs.clone(recording.handle)
            self._original_nodes = graphs.nodes(self._instantiated_from) if self._instantiated_from else []
        self.executable, self.instantiation_error = executable.instantiate(self._instantiated_from or recording.handle)
        self.instantiation_seconds = time.perf_counter() - start

    def launch_function(self) -> Callable[[], object]:
        """Through the owner where that has an executable: only torch's own replay advances its generator."""
        if self.recording.owner and self.recording.owner.launch:
            return self.recording.owner.launch
        assert self.executable
        return functools.partial(self.executable.launch, self.stream)

    def upload(self) -> None:
        """Keep the cost of an executable's first launch out of its time."""
        if self.executable and not self.launches_through_owner:
            self.executable.upload(self.stream)

    @property
    def launches_through_owner(self) -> bool:
        return bool(self.recording.owner and self.recording.owner.launch)

    def marked_copy(self) -> MarkedCopy | None:
        """None if the graph cannot be cloned."""
        if self._marked is None and self.recording.graph is not None:
            try:
                self._marked = MarkedCopy(self.recording.graph, self.recording.snapshot.graph, self.context)
            except CudaError:
                return None
        return self._marked

    def update(self, new: Recording, keeps_order: bool) -> Verdict:
        """If the driver accepts, `new` replaces the recording."""
        assert self.executable
        verdict = self.executable.update(new.handle)
        if verdict.result == "SUCCESS":
            self._swap(new)
            self._original_nodes = self._original_nodes if keeps_order else []
        return verdict

    def update_children(self, new: Recording, holders: set[int]) -> bool:
        """Update just these top-level child graphs. If that fails, a whole update must follow."""
        top = [number for number, node in enumerate(new.snapshot.nodes) if node["parent"] is None]
        if not self.executable or len(top) != len(self._original_nodes):
            return False
        for number, original in zip(top, self._original_nodes, strict=True):
            child = graphs.child_graph(new.snapshot.nodes[number]["handle"]) if number in holders else None
            if child and not self.executable.set_child(original, child):
                return False
        self._swap(new)
        return True

    def reinstantiate(self, new: Recording) -> None:
        self._release_executable()
        if new is not self.recording:
            self._swap(new)
        self.instantiate()

    def _swap(self, new: Recording) -> None:
        self._release_recording()
        self.recording = new

    def _release_recording(self) -> None:
        # A launch that is still running needs the old buffers, so they wait for its stream.
        if self._marked:
            resources.release_later(self.context, self.stream, self._marked.destroy)
        self.recording.release_after()
        self._marked = None

    def _release_executable(self) -> None:
        if self.executable:
            resources.release_later(self.context, self.stream, self.executable.destroy)
        if original := self._instantiated_from:
            resources.release_later(self.context, self.stream, lambda: graphs.destroy(original))
        self.executable, self._instantiated_from, self._original_nodes = None, None, []

    def release_later(self) -> None:
        """Safe in a finalizer: it only queues."""
        self._release_executable()
        self._release_recording()
