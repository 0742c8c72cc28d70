"""Summaries of a node's buffers as they are now, for the Details tab."""

from typing import Any

from ..analysis.users import reused_by
from ..errors import InspectorError
from ..frontends.api.graph import LiveGraph
from ..model.snapshot import Snapshot

_MOST_BUFFERS = 8


def values_of(graph: LiveGraph, snapshot: Snapshot, node: int, dtype: str | None) -> dict[str, Any]:
    has_run = graph.position.done if graph.position else list(snapshot.graph) if graph.replays else []
    used, entries = list(dict.fromkeys(use.buffer for use in snapshot.nodes[node]["uses"])), []
    for index in used[:_MOST_BUFFERS]:
        buffer = snapshot.buffers[index]
        entry = {"name": buffer.name, "layout": buffer.layout, "untyped": buffer.dtype is None}
        try:
            if (later := reused_by(snapshot, index, has_run)) is not None:
                raise InspectorError(f"Node {later} has reused this memory. Debug ▸ Run to here shows the values.")
            entries.append({**entry, **graph.debugger.summary(index, dtype)})
        except InspectorError as error:
            entries.append({**entry, "problem": str(error)})
    return {"id": f"n{node}", "dtype": dtype or "", "buffers": entries, "total": len(used)}
