"""Draw a picture as SVG. Every piece of text goes through `_text`, so users' text stays text."""

import html
from collections.abc import Iterator
from importlib import resources

from ..analysis.fold import Fold, FoldTree, Item
from ..analysis.view import Picture, View
from ..model import wording
from ..model.findings import ERROR, INFO, Report
from ..model.snapshot import Snapshot
from . import labels
from .geometry import BOX_HEIGHT, BOX_WIDTH, Curve, Rectangle, lay_out

_MARGIN, _PADDING, _CAPTION_HEIGHT = 12, 8, 22
_DIFF_MARKS = {"added": "+", "removed": "−", "changed": "~"}
_NAME_CHARACTER, _NOTE_CHARACTER = 7.25, 6.65


def style() -> str:
    return resources.files(__package__).joinpath("picture.css").read_text()


def first_picture(snapshot: Snapshot) -> str:
    return draw(snapshot, View(FoldTree(snapshot)).picture(), snapshot.validate(), standalone=True)


def draw(snapshot: Snapshot, picture: Picture, report: Report, standalone: bool = False) -> str:
    """A standalone picture has its own style, background and caption."""
    geometry = lay_out(picture)
    width, height, top = max(geometry.width, BOX_WIDTH), geometry.height, 0
    severities = _severities(picture, report)
    parts = []
    for index, area in sorted(geometry.frames.items()):
        fold = picture.frames[index].item
        assert isinstance(fold, Fold)
        parts.append(f'<g class="cluster {fold.kind}" data-id="{labels.item_id(fold)}">{_rect(area, "", 8)}</g>')
    kinds = list(picture.links.values())
    parts += [_link(curve, kinds[index]) for index, curve in geometry.links.items()]
    parts += _headings(snapshot, picture, geometry.frames)
    for index, (item, _) in enumerate(picture.boxes):
        parts.append(_box(snapshot, item, geometry.boxes[index], severities.get(index)))
    if snapshot.broken_at is not None:
        area = Rectangle((width - BOX_WIDTH) / 2, height + _MARGIN, BOX_WIDTH, BOX_HEIGHT)
        title = f"✕ {labels.line_title(snapshot, snapshot.broken_at)}"
        parts.append(f'<g class="broken error">{_face(area)}{_words(area, "", title, "")}</g>')
        height = area.y + area.height
    elif not picture.boxes:
        parts.append(_text("caption", 0, 14, "This graph has no nodes."))
        height = BOX_HEIGHT
    if standalone:
        caption = wording.clipped(labels.summary(snapshot), 160)
        width, top = max(width, len(caption) * _NOTE_CHARACTER), -_CAPTION_HEIGHT
        paper = _rect(Rectangle(-_MARGIN, top - _MARGIN, width + 2 * _MARGIN, height - top + 2 * _MARGIN), "paper", 0)
        parts[:0] = [f"<style>{style()}</style>", paper, _text("caption", 0, -10, caption)]
    width, height = width + 2 * _MARGIN, height - top + 2 * _MARGIN
    frame = f'width="{width:.0f}" height="{height:.0f}" viewBox="{-_MARGIN} {top - _MARGIN} {width:.0f} {height:.0f}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" class="cgi-picture" {frame}>', *parts, "</svg>"])


def _severities(picture: Picture, report: Report) -> dict[int, str]:
    """The worst finding in each box, counting the repetitions that it stands for."""
    worst: dict[int, str] = {}
    for node, severity in report.worst_by_node().items():
        box = picture.box_of.get(node, picture.stand_in.get(node))
        if box is not None and severity != INFO and worst.get(box) != ERROR:
            worst[box] = severity
    return worst


def _text(css_class: str, x: float, y: float, words: str) -> str:
    return f'<text class="{css_class}" x="{x:.1f}" y="{y:.1f}">{html.escape(wording.printable(words))}</text>'


def _rect(area: Rectangle, css_class: str, radius: int = 5) -> str:
    place = f'x="{area.x:.1f}" y="{area.y:.1f}" width="{area.width:.1f}" height="{area.height:.1f}"'
    return f'<rect class="{css_class}" {place} rx="{radius}"/>'


def _face(area: Rectangle) -> str:
    return _rect(area, "backing") + _rect(area, "face")


def _link(curve: Curve, kind: str | None) -> str:
    start, *rest = (f"{x:.1f},{y:.1f}" for x, y in curve.points)
    (x, y), (tip_x, tip_y) = curve.points[-1], curve.tip
    across_x, across_y = 0.55 * (tip_y - y), 0.55 * (x - tip_x)
    head = f"{tip_x:.1f},{tip_y:.1f} {x + across_x:.1f},{y + across_y:.1f} {x - across_x:.1f},{y - across_y:.1f}"
    css_class = f"edge {kind}" if kind in ("holds", "programmatic", "added", "removed") else "edge"
    return f'<g class="{css_class}"><path d="M{start}C{" ".join(rest)}"/><polygon points="{head}"/></g>'


def _headings(snapshot: Snapshot, picture: Picture, areas: dict[int, Rectangle]) -> Iterator[str]:
    """Drawn after the links, so that none runs over a title."""
    for index, area in areas.items():
        fold = picture.frames[index].item
        assert isinstance(fold, Fold)
        title = wording.printable(f"▾ {labels.fold_title(snapshot, fold, picture.shown[fold])}")
        fitted = wording.clipped(title, int((area.width - 2 * _PADDING) / _NOTE_CHARACTER))
        behind = Rectangle(area.x + _PADDING - 2, area.y + 4, len(fitted) * _NOTE_CHARACTER + 4, 15)
        text = _rect(behind, "", 3) + _text("", area.x + _PADDING, area.y + 15, fitted)
        yield f'<g class="heading" data-close="{labels.item_id(fold)}">{text}</g>'


def _box(snapshot: Snapshot, item: Item, area: Rectangle, severity: str | None) -> str:
    if isinstance(item, Fold):
        number, name, note = "▸", labels.fold_title(snapshot, item), labels.fold_note(snapshot, item)
        kind = "fold changed" if item.has_change else "fold"
        shapes = _rect(area._replace(x=area.x + 3, y=area.y + 3), "backing pile") + _face(area)
    else:
        node = snapshot.nodes[item]
        number, name, note = str(item), node["name"], labels.node_note(snapshot, node)
        kind, shapes = node["kind"], _face(area)
        if "change" in node:
            kind = node["change"] or "same"
            number = f"{_DIFF_MARKS.get(kind, '')}{node.get('number', item)}"
            note = "; ".join(node.get("changes") or ()).replace("`", "") if node["change"] == "changed" else note
    tooltip = html.escape(wording.printable(wording.clipped(f"{name}  {note}".strip(), 200)))
    words = _words(area, number, f"⚠ {name}" if severity else name, note)
    classes = " ".join(filter(None, ("node", kind, severity)))
    return f'<g class="{classes}" data-id="{labels.item_id(item)}"><title>{tooltip}</title>{shapes}{words}</g>'


def _words(area: Rectangle, number: str, name: str, note: str) -> str:
    baseline = area.y + area.height / 2 + 4
    left, right = area.x + _PADDING, area.x + area.width - _PADDING
    name_x = left + (len(number) + bool(number)) * _NOTE_CHARACTER
    room = right - name_x - min(len(note) + bool(note), 12) * _NOTE_CHARACTER
    name = wording.clipped(wording.printable(name), int(room / _NAME_CHARACTER))
    note = _fitted_note(wording.printable(note), int((right - name_x - len(name) * _NAME_CHARACTER) / _NOTE_CHARACTER))
    pieces = (("number", left, number), ("name", name_x, name), ("note", right, note))
    return "".join(
        _text(css_class, x, baseline, words) for css_class, x, words in pieces if words or css_class == "note"
    )


def _fitted_note(note: str, room: int) -> str:
    room = max(room - 1, 2)
    # The end of `model.layers[3].up.weight` says more than its start.
    is_path = "." in note.rpartition(" ")[2] or "→" in note
    return f"…{note[1 - room :]}" if is_path and len(note) > room else wording.clipped(note, room)
