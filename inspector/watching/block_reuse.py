"""Detect blocks that a caching allocator, such as CuPy's, hands out again while a graph still points into them."""

import weakref

from ..graphs.graph_record import GraphRecord
from ..model.addresses import AddressRange, AddressSet
from .hub import Hub, shielded


class BlockReuse:
    """The watcher's implementation of `BlockEvents`, which maintains each graph's `checks.reused_blocks`."""

    def __init__(self, hub: Hub) -> None:
        self.hub = hub
        # Each graph's memory that no array is known to own, and the union of it all for a quick first test.
        self._unowned: weakref.WeakKeyDictionary[GraphRecord, AddressSet] = weakref.WeakKeyDictionary()
        self._anywhere = AddressSet()

    def add(self, graph: GraphRecord) -> None:
        if spans := [graph.snapshot.buffers[index].range for index in graph.dependencies.unowned]:
            self._unowned[graph] = AddressSet(spans)
            for span in spans:
                self._anywhere.add(span)

    def block_taken(self, block: AddressRange) -> None:
        # Graphs that share their temporaries' blocks are judged as those of one pool are.
        if self._anywhere.overlaps(*block) and not self.hub.is_captured_work():
            self._note(block, is_taken=True)

    def block_freed(self, block: AddressRange) -> None:
        if self._anywhere.overlaps(*block):
            self._note(block, is_taken=False)

    @shielded
    def _note(self, block: AddressRange, is_taken: bool) -> None:
        for graph in [graph for graph, spans in self._unowned.items() if spans.overlaps(*block)]:
            if is_taken:
                graph.checks.reused_blocks.add(block)
                graph.dependencies.note_reused(block)
            else:
                graph.checks.reused_blocks.discard(block)
            graph.checks.found.clear()
