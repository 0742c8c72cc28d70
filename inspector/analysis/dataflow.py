"""Finds the nodes known to produce each node's inputs, and the nodes known to read its outputs."""

import functools
from typing import NamedTuple

import networkx as nx

from ..model.buffers import OUTPUT, TEMPORARY
from ..model.nodes import READ, WRITE, Node, Use, parameter_of
from ..model.snapshot import Snapshot
from .ordering import Ordering

# These in-place operators do not read the old contents.
_OVERWRITING = {"copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_", "normal_", "uniform_", "random_"}
_OVERWRITING |= {"bernoulli_", "exponential_", "cauchy_", "geometric_", "log_normal_"}


class _Write(NamedTuple):
    node: int
    use: Use
    is_first: bool


class Dataflow:
    """The `producers` and `consumers` of each node.

    CUDA does not say which pointers a kernel writes, so there are gaps: the nodes in `unknown_producers` may have more
    producers, and those in `unknown_consumers` may have more consumers.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.producers: list[list[int]] = [[] for _ in snapshot.nodes]
        self.consumers: list[list[int]] = [[] for _ in snapshot.nodes]
        self.unknown_producers: set[int] = set()
        self.unknown_consumers: set[int] = set()
        # This maps each buffer to the last node that may have written it.
        writes: dict[int, _Write] = {}
        for number, node in enumerate(snapshot.nodes):
            # Any memory besides an operator's known operands is a workspace that many nodes share.
            uses = [use for use in node["uses"] if use.access or "operator" not in node]
            for use in uses:
                if (write := writes.get(use.buffer)) and (use.access != WRITE or _reads_in_place(node, use)):
                    self._connect(write, number, use)
            for use in uses:
                if use.access != READ:
                    writes[use.buffer] = _Write(number, use, use.buffer not in writes)

    def _connect(self, write: _Write, reader: int, use: Use) -> None:
        # A write at another offset may not cover what is read, unless that write created the buffer.
        is_whole = write.is_first and self._snapshot.buffers[use.buffer].role in (TEMPORARY, OUTPUT)
        is_known = write.use.access == WRITE and use.access and (is_whole or write.use.address == use.address)
        if not (is_known and self._precedes(write.node, reader)):
            self.unknown_producers.add(reader)
            self.unknown_consumers.add(write.node)
        elif write.node not in self.producers[reader]:
            self.producers[reader].append(write.node)
            self.consumers[write.node].append(reader)

    def _precedes(self, first: int, second: int) -> bool:
        order = self._ordering
        return order is not None and order.precedes(first, second) and not order.excludes(first, second)

    @functools.cached_property
    def _ordering(self) -> Ordering | None:
        return Ordering(self._snapshot) if nx.is_directed_acyclic_graph(self._snapshot.graph) else None


def _reads_in_place(node: Node, use: Use) -> bool:
    if parameter := parameter_of(node, use.argument):
        return parameter.also_reads
    operator = (node.get("operator") or "").removeprefix("aten.")
    return operator.endswith("_") and operator not in _OVERWRITING
