"""The lists beside the picture: findings, buffers and kernels; and the text that search looks through."""

import dataclasses
from typing import Any

from ..model import wording
from ..model.findings import Report
from ..model.snapshot import Snapshot
from .details import buffer_layout

# The browser gets what it can show. Search reaches the rest.
MOST_ROWS = 300


def findings_table(report: Report) -> dict[str, Any]:
    rows = [
        dataclasses.asdict(dataclasses.replace(each, nodes=each.nodes[:1], stack=())) for each in report[:MOST_ROWS]
    ]
    return {"rows": rows, "total": len(report), "skipped": report.skipped}


def buffers_table(snapshot: Snapshot) -> dict[str, Any]:
    named_first = sorted(enumerate(snapshot.buffers), key=lambda each: not each[1].is_named)
    rows = [
        {
            "id": f"b{index}",
            "cells": [buffer.name, buffer_layout(buffer), buffer.nbytes or 0, len(snapshot.users.get(index, ()))],
            "shown": {2: wording.size(buffer.nbytes) if buffer.nbytes else "?"},
        }
        for index, buffer in named_first[:MOST_ROWS]
    ]
    return {"columns": ["buffer", "type", "size", "nodes"], "rows": rows, "total": len(named_first)}


def kernel_groups(snapshot: Snapshot) -> list[list[int]]:
    """The nodes of each kernel name, commonest first."""
    groups: dict[str, list[int]] = {}
    for number, node in enumerate(snapshot.nodes):
        if node["kind"] == "kernel":
            groups.setdefault(node["name"], []).append(number)
    return sorted(groups.values(), key=len, reverse=True)


def kernels_table(snapshot: Snapshot, groups: list[list[int]]) -> dict[str, Any]:
    firsts = [snapshot.nodes[group[0]] for group in groups[:MOST_ROWS]]
    rows = [
        {"id": f"k{index}", "cells": [node["name"], node.get("library") or "", len(groups[index])], "shown": {}}
        for index, node in enumerate(firsts)
    ]
    return {"columns": ["kernel", "library", "count"], "rows": rows, "total": len(groups)}


def time_tables(by_name: list[tuple[object, int, float]], by_line: list[tuple[object, int, float]]) -> dict[str, Any]:
    """From a profile. Choosing a row searches for its first cell."""

    def table(heading: str, totals: list[tuple[str, int, float]]) -> dict[str, Any]:
        whole = sum(total for _, _, total in totals) or 1
        rows = [
            {
                "id": f"?{label}",
                "cells": [label, count, total, total / whole],
                "shown": {2: wording.duration(total / 1e6), 3: f"{total / whole:.0%}"},
            }
            for label, count, total in totals[:MOST_ROWS]
        ]
        return {"columns": [heading, "nodes", "time", "share"], "rows": rows, "total": len(totals)}

    lines = [(f"line {line}", count, total) for line, count, total in by_line if line]
    return {
        "times": table("kernel", [(str(name), n, total) for name, n, total in by_name]),
        "lines": table("line", lines),
    }


def search_terms(snapshot: Snapshot, number: int) -> tuple[list[str], str]:
    """The names that a search tries first, and the symbol, which it tries if no node has such a name."""
    node = snapshot.nodes[number]
    buffers = [snapshot.buffers[use.buffer] for use in node["uses"]]
    names = [node["name"], node["kind"], node.get("library"), node.get("operator"), node.get("module")]
    names += [name for buffer in buffers if buffer.is_named for name in (buffer.name, *buffer.aliases)]
    return [name.lower() for name in names if name], (node["symbol"] or "").lower()
