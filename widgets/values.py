"""Summaries of a node's buffers as they are now, for the Details tab."""

import contextlib
from typing import Any

from ..analysis.users import reused_by
from ..errors import InspectorError
from ..frontends.api.graph import LiveGraph
from ..graphs.values import find_value
from ..model.nodes import WRITE
from ..model.snapshot import Snapshot

_MOST_BUFFERS = 8


def values_of(graph: LiveGraph, snapshot: Snapshot, node: int, dtype: str | None) -> dict[str, Any]:
    has_run = list(snapshot.graph) if graph.replays else []
    if graph.position:
        has_run = graph.position.done
    used = list(dict.fromkeys(use.buffer for use in snapshot.nodes[node]["uses"]))
    entries = []
    outputs = [use.buffer for use in snapshot.nodes[node]["uses"] if use.access == WRITE]
    with contextlib.suppress(InspectorError):
        made = find_value(graph.record, node).array.range if graph.record else None
        outputs = [index for index in outputs if made and snapshot.buffers[index].range.overlaps(made)] or outputs
    used.sort(key=lambda index: index not in outputs)
    for index in used[:_MOST_BUFFERS]:
        buffer = snapshot.buffers[index]
        entry = {
            "name": buffer.name,
            "layout": buffer.layout,
            "untyped": buffer.dtype is None,
            "is_output": index in outputs,
        }
        try:
            if (later := reused_by(snapshot, index, has_run)) is not None:
                raise InspectorError(f"Node {later} has reused this memory. Probe it, or use Debug ▸ Run to here.")
            entries.append({**entry, **graph.debugger.summary(index, dtype)})
        except InspectorError as error:
            entries.append({**entry, "problem": str(error)})
    return {"id": f"n{node}", "dtype": dtype or "", "buffers": entries, "total": len(used)}
