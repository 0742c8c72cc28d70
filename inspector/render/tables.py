"""The lists beside the picture: findings, buffers, kernels, memory and time; and the text that search looks through."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

from ..model import wording
from ..model.findings import Report
from ..model.kernel_names import demangle
from ..model.snapshot import Snapshot
from .details import buffer_layout

# The browser gets what it can show. Search reaches the rest.
MOST_ROWS = 300
_MOST_BARS = 150
_LAYER = re.compile(r"\[\d+\]\.")


def findings_table(report: Report) -> dict[str, Any]:
    rows = [
        dataclasses.asdict(dataclasses.replace(each, nodes=each.nodes[:1], stack=())) for each in report[:MOST_ROWS]
    ]
    return {"rows": rows, "total": len(report), "gaps": list(map(str, report.gaps))}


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


def time_tables(by: Callable[[str], list[tuple[object, int, float]]]) -> dict[str, Any]:
    """From `Profile.by`."""
    whole = sum(total for _, _, total in by("name"))
    keys = {"kernel": "name", "line": "line", "module": "module", "phase": "phase", "label": "label"}
    parts = {
        heading: _shares(heading, "time", ((value, total) for value, _, total in by(key)), whole, _duration)
        for heading, key in keys.items()
    }
    return {"parts": {heading: table for heading, table in parts.items() if table}}


def _duration(microseconds: float) -> str:
    return wording.duration(microseconds / 1e6)


def memory_tables(snapshot: Snapshot) -> dict[str, Any]:
    use = snapshot.memory()
    parts = {
        key: _shares(key, "at the peak", use.by(key).items(), use.peak_bytes, lambda n: wording.size(int(n)))
        for key in ("variable", "module", "phase", "line")
    }
    # Each bar is the tallest of its stretch of nodes, so that no peak is lost.
    count, bars = len(use.live_bytes), min(len(use.live_bytes), _MOST_BARS) if use.peak_bytes else 0
    stretches = (range(bar * count // bars, (bar + 1) * count // bars) for bar in range(bars))
    tallest = [max(each, key=use.live_bytes.__getitem__) for each in stretches]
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
    heading: str, amount: str, values: Iterable[tuple[object, float]], whole: float, shown: Callable[[float], str]
) -> dict[str, Any] | None:
    """Choosing a row searches for its first cell. None if no node has such a thing."""
    totals: dict[str, float] = {}
    for value, total in values:
        label = "" if value is None else f"line {value}" if heading == "line" else _for_all_layers(str(value))
        totals[label] = totals.get(label, 0) + total
    rows = [
        {
            "id": f"?{label}",
            "cells": [label or f"no {heading}", total, total / (whole or 1)],
            "shown": {1: shown(total), 2: f"{total / (whole or 1):.0%}"},
        }
        for label, total in sorted(totals.items(), key=lambda each: -each[1])[:MOST_ROWS]
    ]
    return {"columns": [heading, amount, "share"], "rows": rows, "total": len(totals)} if any(totals) else None


def _for_all_layers(name: str) -> str:
    return _LAYER.sub("[*].", name)


def side_tables(snapshot: Snapshot, groups: list[list[int]]) -> dict[str, Any]:
    """By the name of their tab."""
    memory = {} if snapshot.is_diff else {"memory": memory_tables(snapshot)}
    return {"buffers": buffers_table(snapshot), "kernels": kernels_table(snapshot, groups), **memory}


def search_terms(snapshot: Snapshot, number: int) -> tuple[list[str], str]:
    """The names that a search tries first, and the symbol, which it tries if no node has such a name."""
    node = snapshot.nodes[number]
    buffers = [snapshot.buffers[use.buffer] for use in node["uses"]]
    names = [node["name"], node["kind"], *map(node.get, ("library", "operator", "module", "phase"))]
    names += [
        *(node.get("labels") or ()),
        *(n for each in buffers if each.is_named for n in (each.name, *each.aliases)),
    ]
    given = [str(name).lower() for name in names if name]
    return list(dict.fromkeys([*given, *map(_for_all_layers, given)])), _symbol_term(node["symbol"] or "")


@functools.lru_cache(maxsize=4096)
def _symbol_term(symbol: str) -> str:
    """Without spaces, on which demanglers and profilers differ."""
    return "\n".join(dict.fromkeys((symbol, demangle(symbol)))).lower().replace(" ", "")
