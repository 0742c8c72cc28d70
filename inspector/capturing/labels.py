"""Record which named ranges, such as NVTX's, were open around each node."""

import threading

from ..driver import graphs, streams
from ..model.snapshot import Snapshot


class LabelTracker:
    """A tracker of the capturing thread's ranges. Autograd's threads count as inside whatever is open there."""

    def __init__(self, stream: int, graph: int) -> None:
        self._stream, self._graph, self._thread = stream, graph, threading.get_ident()
        self._open: list[str] = []
        # The open labels, by the first top-level node that they apply to.
        self._changes: dict[int, tuple[str, ...]] = {}

    def opened(self, name: str) -> None:
        if threading.get_ident() == self._thread:
            self._open.append(name)
            self._note(name)

    def closed(self) -> None:
        if threading.get_ident() == self._thread and self._open:
            self._note(self._open.pop())

    def _note(self, name: str) -> None:
        if name and streams.is_recording(self._stream):
            self._changes[graphs.node_count(self._graph)] = tuple(filter(None, self._open))

    def annotate(self, snapshot: Snapshot) -> None:
        labels: tuple[str, ...] = ()
        top = -1
        for node in snapshot.nodes:
            if node["parent"] is None:
                top += 1
                labels = self._changes.get(top, labels)
            node["labels"] = labels
            node.setdefault("phase", None)
