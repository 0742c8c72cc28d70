"""The words on a graph, a node and a fold, which every renderer shares."""

import os
import re
from collections import Counter

from ..analysis.fold import Fold, Item, nodes_in, size_of
from ..analysis.view import ALL
from ..model import wording
from ..model.nodes import KINDS, WRITE, Node
from ..model.snapshot import EMULATED, Snapshot

_SAMPLE = 2000


def item_id(item: Item) -> str:
    return f"f{item.id}" if isinstance(item, Fold) else f"n{item}"


def device_label(snapshot: Snapshot) -> str:
    return "emulated device" if snapshot.device == EMULATED else snapshot.device or "driver dump"


def node_counts(snapshot: Snapshot) -> str:
    kinds = Counter(node["kind"] for node in snapshot.nodes).most_common()
    parts = [wording.count(number, KINDS[kind]) for kind, number in kinds[:3]]
    parts += [f"{sum(number for _, number in kinds[3:]):,} other"] if kinds[3:] else []
    return wording.count(len(snapshot.nodes), "node") + (f" ({', '.join(parts)})" if parts else "")


def summary(snapshot: Snapshot) -> str:
    return f"{snapshot.name} · {device_label(snapshot)} · {node_counts(snapshot)}"


def line_title(snapshot: Snapshot, line: int) -> str:
    return f"line {line}  {snapshot.source.get(line, '').strip()}".strip()


def launch_size(node: Node) -> str:
    if not (node["grid"] and node["block"]):
        return ""
    return f"<<<{wording.dimensions(node['grid'])}, {wording.dimensions(node['block'])}>>>"


def node_note(snapshot: Snapshot, node: Node) -> str:
    """What tells this node from others of its name: the user's variables, or else its size."""
    named = [(snapshot.buffers[use.buffer], use.access) for use in node["uses"] if use.certain]
    reads, writes = (
        ", ".join(dict.fromkeys(b.name for b, access in named if b.is_named and (access == WRITE) == written))
        for written in (False, True)
    )
    if reads or writes:
        return f"{reads} → {writes}".strip() if writes else reads
    return wording.size(nbytes) if (nbytes := node.get("nbytes")) else launch_size(node)


def fold_title(snapshot: Snapshot, fold: Fold, shown: int | None = None) -> str:
    """`shown` is what an open fold shows; None for a closed one."""
    first = snapshot.nodes[fold.first]
    if fold.repeats:
        each = size_of(fold.items[0])
        block = "branch" if fold.kind == "parallel" else "block"
        what = first["name"] if each == 1 else f"{block} of {each:,} nodes"
        if isinstance(layer := fold.items[0], Fold) and layer.kind == "module":
            what = re.sub(r"\[\d+\]$", "", layer.name) or "modules"
        which = "" if shown in (None, ALL) else f" · showing {(shown or 0) + 1}"
        return f"×{len(fold.items):,} {what}{' in parallel' if fold.kind == 'parallel' else ''}{which}"
    match fold.kind:
        case "line" if fold.line is not None:
            return line_title(snapshot, fold.line)
        case "phase" | "module":
            return fold.name
        case "holder":
            return first["name"]
        case "branch":
            return first["branch"]
    return wording.count(fold.size, "node")


def fold_note(snapshot: Snapshot, fold: Fold) -> str:
    """What is inside a closed fold, in a few words."""
    if fold.kind in ("line", "holder", "branch"):
        return wording.count(fold.size, "node")
    layer = fold.items[0] if fold.repeats else fold
    if isinstance(layer, Fold) and layer.kind in ("phase", "module"):
        parts = (snapshot.nodes[each]["name"] for each in nodes_in(layer)[:50])
        named = [each.name for each in layer.items if isinstance(each, Fold) and each.name]
        return f"{layer.size:,} nodes: {', '.join(dict.fromkeys(named or parts))}"
    inside = [snapshot.nodes[number] for number in nodes_in(fold)[:_SAMPLE]]
    lines = [node["line"] for node in inside if node["line"] is not None]
    if lines and min(lines) != max(lines):
        return f"lines {min(lines)}–{max(lines)}"
    if fold.repeats and fold.size == len(fold.items):
        return launch_size(inside[0])
    modules = list(dict.fromkeys(node["module"] for node in inside if node.get("module")))
    names = modules or [node["name"].partition(" (")[0] for node in inside]
    shared = os.path.commonprefix(modules).rpartition(".")[0]
    return ", ".join(dict.fromkeys(name.removeprefix(f"{shared}.") for name in names[:50]))
