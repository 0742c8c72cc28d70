"""A copy uses host memory that is not pinned.

Outside a graph, such a copy is done with the memory when the call returns. In a graph it uses the memory again on every
replay, so that must outlive the graph.

    cuMemcpyHtoDAsync(x, array.ctypes.data, array.nbytes, stream)

This is fine while `array` lives. Pinned memory is faster.
"""

from collections.abc import Iterator

from ..model.facts import Facts
from ..model.findings import INFO, Finding
from ..model.mentions import describe_nodes
from ..model.snapshot import Snapshot
from .rule import Rule, buffer_states

RULE = Rule("pageable-copy", INFO)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    for index, buffer, state in buffer_states(snapshot, facts):
        if buffer.space == "host" and not state.freed:
            nodes = snapshot.users[index]
            yield RULE.finding(
                snapshot,
                f"{buffer.mention} is not pinned, and is used again on every replay by "
                f"{describe_nodes(snapshot, nodes)}.",
                "It must outlive the graph, and what it holds at replay time is what counts. Pinned memory is faster.",
                nodes,
                subject=buffer.name,
            )
