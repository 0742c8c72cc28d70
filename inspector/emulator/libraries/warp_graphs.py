"""The functions of Warp's native library that capture and launch graphs, and add conditional nodes to them."""

import ctypes
import functools
from collections.abc import Container

from .. import capture, memory, work
from ..abi import CaptureMode, Code, ConditionalType, NodeType
from ..calls import graph as graph_calls
from ..calls import stream as stream_calls
from ..computations import Computation, Launch
from ..entry_points import Out
from ..executables import AUTO_FREE_ON_LAUNCH, Executable
from ..graphs import Child, Condition, Conditional, Graph
from ..handles import require
from ..modules import Function, Parameter
from ..runtime.kernels import built_in_module
from ..streams import Stream
from .warp_calls import captures, destroy_graph, enter, last_error, native, offer, release, run_deferred, stream_of

_IN_A_BODY = (NodeType.KERNEL, NodeType.MEMCPY, NodeType.MEMSET, NodeType.GRAPH, NodeType.EMPTY, NodeType.CONDITIONAL)
_OPERATIONS = {
    NodeType.MEM_ALLOC: "memory allocation",
    NodeType.MEM_FREE: "memory deallocation",
    NodeType.CONDITIONAL: "conditional node",
}
# Something other than Warp began the capture on these streams.
_external: set[int] = set()


def _capture_on(stream: Stream) -> capture.Capture:
    current = capture.capture_of(stream)
    require(current, Code.ILLEGAL_STATE)
    assert current
    return current


@native()
def wp_cuda_graph_begin_capture(context: int, handle: int, is_external: int, mode: int) -> None:
    if is_external:
        _capture_on(stream_of(context, handle))
        _external.add(handle)
    else:
        stream_calls.cuStreamBeginCapture(stream_of(context, handle), mode)
    captures[handle] = mode


@native()
def wp_cuda_graph_end_capture(context: int, handle: int, out: int) -> None:
    stream = stream_of(context, handle)
    del captures[handle]
    # Warp joins the streams that the user has not.
    if stream.capture:
        stream.capture.set_frontier(stream, [*stream.frontier, *stream.capture.graph.leaves()])
    if handle in _external:
        _external.remove(handle)
        _capture_on(stream)
    else:
        stream_calls.cuStreamEndCapture(stream, Out(out))
        run_deferred()


@native()
def wp_cuda_graph_pause_capture(context: int, handle: int, out: int) -> None:
    stream_calls.cuStreamEndCapture(stream_of(context, handle), Out(out))


@native()
def wp_cuda_graph_resume_capture(context: int, handle: int, graph: int) -> None:
    into = Graph.from_handle(graph)
    capture.Capture(stream_of(context, handle), CaptureMode(captures[handle]), into, into.leaves())


@native()
def wp_cuda_graph_create_exec(context: int, handle: int, graph: int, out: int) -> None:
    enter(context)
    graph_calls.cuGraphInstantiateWithFlags(Out(out), Graph.from_handle(graph), AUTO_FREE_ON_LAUNCH)


@native()
def wp_cuda_graph_launch(executable: int, handle: int) -> None:
    graph_calls.cuGraphLaunch(Executable.from_handle(executable), Stream.from_handle(handle))


@native()
def wp_capture_debug_dot_print(graph: int, path: int, flags: int) -> None:
    graph_calls.cuGraphDebugDotPrint(Graph.from_handle(graph), ctypes.string_at(path), flags)


offer("wp_cuda_graph_destroy", lambda context, graph: release(functools.partial(destroy_graph, graph), context))
offer("wp_cuda_graph_exec_destroy", lambda context, handle: release(Executable.from_handle(handle).destroy, context))


class _SetConditions(Computation):
    """Warp's kernel that sets conditional handles from an integer on the device.

    Its arguments are the handles and then the integer's address. A handle whose `branches` entry is False gets the
    negation.
    """

    def __init__(self, name: str, branches: tuple[bool, ...]) -> None:
        super().__init__(name)
        self._branches = branches

    def run(self, launch: Launch) -> None:
        *handles, address = (int.from_bytes(raw, "little") for raw in launch.arguments)
        is_true = bool(memory.device_bytes(address, 4).any())
        for handle, branch in zip(handles, self._branches, strict=True):
            Condition.from_handle(handle).value = int(is_true == branch)


@functools.cache
def _setter(branches: tuple[bool, ...]) -> Function:
    which = {(True,): "if_handle", (False,): "else_handle", (True, False): "if_else_handles"}[branches]
    layout = [Parameter(8 * index, 8) for index in range(len(branches) + 1)]
    function = Function(built_in_module(), f"set_conditional_{which}_kernel", layout)
    function.computation = _SetConditions(function.name, branches)
    return function


def _set_conditions(stream: Stream, handles: dict[bool, int], address: int) -> None:
    arguments = [word.to_bytes(8, "little") for word in (*handles.values(), address)]
    capture.submit(stream, work.Kernel(_setter(tuple(handles)), (1, 1, 1), (1, 1, 1), 0, arguments))


def _add_conditionals(stream: Stream, form: ConditionalType, outs: dict[bool, int], address: int) -> dict[bool, int]:
    """Add one conditional node for each branch, as Warp does, and return their conditional handles."""
    current = _capture_on(stream)
    handles = {branch: Condition().give_to_caller() for branch in outs}
    _set_conditions(stream, handles, address)
    for branch, out in outs.items():
        current.add(stream, Conditional(Condition.from_handle(handles[branch]), form, [body := Graph()]))
        Out(out).set(body.handle)
    return handles


@native()
def wp_cuda_graph_insert_if_else(
    context: int, handle: int, arch: int, is_ptx: int, address: int, on_true: int, on_false: int
) -> None:
    outs = {branch: out for branch, out in ((True, on_true), (False, on_false)) if out}
    _add_conditionals(stream_of(context, handle), ConditionalType.IF, outs, address)


@native()
def wp_cuda_graph_insert_while(
    context: int, handle: int, arch: int, is_ptx: int, address: int, body: int, out: int
) -> None:
    Out(out).set(_add_conditionals(stream_of(context, handle), ConditionalType.WHILE, {True: body}, address)[True])


@native()
def wp_cuda_graph_set_condition(context: int, handle: int, arch: int, is_ptx: int, address: int, which: int) -> None:
    _set_conditions(stream_of(context, handle), {True: which}, address)


def _has_only(kinds: Container[NodeType], graph: int, what: str) -> bool:
    """Tell whether the graph has only nodes of these kinds. If not, set Warp's last error in Warp's own words."""
    for kind in (node.work.type for node in Graph.from_handle(graph).all_nodes() if node.work.type not in kinds):
        operation = _OPERATIONS.get(kind, kind.name.lower().replace("_", " "))
        last_error[0] = f"Warp error: {what} graph contains an unsupported operation ({operation})"
        return False
    return True


offer("wp_cuda_graph_check_conditional_body", lambda graph: _has_only(_IN_A_BODY, graph, "Conditional body"))


@native()
def wp_cuda_graph_insert_child_graph(context: int, handle: int, child: int) -> bool:
    if is_allowed := _has_only(set(NodeType) - _OPERATIONS.keys(), child, "Child"):
        capture.submit(stream_of(context, handle), Child(Graph.from_handle(child).clone()))
    return is_allowed
