"""A watch as a whole: as data for the viewer, as text, and as a page that works offline."""

import html
import string
from collections.abc import Iterable
from typing import Any

from ..model import wording
from ..model.findings import Report
from ..model.trace import Trace, TracedGraph
from . import svg, text
from .html import Progress, offline_script, packed, page_data, static_file

_MOST_PICTURES = 40


def title(trace: Trace) -> str:
    if trace.is_of_dumps:
        return f"{trace.name} · {wording.count(len(trace.graphs), 'driver dump')} · {text.verdict(trace.report)}"
    return f"{trace.name} · {trace.summary().headline}"


def _span(numbers: Iterable[int]) -> str:
    least, most = min(found := list(numbers)), max(found)
    return f"{least:,}" if least == most else f"{least:,}–{most:,}"


def _row(graphs: list[TracedGraph]) -> dict[str, Any]:
    """Of one graph, or of a family."""
    first, reports = graphs[0], [each.snapshot.report for each in graphs if each.snapshot.report is not None]
    findings = {finding.identity: finding for each in reports for finding in each}
    report = Report(findings.values(), (gap for each in reports for gap in each.gaps))
    faults = report.faults
    return {
        "name": first.snapshot.name + (f" and {len(graphs) - 1:,} more like it" if graphs[1:] else ""),
        "site": first.site,
        "family": first.family,
        "nodes": _span(len(each.snapshot.graph) for each in graphs),
        "memory": wording.size(max(each.held_bytes for each in graphs)),
        "replays": f"{sum(each.replays for each in graphs):,}",
        "verdict": text.verdict(report) if faults or report.is_unchecked else "none",
        "tone": faults[0].severity if faults else "plain",
        "status": first.status if len({each.status for each in graphs}) == 1 else "",
    }


def data(trace: Trace) -> dict[str, Any]:
    def family(members: list[int]) -> dict[str, Any]:
        return {"members": members, "summary": _row([trace.graphs[each] for each in members])}

    streams = list(dict.fromkeys(event.stream for event in trace.events))
    events = []
    for event in trace.events:
        stream = "" if event.stream is None else f" on stream {1 + streams.index(event.stream)}"
        about = f"{wording.count(event.count, event.kind)} of {trace.graphs[event.graph].snapshot.name}{stream}"
        events.append((event.kind, event.graph, event.count, about))
    return {
        "title": title(trace),
        "notes": [*trace.notes, *trace.summary().details],
        "findings": [{key: getattr(f, key) for key in ("severity", "rule", "message", "help")} for f in trace.report],
        "graphs": [_row([each]) for each in trace.graphs],
        "pools": [{"name": pool, "families": list(map(family, each))} for pool, each in trace.families().items()],
        "events": events,
        "is_of_dumps": trace.is_of_dumps,
    }


def listing(trace: Trace) -> str:
    lines = [title(trace), *trace.notes]
    for pool, families in trace.families().items():
        lines += [f"{pool}:"] if pool else []
        for row in (_row([trace.graphs[each] for each in members]) for members in families):
            form = (
                "{name}: nodes {nodes}"
                if trace.is_of_dumps
                else "{name}, from {site}: nodes {nodes}, replays {replays}"
            )
            lines.append(f"  {form.format(**row)}, findings {row['verdict']}")
    return "\n".join(
        [
            *map(wording.printable, lines),
            *text.finding_lines(Report(trace.report)),
            *map(wording.printable, trace.summary().details),
        ]
    )


def to_html(trace: Trace, progress: Progress | None = None) -> str:
    """The graphs with findings get their pictures first, and then one of each family."""
    firsts = {members[0] for families in trace.families().values() for members in families}
    ranked = sorted(range(len(trace.graphs)), key=lambda at: (not trace.graphs[at].snapshot.report, at not in firsts))
    pages = {index: page_data(trace.graphs[index].snapshot, progress) for index in ranked[:_MOST_PICTURES]}
    return string.Template(static_file("page.html")).substitute(
        title=html.escape(wording.printable(title(trace))),
        notes="",
        style=svg.style() + static_file("viewer.css") + static_file("overview.css"),
        first_picture=f"<pre>{html.escape(listing(trace))}</pre>",
        data=packed({"overview": data(trace), "pages": pages}),
        script=offline_script("overview.js", "overview_page.js"),
    )
