"""The labels of graphs, nodes and folds, which every renderer shares."""

import re
from collections import Counter
from collections.abc import Iterable

from ..analysis.fold import Fold, Item, layers_of, marks_in, nodes_in, size_of
from ..analysis.landmarks import ranked_names
from ..analysis.numbering import numbering_of
from ..analysis.scopes import MODULE, Grouping
from ..analysis.structure import Mark
from ..analysis.view import ALL, Picture
from ..model import wording
from ..model.nodes import BACKWARD, KINDS, WRITE, Node
from ..model.snapshot import EMULATED, Snapshot

DIFF_MARKS = {"added": "+", "removed": "−", "changed": "~"}
_SAMPLE = 2000
_TELLING_CHARACTERS = 30
_MOST_NAMES = 4


def item_id(item: Item) -> str:
    return f"f{item.id}" if isinstance(item, Fold) else f"n{item}"


def device_label(snapshot: Snapshot) -> str:
    if snapshot.device is None:
        return "" if _has_no_graph(snapshot) else "driver dump"
    return "emulated device" if snapshot.device == EMULATED else snapshot.device


def _has_no_graph(snapshot: Snapshot) -> bool:
    """Tell whether the snapshot is of an eager run or the like, whose notes say why there is no graph."""
    return not snapshot.nodes and bool(snapshot.notes)


def node_counts(snapshot: Snapshot) -> str:
    if _has_no_graph(snapshot):
        return "no graph"
    if snapshot.is_diff:
        before = sum(node["change"] != "added" for node in snapshot.nodes)
        after = sum(node["change"] != "removed" for node in snapshot.nodes)
        return f"{before:,} → {wording.count(after, 'node')}"
    kinds = Counter(node["kind"] for node in snapshot.nodes).most_common()
    parts = [wording.count(number, KINDS[kind]) for kind, number in kinds[:3]]
    if len(kinds) > 3:
        parts.append(f"{sum(number for _, number in kinds[3:]):,} other")
    return wording.count(len(snapshot.nodes), "node") + (f" ({', '.join(parts)})" if parts else "")


def summary(snapshot: Snapshot) -> str:
    return " · ".join(filter(None, (snapshot.name, device_label(snapshot), node_counts(snapshot))))


def line_title(snapshot: Snapshot, line: int) -> str:
    return f"line {line}  {snapshot.source.get(line, '').strip()}".strip()


def launch_size(node: Node) -> str:
    if not (node["grid"] and node["block"]):
        return ""
    return f"<<<{wording.dimensions(node['grid'])}, {wording.dimensions(node['block'])}>>>"


def node_number(snapshot: Snapshot, number: int) -> str:
    """Return a node's number as shown. A diff uses the new graph's, or the old graph's for a removed node."""
    node = snapshot.nodes[number]
    return f"{DIFF_MARKS.get(node.get('change') or '', '')}{node.get('number', number)}"


def node_title(snapshot: Snapshot, picture: Picture, number: int) -> str:
    """Return a node's name, prefixed by any module or label that has only this node and so gets no fold."""
    own = _scope_names(picture.own_scopes.get(number, ()))
    name = snapshot.nodes[number]["name"]
    return f"{own}: {name}" if own not in ("", name) else name


def mark_title(snapshot: Snapshot, mark: Mark) -> str:
    node = snapshot.nodes[mark.node]
    words = f"{node_number(snapshot, mark.node)} {node['name']} {node_note(snapshot, node)}".strip()
    if mark.is_loose:
        return f"{words}, which waits for nothing" if mark.is_before else f"{words}, which nothing waits for"
    return words


def node_note(snapshot: Snapshot, node: Node) -> str:
    """Return what sets a node apart from others of its name: its variables and result shape, or its size."""
    if missing := node.get("missing"):
        return f"{', '.join(missing)} missing"
    if collectives := node.get("collectives"):
        return collectives[0].brief + (f" and {len(collectives) - 1:,} more" if collectives[1:] else "")
    inside = f"{node.get('module')}."
    read_names: dict[str, None] = {}
    written_names: dict[str, None] = {}
    for use in node["uses"]:
        if use.certain and (buffer := snapshot.buffers[use.buffer]).is_named:
            names = written_names if use.access == WRITE else read_names
            names[buffer.name.removeprefix(inside)] = None
    reads, writes = ", ".join(read_names), ", ".join(written_names)
    if result := f"{writes} {_result_shape(snapshot, node)}".strip():
        return f"{reads} → {result}".strip()
    return reads or (wording.size(nbytes) if (nbytes := node.get("nbytes")) else launch_size(node))


def _result_shape(snapshot: Snapshot, node: Node) -> str:
    shapes = {snapshot.buffers[use.buffer].shape for use in node["uses"] if use.certain and use.access == WRITE}
    shape = shapes.pop() if len(shapes) == 1 else None
    return f"[{','.join(map(str, shape))}]" if shape else ""


def _scope_names(scopes: Iterable[Grouping]) -> str:
    """Return a title such as `forward ▸ model.encoder`, leaving out the modules that enclose the fold."""
    scopes = list(scopes)
    modules = [scope.name for scope in scopes if scope.kind == MODULE]
    own = [modules[-1][modules[0].rfind(".") + 1 :]] if modules else []
    return " ▸ ".join([*(scope.title for scope in scopes if scope.kind != MODULE), *own])


def _with_class(snapshot: Snapshot, title: str, modules: Iterable[str | None]) -> str:
    classes = {snapshot.module_classes.get(name or "") for name in modules}
    return f"{title} ({only})" if len(classes) == 1 and (only := classes.pop()) else title


def repetition_name(snapshot: Snapshot, fold: Fold, index: int) -> str:
    name, numbers = numbering_of(snapshot, fold)
    return f"{name}[{numbers[index]}]" if name else f"{numbers[index]} of {min(numbers)}–{max(numbers)}"


def fold_title(snapshot: Snapshot, fold: Fold, shown: int | None = None) -> str:
    """Return a fold's title. `shown` is the repetition that an open fold shows, or None for a closed fold."""
    first, layers = snapshot.nodes[fold.first], layers_of(fold)
    if fold.has_stepper:
        which = "" if shown is None or shown == ALL else f" · showing {repetition_name(snapshot, fold, shown)}"
        what = _repeat_title(snapshot, fold, layers) if fold.repeats else f"{len(fold.items):,} overlapping parts"
        return f"{what}{which}"
    if fold.scopes and fold.scopes[0].kind == MODULE and (member := fold.scopes[0].name).endswith("]"):
        return _with_class(snapshot, _scope_names(fold.scopes[:1]), [member])
    are_alike = len({snapshot.module_classes.get(layer) for layer in layers}) == 1
    if fold.module and are_alike:
        inner_list = layers[0].rpartition("[")[0].removeprefix(fold.module)
        return _with_class(snapshot, f"{_scope_names(fold.scopes)}{inner_list} ×{len(layers):,}", layers)
    if fold.scopes:
        return _with_class(snapshot, _scope_names(fold.scopes), [fold.module])
    match fold.kind:
        case "line" if fold.line is not None:
            return line_title(snapshot, fold.line)
        case "holder":
            return first["name"]
        case "branch":
            return first["branch"]
        case "fork":
            return f"in parallel: {_contents_title(snapshot, fold)}"
        case "tangle":
            return f"on several streams: {_contents_title(snapshot, fold)}"
        case "block" if fold.parent and fold.parent.has_stepper:
            repetition = repetition_name(snapshot, fold.parent, fold.parent.items.index(fold))
            return f"{repetition}: {_contents_title(snapshot, fold)}"
    return _contents_title(snapshot, fold)


def _repeat_title(snapshot: Snapshot, fold: Fold, layers: list[str]) -> str:
    overlaps = not all(isinstance(item, int) or item.is_sealed for item in fold.items) or not fold.is_sealed
    times = f"×{len(fold.items):,}"
    side_by_side = " in parallel" if fold.kind == "parallel" else " on several streams" if overlaps else ""
    if layers:
        return _with_class(snapshot, f"{layers[0].rpartition('[')[0].rpartition('.')[2]} {times}{side_by_side}", layers)
    block = fold.items[0]
    if isinstance(block, int):
        return f"{times} {snapshot.nodes[block]['name']}{side_by_side}"
    what = re.sub(r"\d+", "#", _scope_names(block.scopes)) or _contents_title(snapshot, block)
    return f"{times}{side_by_side}: {what}" if side_by_side else f"{times} {what}"


def _contents_title(snapshot: Snapshot, fold: Fold) -> str:
    """Make a short title from the scopes directly inside a fold, or else from its most distinctive kernels."""
    scopes = (_scope_names(item.scopes) for item in fold.items if isinstance(item, Fold) and item.scopes)
    names = list(dict.fromkeys(scopes)) or ranked_names(snapshot.nodes[number] for number in nodes_in(fold)[:_SAMPLE])
    count = next((n for n in range(2, len(names)) if len(", ".join(names[: n + 1])) > _TELLING_CHARACTERS), len(names))
    count = min(count, _MOST_NAMES)
    return ", ".join(names[:count]) + (", …" if names[count:] else "")


def fold_note(snapshot: Snapshot, fold: Fold) -> str:
    """Return a closed fold's note: its size, and its lines, phase or output shape."""
    inside = [snapshot.nodes[number] for number in nodes_in(fold.items[0] if fold.repeats else fold)]
    if fold.repeats and len(inside) == 1:
        return launch_size(inside[0])
    counted = fold.items[0] if fold.repeats else fold
    count = wording.count(size_of(counted) + len(marks_in(counted)), "node") + (" each" if fold.repeats else "")
    lines = [node["line"] for node in inside if node["line"] is not None]
    if lines and min(lines) != max(lines):
        return f"lines {min(lines)}–{max(lines)}, {count}"
    if fold.kind == "line" and len(phases := {node.get("phase") for node in inside} - {None}) == 1:
        return f"{phases.pop()}, {count}"
    is_module = (fold.module or layers_of(fold)) and inside[-1].get("phase") != BACKWARD
    return f"{count} → {shape}" if is_module and (shape := _result_shape(snapshot, inside[-1])) else count


def change_in(snapshot: Snapshot, fold: Fold) -> str | None:
    """Return a fold's change in a diff: added or removed if that is all, changed otherwise, or None."""
    if not fold.has_change:
        return None
    inside = set(nodes_in(fold))
    if changes := {snapshot.nodes[number].get("change") for number in inside} - {None}:
        return changes.pop() if len(changes) == 1 else "changed"
    edges = snapshot.graph.edges(inside, data="change")
    return "changed" if any(change and target in inside for _, target, change in edges) else None
