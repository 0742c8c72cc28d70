"""Render a graph and its findings as plain text, for terminals."""

from ..analysis.fold import Fold
from ..analysis.fold_tree import FoldTree
from ..analysis.view import Picture, View
from ..model import wording
from ..model.findings import ERROR, WARNING, Report
from ..model.quotes import code_as_text
from ..model.snapshot import Snapshot
from . import labels


def listing(snapshot: Snapshot, status: str = "") -> str:
    """Return the first picture as an outline, followed by the findings."""
    picture = View(FoldTree(snapshot)).picture()
    lines = [" · ".join(filter(None, (labels.summary(snapshot), status))), *snapshot.notes]
    entered: set[int] = set()
    for index, (item, _) in enumerate(picture.boxes):
        frames = picture.frames_around(index)
        for depth, frame in enumerate(frames):
            if frame not in entered and isinstance(fold := picture.frames[frame].item, Fold):
                lines.append("  " * depth + labels.fold_title(snapshot, fold, picture.shown[fold]))
        entered.update(frames)
        if isinstance(item, Fold):
            words = f"▸ {labels.fold_title(snapshot, item)}  {labels.fold_note(snapshot, item)}"
        else:
            words = f"{labels.node_number(snapshot, item)} {labels.node_title(snapshot, picture, item)}"
            marks = [labels.mark_title(snapshot, mark) for mark in picture.marks.get(item, ())]
            words = f"{words}  {labels.node_note(snapshot, snapshot.nodes[item])}"
            words = words.rstrip() + (f"  [{'; '.join(marks)}]" if marks else "")
        lines.append("  " * len(frames) + wording.clipped(words.rstrip(), 110) + _after(snapshot, picture, index))
    return "\n".join([*map(wording.printable, lines), *finding_lines(snapshot.validate(), snapshot)])


def _after(snapshot: Snapshot, picture: Picture, box: int) -> str:
    """Name a box's predecessors, unless it simply follows the line above."""
    sources = sorted(source for source, target in picture.links if target == box)
    if sources == [box - 1] or not (sources or box):
        return ""
    items = (picture.boxes[source].item for source in sources)
    names = [
        f"▸ {labels.fold_title(snapshot, item)}" if isinstance(item, Fold) else labels.node_number(snapshot, item)
        for item in items
    ]
    return f"  (after {wording.listed(names) or 'nothing'})"


def finding_lines(report: Report, snapshot: Snapshot | None = None) -> list[str]:
    lines = []
    for finding in report:
        lines += [f"{finding.severity} {finding.rule}: {finding.message_with_ranks}", f"    {finding.help}"]
        lines += code_as_text(finding, snapshot)
    return [wording.printable(line) for line in (*lines, *map(str, report.gaps))]


def verdict(report: Report) -> str:
    """Return a verdict such as `1 error, 2 warnings`, or say that there are none."""
    counts = (sum(finding.severity == severity for finding in report) for severity in (ERROR, WARNING))
    if faults := wording.faults(*counts):
        return faults
    if report.is_unchecked:
        return "not checked"
    return "partly checked" if report.omissions else "no errors or warnings"


def tone(report: Report) -> str:
    """Return the tone that colours the verdict."""
    return next((fault.severity for fault in report.faults), "plain" if report.omissions else "good")


def leading_notes(snapshot: Snapshot) -> list[str]:
    """Return the notes to show above the picture: a diff's verdict, or why there is no graph."""
    if not snapshot.nodes:
        return snapshot.notes
    return snapshot.notes[:1] if snapshot.is_diff else []


def caveats(snapshot: Snapshot, report: Report) -> list[str]:
    """Return the lines of the `not checked` list: the gaps, and the remaining notes."""
    return list(dict.fromkeys([*report.skipped, *snapshot.notes[len(leading_notes(snapshot)) :]]))
