"""Build the viewer's data on where a run's launches and memory went: the step, compiled functions and pools."""

from typing import Any

from ..model import wording
from ..model.compiled import OUTCOMES, FunctionStats, Piece, Recording
from ..model.trace import Trace
from ..model.usage import GraphUse, PoolUse, Usage
from .timeline import step_timeline

_MOST_ROWS, _MOST_PROCESSES = 200, 16


def usage_sections(trace: Trace) -> list[dict[str, Any]]:
    processes = [usage for usage in trace.usage if usage.functions or usage.graphs][:_MOST_PROCESSES]
    return [_of_process(trace, usage, len(processes) > 1, at == 0) for at, usage in enumerate(processes)]


def _of_process(trace: Trace, usage: Usage, has_others: bool, is_first: bool) -> dict[str, Any]:
    step = usage.step and {"sentences": usage.step.sentences, "timeline": step_timeline(trace, usage.step)}
    return {
        "process": usage.process if has_others else "",
        "is_open": is_first,
        "step": step,
        "outcomes": [wording.capitalized(outcome.removeprefix("ran with ")) for outcome in OUTCOMES],
        "functions": list(map(_function, usage.functions[:_MOST_ROWS])),
        "tree": _tree(trace, usage.tree),
        "more_recordings": len(usage.tree[_MOST_ROWS:]),
        "graphs": list(map(_graph, sorted(usage.graphs, key=lambda use: -use.replays * use.launches)[:_MOST_ROWS])),
        "pools": [_pool(trace, pool) for pool in sorted(usage.pools, key=lambda pool: -pool.reserved)[:_MOST_ROWS]],
    }


def _function(account: FunctionStats) -> dict[str, Any]:
    function = account.function
    in_pieces = {reason for piece in account.pieces for reason in piece.reasons}
    skips = (skip for skip in account.skips if skip.reason not in in_pieces)
    return {
        "name": function.label,
        "site": function.place.short if function.place else "",
        "counts": [f"{count:,}" for count in (account.calls, *(account.outcomes.get(key, 0) for key in OUTCOMES))],
        "pieces": list(map(_piece, account.pieces[:_MOST_ROWS])),
        "skips": [f"{wording.count(skip.calls, 'call')} had no graph, because {skip.reason.clause}." for skip in skips],
    }


def _piece(piece: Piece) -> dict[str, Any]:
    if not piece.reasons:
        return {"is_graph": True, "words": f"graph of {wording.count(piece.launches, 'launch')}"}
    launches = f", {wording.count(piece.launches, 'launch')}" if piece.launches else ""
    return {
        "is_graph": False,
        "words": f"eager{launches}: {wording.listed([reason.clause for reason in piece.reasons])}",
    }


def _tree(trace: Trace, recordings: list[Recording]) -> list[dict[str, Any]]:
    """Return the tree's rows from the top down. A chain stays at one depth, so that a long step fits the width."""
    children: dict[int | None, list[Recording]] = {}
    shown = {recording.graph: recording for recording in recordings[:_MOST_ROWS]}
    for recording in shown.values():
        children.setdefault(recording.parent if recording.parent in shown else None, []).append(recording)
    rows = []
    pending = [(root, 0, True) for root in reversed(children.pop(None, []))]
    while pending:
        recording, depth, is_branch = pending.pop()
        graph, below = trace.graphs[recording.graph], children.pop(recording.graph, [])
        rows.append(
            {
                "graph": recording.graph,
                "name": graph.snapshot.name,
                "depth": depth,
                "is_branch": is_branch,
                "about": f"{wording.count(graph.launches, 'launch')}, {wording.count(graph.replays, 'replay')}",
                "reason": recording.reason.branch if recording.reason else "",
            }
        )
        pending += [(child, depth + (len(below) > 1), len(below) > 1) for child in reversed(below)]
    return rows


def _graph(use: GraphUse) -> dict[str, Any]:
    padding = "" if use.padding is None else f"{use.padding:.0%}"
    copied = wording.size(use.copied_bytes) if use.copied_bytes else ""
    return {"graph": use.graph, "name": use.name, "cells": [f"{use.replays:,}", f"{use.launches:,}", copied, padding]}


def _pool(trace: Trace, pool: PoolUse) -> dict[str, Any]:
    whole = max(pool.reserved, 1)
    return {
        "sentence": pool.sentence,
        "needed": None if pool.needed is None else pool.needed / whole,
        "growth": [
            {"graph": at, "share": nbytes / whole, "words": f"{trace.graphs[at].snapshot.name} +{wording.size(nbytes)}"}
            for at, nbytes in pool.growth
            if nbytes > 0
        ],
    }
