"""The DOT text that cuGraphDebugDotPrint writes, in its plain and verbose forms."""

from .abi import Attribute, ConditionalType, CopySide, MemoryType, NodeType
from .graphs import Child, Conditional, Graph, Node, bodies_of
from .work import Allocate, EventRecord, EventWait, Free, HostCall, Kernel, Memcpy, MemoryOperations, Memset

_SIDE_FIELDS = "MemoryType | Array | Host | Device | XInBytes | Y | Z | Pitch | Height | LOD"


def dot_text(graph: Graph, verbose: bool) -> str:
    # The comment line labels the dump as emulated, and is the only departure from the driver's format.
    return "digraph dot {\n// device: emulated\n" + _cluster(graph, verbose) + "}\n"


def _cluster(graph: Graph, verbose: bool) -> str:
    name = f"graph_{graph.id}"
    ids = {node: f'"{name}_node_{index}"' for index, node in enumerate(graph.nodes)}
    countdown = {node: index for index, node in enumerate(reversed(graph.in_order()))}
    lines = [f"subgraph cluster_{graph.id} {{", f'label="{name}" graph[style="dashed"];']
    for index, node in enumerate(graph.nodes):
        title = f"{index} (topoId: {countdown.get(node, 0)})" if verbose else str(index)
        shape, label = _verbose(node, title) if verbose else _plain(node, title)
        style = "bold" if isinstance(node.work, Kernel | Conditional) else "solid"
        lines.append(f'{ids[node]}[style="{style}" shape="{shape}" label="{label}"];\n')
    for source, target, _ in graph.edges():
        place = f" [headlabel={list(target.dependencies).index(source)}]" if verbose else ""
        lines.append(f"{ids[source]} -> {ids[target]}{place};")
    nested = [_cluster(body, verbose) for node in graph.nodes for body in bodies_of(node.work)]
    return "\n".join(lines) + "\n}\n" + "".join(nested)


def _hex(value: int) -> str:
    return f"0x{value:016X}"


def _heading(node: Node) -> str:
    if isinstance(node.work, Child):
        return f"graph_{node.work.graph.id}"
    return "EVENT_WAIT" if node.work.type == NodeType.WAIT_EVENT else node.work.type.name


def _plain(node: Node, title: str) -> tuple[str, str]:
    match node.work:
        case Kernel(function=function):
            return "octagon", f"{title}\n{function.name}\n"
        case Memcpy(params=copy, on_host=on_host):
            ends = "to".join("H" if side else "D" for side in on_host)
            return "trapezium", f"{title}\nMEMCPY\n({ends},{copy.width * copy.height * copy.depth})\n"
        case Memset(params=fill):
            return "invtrapezium", f"{title}\nMEMSET\n({fill.value},{fill.width * fill.height * fill.element_size})\n"
        case Conditional() as conditional:
            return _record("CONDITIONAL", f"{{ID | {title}}}", *_branches(conditional))
    return "rectangle", f"{title}\n{_heading(node)}\n"


def _record(kind: str, *rows: str) -> tuple[str, str]:
    return "record", "{" + "\n| ".join([kind, *rows]) + "\n}"


def _table(names: str, *values: object) -> str:
    return f"{{{{{names}}} | {{{' | '.join(map(str, values))}}}}}"


def _verbose(node: Node, title: str) -> tuple[str, str]:
    handle = _hex(node.handle)
    identity = _table("ID | node handle", title, handle)
    details = ""
    match node.work:
        case Kernel() as kernel:
            size = f"{_dimensions(kernel.grid)},{_dimensions(kernel.block)},{kernel.shared_bytes}"
            return _record(
                "KERNEL",
                rf"{{ID | {title} | {kernel.function.name}\<\<\<{size}\>\>\>}}",
                _table("node handle | func handle", handle, _hex(kernel.function.handle)),
                f"{{cooperative | {kernel.attribute(Attribute.COOPERATIVE)}}}",
                f"{{priority | {kernel.attribute(Attribute.PRIORITY)}}}",
            )
        case Memcpy(params=copy, pinned=pinned):
            sides = f"{_side(copy.src, bool(pinned[0]))} | {_side(copy.dst, bool(pinned[1]))}"
            return _record(
                "MEMCPY",
                identity,
                f"{{{{src | dst}} | {{ {_SIDE_FIELDS} | {_SIDE_FIELDS}}} | {{{sides}}}}}",
                f"{{Extent | {{WidthInBytes | Height | Depth}} | {{{copy.width} | {copy.height} | {copy.depth}}}}}",
            )
        case Memset(params=fill):
            names = "ID | node handle | dptr | pitch | value | elementSize | width | height"
            values = (_hex(fill.dst), fill.pitch, fill.value, fill.element_size, fill.width, fill.height)
            return _record("MEMSET", _table(names, title, handle, *values))
        case Allocate(address=address, nbytes=nbytes):
            return _record("MEM_ALLOC", identity, _table("bytesize | dptr", nbytes, _hex(address)))
        case Free(address=address):
            return _record("MEM_FREE", identity, _table("dptr", _hex(address)))
        case MemoryOperations(operations=operations):
            return _record("BATCH_MEM_OP", _table("ID | node handle | count", title, handle, len(operations)))
        case Conditional() as conditional:
            return _record("CONDITIONAL", f"{{ID | {title}}}", f"{{node handle| {handle}}}", *_branches(conditional))
        case EventRecord(event=event) | EventWait(event=event):
            details = f"event: {_hex(event)}\n"
        case HostCall(function=function, user_data=user_data):
            details = f"fn: {_hex(function)}\nuserData: {_hex(user_data)}\n"
    return "rectangle", f"{title}\n{_heading(node)}\nnode handle: {handle}\n{details}"


def _dimensions(size: tuple[int, ...]) -> str:
    shown = size
    while len(shown) > 1 and shown[-1] <= 1:
        shown = shown[:-1]
    return str(size[0]) if len(shown) == 1 else r"\{" + ",".join(map(str, shown)) + r"\}"


def _side(side: CopySide, pinned: bool) -> str:
    host = "HOST (HOST PINNED)" if pinned else "HOST (HOST PAGEABLE)"
    kind = host if side.type == MemoryType.HOST else "DEVICE (DEVICE)"
    addresses = map(_hex, (side.array, side.host, side.device))
    return " | ".join(map(str, (kind, *addresses, side.x, side.y, side.z, side.pitch, side.height, side.lod)))


def _branches(conditional: Conditional) -> list[str]:
    numbered = conditional.form == ConditionalType.SWITCH
    rows = [
        f"{{{index if numbered else not index} | graph_{body.id}}}" for index, body in enumerate(conditional.bodies)
    ]
    return [f"{{Conditional Type| {conditional.form.name}}}", *rows]
