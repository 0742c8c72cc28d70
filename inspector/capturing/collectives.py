"""Tie the collectives of a capture to NCCL's kernels."""

import bisect

from ..analysis.frontiers import launched_between
from ..integrations.observations import Observations
from ..model.collectives import CollectiveCall
from ..model.snapshot import Snapshot
from ..variables.files import is_source_file


def note_collectives(snapshot: Snapshot, seen: Observations) -> None:
    """Attach each collective to the next NCCL kernel. Coalesced ones share a kernel, and a one-rank group has none."""
    top = [number for number, node in enumerate(snapshot.nodes) if node["parent"] is None]
    kernels = [at for at, number in enumerate(top) if snapshot.nodes[number].get("library") == "NCCL"]
    if not seen.collectives or not top:
        return
    handles = {number: handle for handle, number in snapshot.numbers_by_handle.items()}
    known = {number for launch in seen.operations for number in launched_between(snapshot, launch.before, launch.after)}
    for collective, nodes_before, operation in (
        captured for captured in seen.collectives if captured.collective.group.size > 1
    ):
        at = bisect.bisect_left(kernels, nodes_before)
        following = kernels[at : at + 1]
        number = top[following[0] if following else min(nodes_before, len(top) - 1)]
        node = snapshot.nodes[number]
        node["collectives"] = (*node.get("collectives", ()), collective)
        if following and number not in known:
            before = tuple(handles[predecessor] for predecessor in snapshot.graph.predecessors(number))
            seen.operations.append(operation._replace(before=before, after=(handles[number],)))
    seen.collectives.clear()


def calls_in(snapshot: Snapshot) -> list[CollectiveCall]:
    """Return a graph's collectives in order, each with the innermost line of the user's own code."""
    calls = []
    for node in (node for node in snapshot.nodes if "collectives" in node):
        frames = node.get("frames", ())
        own = [frame for frame in frames if is_source_file(frame.file or "")]
        place = own[-1] if own else next(iter(frames), None)
        calls += [CollectiveCall(collective, place) for collective in node["collectives"]]
    return calls
