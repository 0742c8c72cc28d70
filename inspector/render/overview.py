"""A watch as a whole: as data for the viewer, as text, and as a page that works offline."""

import html
import itertools
import string
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..analysis.diff import Diff
from ..model import wording
from ..model.collectives import ranks_text
from ..model.findings import Finding, Report
from ..model.snapshot import Snapshot
from ..model.trace import Trace, TracedGraph
from . import svg, tables, text
from .html import (
    OVERVIEW_SCRIPTS,
    OVERVIEW_STYLES,
    QUICK_NODES,
    Progress,
    offline_script,
    packed,
    page_data,
    static_file,
)
from .ranks import compared_pairs, rank_lanes
from .timeline import timeline
from .usage import usage_sections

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
        "replays": f"{sum(each.replays for each in graphs):,}",
        "verdict": text.verdict(report) if faults or report.is_unchecked else "none",
        "tone": faults[0].severity if faults else "plain",
        "status": first.status if len({each.status for each in graphs}) == 1 else "",
    }


def data(trace: Trace) -> dict[str, Any]:
    def family(members: list[int]) -> dict[str, Any]:
        return {"members": members, "summary": _row([trace.graphs[each] for each in members])}

    pools = trace.families().items()
    return {
        "title": title(trace),
        "notes": [] if trace.usage else trace.summary().totals,
        "usage": usage_sections(trace),
        "caveats": [*trace.report.skipped, *trace.notes],
        "findings": [_finding(trace, each) for each in trace.report[: tables.MOST_ROWS]],
        "more_findings": len(trace.report[tables.MOST_ROWS :]),
        "graphs": [_row([each]) for each in trace.graphs],
        "pools": [{"name": _pool(trace, pool, each), "families": list(map(family, each))} for pool, each in pools],
        "ranks": rank_lanes(trace),
        "is_of_processes": len({each.origin.process for each in trace.events}) > 1,
        "timeline": timeline(trace),
        "is_of_dumps": trace.is_of_dumps,
    }


def _pool(trace: Trace, name: str, families: list[list[int]]) -> str:
    """Its graphs all hold the same memory, so that is given once."""
    graphs = [trace.graphs[index] for members in families for index in members]
    if not (reserved := max(each.snapshot.pool_bytes for each in graphs)):
        return name
    return f"{name} · {wording.size(reserved)}" + (f", shared by {len(graphs):,} graphs" if graphs[1:] else "")


def _finding(trace: Trace, finding: Finding) -> dict[str, Any]:
    """With the graph that has it, and its node there. Of several, that is the last one of the finding's own name."""
    having = [
        (graph.snapshot.name == finding.graph, index, own.nodes)
        for index, graph in enumerate(trace.graphs)
        for own in graph.snapshot.report or ()
        if own.identity == finding.identity
    ]
    _, index, nodes = max(having, default=(False, None, ()))
    row = tables.finding_row(finding, None if index is None else trace.graphs[index].snapshot)
    return {**row, "graph": index, "node": next(iter(nodes), None)}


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
            *text.finding_lines(Report(trace.report if trace.is_of_dumps else trace.report.faults)),
            *trace.summary().brief[1:],
        ]
    )


def diff_of(trace: Trace, one: int, other: int) -> Snapshot:
    """Two graphs of one name are told apart by their ranks, or else by their place in the list."""
    graphs = trace.graphs[one], trace.graphs[other]
    snapshots = [each.snapshot for each in graphs]
    if snapshots[0].name == snapshots[1].name:
        are_of_ranks = all(each.ranks for each in graphs) and graphs[0].ranks != graphs[1].ranks
        tags = [ranks_text(each.ranks) for each in graphs] if are_of_ranks else [f"#{one + 1}", f"#{other + 1}"]
        snapshots = [replace(each, name=f"{each.name} ({tag})") for each, tag in zip(snapshots, tags, strict=True)]
    return Diff(*snapshots).snapshot


def to_html(trace: Trace, progress: Progress | None = None, is_quick: bool = False) -> str:
    """The graphs with findings get their pictures first, and then one of each family. A quick page has fewer."""
    firsts = {members[0] for families in trace.families().values() for members in families}
    ranked = sorted(range(len(trace.graphs)), key=lambda at: (not trace.graphs[at].snapshot.report, at not in firsts))
    if is_quick:
        totals = itertools.accumulate(len(trace.graphs[index].snapshot.nodes) for index in ranked)
        ranked = ranked[: sum(total <= QUICK_NODES for total in totals)]
    pages = {str(index): page_data(trace.graphs[index].snapshot, progress) for index in ranked[:_MOST_PICTURES]}
    for one, other in compared_pairs(trace):
        pages[f"{one} {other}"] = page_data(diff_of(trace, one, other), progress)
    return string.Template(static_file("page.html")).substitute(
        title=html.escape(wording.printable(title(trace))),
        notes="",
        style=svg.style() + "".join(map(static_file, ("viewer.css", *OVERVIEW_STYLES))),
        first_picture=f"<pre>{html.escape(listing(trace))}</pre>",
        data=packed({"overview": data(trace), "pages": pages}),
        script=offline_script(*OVERVIEW_SCRIPTS, "overview_page.js"),
    )
