"""Build the Details tab of a node or a fold. Addresses, handles and symbols go under `more`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..analysis.dataflow import Dataflow
from ..analysis.fold import Fold, marks_in, nodes_in
from ..analysis.numbering import numbering_of
from ..model import wording
from ..model.arguments import as_float, as_text, dtype_of, is_pointer
from ..model.kernel_names import demangle
from ..model.nodes import KINDS, READ, WRITE, Node, Parameter, attribute, parameter_of
from ..model.snapshot import Snapshot
from . import labels

Row = tuple[str, str]
_MOST_USES = 12
_MOST_ARGUMENT_BYTES = 4096
_ADDRESSES = {
    "src": "source",
    "dst": "destination",
    "address": "address",
    "event": "event",
    "function": "function",
    "user_data": "user data",
    "handle": "node handle",
}


def node_details(snapshot: Snapshot, number: int, flow: Dataflow, inferred_phases: list[str]) -> dict[str, Any]:
    node = snapshot.nodes[number]
    guess = [("phase", f"{inferred_phases[number]} (inferred from the kernels' names)")] if inferred_phases else []
    rows = [*_origin(snapshot, node), *guess, *_sizes(node), *_uses(snapshot, node)]
    rows += [*_flow(snapshot, flow, number), *_neighbours(snapshot, number)]
    if "dump_id" in node:
        rows.append(("in the dump", node["dump_id"]))
    more = [*_arguments(snapshot, node), *_symbols(node)]
    more += [(title, f"{value:#x}") for key, title in _ADDRESSES.items() if (value := attribute(node, key))]
    if node.get("frames"):
        more.append(("call stack", "\n".join(map(str, node["frames"]))))
    return {
        "title": node["name"],
        "kind": f"node {labels.node_number(snapshot, number)} · {KINDS[node['kind']]}",
        "rows": rows,
        "more": more,
    }


def fold_details(snapshot: Snapshot, fold: Fold) -> dict[str, Any]:
    names = Counter(snapshot.nodes[number]["name"] for number in (*nodes_in(fold), *(m.node for m in marks_in(fold))))
    rows = [(f"{times:,} ×", name) for name, times in names.most_common(_MOST_USES)]
    if rest := names.most_common()[_MOST_USES:]:
        rows.append((f"{sum(times for _, times in rest):,} ×", f"{wording.count(len(rest), 'other name')}, not listed"))
    kind = f"fold · {wording.count(names.total(), 'node')}"
    about = {
        "title": labels.fold_title(snapshot, fold),
        "kind": kind,
        "rows": rows,
        "more": [],
        "can_close": fold.can_close,
    }
    return {**about, "numbers": list(numbering_of(snapshot, fold)[1]) if fold.has_stepper else None}


def _origin(snapshot: Snapshot, node: Node) -> Iterator[Row]:
    if change := node.get("change"):
        yield change, "\n".join(node.get("changes") or ()).replace("`", "")
    if node.get("disabled"):
        yield "edited", "switched off"
    if missing := node.get("missing"):
        yield "not in the dump", "\n".join(missing)
    if node["line"] is not None:
        yield f"line {node['line']}", snapshot.source.get(node["line"], "").strip()
    if node.get("stack"):
        yield "called", "\n".join(f"→ {frame}" for frame in node["stack"])
    yield from (
        (key, text) for key in ("phase", "module", "operator", "library", "branch") if (text := attribute(node, key))
    )
    if node.get("collectives"):
        yield "collective", "\n".join(map(str, node["collectives"]))
    if node.get("labels"):
        yield "labels", " ▸ ".join(node["labels"])
    if node.get("operands"):
        yield "operands", "\n".join(f"{key} = {value}" for key, value in node["operands"].items())


def _sizes(node: Node) -> Iterator[Row]:
    yield from ((key, "×".join(map(str, size))) for key in ("grid", "block") if (size := attribute(node, key)))
    if shared_bytes := node.get("shared_bytes"):
        yield "shared memory", wording.size(shared_bytes)
    for key, value in (node.get("attributes") or {}).items():
        if isinstance(value, tuple):
            if any(value):
                yield key, "×".join(map(str, value))
        elif value:
            yield key, "yes" if value is True else str(value)
    if (nbytes := node.get("nbytes")) is not None:
        rows = f" in {node['height']:,} rows" if (node.get("height") or 1) > 1 else ""
        yield "size", wording.size(nbytes) + rows
    yield from ((key, str(node[key])) for key in ("direction", "value", "count") if node.get(key) is not None)


def _uses(snapshot: Snapshot, node: Node) -> Iterator[Row]:
    groups: dict[str, dict[str, None]] = {}
    for use in node["uses"]:
        buffer = snapshot.buffers[use.buffer]
        offset = f" + {use.address - buffer.address:,} bytes" if use.address != buffer.address else ""
        title = {READ: "reads", WRITE: "writes"}.get(use.access or "", "uses" if use.certain else "may use")
        groups.setdefault(title, {})[f"{buffer.name}{offset}  {buffer.layout}".strip()] = None
    for title, lines in groups.items():
        rest = [f"and {len(lines) - _MOST_USES:,} more"] if len(lines) > _MOST_USES else []
        yield title, "\n".join([*list(lines)[:_MOST_USES], *rest])


def _flow(snapshot: Snapshot, flow: Dataflow, number: int) -> Iterator[Row]:
    for title, others, has_gap in (
        ("inputs from", flow.producers[number], number in flow.unknown_producers),
        ("outputs to", flow.consumers[number], number in flow.unknown_consumers),
    ):
        lines = [f"{labels.node_number(snapshot, n)} {snapshot.nodes[n]['name']}" for n in others[:_MOST_USES]]
        if len(others) > _MOST_USES:
            lines.append(f"and {len(others) - _MOST_USES:,} more")
        if has_gap:
            lines.append("any others are not known" if others else "not known")
        if lines:
            yield title, "\n".join(lines)


def _neighbours(snapshot: Snapshot, number: int) -> Iterator[Row]:
    if (parent := snapshot.nodes[number]["parent"]) is not None:
        yield "inside", f"node {labels.node_number(snapshot, parent)}"
    sources = []
    for source, edge in snapshot.graph.pred[number].items():
        special = edge["type"] not in (None, "default") or edge["from_port"] or edge["to_port"]
        ports = f" ({edge['type']}, port {edge['from_port']} → {edge['to_port']})" if special else ""
        sources.append(f"node {labels.node_number(snapshot, source)}{ports}")
    if sources:
        yield "after", wording.listed(sources, 6)


def _arguments(snapshot: Snapshot, node: Node) -> Iterator[Row]:
    pointers = {use.argument: snapshot.buffers[use.buffer].name for use in node["uses"]}
    for index, (_, data) in enumerate(node.get("args") or ()):
        parameter = parameter_of(node, index) or Parameter("", "")
        declared, dtype = f"{parameter.type} {parameter.name}".strip(), dtype_of(parameter.type)
        if len(data) == 8 and (index in pointers or is_pointer(parameter.type)):
            value = f"{int.from_bytes(data, 'little'):#x}" + (f" → {pointers[index]}" if index in pointers else "")
        elif dtype is not None and dtype.itemsize == len(data):
            value = str(np.frombuffer(data, dtype)[0])
        else:
            value = _untyped_argument(data)
        yield f"argument {index}", f"{declared} = {value}" if declared else value


def _untyped_argument(data: bytes) -> str:
    """Show an argument's bytes with their likeliest value, since the driver gives no types."""
    if len(data) not in (4, 8):
        cut = "…" if len(data) > _MOST_ARGUMENT_BYTES else ""
        return f"{wording.count(len(data), 'byte')}: {data[:_MOST_ARGUMENT_BYTES].hex(' ', -8)}{cut}"
    return f"{data.hex()} (as {'int' if as_float(data) is None else 'float'} {as_text(data)})"


def _symbols(node: Node) -> Iterator[Row]:
    if symbol := node["symbol"]:
        if symbol.startswith("_Z") and demangle(symbol) != symbol:
            yield "signature", demangle(symbol)
        yield "symbol", symbol
