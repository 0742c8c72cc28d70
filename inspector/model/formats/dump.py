"""Parses the clusters, nodes and edges of a driver DOT dump. `dump_labels` parses each node's label."""

import itertools
import re
from dataclasses import dataclass, field

from ...errors import FormatError
from ..nodes import EDGE_OF_UNKNOWN_TYPE, Node
from ..snapshot import EMULATED, Snapshot, build_graph
from ..wording import clipped, count, listed, printable
from . import limits
from .dump_labels import read_label
from .logs import START

_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_ATTRIBUTES = rf'\[(?:[^\]"]++|{_STRING})*+\]'
_STATEMENT = re.compile(
    rf"""\s*+(?:
        "(?P<source>graph_\d+_node_\d+)"\s*+(?:
            ->\s*+"(?P<target>graph_\d+_node_\d+)"\s*+(?P<edge>{_ATTRIBUTES})?
            |(?P<node>{_ATTRIBUTES}))
        |subgraph\s++cluster_(?P<cluster>\d+)\s*+\{{
        |label\s*+=\s*+{_STRING}
        |//[^\n]*+
        |graph\s*+{_ATTRIBUTES}
        |(?P<close>\}})
    )\s*+;?""",
    re.VERBOSE | re.DOTALL,
)
_LABEL = re.compile(rf"\blabel\s*=\s*({_STRING})", re.DOTALL)
_PLACE = re.compile(r"headlabel\s*=\s*\"?(\d{1,9})")
_NO_PLACE = -1


@dataclass
class _DumpNode:
    id: str
    node: Node
    # These are the graphs that the node contains, each with the name of its branch.
    bodies: list[tuple[str, str | None]]
    position: int


@dataclass
class _Statements:
    clusters: dict[str, list[_DumpNode]] = field(default_factory=dict)
    cluster_of: dict[str, str] = field(default_factory=dict)
    edges: list[tuple[int, str, str, int]] = field(default_factory=list)


def _error(text: str, position: int, cause: str) -> FormatError:
    return FormatError(cause, text.count("\n", 0, position) + 1)


def read_dump(text: str) -> Snapshot:
    start = START.search(text)
    if start is None:
        raise FormatError("it has no `digraph`, so it is not a dump from cudaGraphDebugDotPrint", 1)
    limits.check_nodes(text.count('"[style='))
    snapshot = _assemble(_parse(text, start.end()), text)
    if unknown := sum(node["kind"] == "unknown" for node in snapshot.nodes):
        snapshot.notes.append(f"The kind of {count(unknown, 'node')} could not be read, so no rule could check those.")
    # The emulator's label is at the start of the graph's body. Earlier releases put it above the graph.
    heading = text[: text.find("subgraph", start.end())]
    snapshot.device = EMULATED if f"// device: {EMULATED}" in heading else None
    return snapshot


def _parse(text: str, position: int) -> _Statements:
    found = _Statements()
    open_clusters: list[str] = []
    while statement := _STATEMENT.match(text, position):
        at, position = statement.start("source"), statement.end()
        source, target, edge, attributes, cluster, close = statement.groups()
        if target:
            place = _PLACE.search(edge or "")
            found.edges.append((int(place[1]) if place else _NO_PLACE, source, target, at))
        elif source:
            label = _LABEL.search(attributes)
            if not open_clusters or not label or source in found.cluster_of:
                problem = "is declared twice" if source in found.cluster_of else "has no label or is in no graph"
                raise _error(text, at, f"node {source} {problem}")
            found.cluster_of[source] = open_clusters[-1]
            node, bodies = read_label(label[1][1:-1], '"octagon"' in attributes)
            found.clusters[open_clusters[-1]].append(_DumpNode(source, node, bodies, at))
        elif cluster:
            if cluster in found.clusters:
                raise _error(text, statement.start("cluster"), f"graph_{cluster} is declared twice")
            found.clusters[cluster] = []
            open_clusters.append(cluster)
        elif close and open_clusters:
            open_clusters.pop()
        elif close:
            if not found.clusters:
                raise _error(text, position, "it has no `subgraph cluster_N`, so it is not a dump from CUDA")
            return found
    raise _unreadable(text, position, bool(found.cluster_of) or (bool(found.clusters) and '"graph_' in text))


def _unreadable(text: str, position: int, is_cuda: bool) -> FormatError:
    """Return the error for text that cannot be parsed: a truncated dump, a damaged one, or other DOT."""
    rest = text[position:].lstrip()
    position = len(text) - len(rest)
    if not re.search(r"^\}\s*^\}\s*$", rest, re.MULTILINE) and (is_cuda or "}" not in rest):
        return _error(text, position, "the dump is cut off here; write or copy it again")
    found = printable(clipped(rest.partition("\n")[0], 40))
    if is_cuda:
        return _error(text, position, f"the dump is damaged: `{found}` is neither a node nor an edge")
    return _error(text, position, f"it is DOT, but `{found}` is not what cudaGraphDebugDotPrint writes")


def _assemble(found: _Statements, text: str) -> Snapshot:
    """Build the snapshot, numbering each nested node right after its container."""
    held = {body for entries in found.clusters.values() for entry in entries for body, _ in entry.bodies}
    roots = [cluster for cluster in found.clusters if cluster not in held]
    nodes: list[Node] = []
    numbers: dict[str, int] = {}
    missing: list[str] = []
    pending: list[tuple[_DumpNode, int | None, str | None, int]] = [
        (entry, None, None, 0) for root in reversed(roots) for entry in reversed(found.clusters[root])
    ]
    while pending:
        entry, parent, branch, depth = pending.pop()
        if entry.id in numbers:
            raise _error(text, entry.position, f"the graph of {entry.id} is held by more than one node")
        limits.check_depth(depth)
        numbers[entry.id] = len(nodes)
        entry.node["parent"], entry.node["dump_id"] = parent, entry.id
        if branch:
            entry.node["branch"] = branch
        if bodies := [f"graph_{body}" for body, _ in entry.bodies if body not in found.clusters]:
            entry.node["missing"] = tuple(bodies)
            missing += bodies
        for body, label in reversed(entry.bodies):
            pending += [(inner, len(nodes), label, depth + 1) for inner in reversed(found.clusters.get(body, []))]
        nodes.append(entry.node)
    limits.check_nodes(len(nodes))
    for entries in found.clusters.values():
        for entry in entries:
            if entry.id not in numbers:
                raise _error(text, entry.position, f"the graph of {entry.id} holds itself")
    edges, joined = [], set()
    # Sorting by `headlabel` puts each node's predecessors in the driver's order.
    for place, source, target, position in sorted(found.edges, key=lambda edge: edge[0]):
        if source not in numbers or found.cluster_of[source] != found.cluster_of.get(target):
            raise _error(text, position, f"the edge {source} -> {target} does not join two nodes of one graph")
        edges.append((numbers[source], numbers[target], EDGE_OF_UNKNOWN_TYPE))
        if place == _NO_PLACE and target in joined:
            nodes[numbers[target]]["lacks_edge_order"] = True
        joined.add(target)
    notes = _gaps(found, roots, missing)
    return Snapshot(build_graph(nodes, edges), notes=notes)


def _gaps(found: _Statements, roots: list[str], missing: list[str]) -> list[str]:
    """Return notes on the signs that a well-formed dump is incomplete, and mark each node that follows a gap."""
    notes = []
    with_gaps: dict[str, None] = {}
    if missing:
        notes.append(f"This dump is incomplete: it names {listed(missing)} and does not contain them.")
    if len(roots) > 1:
        notes.append(f"This dump has {len(roots)} graphs that no node holds. They are drawn side by side.")
    for cluster, entries in found.clusters.items():
        by_number = {int(entry.id.rpartition("_")[2][:18]): entry.node for entry in entries}
        for before, number in itertools.pairwise([-1, *sorted(by_number)]):
            if number > before + 1:
                by_number[number]["missing"] = (*by_number[number].get("missing", ()), "earlier nodes")
                with_gaps[f"graph_{cluster}"] = None
    if with_gaps:
        notes.append(f"This dump is incomplete: the numbering of {listed(list(with_gaps))} has gaps.")
    return notes
