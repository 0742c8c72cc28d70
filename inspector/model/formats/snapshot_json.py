"""Read and write the snapshot format. `snapshot_schema` has its types, and tests/snapshots has examples.

A snapshot is one JSON object, gzipped if its name ends in `.gz`. Every later release must open it, and a release
refuses versions newer than its own. Addresses are 64-bit integers. The keys are:

format, version     "cudagraph-inspector snapshot" and 1.
name, device        The graph's name; the GPU's name, "emulated" or null.
source, file, cell  [line, text] pairs; their file, or null for a cell; their notebook cell, such as "In [4]".
symbols             Kernel symbols, each once.
places, stacks      A place is a file, line and function. A stack is a list of indices into `places`.
nodes               Each node's attributes, as in `model.nodes`. `symbol` is an index into `symbols`, and `frames` one
                    into `stacks`. `args` are [offset, hex], and `uses` [buffer, address, access, argument, certain].
edges               [from, to], with a third item {type, from_port, to_port} unless the edge is a default one. The
                    edges into a node keep the driver's order.
buffers             Each has a `space` (device, pinned or host) and a `role` (input, output, temporary or unnamed).
module_classes      The class of each torch module, by its name.
blocks, pool_bytes  Each allocation as [nbytes, first node, last node, buffer], and what the pool reserves.
findings, skipped   What the checks found and could not check. Opening a file adds what today's rules see in it.
omissions           The entries of `skipped` that left something out altogether, each with its `kind`.
notes               Sentences that are shown with what was not checked.
broken_at           The line that broke the capture, or null.
edits, probes       The edits in force, and each probe's statistics.

A saved diff is a snapshot of both graphs. Its nodes also have `number`, `change`, `changes` and perhaps an inferred
`layer`, and an edge that differs has `change`.
"""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec.structs import asdict

from ...errors import FormatError
from .. import wording
from ..buffers import Block, Buffer
from ..findings import Finding, Gap, GapKind, Places, Report
from ..location import Location, Quote, Stack
from ..nodes import CONTAINER_KINDS, KINDS, PLAIN_EDGE, Argument, Node, Use, new_node
from ..quotes import with_quotes
from ..snapshot import Snapshot, build_graph
from . import limits
from . import snapshot_schema as schema

FORMAT = "cudagraph-inspector snapshot"
VERSION = 1

T = TypeVar("T")
# Earlier releases saved these omissions as limits, so only their wording identifies their kind.
_ONCE_LIMITS: dict[str, GapKind] = {
    "torch.compile checks the inputs of its own graphs, so no rule ran": "unchecked-graph",
    "A process was killed or is still running": "unfinished-process",
    "To compare all, give `check` the files of the others": "uncompared-ranks",
    "stops before a collective that another rank launched": "uncompared-ranks",
    "so their ranks were not compared": "uncompared-ranks",
    "The watch began after init_process_group": "uncompared-ranks",
}


def write_snapshot(snapshot: Snapshot) -> str:
    return json.dumps(document_of(snapshot), separators=(",", ":"))


def document_of(snapshot: Snapshot) -> dict[str, Any]:
    symbols: dict[str, int] = {}
    stacks: dict[Stack, int] = {}
    nodes = []
    for node in snapshot.nodes:
        saved: dict[str, Any] = dict(node)
        if node.get("frames") is not None:
            saved["frames"] = stacks.setdefault(node["frames"], len(stacks))
        if node["symbol"] is not None:
            saved["symbol"] = symbols.setdefault(node["symbol"], len(symbols))
        if args := node.get("args"):
            saved["args"] = [(offset, data.hex()) for offset, data in args]
        nodes.append(saved)
    places = {
        place: index for index, place in enumerate(dict.fromkeys(location for stack in stacks for location in stack))
    }
    graph, report = snapshot.graph, snapshot.validate()
    return {
        "format": FORMAT,
        "version": VERSION,
        "name": snapshot.name,
        "device": snapshot.device,
        "source": list(snapshot.source.items()),
        "notes": snapshot.notes,
        "broken_at": snapshot.broken_at,
        "file": snapshot.file,
        "symbols": list(symbols),
        "places": list(map(place_document, places)),
        "stacks": [[places[place] for place in stack] for stack in stacks],
        "nodes": nodes,
        # The edges are listed by target, so that each node's predecessors keep their order.
        "edges": [(a, b) if data == PLAIN_EDGE else (a, b, data) for a, b, data in graph.in_edges(data=True)],
        "buffers": [dataclasses.asdict(buffer) for buffer in snapshot.buffers],
        "module_classes": snapshot.module_classes,
        "blocks": snapshot.blocks,
        "pool_bytes": snapshot.pool_bytes,
        "cell": snapshot.cell,
        "edits": snapshot.edits,
        "probes": [vars(plot) for plot in snapshot.probes],
        **report_document(report, snapshot),
    }


def parse(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cut_off = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        raise FormatError("the JSON is cut off" if cut_off else f"bad JSON ({error.msg})", error.lineno) from None
    except (RecursionError, ValueError):
        raise FormatError("the JSON nests too deeply or has an absurd number in it", 1) from None


def read_snapshot(text: str) -> Snapshot:
    return snapshot_from(parse(text))


def snapshot_from(document: Any) -> Snapshot:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise FormatError(f'it is JSON, but not a snapshot: it lacks "format": "{FORMAT}"', 1)
    with reading(document, "snapshot", VERSION):
        return _snapshot(msgspec.convert(document, schema.Document))


@contextlib.contextmanager
def reading(document: dict[str, Any], what: str, newest: int) -> Iterator[None]:
    """Refuse a newer format version, and turn validation errors inside the block into a FormatError."""
    try:
        version = msgspec.convert(document, schema.Versioned).version
        if version > newest:
            raise FormatError(f"it has format version {version} and this release reads up to {newest}; upgrade it", 1)
        yield
    except (msgspec.ValidationError, UnicodeEncodeError, _Inconsistent) as error:
        raise FormatError(f"the {what} is damaged: {wording.clipped(str(error), 160)}") from None


class _Inconsistent(Exception):
    """The parts of a saved file have the right types, but do not fit together."""


def entry(table: Sequence[T], index: int, what: str) -> T:
    """Return `table[index]`, or report the file as damaged if there is no such entry."""
    if index >= len(table):
        raise _Inconsistent(f"it refers to {what} {index}, and has only {len(table)}")
    return table[index]


def _node(saved: dict[str, Any], document: schema.Document, stacks: list[Stack]) -> Node:
    if saved.get("kind") not in KINDS:
        raise _Inconsistent(f"a node's `kind` is {saved.get('kind')!r}, which is none of {', '.join(KINDS)}")
    node = new_node(**saved)
    node["uses"] = tuple(Use(*use) for use in node["uses"])
    for use in node["uses"]:
        entry(document.buffers, use.buffer, "buffer")
    if saved.get("symbol") is not None:
        node["symbol"] = entry(document.symbols, saved["symbol"], "symbol")
    if saved.get("frames") is not None:
        node["frames"] = entry(stacks, saved["frames"], "stack")
    if saved.get("args"):
        node["args"] = tuple(Argument(offset, bytes.fromhex(text)) for offset, text in saved["args"])
    return node


def _check_nesting(nodes: list[Node]) -> None:
    ancestors: list[int | None] = [None]
    for number, node in enumerate(nodes):
        if node["parent"] not in ancestors:
            raise _Inconsistent(f"node {number} does not follow its parent")
        del ancestors[ancestors.index(node["parent"]) + 1 :]
        limits.check_depth(len(ancestors) - 1)
        if node["kind"] in CONTAINER_KINDS:
            ancestors.append(number)


def _edge(saved: schema.Edge, nodes: list[Node]) -> tuple[int, int, dict[str, Any]]:
    if entry(nodes, saved.source, "node")["parent"] != entry(nodes, saved.target, "node")["parent"]:
        raise _Inconsistent(f"an edge joins nodes {saved.source} and {saved.target}, which are in different graphs")
    return saved.source, saved.target, dict(saved.data or PLAIN_EDGE)


def _block(block: Block, document: schema.Document) -> Block:
    entry(document.nodes, max(block.first, block.last), "node")
    if block.buffer is not None:
        entry(document.buffers, block.buffer, "buffer")
    return block


def _finding(saved: schema.Finding, nodes: list[Node]) -> Finding:
    for number in saved.nodes:
        entry(nodes, number, "node")
    return finding_of(saved)


def place_document(place: Location) -> dict[str, Any]:
    quote = {key: value for key, value in (place.quote or Quote())._asdict().items() if value}
    return {"file": place.file, "line": place.line, "function": place.function, **quote}


def place_of(saved: schema.Place) -> Location:
    return Location(saved.file, saved.line, saved.function, Quote(saved.cell, saved.text))


def finding_of(saved: schema.Finding) -> Finding:
    places = Places(**{key: place_of(place) for key, place in saved.places.items() if place})
    return Finding(**{**asdict(saved), "stack": tuple(map(place_of, saved.stack)), "places": places})


def _finding_document(finding: Finding) -> dict[str, Any]:
    places = {role: place and place_document(place) for role, place in vars(finding.places).items()}
    saved = {key: getattr(finding, key) for key in schema.Finding.__struct_fields__}
    return {**saved, "stack": list(map(place_document, finding.stack)), "places": places}


def report_document(report: Report, snapshot: Snapshot | None = None) -> dict[str, Any]:
    findings = [_finding_document(with_quotes(finding, snapshot)) for finding in report]
    return {"findings": findings, "skipped": report.skipped, "omissions": [gap._asdict() for gap in report.omissions]}


def gaps_of(skipped: list[str], omissions: tuple[schema.Gap, ...]) -> list[Gap]:
    kinds = {gap.message: gap.kind for gap in omissions}
    return [Gap(message, kinds.get(message) or _kind_by_wording(message)) for message in skipped]


def _kind_by_wording(message: str) -> GapKind:
    return next((kind for words, kind in _ONCE_LIMITS.items() if words in message), "limit")


def _snapshot(document: schema.Document) -> Snapshot:
    limits.check_nodes(len(document.nodes))
    places = list(map(place_of, document.places))
    stacks = [tuple(entry(places, index, "place") for index in stack) for stack in document.stacks]
    nodes = [_node(dict(saved), document, stacks) for saved in document.nodes]
    _check_nesting(nodes)
    report = Report(
        (_finding(saved, nodes) for saved in document.findings), gaps_of(document.skipped, document.omissions)
    )
    report.is_saved = True
    return Snapshot(
        build_graph(nodes, [_edge(saved, nodes) for saved in document.edges]),
        device=document.device,
        name=document.name,
        source=dict(document.source),
        buffers=[Buffer(**asdict(saved)) for saved in document.buffers],
        notes=document.notes,
        report=report,
        broken_at=document.broken_at,
        file=document.file,
        module_classes=document.module_classes,
        blocks=[_block(Block(*saved), document) for saved in document.blocks],
        pool_bytes=document.pool_bytes,
        cell=document.cell,
        edits=list(document.edits),
        probes=list(document.probes),
    )
