"""Work out the lifetime, in nodes, of each block that a library allocated during a capture."""

from ...analysis.frontiers import last_node
from ...model.buffers import OUTPUT, TEMPORARY, Block
from ...model.snapshot import Snapshot
from .evidence import Evidence
from .pointers import containing


def note_blocks(snapshot: Snapshot, evidence: Evidence) -> None:
    """Fill in `snapshot.blocks` and `snapshot.pool_bytes`, once the buffers have their names."""
    snapshot.pool_bytes = sum(span.nbytes for span in evidence.pool)
    allocations, end = evidence.seen.allocations, len(snapshot.nodes) - 1
    firsts = [min(last_node(snapshot, allocation.frontier) + 1, end) for allocation in allocations]
    made_at: dict[int, list[int]] = {}
    for index in sorted(snapshot.users, key=lambda index: snapshot.users[index][0], reverse=True):
        if snapshot.buffers[index].role in (TEMPORARY, OUTPUT):
            made_at.setdefault(snapshot.buffers[index].address, []).append(index)
    inside = containing(sorted(made_at), ((allocation.array.range, at) for at, allocation in enumerate(allocations)))
    buffer_of: dict[int, int] = {}
    for address, blocks in inside.items():
        # Addresses are reused, so a buffer belongs to the last block allocated there before its first use.
        for index in made_at[address]:
            while blocks and firsts[blocks[-1]] > snapshot.users[index][0]:
                blocks.pop()
            if blocks:
                buffer_of.setdefault(blocks[-1], index)
    # With the cudaMallocAsync backend, allocation nodes already show these blocks.
    if not snapshot.nodes:
        return
    in_nodes = {node.get("address") for node in snapshot.nodes if node["kind"] == "mem_alloc"}
    for at, allocation in enumerate(allocations):
        if allocation.array.address in in_nodes:
            continue
        buffer, made_by_then = buffer_of.get(at), evidence.seen.frees.get(at)
        last_use = -1 if buffer is None else snapshot.users[buffer][-1]
        last = end if made_by_then is None else max(firsts[at], firsts[made_by_then - 1], last_use)
        # The size of an operator's scratch is only an upper bound.
        nbytes = min(allocation.nbytes, snapshot.pool_bytes or allocation.nbytes)
        snapshot.blocks.append(Block(nbytes, firsts[at], last, buffer))
