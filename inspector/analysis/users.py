"""Which nodes use a buffer, by how much is known of the use."""

from ..model.buffers import OUTPUT, TEMPORARY
from ..model.nodes import READ
from ..model.snapshot import Snapshot


def sure_users(snapshot: Snapshot, buffer: int) -> list[int]:
    """The nodes that use the buffer, leaving out those where the address may be stale padding."""
    return [
        number
        for number in snapshot.users.get(buffer, ())
        if any(use.buffer == buffer and use.certain for use in snapshot.nodes[number]["uses"])
    ]


def possible_writers(snapshot: Snapshot, buffer: int) -> list[int]:
    """The nodes that use the buffer and are not known only to read it."""
    return [
        number
        for number in snapshot.users.get(buffer, ())
        if any(use.buffer == buffer and use.access != READ for use in snapshot.nodes[number]["uses"])
    ]


def affected_by_disabled(snapshot: Snapshot) -> set[int]:
    """The nodes that use what a switched-off node would have written, directly or through others."""
    affected, tainted = set(), set[int]()
    for number, node in enumerate(snapshot.nodes if snapshot.edits else ()):
        # Beside an operator's known operands, what is left is a workspace that many nodes share.
        uses = [use for use in node["uses"] if use.certain and (use.access or "operator" not in node)]
        if node.get("disabled") or any(use.buffer in tainted for use in uses):
            affected.add(number)
            tainted.update(use.buffer for use in uses if use.access != READ)
    return affected


def reused_by(snapshot: Snapshot, index: int, run: list[int]) -> int | None:
    """Of the nodes that have `run`, in order, the one that last put another array where this one of the pool lies."""
    buffer = snapshot.buffers[index]
    for number in reversed(run if buffer.role in (TEMPORARY, OUTPUT) else []):
        there = {use.buffer for use in snapshot.nodes[number]["uses"] if use.certain and use.access != READ}
        if index in there:
            break
        others = (snapshot.buffers[each] for each in there)
        if any(each.role in (TEMPORARY, OUTPUT) and each.range.overlaps(buffer.range) for each in others):
            return number
    return None
