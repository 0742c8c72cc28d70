"""When each block that a library handed out during a capture was alive, in nodes."""

from ...analysis.frontiers import last_node
from ...model.buffers import OUTPUT, TEMPORARY, Block
from ...model.snapshot import Snapshot
from .evidence import Evidence
from .pointers import containing


def note_blocks(snapshot: Snapshot, evidence: Evidence) -> None:
    """Fills in `snapshot.blocks` and `.pool_bytes`, once its buffers have their names."""
    snapshot.pool_bytes = sum(each.nbytes for each in evidence.pool)
    allocations, end = evidence.seen.allocations, len(snapshot.nodes) - 1
    firsts = [min(last_node(snapshot, each.frontier) + 1, end) for each in allocations]
    made_at: dict[int, list[int]] = {}
    for index in sorted(snapshot.users, key=lambda index: snapshot.users[index][0], reverse=True):
        if snapshot.buffers[index].role in (TEMPORARY, OUTPUT):
            made_at.setdefault(snapshot.buffers[index].address, []).append(index)
    inside = containing(sorted(made_at), ((each.array.range, at) for at, each in enumerate(allocations)))
    buffer_of: dict[int, int] = {}
    for address, tenants in inside.items():
        # An address is used again and again, so each buffer there is of the last block that was made before its use.
        for index in made_at[address]:
            while tenants and firsts[tenants[-1]] > snapshot.users[index][0]:
                tenants.pop()
            if tenants:
                buffer_of.setdefault(tenants[-1], index)
    # With the cudaMallocAsync backend, the nodes tell of these themselves.
    in_nodes = {node.get("address") for node in snapshot.nodes if node["kind"] == "mem_alloc"}
    for at, allocation in enumerate(allocations if snapshot.nodes else ()):
        if allocation.array.address in in_nodes:
            continue
        buffer, made_by_then = buffer_of.get(at), evidence.seen.frees.get(at)
        last_use = -1 if buffer is None else snapshot.users[buffer][-1]
        last = end if made_by_then is None else max(firsts[at], firsts[made_by_then - 1], last_use)
        # The size of an operator's scratch is only an upper bound.
        nbytes = min(allocation.nbytes, snapshot.pool_bytes or allocation.nbytes)
        snapshot.blocks.append(Block(nbytes, firsts[at], last, buffer))
