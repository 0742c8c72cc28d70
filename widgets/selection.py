"""Find what can be probed, edited and switched off in the selection, for static/editing.js to draw in Details."""

import contextlib
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import OptionError
from ..frontends.api.graph import LiveGraph
from ..graphs.arguments import editable_arguments
from ..graphs.editing import SWITCHABLE
from ..graphs.probes import Probe, obstacle
from ..graphs.values import Where, find_value, nodes_of
from ..model import wording

_MOST_VARIABLES = 6
_REPLAYS_SHOWN = 3
_VALUES_SHOWN = 3
_NUMBER = re.compile(r"-?(\d[\d.e+-]*|inf)")


def offers_for(graph: LiveGraph, nodes: list[int], module: str | None, is_fold: bool) -> dict[str, Any]:
    """Return the controls for a selection. This runs on the canvas's thread, so it makes no driver call."""
    if (record := graph.record) is None or record.capture_source or record.own_handle is None:
        return {}
    snapshot = record.snapshot
    switchable = [number for number in nodes if snapshot.nodes[number]["kind"] in SWITCHABLE]
    is_off = [bool(snapshot.nodes[number].get("disabled")) for number in switchable]
    switched: Where | list[int] = switchable
    with contextlib.suppress(OptionError):
        switched = module if is_fold and module and nodes_of(record, module) == sorted(nodes) else switchable
    places: dict[Where, str] = {module: module} if module else {}
    places[max(nodes)] = "its last output" if is_fold else "output"
    if not is_fold:
        buffers = [snapshot.buffers[use.buffer] for use in snapshot.nodes[nodes[0]]["uses"] if use.certain]
        names = [buffer.name for buffer in buffers if buffer.is_named]
        places |= {name: name for name in names[:_MOST_VARIABLES]}
    if not graph.abilities.probe:
        places.clear()
    probes = []
    for where, name in places.items():
        with contextlib.suppress(OptionError):
            value = find_value(record, where)
            if not obstacle(value) and (value.is_lasting or where != module or value.node in nodes):
                probes.append({"where": where, "name": name, "is_probed": where in graph.probes})
    editable = [] if is_fold else editable_arguments(record, nodes[0])
    arguments = [
        {
            "name": argument.name,
            "type": argument.dtype + ("" if argument.is_typed else "?"),
            "value": repr(argument.now(record)),
            "is_edited": argument.key in record.edits.in_force,
        }
        for argument in editable
    ]
    switches = [
        label for label, is_offered in (("Switch off", not all(is_off)), ("Switch on", any(is_off))) if is_offered
    ]
    operands = {} if is_fold else snapshot.nodes[nodes[0]].get("operands") or {}
    numbers = [name for name, text in operands.items() if _NUMBER.fullmatch(text)]
    fixed = wording.listed([f"`{name}`" for name in numbers if name not in {argument.name for argument in editable}])
    note = f"To change {fixed}, change the code and press Exec update." if fixed else ""
    return {"probes": probes, "arguments": arguments, "switches": switches, "switched": switched, "note": note}


@dataclass(frozen=True)
class Exceeds:
    """A probe's stop condition that holds when any value's magnitude exceeds `limit`."""

    limit: float

    def __call__(self, values: np.ndarray) -> bool:
        return bool((np.abs(values.astype(np.float64)) > self.limit).any())


def probe_controls(probe: Probe) -> dict[str, Any]:
    """Return a probe's stop condition and latest values, for static/probes.js."""
    limit = probe.stop.limit if isinstance(probe.stop, Exceeds) else None
    stop = "function" if callable(probe.stop) else probe.stop or ""
    if limit is not None:
        stop = "limit"
    latest = []
    for replay, values in list(zip(probe.replays, probe.values, strict=True))[-_REPLAYS_SHOWN:]:
        first = "  ".join(f"{value:.4g}" for value in values.flat[:_VALUES_SHOWN].tolist())
        latest.append(f"{replay:,}: {first}{' …' if values.size > _VALUES_SHOWN else ''}")
    return {"where": probe.where, "stop": stop, "limit": limit, "latest": latest}
