"""Rebuild a graph that was recorded on a GPU, node by node."""

import struct
from typing import Any

from . import abi, work
from .abi import Attribute, ConditionalType, MemoryType
from .contexts import Context
from .graphs import Child, Condition, Conditional, Edge, Graph
from .modules import Function, Module, Parameter


def rebuild(recorded: dict[str, Any], context: Context, module: Module | None = None) -> Graph:
    module = module or Module(context)
    graph = Graph(context)
    graph.inert = True
    nodes = [graph.add(_work(node, context, module)) for node in recorded["nodes"]]
    for source, target, *data in recorded["edges"]:
        nodes[target].dependencies[nodes[source]] = Edge(**data[0]) if data else Edge()
    for node, facts in zip(nodes, recorded["nodes"], strict=True):
        if "dependencies" in facts:
            node.dependencies = {nodes[index]: node.dependencies[nodes[index]] for index in facts["dependencies"]}
    return graph


def _work(node: dict[str, Any], context: Context, module: Module) -> work.Work:
    match node["type"]:
        case "KERNEL":
            return _kernel(node, module)
        case "MEMCPY":
            sides = (_side(node, "src"), _side(node, "dst"))
            return work.Memcpy(abi.MemcpyParams(*sides, node["WidthInBytes"], node["Height"], node["Depth"]))
        case "MEMSET":
            keys = ("dst", "pitch", "value", "elementSize", "width", "height")
            return work.Memset(abi.MemsetParams(*(node[key] for key in keys)))
        case "HOST":
            return work.HostCall(node["fn"], node["userData"])
        case "GRAPH":
            return Child(rebuild(node["child"], context, module))
        case "EVENT_RECORD":
            return work.EventRecord(node["event"])
        case "WAIT_EVENT":
            return work.EventWait(node["event"])
        case "EXT_SEMAS_SIGNAL":
            return work.SemaphoreSignal(node["count"])
        case "EXT_SEMAS_WAIT":
            return work.SemaphoreWait(node["count"])
        case "MEM_ALLOC":
            return work.Allocate(node["dptr"], node["bytesize"])
        case "MEM_FREE":
            return work.Free(node["dptr"])
        case "BATCH_MEM_OP":
            return work.MemoryOperations.of(*[abi.MemoryOperation()] * node["count"])
        case "CONDITIONAL":
            bodies = [rebuild(body, context, module) for body in node.get("bodies", [])]
            return Conditional(Condition(), ConditionalType[node.get("form", "IF")], bodies)
        case "EMPTY":
            return work.Work()
    raise ValueError(f"The recording has a node of unknown type {node['type']!r}.")


def _kernel(node: dict[str, Any], module: Module) -> work.Kernel:
    arguments = [bytes.fromhex(param["bytes"]) for param in node["params"]]
    layout = [Parameter(param["offset"], len(raw)) for param, raw in zip(node["params"], arguments, strict=True)]
    function = module.functions.get(node["name"])
    if function is None or function.parameters != layout:
        function = Function(module, node["name"], layout)
    attributes: dict[int, bytes] = {
        Attribute.COOPERATIVE: struct.pack("i", node.get("cooperative", 0)),
        Attribute.PRIORITY: struct.pack("i", node.get("priority", 0)),
    }
    # A recording's `cluster` was read from freed memory, so the size is unknown.
    attributes[Attribute.CLUSTER_DIMENSION] = work.UNKNOWN
    size = (tuple(node["grid"]), tuple(node["block"]), node["shared_bytes"])
    return work.Kernel(function, *size, arguments, "passed_as" in node, attributes)


def _side(node: dict[str, Any], end: str) -> abi.CopySide:
    return abi.CopySide(
        type=MemoryType[node[f"{end}MemoryType"].removeprefix("CU_MEMORYTYPE_")],
        host=node[f"{end}Host"],
        device=node[f"{end}Device"],
        pitch=node[f"{end}Pitch"],
        x=node[f"{end}XInBytes"],
    )
