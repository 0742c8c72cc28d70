"""Which nodes made each node's inputs, and which use its outputs."""

from typing import NamedTuple

from ..model.buffers import OUTPUT, TEMPORARY
from ..model.nodes import READ, WRITE
from ..model.snapshot import Snapshot


class Dataflow(NamedTuple):
    """Both by node. A kernel that is not known to write a buffer makes it only if it is the first to use a new one."""

    producers: list[list[int]]
    consumers: list[list[int]]


def dataflow(snapshot: Snapshot) -> Dataflow:
    flow = Dataflow([[] for _ in snapshot.nodes], [[] for _ in snapshot.nodes])
    writers: dict[int, int] = {}
    for number, node in enumerate(snapshot.nodes):
        uses = [use for use in node["uses"] if use.certain]
        # Beside an operator's known operands, what is left is a workspace that many nodes share.
        uses = [use for use in uses if use.access] or uses
        # A kernel that writes in place reads too; a copy or a memset does not.
        read = (use.buffer for use in uses if use.access != WRITE or node["kind"] == "kernel")
        for writer in dict.fromkeys(writers[each] for each in read if each in writers):
            flow.producers[number].append(writer)
            flow.consumers[writer].append(number)
        for use in uses:
            is_new = use.buffer not in writers and snapshot.buffers[use.buffer].role in (TEMPORARY, OUTPUT)
            if use.access == WRITE or (is_new and use.access != READ):
                writers[use.buffer] = number
    return flow
