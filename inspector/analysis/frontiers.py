"""Maps a capturing stream's frontiers (the node handles that its next node would depend on) to node numbers."""

from ..model.snapshot import Snapshot


def last_node(snapshot: Snapshot, frontier: tuple[int, ...]) -> int:
    """Return the number of the latest node in the frontier, or -1 if the frontier is empty."""
    return max((snapshot.numbers_by_handle.get(handle, -1) for handle in frontier), default=-1)


def launched_between(snapshot: Snapshot, before: tuple[int, ...], after: tuple[int, ...]) -> list[int]:
    """Return the nodes that one stream launched between two of its frontiers, last first."""
    numbers = snapshot.numbers_by_handle
    floor = last_node(snapshot, before)
    chain: list[int] = []
    latest = [numbers.get(handle, -1) for handle in after]
    while len(latest) == 1 and floor < latest[0] < (chain[-1] if chain else len(numbers)):
        chain.append(latest[0])
        latest = list(snapshot.graph.predecessors(latest[0]))
    return chain
