"""Adding nodes to a graph, and reading their parameters."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

from .. import abi, contexts, memory, work
from ..abi import Code, ConditionalType, NodeType
from ..editing import replace_work
from ..entry_points import Int, Out, Uint, entry
from ..graphs import Child, Condition, Conditional, Graph, Node, bodies_of
from ..handles import CallError, require
from ..modules import Function
from .graph import edges_at, nodes_at

WorkT = TypeVar("WorkT", bound=work.Work)
_ATTRIBUTE_BYTES = 64
_UNION_OFFSET = 16
_ASSIGN_DEFAULT = 1
_MOST_BODIES = {ConditionalType.IF: 2, ConditionalType.WHILE: 1}
BATCHED_COPY_NODES = 13050


def _kernel(address: int) -> work.Work:
    given = abi.KernelParams.from_address(address)
    function = Function.from_handle(given.function or given.kernel)
    return work.Kernel.from_caller(function, given.grid, given.block, given.shared_bytes, given.params, given.extra)


def _host_call(address: int) -> work.Work:
    given = abi.HostParams.from_address(address)
    return work.HostCall(given.function, given.user_data)


def _allocation(address: int) -> work.Work:
    given = abi.AllocParams.from_address(address)
    require(given.nbytes)
    given.address = memory.reserve(given.nbytes)
    return work.Allocate(given.address, given.nbytes, bytes(given.pool_properties))


def _memory_operations(address: int) -> work.Work:
    given = abi.BatchParams.from_address(address)
    return work.MemoryOperations.of(*(abi.MemoryOperation * given.count).from_address(given.operations))


def _batched_copy(address: int) -> work.Work:
    require(contexts.machine.driver_version >= BATCHED_COPY_NODES, Code.NOT_SUPPORTED)
    given = abi.MemcpyBatchParams.from_address(address)
    return work.MemcpyBatch.from_caller(given.count, given.targets, given.sources, given.sizes)


def _conditional(address: int) -> work.Work:
    given = abi.ConditionalParams.from_address(address)
    require(0 < given.size <= _MOST_BODIES.get(given.type, given.size))
    bodies = [Graph() for _ in range(given.size)]
    conditional = Conditional(Condition.from_handle(given.handle), ConditionalType(given.type), bodies)
    given.bodies = ctypes.addressof(conditional.body_handles)
    return conditional


# These functions read the argument that follows the dependencies in each cuGraphAdd…Node.
READERS: dict[str, Callable[[int], work.Work]] = {
    "Kernel": _kernel,
    "Memcpy": lambda address: work.Memcpy(abi.MemcpyParams.from_address(address)),
    "Memset": lambda address: work.Memset(abi.MemsetParams.from_address(address)),
    "Host": _host_call,
    "ChildGraph": lambda handle: Child(Graph.from_handle(handle).clone()),
    "Empty": lambda nothing: work.Work(),
    "EventRecord": work.EventRecord,
    "EventWait": work.EventWait,
    "ExternalSemaphoresSignal": lambda address: work.SemaphoreSignal(abi.SemaphoreParams.from_address(address).count),
    "ExternalSemaphoresWait": lambda address: work.SemaphoreWait(abi.SemaphoreParams.from_address(address).count),
    "MemAlloc": _allocation,
    "MemFree": work.Free,
    "BatchMemOp": _memory_operations,
}
# These functions read the union in cuGraphAddNode's parameters.
_UNION_READERS: dict[int, Callable[[int], work.Work]] = {
    NodeType.KERNEL: _kernel,
    NodeType.MEMCPY: lambda address: READERS["Memcpy"](address + 16),
    NodeType.MEMSET: READERS["Memset"],
    NodeType.HOST: _host_call,
    NodeType.GRAPH: lambda address: READERS["ChildGraph"](Out(address).get()),
    NodeType.EMPTY: READERS["Empty"],
    NodeType.WAIT_EVENT: lambda address: work.EventWait(Out(address).get()),
    NodeType.EVENT_RECORD: lambda address: work.EventRecord(Out(address).get()),
    NodeType.MEM_ALLOC: _allocation,
    NodeType.MEM_FREE: lambda address: work.Free(Out(address).get()),
    NodeType.CONDITIONAL: _conditional,
    NodeType.MEMCPY_BATCH: _batched_copy,
}


def add_work(out: Out, graph: Graph, job: work.Work, after: int, data: int, count: int) -> None:
    if isinstance(job, Conditional) and job.condition.graph != graph.handle:
        owner = Graph.from_handle(job.condition.graph)
        require(any(graph in bodies_of(node.work) for node in owner.all_nodes()))
    graph.context = graph.context or contexts.current_or_none()
    out.set(graph.add(job, zip(nodes_at(after, count), edges_at(data, count), strict=True)).handle)


def _register_adding(kind: str, read: Callable[[int], work.Work]) -> None:
    @entry(f"cuGraphAdd{kind}Node")
    def add(out: Out, graph: Graph, after: int, count: int, argument: int) -> None:
        require(argument or kind == "Empty")
        add_work(out, graph, read(argument), after, 0, count)


def _register_setting(kind: str) -> None:
    @entry(f"cuGraph{kind}NodeSetParams")
    def set_params(node: Node, params: int) -> None:
        require(params)
        replace_work(node, READERS[kind](params))


for _kind, _read in READERS.items():
    _register_adding(_kind, _read)
for _kind in ("Kernel", "Memcpy", "Memset", "Host"):
    _register_setting(_kind)


def work_in_union(params: int) -> work.Work:
    kind = ctypes.c_int.from_address(params).value
    require(kind in _UNION_READERS, Code.NOT_SUPPORTED)
    return _UNION_READERS[kind](params + _UNION_OFFSET)


@entry()
def cuGraphNodeSetParams(node: Node, params: int) -> None:
    replace_work(node, work_in_union(params))


@entry("cuGraphAddNode", since=12030)
def add_node(out: Out, graph: Graph, after: int, data: int, count: int, params: int) -> None:
    add_work(out, graph, work_in_union(params), after, data, count)


@entry()
def cuGraphAddNode(out: Out, graph: Graph, after: int, count: int, params: int) -> None:
    add_node(out, graph, after, 0, count, params)


@entry()
def cuGraphConditionalHandleCreate(out: Out, graph: Graph, context: int, default: Uint, flags: Uint) -> None:
    out.set((condition := Condition()).give_to_caller())
    condition.graph = graph.handle
    if flags & _ASSIGN_DEFAULT:
        graph.default_conditions[condition] = default


def _work(node: Node, kind: type[WorkT]) -> WorkT:
    if not isinstance(node.work, kind):
        raise CallError(Code.INVALID_VALUE)
    return node.work


def _copy_out(out: Any, value: Any) -> None:
    ctypes.memmove(ctypes.addressof(out), ctypes.addressof(value), ctypes.sizeof(value))


@entry(since=12000)
def cuGraphKernelNodeGetParams(node: Node, out: abi.KernelParams) -> None:
    kernel = _work(node, work.Kernel)
    function = kernel.function
    size = (kernel.grid, kernel.block, kernel.shared_bytes)
    _copy_out(out, abi.KernelParams(function.handle, *size, *kernel.export(), 0, function.module.context.handle))


@entry()
def cuGraphKernelNodeGetAttribute(node: Node, key: Int, out: int) -> None:
    value = _work(node, work.Kernel).attributes.get(key, b"")
    require(value != work.UNKNOWN)
    ctypes.memmove(out, value.ljust(_ATTRIBUTE_BYTES, b"\0"), _ATTRIBUTE_BYTES)


@entry()
def cuGraphKernelNodeSetAttribute(node: Node, key: Int, value: int) -> None:
    kernel = _work(node, work.Kernel)
    kernel.attributes = {**kernel.attributes, key: ctypes.string_at(value, _ATTRIBUTE_BYTES)}


@entry()
def cuGraphKernelNodeCopyAttributes(target: Node, source: Node) -> None:
    require(not any(_work(node, work.Kernel).is_device_updatable for node in (target, source)))
    _work(target, work.Kernel).attributes = dict(_work(source, work.Kernel).attributes)


@entry(since=13010)
def cuGraphNodeGetToolsId(node: Node, out: Out) -> None:
    out.set(node.graph.id << 32 | node.local_id)


@entry(since=13020)
def cuGraphNodeGetParams(node: Node, params: int) -> None:
    """Return the parameters of a batched copy, the only node type that has no getter of its own."""
    require(isinstance(node.work, work.MemcpyBatch), Code.NOT_SUPPORTED)
    columns = _work(node, work.MemcpyBatch).columns
    ctypes.c_int.from_address(params).value = node.work.type
    Out(params + _UNION_OFFSET).fill([len(columns[0]), *map(ctypes.addressof, columns)])


@entry()
def cuGraphMemcpyNodeGetParams(node: Node, out: abi.MemcpyParams) -> None:
    _copy_out(out, _work(node, work.Memcpy).params)


@entry()
def cuGraphMemsetNodeGetParams(node: Node, out: abi.MemsetParams) -> None:
    _copy_out(out, _work(node, work.Memset).params)


@entry()
def cuGraphHostNodeGetParams(node: Node, out: abi.HostParams) -> None:
    call = _work(node, work.HostCall)
    out.function, out.user_data = call.function, call.user_data


@entry()
def cuGraphChildGraphNodeGetGraph(node: Node, out: Out) -> None:
    out.set(_work(node, Child).graph.handle)


@entry()
def cuGraphEventRecordNodeGetEvent(node: Node, out: Out) -> None:
    out.set(_work(node, work.EventRecord).event)


@entry()
def cuGraphEventWaitNodeGetEvent(node: Node, out: Out) -> None:
    out.set(_work(node, work.EventWait).event)


@entry()
def cuGraphMemAllocNodeGetParams(node: Node, out: abi.AllocParams) -> None:
    allocation = _work(node, work.Allocate)
    _copy_out(out, abi.AllocParams(nbytes=allocation.nbytes, address=allocation.address))
    ctypes.memmove(out.pool_properties, allocation.pool_properties, len(allocation.pool_properties))


@entry()
def cuGraphMemFreeNodeGetParams(node: Node, out: Out) -> None:
    out.set(_work(node, work.Free).address)


@entry()
def cuGraphBatchMemOpNodeGetParams(node: Node, out: abi.BatchParams) -> None:
    operations = _work(node, work.MemoryOperations).operations
    out.count, out.operations = len(operations), ctypes.addressof(operations)
