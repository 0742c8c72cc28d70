"""From a capturing stream's frontiers, which are node handles, to the nodes that it launched."""

from ..model.snapshot import Snapshot


def last_node(snapshot: Snapshot, frontier: tuple[int, ...]) -> int:
    """The latest node that a stream had reached at that frontier; -1 before any."""
    return max((snapshot.numbers_by_handle.get(handle, -1) for handle in frontier), default=-1)


def launched_between(snapshot: Snapshot, before: tuple[int, ...], after: tuple[int, ...]) -> list[int]:
    """The nodes that one stream went through between two of its frontiers, last first."""
    numbers, floor = snapshot.numbers_by_handle, last_node(snapshot, before)
    chain: list[int] = []
    latest = [numbers.get(handle, -1) for handle in after]
    while len(latest) == 1 and floor < latest[0] < (chain[-1] if chain else len(numbers)):
        chain.append(latest[0])
        latest = list(snapshot.graph.predecessors(latest[0]))
    return chain
