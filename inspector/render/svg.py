"""Draw a picture as SVG. Every piece of text goes through `_text`, so users' text stays text."""

import html
import math
import re
import textwrap
from collections.abc import Iterable, Iterator
from importlib import resources
from typing import NamedTuple

from ..analysis.fold import Fold, Item, layers_of, marks_in, nodes_in
from ..analysis.fold_tree import FoldTree
from ..analysis.scopes import PHASE
from ..analysis.structure import Mark
from ..analysis.users import affected_by_disabled
from ..analysis.view import ALL, Picture, View
from ..model import wording
from ..model.findings import ERROR, INFO, Report
from ..model.nodes import PHASES
from ..model.snapshot import Snapshot
from . import labels
from .arrows import arrow
from .geometry import lay_out
from .shapes import BOX_HEIGHT, TALL_BOX_HEIGHT, TITLE_HEIGHT, Point, Rectangle, Widths

_MARGIN, _PADDING, _LINE_HEIGHT = 12, 8, 16
_NAME_CHARACTER, _NOTE_CHARACTER = 7.25, 6.65
_WIDEST_BOX, _LONGEST_TITLE, _LONGEST_CAPTION, _MOST_NOTE_LINES = 400, 62, 110, 24
# These offsets draw copies behind a box: one at the corner for a fold, and on both sides for parallel branches.
_BEHIND, _BESIDE = [(3, 3)], [(-6, 0), (6, 0), (-3, 0), (3, 0)]
_STEP_WIDTH, _MARK_SIZE = 22, 11
# A name up to the first length stays on one line. A longer one gets two lines of at most the second.
_SHORT_NAME, _LONGEST_WRAPPED_LINE = 12, 26
_LONGEST_TIME = len("999.9 ms")
_PLAIN = "Graphviz took too long, so the boxes are simply in order."


class _Label(NamedTuple):
    number: str
    name: str
    note: str

    @property
    def width(self) -> float:
        names = (len(self.number) + bool(self.number)) * _NOTE_CHARACTER + len(self.name) * _NAME_CHARACTER
        return min(names + (len(self.note) + 2 * bool(self.note)) * _NOTE_CHARACTER + 2 * _PADDING + 1, _WIDEST_BOX)

    @property
    def name_lines(self) -> list[str]:
        """Return the name's lines. A long name breaks near its middle, between two words if it can."""
        middle = len(self.name) / 2
        breaks = [match.end() for match in re.finditer(r"[ _.:]", self.name) if abs(match.end() - middle) <= middle / 3]
        at = min(breaks, key=lambda position: abs(position - middle), default=math.ceil(middle))
        lines = [self.name] if len(self.name) <= _SHORT_NAME else [self.name[:at].rstrip(), self.name[at:]]
        return [wording.clipped(line, _LONGEST_WRAPPED_LINE) for line in lines]

    @property
    def wrapped_width(self) -> float:
        return _Label(self.number, max(self.name_lines, key=len), "").width


def style(name: str = "picture.css") -> str:
    return resources.files(__package__).joinpath(name).read_text()


def first_picture(snapshot: Snapshot) -> str:
    return draw(snapshot, View(FoldTree(snapshot)).picture(), snapshot.validate(), standalone=True)


def draw(snapshot: Snapshot, picture: Picture, report: Report, standalone: bool = False, is_timed: bool = False) -> str:
    """Return a picture as SVG. A standalone one has its own style and captions, and a timed one has room for times."""
    hosts = (item for item, _ in picture.boxes if isinstance(item, int))
    marks = {mark.node: mark.node for host in hosts for mark in picture.marks.get(host, ())}
    severities = _severities({node: box for node, box in picture.box_of.items() if node not in marks}, report)
    hidden, of_marks = _severities(picture.hidden_by, report), _severities(marks, report)
    words = [_label_of(snapshot, picture, item, at in severities) for at, (item, _) in enumerate(picture.boxes)]
    words = [label._replace(note=label.note.rjust(_LONGEST_TIME)) for label in words] if is_timed else words
    folds = [fold for fold, _ in picture.frames if isinstance(fold, Fold)]
    titles = [labels.fold_title(snapshot, fold, picture.shown[fold]) for fold in folds]
    titles = [f"⚠ {title}" if at in hidden else title for at, title in enumerate(titles)]
    titles = [f"▾ {title}" if fold.can_close else title for fold, title in zip(folds, titles, strict=True)]
    needed = [min(len(wording.printable(title)), _LONGEST_TITLE) * _NOTE_CHARACTER for title in titles]
    # A saved picture cannot be clicked, and has no steppers.
    steps = [None if standalone else _repetition_in(picture, fold) for fold in folds]
    needed = [width + 2 * _STEP_WIDTH * bool(step) for width, step in zip(needed, steps, strict=True)]
    whole = Widths([label.width for label in words], needed)
    wrapped = Widths([label.wrapped_width for label in words], needed, TALL_BOX_HEIGHT)
    geometry = lay_out(picture, whole, whole if is_timed else wrapped)
    width, height = geometry.width, geometry.height
    parts, headings, strips = [], [], []
    for index, area in sorted(geometry.frames.items()):
        fold, name = folds[index], labels.item_id(folds[index])
        shifts = _BESIDE if fold.kind == "parallel" and picture.shown[fold] != ALL else ()
        shapes = _pile(area, shifts, 8)
        if shifts:
            shapes += _rect(area, "backing", 8)
        shapes += _rect(area, "", 8)
        parts.append(f'<g class="cluster {_fold_class(fold)}" data-id="{name}">{shapes}</g>')
        room = area.width - _PADDING - 2 - 2 * _STEP_WIDTH * bool(steps[index])
        title = _fitted_title(wording.printable(titles[index]), int(room / _NOTE_CHARACTER))
        strips.append(Rectangle(area.x + 2, area.y, len(title) * _NOTE_CHARACTER + _PADDING, TITLE_HEIGHT))
        text = _rect(strips[-1], "", 3) + _text("", area.x + _PADDING, area.y + 15, title)
        tone = f" {hidden[index]}" if index in hidden else ""
        action = "data-close" if fold.can_close else "data-select"
        headings.append(f'<g class="heading{tone}" {action}="{name}">{text}</g>')
        if step := steps[index]:
            strips.append(Rectangle(area.right - 2 * _STEP_WIDTH - 2, area.y, 2 * _STEP_WIDTH, TITLE_HEIGHT))
            headings += _stepper(step, strips[-1])
    kinds = list(picture.links.values())
    parts += [*(arrow(path, kinds[index], strips) for index, path in geometry.links.items()), *headings]
    affected = {picture.box_of.get(number) for number in affected_by_disabled(snapshot)}
    probed = {picture.box_of.get(plot.node) for plot in snapshot.probes if plot.node is not None}
    for index, (item, _) in enumerate(picture.boxes):
        area = geometry.boxes[index]
        parts.append(_box(snapshot, item, words[index], area, severities.get(index), index in affected))
        if index in probed:
            centre = f'cx="{area.right - 1:.1f}" cy="{area.y + 1:.1f}"'
            parts.append(f'<circle class="probe" {centre} r="5"><title>Probed</title></circle>')
        parts += _marks(snapshot, picture, item, geometry.boxes[index], of_marks)
    if snapshot.broken_at is not None:
        broken = _Label("", wording.printable(f"✕ {labels.line_title(snapshot, snapshot.broken_at)}"), "")
        area = Rectangle(max(width - broken.width, 0) / 2, height + _MARGIN, broken.width, BOX_HEIGHT)
        parts.append(f'<g class="broken error">{_face(area)}{_box_text(area, broken)}</g>')
        width, height = max(width, area.right), area.bottom
    captions = _captions(snapshot) if standalone else []
    if geometry.is_plain:
        captions.append(_PLAIN)
    if not picture.boxes and snapshot.broken_at is None:
        captions.append("This graph has no nodes.")
    top = -_LINE_HEIGHT * (len(captions) + snapshot.is_diff) - (6 if captions or snapshot.is_diff else 0)
    parts += [_text("caption", 0, top + 11 + at * _LINE_HEIGHT, caption) for at, caption in enumerate(captions)]
    if snapshot.is_diff:
        parts += _diff_key(top + len(captions) * _LINE_HEIGHT)
    width = max(width, 300 * snapshot.is_diff, *(len(caption) * _NOTE_CHARACTER for caption in captions))
    sheet = Rectangle(-_MARGIN, top - _MARGIN, round(width + 2 * _MARGIN), round(height - top + 2 * _MARGIN))
    if standalone:
        parts[:0] = [f"<style>{style()}{style('dark_picture.css')}</style>", _rect(sheet, "paper", 0)]
    frame = f'width="{sheet.width}" height="{sheet.height}" viewBox="{" ".join(map(str, sheet))}"'
    frame += f' data-gutters="{" ".join(f"{x:.0f}" for x in geometry.gutters)}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" class="cgi-picture" {frame}>', *parts, "</svg>"])


def _fitted_title(title: str, room: int) -> str:
    """Clip a title to `room` characters, keeping the number of the shown repetition if possible."""
    what, dot, shown = title.rpartition(" · ")
    rest = room - len(dot + shown)
    return wording.clipped(what, rest) + dot + shown if dot and rest > 8 else wording.clipped(title, room)


def _repetition_in(picture: Picture, frame: Fold) -> Fold | None:
    """Return the repeat of which the frame shows one repetition. An exported page draws that as its own picture."""
    if picture.shown[frame] != ALL:
        return frame
    around = frame.parent
    return around if around and around.has_stepper and around not in picture.shown else None


def _stepper(fold: Fold, strip: Rectangle) -> Iterator[str]:
    for at, (by, sign, about) in enumerate(((-1, "◂", "Previous repetition"), (1, "▸", "Next repetition"))):
        area = Rectangle(strip.x + at * _STEP_WIDTH, strip.y + 3, _STEP_WIDTH - 3, TITLE_HEIGHT - 4)
        target = f'data-step="{labels.item_id(fold)}" data-by="{by}"'
        face = _face(area) + _text("", area.x + 6, area.y + 12, sign)
        yield f'<g class="stepper" {target}><title>{about}</title>{face}</g>'


def _captions(snapshot: Snapshot) -> list[str]:
    notes = [line for note in snapshot.notes for line in textwrap.wrap(wording.printable(note), _LONGEST_CAPTION)]
    return [wording.clipped(labels.summary(snapshot), 160), *notes[:_MOST_NOTE_LINES]]


def _diff_key(y: float) -> Iterator[str]:
    for index, (change, mark) in enumerate(labels.DIFF_MARKS.items()):
        swatch, words = Rectangle(index * 100, y + 1, 16, 12), f"{mark} {change}"
        yield f'<g class="key {change}">{_face(swatch)}{_text("caption", swatch.right + 5, y + 11, words)}</g>'


def _fold_class(fold: Fold) -> str:
    """Return a fold's CSS classes, which give each phase its own colour."""
    phase = next((scope.name for scope in fold.scopes if scope.kind == PHASE and scope.name in PHASES), "")
    return f"{fold.kind} {phase}".strip()


def _severities(place_of: dict[int, int], report: Report) -> dict[int, str]:
    """Return the worst severity in each box, or in each frame's hidden repetitions."""
    worst: dict[int, str] = {}
    for node, severity in report.worst_by_node().items():
        box = place_of.get(node)
        if box is not None and severity != INFO and worst.get(box) != ERROR:
            worst[box] = severity
    return worst


def _text(css_class: str, x: float, y: float, words: str) -> str:
    return f'<text class="{css_class}" x="{x:.1f}" y="{y:.1f}">{html.escape(wording.printable(words))}</text>'


def _rect(area: Rectangle, css_class: str, radius: int = 5) -> str:
    place = f'x="{area.x:.1f}" y="{area.y:.1f}" width="{area.width:.1f}" height="{area.height:.1f}"'
    return f'<rect class="{css_class}" {place} rx="{radius}"/>'


def _pile(area: Rectangle, shifts: Iterable[Point], radius: int = 5) -> str:
    return "".join(_rect(area._replace(x=area.x + x, y=area.y + y), "backing pile", radius) for x, y in shifts)


def _face(area: Rectangle) -> str:
    return _rect(area, "backing") + _rect(area, "face")


def _label_of(snapshot: Snapshot, picture: Picture, item: Item, is_at_fault: bool) -> _Label:
    if isinstance(item, Fold):
        number, name, note = "▸", labels.fold_title(snapshot, item), labels.fold_note(snapshot, item)
    else:
        node, number = snapshot.nodes[item], labels.node_number(snapshot, item)
        name, note = labels.node_title(snapshot, picture, item), labels.node_note(snapshot, node)
        note = "; ".join(node.get("changes") or ()).replace("`", "") if node.get("change") == "changed" else note
    return _Label(number, wording.printable(f"⚠ {name}" if is_at_fault else name), wording.printable(note))


def _box(
    snapshot: Snapshot, item: Item, words: _Label, area: Rectangle, severity: str | None, is_affected: bool
) -> str:
    shapes = _face(area)
    if isinstance(item, Fold):
        kinds = ["fold", labels.change_in(snapshot, item), "named" if item.scopes or layers_of(item) else None]
        shapes = _pile(area, _BESIDE if item.kind == "parallel" else _BEHIND) + shapes
    else:
        node = snapshot.nodes[item]
        kinds = [(node["change"] or "same") if "change" in node else node["kind"]]
    if any("missing" in snapshot.nodes[number] for number in nodes_in(item)):
        kinds.append("incomplete")
    if is_affected:
        kinds.append(
            "disabled" if all(snapshot.nodes[number].get("disabled") for number in nodes_in(item)) else "affected"
        )
    tooltip = html.escape(wording.clipped(f"{words.name}  {words.note}".strip(), 200))
    classes, text = " ".join(filter(None, ("node", *kinds, severity))), _box_text(area, words)
    return f'<g class="{classes}" data-id="{labels.item_id(item)}"><title>{tooltip}</title>{shapes}{text}</g>'


def _marks(
    snapshot: Snapshot, picture: Picture, item: Item, box: Rectangle, severities: dict[int, str]
) -> Iterator[str]:
    """Draw allocations on a box's top edge and frees on its bottom. A closed fold shows only its loose ones."""
    if isinstance(item, Fold):
        marks = list({mark.is_before: mark for mark in marks_in(item) if mark.is_loose}.values())
    else:
        marks = picture.marks.get(item, [])
    for is_before in (True, False):
        side: list[Mark] = [mark for mark in marks if mark.is_before == is_before]
        left = box.x + 4 if is_before else box.right - 2 - len(side) * (_MARK_SIZE + 2)
        for at, mark in enumerate(side):
            y = (box.y if is_before else box.bottom) - _MARK_SIZE / 2 - (1 if is_before else -1)
            area = Rectangle(left + at * (_MARK_SIZE + 2), y, _MARK_SIZE, _MARK_SIZE)
            classes = " ".join(filter(None, ("mark", "loose" if mark.is_loose else "", severities.get(mark.node))))
            tooltip = html.escape(wording.clipped(wording.printable(labels.mark_title(snapshot, mark)), 200))
            shapes = _rect(area, "backing", 6) + _rect(area, "face", 6)
            sign = _text("sign", area.x + _MARK_SIZE / 2, area.y + 9, "+" if is_before else "−")
            yield f'<g class="{classes}" data-id="n{mark.node}"><title>{tooltip}</title>{shapes}{sign}</g>'


def _wrapped_box_text(area: Rectangle, words: _Label) -> str:
    name_x = area.x + _PADDING + (len(words.number) + 1) * _NOTE_CHARACTER
    lines = [words.name] if words._replace(note="").width <= area.width else words.name_lines
    top = area.y + area.height / 2 + 4 - 6.5 * (len(lines) - 1)
    names = (_text("name", name_x, top + 13 * at, line) for at, line in enumerate(lines))
    return _text("number", area.x + _PADDING, top, words.number) + "".join(names)


def _box_text(area: Rectangle, words: _Label) -> str:
    if area.height > BOX_HEIGHT:
        return _wrapped_box_text(area, words)
    number, name, note = words
    baseline, left, right = area.y + area.height / 2 + 4, area.x + _PADDING, area.right - _PADDING
    name_x = left + (len(number) + bool(number)) * _NOTE_CHARACTER
    room = right - name_x - min(len(note) + bool(note), 15) * _NOTE_CHARACTER
    name = wording.clipped(name, int(room / _NAME_CHARACTER))
    note = _fitted_note(note, int((right - name_x - len(name) * _NAME_CHARACTER) / _NOTE_CHARACTER))
    pieces = (("number", left, number), ("name", name_x, name), ("note", right, note))
    return "".join(_text(css_class, x, baseline, text) for css_class, x, text in pieces if text or css_class == "note")


def _fitted_note(note: str, room: int) -> str:
    room = max(room - 1, 2)
    # The end of `model.layers[3].up.weight` says more than its start.
    if len(note) > room and re.match(r"[\d,]+ nodes.* → ", note):
        note = note[note.rindex("→") :]
    is_path = "." in note.rpartition(" ")[2] or "→" in note
    return f"…{note[1 - room :]}" if is_path and len(note) > room else wording.clipped(note, room)
