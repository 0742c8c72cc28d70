"""A graph and its findings as plain text, for terminals."""

from ..analysis.fold import Fold, FoldTree
from ..analysis.view import View
from ..model import wording
from ..model.findings import ERROR, WARNING, Report
from ..model.quotes import code_as_text
from ..model.snapshot import Snapshot
from . import labels


def listing(snapshot: Snapshot, status: str = "") -> str:
    """The first picture as an outline, then the findings."""
    picture = View(FoldTree(snapshot)).picture()
    lines = [" · ".join(filter(None, (labels.summary(snapshot), status))), *snapshot.notes]
    depths: dict[int | None, int] = {None: 0}
    for index, (item, frame) in enumerate(picture.boxes):
        entered = []
        outer = frame
        while outer is not None and outer not in depths:
            entered.append(outer)
            outer = picture.frames[outer].frame
        for each in reversed(entered):
            fold, outer = picture.frames[each]
            assert isinstance(fold, Fold)
            lines.append("  " * depths[outer] + labels.fold_title(snapshot, fold, picture.shown[fold]))
            depths[each] = depths[outer] + 1
        if isinstance(item, Fold):
            words = f"▸ {labels.fold_title(snapshot, item)}  {labels.fold_note(snapshot, item)}"
        else:
            node, sources = snapshot.nodes[item], sorted(snapshot.graph.predecessors(item))
            follows_last = [picture.box_of.get(n, index - 1) for n in sources] in ([], [index - 1])
            after = (
                ""
                if follows_last
                else f"  (after {wording.listed([labels.node_number(snapshot, n) for n in sources])})"
            )
            words = f"{labels.node_number(snapshot, item)} {labels.node_title(snapshot, picture, item)}"
            words = f"{words}  {labels.node_note(snapshot, node)}".rstrip() + after
        lines.append("  " * depths[frame] + wording.clipped(words, 110))
    return "\n".join([*map(wording.printable, lines), *finding_lines(snapshot.validate(), snapshot)])


def finding_lines(report: Report, snapshot: Snapshot | None = None) -> list[str]:
    lines = []
    for finding in report:
        lines += [f"{finding.severity} {finding.rule}: {finding.told}", f"    {finding.help}"]
        lines += code_as_text(finding, snapshot)
    return [wording.printable(line) for line in (*lines, *map(str, report.gaps))]


def verdict(report: Report) -> str:
    """`1 error, 2 warnings`, or that there are none."""
    counts = (sum(each.severity == severity for each in report) for severity in (ERROR, WARNING))
    if faults := wording.faults(*counts):
        return faults
    return "not checked" if report.is_unchecked else "partly checked" if report.omissions else "no errors or warnings"


def tone(report: Report) -> str:
    """The verdict's colour."""
    return next((each.severity for each in report.faults), "plain" if report.omissions else "good")


def leading_notes(snapshot: Snapshot) -> list[str]:
    """Those that say what the thing is: a diff's verdict, or why there is no graph."""
    return snapshot.notes[: snapshot.is_diff] if snapshot.nodes else snapshot.notes


def caveats(snapshot: Snapshot, report: Report) -> list[str]:
    """What folds into `not checked`: the gaps, and the other notes."""
    return list(dict.fromkeys([*report.skipped, *snapshot.notes[len(leading_notes(snapshot)) :]]))
