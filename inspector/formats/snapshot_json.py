"""The snapshot format. docs/files.md describes it."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

from ..errors import FormatError
from ..model.buffers import Buffer
from ..model.findings import SEVERITIES, Finding, Report
from ..model.nodes import HOLDER_KINDS, KINDS, PLAIN_EDGE, Argument, Node, Use, new_node
from ..model.snapshot import Snapshot, build_graph
from . import limits

FORMAT = "cudagraph-inspector snapshot"
VERSION = 1
_CHANGES = ("added", "removed", "changed")

Reader = Callable[[Any], Any]


def write_snapshot(snapshot: Snapshot) -> str:
    symbols: dict[str, int] = {}
    nodes = []
    for node in snapshot.nodes:
        saved = dict(node)
        if node["symbol"] is not None:
            saved["symbol"] = symbols.setdefault(node["symbol"], len(symbols))
        if node.get("args"):
            saved["args"] = [(offset, data.hex()) for offset, data in node["args"]]
        nodes.append(saved)
    graph, report = snapshot.graph, snapshot.validate()
    document = {
        "format": FORMAT,
        "version": VERSION,
        "name": snapshot.name,
        "device": snapshot.device,
        "source": list(snapshot.source.items()),
        "notes": snapshot.notes,
        "broken_at": snapshot.broken_at,
        "symbols": list(symbols),
        "nodes": nodes,
        # By target, so that each node's predecessors keep their order.
        "edges": [(a, b) if data == PLAIN_EDGE else (a, b, data) for a, b, data in graph.in_edges(data=True)],
        "buffers": [dataclasses.asdict(buffer) for buffer in snapshot.buffers],
        "findings": [dataclasses.asdict(finding) for finding in report],
        "skipped": report.skipped,
    }
    return json.dumps(document, separators=(",", ":"))


def read_snapshot(text: str) -> Snapshot:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        cut_off = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        raise FormatError("the JSON is cut off" if cut_off else f"bad JSON ({error.msg})", error.lineno) from None
    except (RecursionError, ValueError):
        raise FormatError("the JSON nests too deeply or has an absurd number in it", 1) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise FormatError(f'it is JSON, but not a snapshot: it lacks "format": "{FORMAT}"', 1)
    version = _field(document, "version", _number)
    if version > VERSION:
        raise FormatError(f"it has format version {version} and this release reads up to {VERSION}; upgrade it", 1)
    return _snapshot(document)


def _field(holder: Any, key: str, read: Reader) -> Any:
    try:
        return read(holder[key])
    except KeyError:
        raise FormatError(f"the snapshot is damaged: `{key}` is missing") from None
    except (TypeError, ValueError, IndexError) as error:
        raise FormatError(f"the snapshot is damaged: `{key}` is wrong ({str(error)[:120]})") from None


def _of(*types: type) -> Reader:
    def read(value: Any) -> Any:
        if type(value) not in types:
            raise TypeError(f"expected {types[0].__name__}, found {type(value).__name__}")
        return value

    return read


def _below(limit: int) -> Reader:
    def read(value: Any) -> int:
        if type(value) is not int or not 0 <= value < limit:
            raise ValueError(f"{value!r} is not a whole number below {limit}")
        return value

    return read


def _among(choices: Any) -> Reader:
    def read(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"{value!r} is none of {', '.join(choices)}")
        return value

    return read


_text, _list, _dict, _number = _of(str), _of(list), _of(dict), _below(1 << 200)


def _maybe(read: Reader) -> Reader:
    return lambda value: None if value is None else read(value)


def _each(read: Reader) -> Reader:
    return lambda values: tuple(map(read, _list(values)))


def _row(*readers: Reader) -> Reader:
    return lambda values: tuple(read(value) for read, value in zip(readers, _list(values), strict=True))


def _record(kind: type, **readers: Reader) -> Reader:
    return lambda saved: kind(**{key: _field(saved, key, read) for key, read in readers.items()})


def _launch_attributes(saved: Any) -> dict[str, Any]:
    plain = _maybe(_of(int, bool, str))
    return {key: _each(_number)(value) if type(value) is list else plain(value) for key, value in _dict(saved).items()}


def _node_readers(symbols: tuple[str, ...], buffer_count: int) -> dict[str, Reader]:
    argument = _row(_number, lambda text: bytes.fromhex(text))
    use = _row(_below(buffer_count), _number, _maybe(_text), _maybe(_number), _of(bool))
    numbers = "line parent handle function shared_bytes src dst nbytes width height depth src_pitch dst_pitch pitch "
    numbers += "element_size address event user_data count number"
    readers: dict[str, Reader] = {
        **dict.fromkeys(numbers.split(), _number),
        **dict.fromkeys(("library", "direction", "condition", "branch", "operator", "module"), _text),
        **dict.fromkeys(("grid", "block"), _row(_number, _number, _number)),
        "value": _of(int),
        "symbol": lambda index: symbols[_below(len(symbols))(index)],
        "args": _each(lambda saved: Argument(*argument(saved))),
        "attributes": _launch_attributes,
        "operands": lambda saved: {key: _text(value) for key, value in _dict(saved).items()},
        **dict.fromkeys(("stack", "changes"), _each(_text)),
        "change": _among(_CHANGES),
    }
    required = {"kind": _among(KINDS), "name": _text, "uses": _each(lambda saved: Use(*use(saved)))}
    return {**{key: _maybe(read) for key, read in readers.items()}, **required}


def _nodes(saved_nodes: Any, readers: dict[str, Reader]) -> list[Node]:
    limits.check_nodes(len(_list(saved_nodes)))
    nodes: list[Node] = []
    holders: list[int | None] = [None]
    for number, saved in enumerate(saved_nodes):
        fields = {key: _field(saved, key, readers[key]) for key in _dict(saved) if key in readers}
        node = new_node(**fields)
        if node["parent"] not in holders:
            raise ValueError(f"node {number} does not follow its parent")
        del holders[holders.index(node["parent"]) + 1 :]
        limits.check_depth(len(holders) - 1)
        if node["kind"] in HOLDER_KINDS:
            holders.append(number)
        nodes.append(node)
    return nodes


def _edge_reader(nodes: list[Node]) -> Reader:
    node_number = _below(len(nodes))
    data = _record(dict, type=_maybe(_text), from_port=_maybe(_number), to_port=_maybe(_number))

    def read(saved: Any) -> tuple[int, int, dict[str, Any]]:
        source, target = node_number(_list(saved)[0]), node_number(saved[1])
        if nodes[source]["parent"] != nodes[target]["parent"]:
            raise ValueError(f"nodes {source} and {target} are in different graphs")
        if len(saved) == 2:
            return source, target, PLAIN_EDGE
        change = {"change": _among(_CHANGES)(saved[2]["change"])} if "change" in _dict(saved[2]) else {}
        return source, target, {**data(saved[2]), **change}

    return read


def _snapshot(document: dict[str, Any]) -> Snapshot:
    texts, line = _each(_text), _maybe(_number)
    buffer = _record(
        Buffer,
        **dict.fromkeys(("name", "role", "space"), _text),
        **dict.fromkeys(("nbytes", "line"), line),
        address=_number,
        dtype=_maybe(_text),
        shape=_maybe(_each(_number)),
        aliases=texts,
    )
    buffers = list(_field(document, "buffers", _each(buffer)))
    readers = _node_readers(_field(document, "symbols", texts), len(buffers))
    nodes = _field(document, "nodes", lambda saved: _nodes(saved, readers))
    finding = _record(
        Finding,
        **dict.fromkeys(("rule", "message", "help"), _text),
        severity=_among(SEVERITIES),
        nodes=_each(_below(len(nodes))),
        line=line,
    )
    return Snapshot(
        build_graph(nodes, _field(document, "edges", _each(_edge_reader(nodes)))),
        device=_field(document, "device", _maybe(_text)),
        name=_field(document, "name", _text),
        source=dict(_field(document, "source", _each(_row(_number, _text)))),
        buffers=buffers,
        notes=list(_field(document, "notes", texts)),
        report=Report(_field(document, "findings", _each(finding)), _field(document, "skipped", texts)),
        broken_at=_field(document, "broken_at", line),
    )
