"""The graph frees one of its allocations with no path from a use of it to the free.

The use may run after the memory has been given to something else.

    launch(scale, scratch, stream=side)
    cuMemFreeAsync(scratch, main)

Instead, make the stream that frees wait for every stream that uses the memory.
"""

from collections.abc import Iterator

from ..model.facts import Facts
from ..model.findings import ERROR, Finding
from ..model.mentions import describe_nodes
from ..model.snapshot import Snapshot
from .rule import Rule
from .touches import traffic_of

RULE = Rule("use-after-free", ERROR)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    traffic = traffic_of(snapshot)
    for lifetime in traffic.lifetimes:
        assert traffic.ordering
        for node, touch in {touch.node: touch for touch in lifetime.touches if touch.certain}.items():
            if lifetime.free is None or traffic.ordering.precedes(node, lifetime.free):
                continue
            is_later = traffic.ordering.precedes(lifetime.free, node)
            # A struct can carry a dead allocation's address as padding long after the free.
            if not (is_later and _is_in_struct(snapshot, node, touch.address)):
                yield RULE.finding(
                    snapshot,
                    f"{describe_nodes(snapshot, [node])} uses {traffic.buffer_at(touch)}, which "
                    f"{describe_nodes(snapshot, [lifetime.free])} {'has freed' if is_later else 'may free first'}.",
                    "Free it after its last use, on a stream that has waited for every stream that uses it.",
                    [node, lifetime.free],
                )


def _is_in_struct(snapshot: Snapshot, number: int, address: int) -> bool:
    node = snapshot.nodes[number]
    return node["kind"] == "kernel" and all(data != address.to_bytes(8, "little") for _, data in node.get("args") or ())
