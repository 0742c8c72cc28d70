"""Write the whole graph as DOT for other tools, with every node and edge and no folds."""

import graphviz

from ..model import wording
from ..model.snapshot import Snapshot
from . import labels

_FILLS = {"kernel": "#e3edfa", "memcpy": "#def2ed", "memset": "#edf3e0", "child_graph": "#eee9fb"}
_FILLS |= {"added": "#dcf1e4", "removed": "#fbe3e3", "changed": "#faefdb"}
_CHANGES: dict[str | None, str] = {"added": "#1a9e4b", "removed": "#e0403f", "changed": "#d98a00"}


def _label(*lines: str) -> str:
    # Graphviz reads backslashes and entities inside labels, and rejects long strings.
    plain = (wording.clipped(wording.printable(line), 120) for line in lines if line)
    return graphviz.nohtml("\\n".join(line.replace("\\", "\\\\").replace("&", "&amp;") for line in plain))


def to_dot(snapshot: Snapshot) -> str:
    dot = graphviz.Digraph(
        graph_attr={"label": _label(labels.summary(snapshot), *snapshot.notes), "labelloc": "t", "fontname": "Courier"},
        node_attr={"shape": "box", "style": "rounded,filled", "fontname": "Courier"},
    )
    # Maps a name to its cluster and the enclosing cluster, with outer clusters first.
    clusters: dict[str, tuple[graphviz.Digraph, graphviz.Digraph]] = {}

    def cluster(name: str, title: str, outer: graphviz.Digraph) -> graphviz.Digraph:
        if name not in clusters:
            clusters[name] = (graphviz.Digraph(f"cluster_{name}", graph_attr={"label": _label(title)}), outer)
        return clusters[name][0]

    containers: list[graphviz.Digraph] = []
    branches: dict[tuple[int, str | None], int] = {}
    for number, node in enumerate(snapshot.nodes):
        parent, line = node["parent"], node["line"]
        if parent is not None:
            holder = cluster(f"in{parent}", f"inside node {labels.node_number(snapshot, parent)}", containers[parent])
            branch = node.get("branch")
            index = branches.setdefault((parent, branch), len(branches))
            containers.append(cluster(f"branch{index}", branch, holder) if branch else holder)
        else:
            containers.append(dot if line is None else cluster(f"line{line}", labels.line_title(snapshot, line), dot))
        title, changes = f"{labels.node_number(snapshot, number)} {node['name']}", node.get("changes") or ()
        label = _label(title, labels.node_note(snapshot, node), *(change.replace("`", "") for change in changes))
        fill = _FILLS.get((node.get("change") or "") if snapshot.is_diff else node["kind"], "#eceef1")
        containers[-1].node(f"n{number}", label, fillcolor=fill, color=_CHANGES.get(node.get("change")))
    for inner, outer in reversed(clusters.values()):
        outer.subgraph(inner)
    for source, target, edge in snapshot.graph.edges(data=True):
        style = "dashed" if edge["type"] == "programmatic" else None
        dot.edge(f"n{source}", f"n{target}", style=style, color=_CHANGES.get(edge.get("change")))
    return dot.source
