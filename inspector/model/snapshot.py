"""A graph at one moment, as plain data."""

import copy
import dataclasses
import functools
import itertools
import os
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import networkx as nx

from .buffers import Block, Buffer
from .findings import Report
from .inputs import InputUse
from .nodes import Node
from .probes import ProbePlot

if TYPE_CHECKING:
    from ..analysis.memory_use import MemoryUse

EMULATED = "emulated"


@dataclass(eq=False, repr=False)
class Snapshot:
    """A graph at one moment, as plain data.

    `graph` has every node, with nested nodes right after their container. Its edges are CUDA dependencies only.
    """

    graph: nx.DiGraph = field(default_factory=nx.DiGraph)
    device: str | None = None
    name: str = "graph"
    source: dict[int, str] = field(default_factory=dict)
    buffers: list[Buffer] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The report is what the checks found while the graph was live, or None for a dump.
    report: Report | None = None
    # If the capture failed, this is the line that broke it, and the nodes are those recorded before that.
    broken_at: int | None = None
    # `source` and the nodes' line numbers refer to this file, which is None for a `%%cudagraph` cell.
    file: str | None = None
    # Copies share the identity, so that a panel can tell new findings from a new graph.
    identity: int = field(default_factory=itertools.count().__next__)
    # This maps the name of each module that has nodes to its class.
    module_classes: dict[str, str] = field(default_factory=dict)
    # `blocks` has the allocations seen during the capture, and `pool_bytes` what the graph's private pools reserve.
    blocks: list[Block] = field(default_factory=list)
    pool_bytes: int = 0
    # This is the notebook cell that `source` comes from, such as `In [4]`.
    cell: str = ""
    # These are the descriptions of the edits in force, and the statistics of the probes.
    edits: list[str] = field(default_factory=list)
    probes: list[ProbePlot] = field(default_factory=list)
    # This says how the program refills each input, if a watch saw the replays.
    inputs: list[InputUse] = field(default_factory=list)

    def copy(self, **changes: Any) -> "Snapshot":
        """Return a copy that shares nothing mutable with this snapshot."""
        graph = nx.DiGraph()
        for number, node in self.graph.nodes(data=True):
            graph.add_node(
                number, **{key: dict(value) if type(value) is dict else value for key, value in node.items()}
            )
        # Adding the edges by target keeps each node's predecessors in order.
        graph.add_edges_from(self.graph.in_edges(data=True))
        report = None if self.report is None else copy.deepcopy(self.report)
        mutable = ("source", "buffers", "notes", "module_classes", "blocks", "edits", "probes", "inputs")
        parts = {key: getattr(self, key).copy() for key in mutable}
        return dataclasses.replace(self, **{"graph": graph, "report": report, **parts, **changes})

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """Return the nodes' attributes by number. These are the dictionaries in `graph`, but faster to reach."""
        return [attributes for _, attributes in self.graph.nodes(data=True)]

    @functools.cached_property
    def numbers_by_handle(self) -> dict[int, int]:
        return {handle: number for number, node in enumerate(self.nodes) if (handle := node.get("handle"))}

    @functools.cached_property
    def users(self) -> dict[int, list[int]]:
        """Map each buffer's index to the nodes that use it."""
        found: dict[int, list[int]] = {}
        for number, node in enumerate(self.nodes):
            for use in node["uses"]:
                users = found.setdefault(use.buffer, [])
                if users[-1:] != [number]:
                    users.append(number)
        return found

    def lines_mentioning(self, word: str) -> list[int]:
        pattern = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)")
        return [line for line, text in self.source.items() if not text.startswith("%%") and pattern.search(text)]

    @property
    def held_bytes(self) -> int:
        """Return the bytes in the graph's pools and allocation nodes."""
        allocations = {
            node.get("address"): node.get("nbytes") or 0 for node in self.nodes if node["kind"] == "mem_alloc"
        }
        return sum(allocations.values()) + self.pool_bytes

    @property
    def is_diff(self) -> bool:
        """Tell whether the snapshot is an overlay of two graphs."""
        return bool(self.nodes) and "change" in self.nodes[0]

    def validate(self) -> Report:
        """Return the findings that the snapshot was made with, and those that today's rules find in its structure."""
        from ..rules import validate, with_structural_findings

        if self.report is None:
            return validate(self)
        return with_structural_findings(self, self.report) if self.report.is_saved else self.report

    def memory(self) -> "MemoryUse":
        """Return how much of the graph's own memory is live at each node."""
        from ..analysis.memory_use import MemoryUse

        return MemoryUse(self)

    def to_svg(self) -> str:
        """Return the initial, folded picture as SVG."""
        from ..render.svg import first_picture

        return first_picture(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write .json (or .json.gz), .html, .svg or .dot, by suffix."""
        from ..render.export import save

        save(self, path)

    def __repr__(self) -> str:
        return f"<Snapshot {self.name!r}: {len(self.graph):,} nodes, {self.device or 'from a dump'}>"

    def _mime_(self) -> tuple[str, str]:
        """Return the MIME type and content that marimo displays."""
        from ..render.export import as_output

        return as_output(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        from ..render.text import listing

        printer.text(listing(self))


def build_graph(nodes: list[Node], edges: list[tuple[int, int, dict[str, Any]]]) -> nx.DiGraph:
    graph = nx.DiGraph()
    graph.add_nodes_from(enumerate(nodes))
    graph.add_edges_from(edges)
    return graph
