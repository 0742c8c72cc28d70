"""Whole graphs: structure, clones, dumps, and executables."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

from .. import abi, capture, contexts, dump
from ..abi import Code, ExecUpdateResult
from ..entry_points import Out, OutInt, Uint, entry
from ..event_nodes import EventNodes
from ..executables import USE_NODE_PRIORITY, Executable, GraphLaunch, node_on_cycle
from ..graphs import Edge, Graph, Node, UserObject
from ..handles import CallError, require
from ..streams import Stream
from ..work import HostCall

_VERBOSE = _MOVE_REFERENCES = 1
_INVALID_STRUCTURE = 2


def nodes_at(address: int, count: int) -> list[Node]:
    require(address or not count)
    return [Node.from_handle(handle) for handle in (ctypes.c_uint64 * count).from_address(address)]


def edges_at(address: int, count: int) -> list[Edge]:
    if not address:
        return [Edge()] * count
    return [Edge(data.from_port, data.to_port, data.type) for data in (abi.EdgeData * count).from_address(address)]


def _list_nodes(nodes: Sequence[Node], out: Out, count: Out) -> None:
    """Fill `out` as the driver does: with as many nodes as fit, then zeros. A null `out` only asks for the count."""
    room = count.get() if out else len(nodes)
    if out:
        out.fill([node.handle for node in nodes[:room]] + [0] * (room - len(nodes)))
    count.set(min(room, len(nodes)))


def _list_edges(edges: Sequence[Edge], data: int, count: Out) -> None:
    if data:
        (abi.EdgeData * count.get()).from_address(data)[:] = [abi.EdgeData(*edge) for edge in edges[: count.get()]]


@entry()
def cuGraphCreate(out: Out, flags: Uint) -> None:
    out.set(Graph().give_to_caller())


@entry()
def cuGraphDestroy(graph: Graph) -> None:
    graph.destroy()


@entry()
def cuGraphClone(out: Out, graph: Graph) -> None:
    out.set(graph.clone().give_to_caller())


@entry()
def cuGraphNodeFindInClone(out: Out, original: Node, clone: Graph) -> None:
    require(original.handle in clone.clones)
    out.set(clone.clones[original.handle].handle)


@entry()
def cuGraphGetNodes(graph: Graph, out: Out, count: Out) -> None:
    _list_nodes(graph.nodes, out, count)


@entry()
def cuGraphGetRootNodes(graph: Graph, out: Out, count: Out) -> None:
    _list_nodes([node for node in graph.nodes if not node.dependencies], out, count)


@entry("cuGraphGetEdges", since=12030)
def _edges(graph: Graph, sources: Out, targets: Out, data: int, count: Out) -> None:
    edges = graph.edges()
    _list_nodes([edge[0] for edge in edges], sources, count)
    _list_nodes([edge[1] for edge in edges], targets, count)
    _list_edges([edge[2] for edge in edges], data, count)


@entry()
def cuGraphGetEdges(graph: Graph, sources: Out, targets: Out, count: Out) -> None:
    _edges(graph, sources, targets, 0, count)


@entry("cuGraphNodeGetDependencies", since=12030)
def _dependencies(node: Node, out: Out, data: int, count: Out) -> None:
    _list_nodes(list(node.dependencies), out, count)
    _list_edges(list(node.dependencies.values()), data, count)


@entry()
def cuGraphNodeGetDependencies(node: Node, out: Out, count: Out) -> None:
    _dependencies(node, out, 0, count)


@entry("cuGraphNodeGetDependentNodes", since=12030)
def _dependents(node: Node, out: Out, data: int, count: Out) -> None:
    later = [other for other in node.graph.nodes if node in other.dependencies]
    _list_nodes(later, out, count)
    _list_edges([other.dependencies[node] for other in later], data, count)


@entry()
def cuGraphNodeGetDependentNodes(node: Node, out: Out, count: Out) -> None:
    _dependents(node, out, 0, count)


@entry("cuGraphAddDependencies", since=12030)
def add_edges(graph: Graph, sources: int, targets: int, data: int, count: int) -> None:
    ends = zip(nodes_at(sources, count), nodes_at(targets, count), edges_at(data, count), strict=True)
    for source, target, edge in ends:
        require(source.graph is graph is target.graph and source not in target.dependencies)
        target.dependencies[source] = edge


@entry()
def cuGraphAddDependencies(graph: Graph, sources: int, targets: int, count: int) -> None:
    add_edges(graph, sources, targets, 0, count)


@entry()
def cuGraphRemoveDependencies(graph: Graph, sources: int, targets: int, count: int) -> None:
    for source, target in zip(nodes_at(sources, count), nodes_at(targets, count), strict=True):
        require(source in target.dependencies)
        del target.dependencies[source]


@entry("cuGraphRemoveDependencies", since=12030)
def _remove_edges(graph: Graph, sources: int, targets: int, data: int, count: int) -> None:
    cuGraphRemoveDependencies(graph, sources, targets, count)


@entry()
def cuGraphDestroyNode(node: Node) -> None:
    node.graph.nodes.remove(node)
    for other in node.graph.nodes:
        other.dependencies.pop(node, None)
    node.destroy()


@entry()
def cuGraphDebugDotPrint(graph: Graph, path: bytes, flags: Uint) -> None:
    require(Path(path.decode()).parent.is_dir())
    Path(path.decode()).write_text(dump.dot_text(graph, verbose=bool(flags & _VERBOSE)))


@entry()
def cuGraphInstantiateWithFlags(out: Out, graph: Graph, flags: int) -> None:
    contexts.current().check_healthy()
    out.set(Executable(graph, contexts.current(), flags).give_to_caller())


@entry()
def cuGraphInstantiateWithParams(out: Out, graph: Graph, params: abi.InstantiateParams) -> None:
    culprit = node_on_cycle(graph)
    params.error_node, params.result = (culprit.handle, _INVALID_STRUCTURE) if culprit else (0, 1)
    cuGraphInstantiateWithFlags(out, graph, params.flags)
    params.result = 0


@entry()
def cuGraphExecGetFlags(executable: Executable, out: Out) -> None:
    out.set(executable.flags)


@entry()
def cuGraphExecDestroy(executable: Executable) -> None:
    executable.destroy()


@entry()
def cuGraphUpload(executable: Executable, stream: Stream) -> None:
    stream.context.check_healthy()
    executable.is_uploaded = True


@entry()
def cuGraphLaunch(executable: Executable, stream: Stream) -> None:
    capture.forbid([stream.capture])
    executable.check_can_launch()
    executable.is_uploaded = True
    launch = GraphLaunch(executable.graph, by_priority=bool(executable.flags & USE_NODE_PRIORITY))
    serial_events = {user_object.serial_event for user_object in launch.user_objects} - {None}
    for event in serial_events:
        capture.wait_event(stream, event)
    launch.event_nodes = EventNodes(executable.graph, serial_events)
    try:
        ticket = executable.last_launch = capture.submit(stream, launch)
    except CallError:
        launch.event_nodes.finish()
        raise
    for event in serial_events:
        event.tickets = [ticket]
    launch.retain_user_objects()


@entry(since=12000)
def cuGraphExecUpdate(executable: Executable, graph: Graph, info: abi.UpdateInfo) -> None:
    verdict = executable.update(graph)
    info.result, info.error_node = verdict.result, verdict.node.handle if verdict.node else 0
    require(verdict.result == ExecUpdateResult.SUCCESS, Code.GRAPH_EXEC_UPDATE_FAILURE)


@entry()
def cuGraphExecChildGraphNodeSetParams(executable: Executable, node: Node, child: Graph) -> None:
    executable.update_child(node, child)


@entry()
def cuGraphNodeGetType(node: Node, out: OutInt) -> None:
    out.set(node.work.type)


@entry()
def cuUserObjectCreate(out: Out, data: int, destructor: int, references: Uint, flags: Uint) -> None:
    out.set(UserObject(HostCall(destructor, data), references).give_to_caller())


@entry()
def cuUserObjectRelease(user_object: UserObject, count: Uint) -> None:
    user_object.add_references(-count)


@entry()
def cuUserObjectRetain(user_object: UserObject, count: Uint) -> None:
    user_object.add_references(count)


@entry()
def cuGraphReleaseUserObject(graph: Graph, user_object: UserObject, count: Uint) -> None:
    require(graph.user_objects.count(user_object) >= count)
    for _ in range(count):
        graph.user_objects.remove(user_object)
    user_object.add_references(-count)


@entry()
def cuGraphRetainUserObject(graph: Graph, user_object: UserObject, count: Uint, flags: Uint) -> None:
    for _ in range(count):
        graph.retain(user_object)
    if flags & _MOVE_REFERENCES:
        user_object.add_references(-count)
