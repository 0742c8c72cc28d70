"""Graphs, their nodes and edges, and the two kinds of node that hold graphs."""

import copy
import ctypes
import heapq
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import contexts, waits
from .abi import Code, ConditionalType, NodeType
from .computations import PendingWork
from .contexts import Context
from .handles import CallError, Handle, require
from .modules import Condition
from .work import Kernel, Work

# A while loop whose body has kernels that compute nothing is ended after this many passes.
MOST_BLIND_PASSES = 100
_NOT_CLONABLE = (NodeType.MEM_ALLOC, NodeType.MEM_FREE, NodeType.CONDITIONAL)


class Edge(NamedTuple):
    from_port: int = 0
    to_port: int = 0
    type: int = 0


PROGRAMMATIC = Edge(from_port=1, type=1)


class Node(Handle):
    stale_code = Code.INVALID_VALUE
    is_enabled = True

    def __init__(self, graph: "Graph", work: Work) -> None:
        super().__init__()
        self.graph = graph
        self.local_id = next(graph.local_ids)
        self.work = work
        self.dependencies: dict[Node, Edge] = {}

    def check_usable(self) -> None:
        self.graph.check_usable()

    def destroy(self) -> None:
        for body in bodies_of(self.work):
            body.destroy()
        super().destroy()


def with_ancestors(nodes: Iterable[Node]) -> set[Node]:
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.dependencies
    return found


class UserObject(Handle):
    """A reference count that graphs share with their caller. The destructor runs when it reaches zero."""

    def __init__(self, destructor: Work, references: int) -> None:
        super().__init__()
        self._destructor, self._references = destructor, references
        # NCCL sets this event, which orders a launch of the graph with the communicator's other work.
        self.serial_event: Any = None

    def add_references(self, count: int) -> None:
        self._references += count
        if not self._references:
            self.destroy()
            self._destructor.run(contexts.primary(0))


class Graph(Handle):
    stale_code = Code.INVALID_VALUE
    is_reused = True
    _ids = itertools.count(1)

    def __init__(self, context: Context | None = None) -> None:
        super().__init__()
        self.id, self.local_ids = next(self._ids), itertools.count()
        self.context = context or contexts.current_or_none()
        self.nodes: list[Node] = []
        self.clones: dict[int, Node] = {}
        self.executables = 0
        self.was_instantiated = False
        self.user_objects: list[UserObject] = []
        # Each launch begins by setting these conditions to their values.
        self.default_conditions: dict[Condition, int] = {}
        # A rebuilt recording holds another process's addresses, so it must never run.
        self.inert = False

    def check_usable(self) -> None:
        if self.context:
            self.context.crash_if_destroyed("a graph")

    def destroy(self) -> None:
        for node in self.nodes:
            node.destroy()
        while self.user_objects:
            self.user_objects.pop().add_references(-1)
        super().destroy()

    def retain(self, user_object: UserObject) -> None:
        self.user_objects.append(user_object)
        user_object.add_references(1)

    def add(self, work: Work, dependencies: Iterable[tuple[Node, Edge]] = ()) -> Node:
        node = Node(self, work)
        for dependency, edge in dependencies:
            require(dependency.graph is self and dependency not in node.dependencies)
            node.dependencies[dependency] = edge
        self.nodes.append(node)
        return node

    def edges(self) -> list[tuple[Node, Node, Edge]]:
        position = {node: index for index, node in enumerate(self.nodes)}
        found = [(source, node, edge) for node in self.nodes for source, edge in node.dependencies.items()]
        return sorted(found, key=lambda edge: position[edge[0]])

    def leaves(self) -> list[Node]:
        depended_on = {source for node in self.nodes for source in node.dependencies}
        return [node for node in self.nodes if node not in depended_on]

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for body in bodies_of(node.work):
                yield from body.all_nodes()

    @property
    def is_device_updatable(self) -> bool:
        return any(isinstance(node.work, Kernel) and node.work.is_device_updatable for node in self.all_nodes())

    def in_order(self, by_priority: bool = False) -> list[Node]:
        """Return the nodes in topological order, leaving out those on or after a cycle."""
        ranks = [(node.work.priority if by_priority else 0, index) for index, node in enumerate(self.nodes)]
        position = {node: index for index, node in enumerate(self.nodes)}
        waiting = [len(node.dependencies) for node in self.nodes]
        dependents: list[list[int]] = [[] for _ in self.nodes]
        for index, node in enumerate(self.nodes):
            for source in node.dependencies:
                dependents[position[source]].append(index)
        ready, order = sorted(ranks[index] for index, count in enumerate(waiting) if not count), []
        while ready:
            _, index = heapq.heappop(ready)
            order.append(self.nodes[index])
            for later in dependents[index]:
                waiting[later] -= 1
                if not waiting[later]:
                    heapq.heappush(ready, ranks[later])
        return order

    def clone(self) -> "Graph":
        if any(node.work.type in _NOT_CLONABLE for node in self.all_nodes()):
            raise CallError(Code.NOT_SUPPORTED)
        return self.copy()

    def copy(self) -> "Graph":
        twin = Graph(self.context)
        twin.inert, twin.default_conditions = self.inert, dict(self.default_conditions)
        for user_object in self.user_objects:
            twin.retain(user_object)
        for node in self.nodes:
            twin.clones[node.handle] = twin.add(_copied(node.work))
        for node in self.nodes:
            edges = node.dependencies.items()
            twin.clones[node.handle].dependencies = {twin.clones[source.handle]: edge for source, edge in edges}
        return twin

    def run(self, context: Context, by_priority: bool = False) -> None:
        for condition, value in self.default_conditions.items():
            condition.value = value
        nodes = [] if self.inert else self.in_order(by_priority)
        outstanding: dict[Node, PendingWork] = {}
        while True:
            nodes = _start_all(nodes, outstanding, context)
            if not outstanding:
                return
            waits.until(lambda: any(rest.is_ready() for rest in outstanding.values()))
            for node in [node for node, rest in outstanding.items() if rest.is_ready()]:
                outstanding.pop(node).finish()


def _start_all(nodes: list[Node], outstanding: dict[Node, PendingWork], context: Context) -> list[Node]:
    """Start every node that can run, and return the nodes that depend on work which is still pending."""
    held, later = set(outstanding), []
    for node in nodes:
        if held and not held.isdisjoint(node.dependencies):
            held.add(node)
            later.append(node)
        elif node.is_enabled and (rest := node.work.start(context)):
            held.add(node)
            outstanding[node] = rest
    return later


@dataclass
class Child(Work):
    type = NodeType.GRAPH
    graph: Graph
    by_priority: bool = False

    def run(self, context: Context) -> None:
        self.graph.run(context, self.by_priority)


@dataclass
class Conditional(Work):
    type = NodeType.CONDITIONAL
    condition: Condition
    form: ConditionalType
    bodies: list[Graph]

    def __post_init__(self) -> None:
        self.body_handles = (ctypes.c_uint64 * len(self.bodies))(*(body.handle for body in self.bodies))

    def run(self, context: Context) -> None:
        for passes in itertools.count():
            if self.form != ConditionalType.WHILE or not self.condition.value or context.home.fault:
                break
            # The kernel that would have ended the loop may be one that computes nothing.
            kernels = (node.work for node in self.bodies[0].all_nodes() if isinstance(node.work, Kernel))
            if passes == MOST_BLIND_PASSES and not all(kernel.computes for kernel in kernels):
                break
            self.bodies[0].run(context)
        chosen = int(not self.condition.value) if self.form == ConditionalType.IF else self.condition.value
        if self.form != ConditionalType.WHILE and chosen < len(self.bodies):
            self.bodies[chosen].run(context)


def bodies_of(work: Work) -> list[Graph]:
    if isinstance(work, Child):
        return [work.graph]
    return work.bodies if isinstance(work, Conditional) else []


def _copied(work: Work) -> Work:
    if isinstance(work, Child):
        return Child(work.graph.copy())
    if isinstance(work, Conditional):
        return Conditional(work.condition, work.form, [body.copy() for body in work.bodies])
    return copy.copy(work)
