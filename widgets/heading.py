"""A panel's first line: what the graph is, what was not checked, and the badge."""

from ..model.findings import Report
from ..model.snapshot import EMULATED, Snapshot
from ..render import labels, text
from .parts import markup


def heading(snapshot: Snapshot, report: Report, status: str, verdict: str, tone: str) -> str:
    device = markup(labels.device_label(snapshot)) if snapshot.nodes or snapshot.device else ""
    parts = [
        f"<b>{markup(snapshot.name)}</b>",
        f'<span class="cgi-badge cgi-emulated">{device}</span>' if snapshot.device == EMULATED else device,
        markup(labels.node_counts(snapshot)) if device else "",
        markup(status),
    ]
    badge = f'<span class="cgi-badge cgi-check cgi-{tone}">{markup(verdict)}</span>'
    badge = badge if device and not snapshot.is_diff else ""
    about = f'<span class="cgi-about">{" · ".join(filter(None, parts))}</span>'
    return f'<div class="cgi-title">{about}{_not_checked(text.caveats(snapshot, report))}{badge}</div>'


def _not_checked(caveats: list[str]) -> str:
    """As `notChecked` in render/static/findings.js."""
    items = "".join(f"<li>{markup(each)}</li>" for each in caveats)
    summary = f'<summary class="cgi-badge cgi-plain">not checked ({len(caveats)})</summary>'
    return f'<details class="cgi-caveats">{summary}<ul>{items}</ul></details>' if caveats else ""
