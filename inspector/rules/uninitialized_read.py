"""A node reads memory that nothing has written.

Either the graph allocates the memory and no earlier node touches it, as when the kernel that fills it strays onto the
default stream, or it is the output of another graph that has never been replayed.
Only known reads count: copies, torch's operators, and pointers to `const` in CUDA C.

    scratch = cuMemAllocAsync(n, stream)
    cuMemcpyDtoDAsync(y, scratch, n, stream)

Instead, fill the memory first, or replay the graph that does.
"""

from collections.abc import Iterator

from ..model.facts import Facts
from ..model.findings import WARNING, Finding
from ..model.mentions import describe_nodes
from ..model.nodes import READ
from ..model.snapshot import Snapshot
from .rule import Rule, buffer_states
from .touches import traffic_of

RULE = Rule("uninitialized-read", WARNING)

_FILL_FIRST = "Fill it first, on the same stream or on one that this node waits for."


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    yield from _of_allocation_nodes(snapshot)
    yield from _of_pool_memory(snapshot, facts)
    for index, buffer, state in buffer_states(snapshot, facts):
        first = snapshot.users[index][0] if state.unwritten_output_of else None
        if first is not None and _only_reads(snapshot, first, index):
            message = (
                f"{describe_nodes(snapshot, [first])} reads {buffer.mention}, an output of "
                f"`{state.unwritten_output_of}`, which has never been replayed."
            )
            yield RULE.finding(
                snapshot, message, f"Replay `{state.unwritten_output_of}` first.", [first], subject=buffer.name
            )


def _only_reads(snapshot: Snapshot, node: int, buffer: int) -> bool:
    return all(use.access == READ for use in snapshot.nodes[node]["uses"] if use.buffer == buffer)


def _of_allocation_nodes(snapshot: Snapshot) -> Iterator[Finding]:
    traffic = traffic_of(snapshot)
    # A dump does not show which kernels use an allocation.
    if any(node["kind"] == "kernel" and node.get("args") is None for node in snapshot.nodes):
        return
    for lifetime in traffic.lifetimes:
        assert traffic.ordering
        fillers = [touch.node for touch in lifetime.touches if touch.mode != READ]
        for touch in lifetime.touches:
            if touch.mode == READ and not any(traffic.ordering.precedes(node, touch.node) for node in fillers):
                message = (
                    f"{describe_nodes(snapshot, [touch.node])} reads {traffic.buffer_at(touch)}, which "
                    f"{describe_nodes(snapshot, [lifetime.node])} allocates and no earlier node writes."
                )
                yield RULE.finding(snapshot, message, _FILL_FIRST, [touch.node, lifetime.node])
                break


def _of_pool_memory(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    """Yield a finding for each tensor from torch.empty or the like that is read before it is written."""
    for index in facts.allocated_empty:
        first = snapshot.users[index][0]
        node, buffer = snapshot.nodes[first], snapshot.buffers[index]
        # With beta=0, addmm and similar operators use a tensor only for its shape.
        is_ignored = (node.get("operands") or {}).get("beta") in ("0", "0.0")
        if _only_reads(snapshot, first, index) and not is_ignored:
            verb = "copies from" if node["kind"].startswith("memcpy") else "reads"
            message = f"{describe_nodes(snapshot, [first])} {verb} {buffer.mention}, which no earlier node writes."
            remedy = "If a kernel should have filled it, that ran on another stream: launch it on the capturing one."
            yield RULE.finding(snapshot, message, f"{remedy} Otherwise fill it first.", [first], subject=buffer.name)
