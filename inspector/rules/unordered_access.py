"""Two nodes use the same memory with no path between them, and one of them is known to write it.

They may run in either order, or at once. Known writes are copies, memsets, the outputs of torch's operators, and
pointers that a kernel's CUDA C source assigns through; an atomic is not one. The driver does not say what other kernels
do with a pointer, so two of those sharing one are no finding; and such a kernel counts as using only the address that
it was given. Where an offset or a condition in a source may keep the two apart, the finding is only for information.

    cuMemsetD8Async(x, 0, n, side)
    launch(scale, x, stream=main)

Instead, make one stream wait for the other first.
"""

import bisect
from collections.abc import Iterator

from ..analysis.ordering import Ordering
from ..model.facts import Facts
from ..model.findings import INFO, WARNING, Finding
from ..model.mentions import describe_nodes
from ..model.nodes import READ, WRITE, parameter_of
from ..model.snapshot import Snapshot
from .rule import Rule
from .touches import Touch, traffic_of

RULE = Rule("unordered-access", WARNING)

_VERBS = {READ: "reads", WRITE: "writes", None: "uses"}


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    traffic = traffic_of(snapshot)
    if not any(touch.mode == WRITE for touch in traffic.touches) or not traffic.ordering:
        return
    races = _races([touch for touch in traffic.touches if touch.certain], traffic.ordering)
    reported = set()
    # A pair of nodes gets only one finding, so certain races are sorted first.
    for write, other in sorted(races, key=lambda race: not _must_overlap(snapshot, *race)):
        if (pair := frozenset((write.node, other.node))) not in reported:
            reported.add(pair)
            is_certain = _must_overlap(snapshot, write, other)
            yield RULE.finding(
                snapshot,
                f"{describe_nodes(snapshot, [write.node])} writes {traffic.buffer_at(write)} and "
                f"{describe_nodes(snapshot, [other.node])} {_VERBS.get(other.mode, 'uses')} it, "
                "with no path between them." + ("" if is_certain else " They may use different parts of it."),
                "Make one stream wait for the other (wait_stream, or an event), or give each branch its own buffer.",
                sorted(pair),
                severity=None if is_certain else INFO,
                subject=traffic.buffer_at(write).strip("`"),
            )


def _must_overlap(snapshot: Snapshot, *touches: Touch) -> bool:
    """Tell whether the accesses certainly overlap.

    A copy's or an operator's write covers a known range. A kernel's source must show that it uses the address.
    """
    parameters = [parameter_of(snapshot.nodes[touch.node], touch.argument) for touch in touches]
    writers = [parameter for parameter, touch in zip(parameters, touches, strict=True) if touch.mode == WRITE]
    return None in writers or all(parameter.from_start for parameter in parameters if parameter)


def _races(touches: list[Touch], ordering: Ordering) -> Iterator[tuple[Touch, Touch]]:
    """Yield each racing write and access. Every overlap includes the start of a range, so only starts are examined."""
    addresses = sorted({touch.address for touch in touches})
    at_address: list[list[Touch]] = [[] for _ in addresses]
    for touch in sorted(dict.fromkeys(touches), key=lambda touch: ordering.rank[touch.node]):
        first = bisect.bisect_left(addresses, touch.address)
        last = first + 1 if touch.nbytes == 1 else bisect.bisect_left(addresses, touch.address + touch.nbytes)
        for history in at_address[first:last]:
            history.append(touch)
    for history in at_address:
        yield from _races_at_one_address(history, ordering)


def _races_at_one_address(history: list[Touch], ordering: Ordering) -> Iterator[tuple[Touch, Touch]]:
    """Yield the races among the accesses to one address, which are in topological order.

    An access is settled once a later write follows it, since whatever follows that write follows the access too. Only
    unsettled accesses are compared. When one of them races, the settled ones behind it are compared as well.
    """
    writes: list[Touch] = []
    others: list[Touch] = []
    behind: dict[Touch, list[Touch]] = {}
    for touch in history:
        is_write = touch.mode == WRITE
        suspects = writes + others if is_write else list(writes)
        while suspects:
            earlier = suspects.pop()
            if earlier.node == touch.node or not ordering.precedes(earlier.node, touch.node):
                suspects += behind.get(earlier, ())
                if _conflict(earlier, touch, ordering):
                    yield (touch, earlier) if is_write else (earlier, touch)
        if not is_write:
            others.append(touch)
            continue
        settled = {
            prior for prior in writes + others if prior.node == touch.node or ordering.precedes(prior.node, touch.node)
        }
        behind[touch] = sorted(settled - {touch}, key=lambda prior: prior.node)
        writes, others = ([prior for prior in group if prior not in settled] for group in (writes, others))
        writes.append(touch)


def _conflict(first: Touch, second: Touch, ordering: Ordering) -> bool:
    return (
        WRITE in (first.mode, second.mode)
        and first.node != second.node
        and not ordering.excludes(first.node, second.node)
    )
