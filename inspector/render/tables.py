"""Build the tables beside the picture: findings, changes, buffers, kernels, memory and time.

A row lists the `nodes` that it highlights. Those stay in Python, and the browser gets an id in their place.
"""

from collections.abc import Callable, Container, Hashable, Iterable
from typing import Any

from ..analysis.memory_use import WORKSPACES
from ..model import wording
from ..model.findings import SEVERITIES, Finding, Report
from ..model.inputs import TITLES
from ..model.nodes import attribute
from ..model.quotes import code_lines
from ..model.snapshot import Snapshot
from . import labels, text
from .search import for_all_layers

# A table sends at most this many rows to the browser. Search reaches the rest.
MOST_ROWS = 300
CHANGES = "changes"
_MOST_BARS = 150


def finding_row(finding: Finding, snapshot: Snapshot | None) -> dict[str, Any]:
    words = {key: getattr(finding, key) for key in ("severity", "rule", "help")} | {
        "message": finding.message_with_ranks
    }
    return {**words, "node": next(iter(finding.nodes), None), "code": list(map(list, code_lines(finding, snapshot)))}


def findings_table(
    snapshot: Snapshot, report: Report, stale: Container[Hashable] = (), fixable: Container[Hashable] = ()
) -> dict[str, Any]:
    """Return the Findings tab. `stale` has findings' identities, and `fixable` their (rule, subject) pairs."""
    # A kept-alive finding usually follows from another one, which says what to change, so it goes last.
    ordered = sorted(report, key=lambda finding: (SEVERITIES.index(finding.severity), finding.rule == "kept-alive"))
    rows = [
        {
            **finding_row(finding, snapshot),
            "is_stale": finding.identity in stale,
            "fix": finding.subject if (finding.rule, finding.subject) in fixable else None,
        }
        for finding in ordered[:MOST_ROWS]
    ]
    return {"rows": rows, "total": len(report), "verdict": text.verdict(report), "tone": text.tone(report)}


def buffers_table(snapshot: Snapshot) -> dict[str, Any]:
    named_first = sorted(enumerate(snapshot.buffers), key=lambda item: not item[1].is_named)
    rows = [
        {
            "nodes": snapshot.users.get(index, []),
            "cells": [buffer.name, buffer.layout, buffer.nbytes or 0, len(snapshot.users.get(index, ()))],
            "shown": {2: wording.size(buffer.nbytes) if buffer.nbytes else "?"},
        }
        for index, buffer in named_first[:MOST_ROWS]
    ]
    return {"columns": ["buffer", "type", "size", "nodes"], "rows": rows, "total": len(named_first)}


def inputs_table(snapshot: Snapshot) -> dict[str, Any]:
    """Return the Inputs tab, with stale inputs first and never-written ones, such as weights, last."""
    ordered = sorted(snapshot.inputs, key=lambda use: (not use.is_stale, list(TITLES).index(use.when)))
    rows = [
        {"nodes": snapshot.users.get(use.buffer, []), "cells": [use.name, use.account], "shown": {}}
        for use in ordered[:MOST_ROWS]
    ]
    return {"columns": ["input", "refilled"], "rows": rows, "total": len(ordered)}


def kernels_table(snapshot: Snapshot) -> dict[str, Any]:
    groups: dict[str, list[int]] = {}
    for number, node in enumerate(snapshot.nodes):
        if node["kind"] == "kernel":
            groups.setdefault(node["name"], []).append(number)
    rows = [
        {"nodes": nodes, "cells": [name, snapshot.nodes[nodes[0]].get("library") or "", len(nodes)], "shown": {}}
        for name, nodes in sorted(groups.items(), key=lambda group: -len(group[1]))[:MOST_ROWS]
    ]
    return {"columns": ["kernel", "library", "count"], "rows": rows, "total": len(groups)}


def changes_table(snapshot: Snapshot) -> dict[str, Any]:
    """Return a diff's Changes tab. A changed edge is listed at its target node."""
    found: dict[int, list[str]] = {}
    for number, node in enumerate(snapshot.nodes):
        if change := node.get("change"):
            found[number] = [*([] if change == "changed" else [change]), *(node.get("changes") or ())]
    for source, target, change in snapshot.graph.edges(data="change"):
        if change and not {snapshot.nodes[end].get("change") for end in (source, target)} & {"added", "removed"}:
            found.setdefault(target, []).append(f"edge from {labels.node_number(snapshot, source)} {change}")
    rows = [
        [number, labels.node_number(snapshot, number), snapshot.nodes[number]["name"], "; ".join(found[number])]
        for number in sorted(found)[:MOST_ROWS]
    ]
    return {"nodes": sorted(found), "listed": rows, "total": len(found)}


def time_tables(snapshot: Snapshot, microseconds: dict[int, float]) -> dict[str, Any]:
    """Return the Time tab. As in `Profile.by`, a node counts for each of the labels around it."""
    times = [(number, snapshot.nodes[number], time) for number, time in microseconds.items()]
    shares = {
        heading: [(attribute(node, key), time, [number]) for number, node, time in times]
        for heading, key in {"kernel": "name", "line": "line", "module": "module", "phase": "phase"}.items()
    }
    shares["label"] = [
        (label, time, [n]) for n, node, time in times for label in dict.fromkeys(node.get("labels") or [None])
    ]
    whole = sum(time for _, _, time in times)
    parts = {heading: _shares(heading, "time", values, whole, _duration) for heading, values in shares.items()}
    return {"parts": {heading: table for heading, table in parts.items() if table}}


def _duration(microseconds: float) -> str:
    return wording.duration(microseconds / 1e6)


def memory_tables(snapshot: Snapshot) -> dict[str, Any]:
    use = snapshot.memory()
    parts = {
        key: _shares(key, "at the peak", use.shares(key), use.peak_bytes, lambda n: wording.size(int(n)))
        for key in ("variable", "module", "phase", "line")
    }
    # Each bar shows the highest value in its range of nodes, so that no peak is lost.
    count, bars = len(use.live_bytes), min(len(use.live_bytes), _MOST_BARS) if use.peak_bytes else 0
    stretches = (range(bar * count // bars, (bar + 1) * count // bars) for bar in range(bars))
    tallest = [max(stretch, key=use.live_bytes.__getitem__) for stretch in stretches]
    return {
        "about": repr(use),
        "plot": {
            "bars": [
                [node, use.live_bytes[node], snapshot.nodes[node].get("phase"), wording.size(use.live_bytes[node])]
                for node in tallest
            ],
            "nodes": count,
            "peak": use.peak_node,
            "pool": use.pool_bytes and [use.pool_bytes, wording.size(use.pool_bytes)],
        },
        "parts": {key: table for key, table in parts.items() if table},
    }


def _shares(
    heading: str,
    amount: str,
    values: Iterable[tuple[object, float, list[int]]],
    whole: float,
    shown: Callable[[float], str],
) -> dict[str, Any] | None:
    """Return a table of totals by label, or None if no value has a label."""
    totals: dict[str, float] = {}
    nodes: dict[str, set[int]] = {}
    for value, total, numbers in values:
        label = f"line {value}" if isinstance(value, int) else for_all_layers(str(value))
        if value is None:
            label = ""
        totals[label] = totals.get(label, 0) + total
        nodes.setdefault(label, set()).update(numbers)
    rows = [
        {
            "nodes": sorted(nodes[label]),
            "cells": [label or f"no {heading}", total, total / (whole or 1)],
            "shown": {1: shown(total), 2: f"{total / (whole or 1):.0%}"},
        }
        for label, total in sorted(totals.items(), key=lambda item: -item[1])[:MOST_ROWS]
    ]
    is_known = totals.keys() - {"", WORKSPACES}
    return {"columns": [heading, amount, "share"], "rows": rows, "total": len(totals)} if is_known else None


def side_tables(snapshot: Snapshot) -> dict[str, Any]:
    """Return the tables that every graph or diff has, by the name of their tab."""
    common = {"buffers": buffers_table(snapshot), "kernels": kernels_table(snapshot)}
    if snapshot.is_diff:
        return {CHANGES: changes_table(snapshot), **common}
    return {**common, "memory": memory_tables(snapshot)}


def debugging_tables(snapshot: Snapshot) -> dict[str, Any]:
    """Return the tabs of a probed, edited or watched graph. If probes must be cut, those with a NaN are kept."""
    tabs: dict[str, Any] = {"edits": {"edits": list(map(wording.printable, snapshot.edits))}} if snapshot.edits else {}
    if snapshot.inputs:
        tabs["inputs"] = inputs_table(snapshot)
    if plots := snapshot.probes:
        shown = (
            sorted(plots, key=lambda plot: not any(point[2] for point in plot.points)) if plots[MOST_ROWS:] else plots
        )
        tabs["probes"] = {"plots": [vars(plot) for plot in shown[:MOST_ROWS]], "total": len(plots)}
    return tabs


def for_browser(tabs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, list[int]]]:
    """Return the tables with an id in place of each row's nodes, and the nodes by id."""
    lights: dict[str, list[int]] = {}

    def stripped(part: dict[str, Any], name: str) -> dict[str, Any]:
        kept = dict(part)
        if "nodes" in kept:
            lights[name], kept["id"] = kept.pop("nodes"), name
        if "rows" in kept:
            kept["rows"] = [stripped(row, f"{name} {at}") for at, row in enumerate(kept["rows"])]
        if "parts" in kept:
            kept["parts"] = {key: stripped(table, f"{name} {key}") for key, table in kept["parts"].items()}
        return kept

    return {name: stripped(tab, name) for name, tab in tabs.items()}, lights
