"""Tie the collectives of a capture to NCCL's kernels."""

import bisect

from ..analysis.frontiers import launched_between
from ..integrations.observations import Observations
from ..model.collectives import CollectiveCall
from ..model.snapshot import Snapshot
from ..variables.files import is_source_file


def note_collectives(snapshot: Snapshot, seen: Observations) -> None:
    """Each goes to the next of NCCL's kernels, which those that are coalesced share. A group of one rank has none."""
    top = [number for number, node in enumerate(snapshot.nodes) if node["parent"] is None]
    kernels = [at for at, number in enumerate(top) if snapshot.nodes[number].get("library") == "NCCL"]
    if not seen.collectives or not top:
        return
    handles = {number: handle for handle, number in snapshot.numbers_by_handle.items()}
    known = {number for each in seen.operations for number in launched_between(snapshot, each.before, each.after)}
    for collective, nodes_before, operation in (each for each in seen.collectives if each.collective.group.size > 1):
        following = kernels[(at := bisect.bisect_left(kernels, nodes_before)) : at + 1]
        number = top[following[0] if following else min(nodes_before, len(top) - 1)]
        node = snapshot.nodes[number]
        node["collectives"] = (*node.get("collectives", ()), collective)
        if following and number not in known:
            before = tuple(handles[each] for each in snapshot.graph.predecessors(number))
            seen.operations.append(operation._replace(before=before, after=(handles[number],)))
    seen.collectives.clear()


def calls_in(snapshot: Snapshot) -> list[CollectiveCall]:
    """In order, each with the innermost line of the user's own code."""
    calls = []
    for node in (each for each in snapshot.nodes if "collectives" in each):
        frames = node.get("frames", ())
        place = next((each for each in reversed(frames) if is_source_file(each.file or "")), next(iter(frames), None))
        calls += [CollectiveCall(each, place) for each in node["collectives"]]
    return calls
