"""Offer a new graph to an executable, and put the driver's verdict into words."""

import time
from dataclasses import dataclass

from ..analysis.diff import Diff
from ..driver.executable import UpdateVerdict, instantiate
from ..errors import InspectorError
from ..model import wording
from ..model.nodes import is_device_updatable
from ..model.snapshot import EMULATED, Snapshot
from ..rules.update_refused import describe_changes, describe_refusal
from .graph_record import GraphRecord
from .launcher import Launcher

_STILL_REPLAYS = "The old graph still replays; reinstantiate() or the Instantiate button replaces it."


@dataclass(frozen=True)
class UpdateResult:
    """The answer to an update: the driver's verdict as `result`, and the `node` of the new graph that it blames."""

    result: str
    message: str
    node: int | None = None
    line: int | None = None
    diff: Diff | None = None

    @property
    def ok(self) -> bool:
        return self.result == "SUCCESS"

    def __repr__(self) -> str:
        return self.message


def offer(executable: Launcher, new: GraphRecord, afresh: bool = False) -> UpdateResult:
    """Update the executable from `new`, which replaces the graph if the result is ok.

    With `afresh`, instantiate `new` instead, whatever has changed.
    """
    if new.context != executable.graph.context:
        raise InspectorError("Exec update refused: the new graph is in another context. This one is unchanged.")
    if new.dependencies.code.unloaded():
        raise InspectorError("Exec update refused: the new graph's code is unloaded. This one is unchanged.")
    diff = Diff(executable.graph.snapshot, new.snapshot)
    if afresh or not executable.is_instantiated:
        _refuse_if_uninstantiable(new)
        executable.reinstantiate(new)
        return UpdateResult("SUCCESS", f"Instantiated the new graph: {describe_changes(diff)}", diff=diff)
    if diff.update_result == "NOT_SUPPORTED":
        why = "a graph with a device-updatable kernel takes no update"
        return UpdateResult(diff.update_result, f"Exec update refused: {why}. {_STILL_REPLAYS}", diff=diff)
    holders, start = _changed_children(diff, new), time.perf_counter()
    by_child = bool(holders) and executable.update_children(new, holders)
    verdict = UpdateVerdict("SUCCESS", 0) if by_child else executable.update(new, _keeps_order(diff))
    seconds = time.perf_counter() - start
    if verdict.result != "SUCCESS":
        return _refusal(verdict, diff)
    if _cluster_sizes(diff.before) != _cluster_sizes(diff.after):
        executable.reinstantiate(new)
        warning = "A plain update would have been wrong: the driver accepts a new cluster size and keeps the old one."
        return UpdateResult("SUCCESS", f"Instantiated afresh. {warning}", diff=diff)
    what = f" {wording.count(len(holders), 'child graph')}" if by_child else ""
    instantiating = wording.duration(executable.instantiation_seconds)
    times = f" in {wording.duration(seconds)}, where instantiating took {instantiating}"
    times += " (emulated, so the times mean nothing)" if diff.after.device == EMULATED else ""
    return UpdateResult("SUCCESS", f"Updated{what} in place{times}: {describe_changes(diff)}", diff=diff)


def _refuse_if_uninstantiable(new: GraphRecord) -> None:
    """Try to instantiate the new graph, and raise on failure, before the old executable is released."""
    # A trial would use up the one instantiation that a device-updatable kernel allows.
    if new.owners_launch or any(map(is_device_updatable, new.snapshot.nodes)):
        return
    trial, error = instantiate(new.handle)
    if trial is None:
        raise InspectorError(f"The driver refused to instantiate the new graph ({error}). This one is unchanged.")
    trial.destroy()


def _keeps_order(diff: Diff) -> bool:
    is_rewired = diff.added or diff.removed or diff.added_edges or diff.removed_edges
    return not is_rewired and all(old == new for old, new in diff.partner.items())


def _changed_children(diff: Diff, new: GraphRecord) -> set[int]:
    """Return the changed top-level child graphs of a borrowed graph, or none if anything else changed."""
    if not new.owner or not _keeps_order(diff) or diff.update_result != "SUCCESS":
        return set()
    holders, top = set(), 0
    for number, (before, after) in enumerate(zip(diff.before.nodes, diff.after.nodes, strict=True)):
        top = number if after["parent"] is None else top
        # The diff overlooks a kernel of the same name from another module, and the executable must not.
        if any(value != before.get(key) for key, value in after.items() if key not in ("handle", "uses", "frames")):
            holders.add(top)
    return holders if all(diff.after.nodes[number]["kind"] == "child_graph" for number in holders) else set()


def _cluster_sizes(snapshot: Snapshot) -> list[object]:
    return [(node.get("attributes") or {}).get("cluster") for node in snapshot.nodes if node["kind"] == "kernel"]


def _refusal(verdict: UpdateVerdict, diff: Diff) -> UpdateResult:
    nodes = diff.after.nodes
    node = diff.after.numbers_by_handle.get(verdict.node_handle)
    message = f"{describe_refusal(verdict.result, node, diff)} {_STILL_REPLAYS}"
    # The driver names no node when the count changed, but the diff knows which one is new.
    located = node
    if located is None:
        located = next(iter(diff.added), None)
    return UpdateResult(verdict.result, message, node, None if located is None else nodes[located]["line"], diff)
