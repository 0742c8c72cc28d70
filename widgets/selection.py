"""What can be probed, edited and switched in the selected node or fold. static/editing.js draws it in Details."""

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

_MOST_VARIABLES, _REPLAYS_SHOWN, _VALUES_SHOWN = 6, 3, 3
_NUMBER = re.compile(r"-?(\d[\d.e+-]*|inf)")


def offers_for(graph: LiveGraph, nodes: list[int], module: str | None, is_fold: bool) -> dict[str, Any]:
    """It runs on the canvas's thread, and so asks the driver nothing."""
    if (record := graph.record) is None or record.maker or record.own_handle is None:
        return {}
    snapshot = record.snapshot
    switchable = [number for number in nodes if snapshot.nodes[number]["kind"] in SWITCHABLE]
    is_off = [bool(snapshot.nodes[number].get("disabled")) for number in switchable]
    switched: Where | list[int] = switchable
    with contextlib.suppress(OptionError):
        switched = module if is_fold and module and nodes_of(record, module) == sorted(nodes) else switchable
    places: dict[Where, str] = {module: module} if module else {}
    places[max(nodes)] = "its last output" if is_fold else "output"
    buffers = (
        snapshot.buffers[use.buffer] for use in (() if is_fold else snapshot.nodes[nodes[0]]["uses"]) if use.certain
    )
    places |= {buffer.name: buffer.name for buffer in [b for b in buffers if b.is_named][:_MOST_VARIABLES]}
    probes = []
    for where, name in places.items() if graph.abilities.probe else ():
        with contextlib.suppress(OptionError):
            if not obstacle(value := find_value(record, where)) and (
                value.is_lasting or where != module or value.node in nodes
            ):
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
    """The panel's own condition for a probe."""

    limit: float

    def __call__(self, values: np.ndarray) -> bool:
        return bool((np.abs(values.astype(np.float64)) > self.limit).any())


def probe_controls(probe: Probe) -> dict[str, Any]:
    """For static/probes.js."""
    limit = probe.stop.limit if isinstance(probe.stop, Exceeds) else None
    stop = "limit" if limit is not None else "function" if callable(probe.stop) else probe.stop or ""
    latest = []
    for replay, values in list(zip(probe.replays, probe.values, strict=True))[-_REPLAYS_SHOWN:]:
        first = "  ".join(f"{value:.4g}" for value in values.flat[:_VALUES_SHOWN].tolist())
        latest.append(f"{replay:,}: {first}{' …' if values.size > _VALUES_SHOWN else ''}")
    return {"where": probe.where, "stop": stop, "limit": limit, "latest": latest}
