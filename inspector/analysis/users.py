"""Finds the nodes that use or write a buffer."""

from ..model.buffers import OUTPUT, TEMPORARY
from ..model.nodes import READ
from ..model.snapshot import Snapshot


def certain_users(snapshot: Snapshot, buffer: int) -> list[int]:
    """Return the nodes that use the buffer, except those in which its address may be stale struct padding."""
    return [
        number
        for number in snapshot.users.get(buffer, ())
        if any(use.buffer == buffer and use.certain for use in snapshot.nodes[number]["uses"])
    ]


def possible_writers(snapshot: Snapshot, buffer: int) -> list[int]:
    """Return the nodes that use the buffer and are not known to only read it."""
    return [
        number
        for number in snapshot.users.get(buffer, ())
        if any(use.buffer == buffer and use.access != READ for use in snapshot.nodes[number]["uses"])
    ]


def affected_by_disabled(snapshot: Snapshot) -> set[int]:
    """Return the disabled nodes, and the nodes that use what those would have written, directly or indirectly."""
    if not snapshot.edits:
        return set()
    affected: set[int] = set()
    tainted: set[int] = set()
    # The kernels of one operator pass values through its scratch memory, which later operators reuse for their own.
    tainted_scratch: set[int] = set()
    previous_call = None
    for number, node in enumerate(snapshot.nodes):
        if (call := (node.get("operator"), node.get("module"), node.get("operands"))) != previous_call:
            tainted_scratch, previous_call = set(), call
        uses = [use for use in node["uses"] if use.certain]
        scratch = {use.buffer for use in uses if "operator" in node and not use.access}
        operands = [use for use in uses if use.buffer not in scratch]
        if node.get("disabled") or scratch & tainted_scratch or any(use.buffer in tainted for use in operands):
            affected.add(number)
            tainted_scratch |= scratch
            tainted.update(use.buffer for use in operands if use.access != READ)
    return affected


def reused_by(snapshot: Snapshot, index: int, run: list[int]) -> int | None:
    """Return the last node in `run` that overwrote the pool buffer `index` with another array, or None."""
    buffer = snapshot.buffers[index]
    if buffer.role not in (TEMPORARY, OUTPUT):
        return None
    for number in reversed(run):
        written = {use.buffer for use in snapshot.nodes[number]["uses"] if use.certain and use.access != READ}
        if index in written:
            break
        others = (snapshot.buffers[other_index] for other_index in written)
        if any(other.role in (TEMPORARY, OUTPUT) and other.range.overlaps(buffer.range) for other in others):
            return number
    return None
