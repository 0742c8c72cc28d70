"""Executable graphs: instantiation, launch, and accepting or refusing an update."""

import functools
from typing import NamedTuple

from . import memory
from .abi import Attribute, Code, ExecUpdateResult
from .contexts import Context
from .editing import refuse_partly_disabled_operators
from .event_nodes import EventNodes
from .graphs import Child, Graph, Node, UserObject, bodies_of
from .handles import Crash, Handle, lock, require
from .streams import Ticket
from .work import Allocate, Free, Kernel, Memset, Work, reach_event_node

AUTO_FREE_ON_LAUNCH, USE_NODE_PRIORITY = 1, 8


class UpdateOutcome(NamedTuple):
    result: ExecUpdateResult = ExecUpdateResult.SUCCESS
    node: Node | None = None


class Executable(Handle):
    stale_code = Code.INVALID_VALUE

    def __init__(self, graph: Graph, context: Context, flags: int) -> None:
        _crash_on_unloaded_code(graph)
        require(node_on_cycle(graph) is None)
        allocates = any(isinstance(node.work, Allocate | Free) for node in graph.nodes)
        require(not (allocates and graph.executables), Code.NOT_SUPPORTED)
        require(not (graph.was_instantiated and graph.is_device_updatable), Code.NOT_SUPPORTED)
        graph.was_instantiated = True
        super().__init__()
        self.context = graph.context or context
        self.flags = flags
        self.source = graph
        # The first launch pays for the upload, unless cuGraphUpload has.
        self.is_uploaded = self.has_switched_nodes = False
        self.graph = graph.copy()
        self.last_launch: Ticket | None = None
        # The caller still names nodes by their handles in the source graph, so each handle maps to its copy.
        self._twins = dict(self.graph.clones)
        graph.executables += 1

    def check_usable(self) -> None:
        self.context.crash_if_destroyed("an executable graph")

    def destroy(self) -> None:
        self.source.executables -= 1
        self.graph.destroy()
        super().destroy()

    def check_can_launch(self) -> None:
        if self.has_switched_nodes:
            refuse_partly_disabled_operators(self.graph)
            self.has_switched_nodes = False
        works = [node.work for node in self.graph.nodes]
        freed = {work.address for work in works if isinstance(work, Free)}
        unfreed = {work.address for work in works if isinstance(work, Allocate)} - freed
        require(self.flags & AUTO_FREE_ON_LAUNCH or not unfreed & memory.allocations.spans.keys())

    def update(self, graph: Graph) -> UpdateOutcome:
        verdict, successors = _updated(self.graph, graph)
        if successors:
            self._twins = {handle: successors[node] for handle, node in self._twins.items()}
            self.graph.destroy()
            self.graph = next(iter(self._twins.values())).graph
        return verdict

    def twin_to_change(self, original: Node) -> Node:
        """Return the executable's copy of a node for editing. A launch that is still queued keeps the old graph."""
        if self.last_launch and self.last_launch.finished_at is None:
            old, self.graph, self.last_launch = self.graph, self.graph.copy(), None
            self._twins = {handle: self.graph.clones[node.handle] for handle, node in self._twins.items()}
            old.destroy()
        return self.twin_of(original)

    def twin_of(self, original: Node) -> Node:
        require(original.handle in self._twins)
        return self._twins[original.handle]

    def update_child(self, original: Node, child: Graph) -> None:
        require(isinstance(original.work, Child))
        twin = self.twin_to_change(original)
        verdict, successors = _updated(bodies_of(twin.work)[0], child)
        require(verdict.result == ExecUpdateResult.SUCCESS)
        if successors:
            bodies_of(twin.work)[0].destroy()
            twin.work = Child(next(iter(successors.values())).graph)


class GraphLaunch(Child):
    """One launch of an executable. It keeps the user objects until it has run, even if the executable is destroyed."""

    event_nodes: EventNodes

    @functools.cached_property
    def user_objects(self) -> list[UserObject]:
        bodies = (body for node in self.graph.all_nodes() for body in bodies_of(node.work))
        return [user_object for graph in (self.graph, *bodies) for user_object in graph.user_objects]

    def retain_user_objects(self) -> None:
        for user_object in self.user_objects:
            user_object.add_references(1)

    def perform(self, context: Context) -> None:
        reach_event_node.set(self.event_nodes.reach)
        super().perform(context)
        self.event_nodes.finish()
        with lock:
            for user_object in self.user_objects:
                user_object.add_references(-1)


def _updated(old_graph: Graph, new_graph: Graph) -> tuple[UpdateOutcome, dict[Node, Node]]:
    """Return the verdict on an update and, if it is accepted, each old node's successor in a copy of the new graph.

    Top-level nodes come first among the successors.
    """
    _crash_on_unloaded_code(new_graph)
    if old_graph.is_device_updatable or new_graph.is_device_updatable:
        return UpdateOutcome(ExecUpdateResult.ERROR_NOT_SUPPORTED), {}
    pairs: list[tuple[Node, Node]] = []
    verdict = _pair(old_graph, new_graph, pairs)
    if verdict.result != ExecUpdateResult.SUCCESS:
        return verdict, {}
    for old, new in pairs:
        if result := _refusal(old.work, new.work):
            return UpdateOutcome(result, new), {}
    copies = dict(zip(new_graph.all_nodes(), new_graph.copy().all_nodes(), strict=True))
    for old, new in pairs:
        _keep_cluster_size(old.work, copies[new].work)
        copies[new].is_enabled = old.is_enabled
    return verdict, {old: copies[new] for old, new in pairs}


def node_on_cycle(graph: Graph) -> Node | None:
    ordered = set(graph.in_order())
    return next((node for node in graph.nodes if node not in ordered), None)


def _crash_on_unloaded_code(graph: Graph) -> None:
    for node in graph.all_nodes():
        if isinstance(node.work, Kernel) and node.work.function.unloaded:
            raise Crash(f"a graph was instantiated after the module of {node.work.function.name} was unloaded")


def _pair(old: Graph, new: Graph, pairs: list[tuple[Node, Node]]) -> UpdateOutcome:
    """Match exit nodes in creation order, then each pair's dependencies by position."""
    old_leaves, new_leaves = old.leaves(), new.leaves()
    if len(old.nodes) != len(new.nodes) or len(old_leaves) != len(new_leaves):
        return UpdateOutcome(ExecUpdateResult.ERROR_TOPOLOGY_CHANGED)
    partner = dict(zip(old_leaves, new_leaves, strict=True))
    taken, pending, visited = set(new_leaves), list(old_leaves), []
    while pending:
        visited.append(before := pending.pop())
        after = partner[before]
        if list(before.dependencies.values()) != list(after.dependencies.values()):
            return UpdateOutcome(ExecUpdateResult.ERROR_TOPOLOGY_CHANGED, after)
        for old_source, new_source in zip(before.dependencies, after.dependencies, strict=True):
            if old_source not in partner and new_source not in taken:
                partner[old_source] = new_source
                taken.add(new_source)
                pending.append(old_source)
            elif partner.get(old_source) is not new_source:
                return UpdateOutcome(ExecUpdateResult.ERROR_TOPOLOGY_CHANGED, after)
    for before in visited:
        after = partner[before]
        pairs.append((before, after))
        for old_body, new_body in zip(bodies_of(before.work), bodies_of(after.work), strict=False):
            verdict = _pair(old_body, new_body, pairs)
            if verdict.result != ExecUpdateResult.SUCCESS:
                return verdict
    return UpdateOutcome()


def _refusal(old: Work, new: Work) -> ExecUpdateResult | None:
    if old.type != new.type:
        return ExecUpdateResult.ERROR_NODE_TYPE_CHANGED
    if isinstance(old, Kernel) and isinstance(new, Kernel):
        changed = old.attribute(Attribute.COOPERATIVE) != new.attribute(Attribute.COOPERATIVE)
        return ExecUpdateResult.ERROR_ATTRIBUTES_CHANGED if changed else None
    if isinstance(old, Memset) and isinstance(new, Memset) and max(old.params.height, new.params.height) > 1:
        before, after = ((fill.params.width, fill.params.height, fill.params.pitch) for fill in (old, new))
        return ExecUpdateResult.ERROR_PARAMETERS_CHANGED if before != after else None
    return None


def _keep_cluster_size(old: Work, new: Work) -> None:
    """Keep the old cluster size, because the driver accepts a changed one and goes on using the old."""
    if isinstance(old, Kernel) and isinstance(new, Kernel):
        key = Attribute.CLUSTER_DIMENSION
        new.attributes = {**new.attributes, key: old.attributes.get(key, b"")}
