"""Render a whole watch as data for the viewer, as text, or as a page that works offline."""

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
    found = list(numbers)
    least, most = min(found), max(found)
    return f"{least:,}" if least == most else f"{least:,}–{most:,}"


def _row(graphs: list[TracedGraph]) -> dict[str, Any]:
    """Return the table row of one graph, or of a family of graphs."""
    first = graphs[0]
    reports = [graph.snapshot.report for graph in graphs if graph.snapshot.report is not None]
    findings = {finding.identity: finding for own in reports for finding in own}
    report = Report(findings.values(), (gap for own in reports for gap in own.gaps))
    faults = report.faults
    return {
        "name": first.snapshot.name + (f" and {len(graphs) - 1:,} more like it" if graphs[1:] else ""),
        "site": first.site,
        "family": first.family,
        "nodes": _span(len(graph.snapshot.graph) for graph in graphs),
        "replays": f"{sum(graph.replays for graph in graphs):,}",
        "verdict": text.verdict(report) if faults or report.is_unchecked else "none",
        "tone": faults[0].severity if faults else "plain",
        "status": first.status if len({graph.status for graph in graphs}) == 1 else "",
    }


def data(trace: Trace) -> dict[str, Any]:
    def family(members: list[int]) -> dict[str, Any]:
        return {"members": members, "summary": _row([trace.graphs[index] for index in members])}

    pools = trace.families().items()
    return {
        "title": title(trace),
        "notes": [] if trace.usage else trace.summary().totals,
        "usage": usage_sections(trace),
        "caveats": [*trace.report.skipped, *trace.notes],
        "findings": [_finding(trace, finding) for finding in trace.report[: tables.MOST_ROWS]],
        "more_findings": len(trace.report[tables.MOST_ROWS :]),
        "graphs": [_row([graph]) for graph in trace.graphs],
        "pools": [
            {"name": _pool(trace, pool, families), "families": list(map(family, families))} for pool, families in pools
        ],
        "ranks": rank_lanes(trace),
        "is_of_processes": len({event.origin.process for event in trace.events}) > 1,
        "timeline": timeline(trace),
        "is_of_dumps": trace.is_of_dumps,
    }


def _pool(trace: Trace, name: str, families: list[list[int]]) -> str:
    """Return a pool's heading. Its graphs share its memory, so the size is given once."""
    graphs = [trace.graphs[index] for members in families for index in members]
    if not (reserved := max(graph.snapshot.pool_bytes for graph in graphs)):
        return name
    return f"{name} · {wording.size(reserved)}" + (f", shared by {len(graphs):,} graphs" if graphs[1:] else "")


def _finding(trace: Trace, finding: Finding) -> dict[str, Any]:
    """Return a finding's row, with the graph and node to open. The last graph of the finding's name is preferred."""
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
        if pool:
            lines.append(f"{pool}:")
        for row in (_row([trace.graphs[index] for index in members]) for members in families):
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
    """Diff two graphs of a trace. Equal names get their ranks added, or else their positions in the list."""
    graphs = trace.graphs[one], trace.graphs[other]
    snapshots = [graph.snapshot for graph in graphs]
    if snapshots[0].name == snapshots[1].name:
        are_of_ranks = all(graph.ranks for graph in graphs) and graphs[0].ranks != graphs[1].ranks
        tags = [ranks_text(graph.ranks) for graph in graphs] if are_of_ranks else [f"#{one + 1}", f"#{other + 1}"]
        snapshots = [
            replace(snapshot, name=f"{snapshot.name} ({tag})") for snapshot, tag in zip(snapshots, tags, strict=True)
        ]
    return Diff(*snapshots).snapshot


def to_html(trace: Trace, progress: Progress | None = None, is_quick: bool = False) -> str:
    """Return a watch's page.

    Pictures go first to graphs with findings, then to one graph of each family. A quick page has fewer pictures.
    """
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
