"""A replay and other work use the same memory, and nothing makes one wait for the other.

A replay returns at once. A graph of the same pool on another stream, an operator on the graph's buffers from another
stream, and the CPU refilling a pinned input all race with it. The verdict comes from the streams and waits, so it is
the same however the race turns out. It needs a watch that sees torch's operators. A write through NumPy is noticed at
the next replay or wait, if it changed the contents. So is a write to a pinned buffer from which a non-blocking `copy_`
refills an input in each step. A wait that an extension makes in C++ is not seen. A graph's event nodes count as
ordering the whole replay.

    with torch.cuda.stream(side):
        graph.replay()
    print(out)

Instead:

    torch.cuda.current_stream().wait_stream(side)
"""

import itertools
from collections.abc import Iterator

from ..model.events import Event, GraphEvent, GraphId, Launch, OperatorRan, Replayed
from ..model.findings import WARNING, Finding, Places
from ..model.shadow import Shadow
from .rule import Rule, RuleKind, describe_launch

RULE = Rule("unordered-replay", WARNING, kind=RuleKind.RUN, events=(OperatorRan, Replayed))


def check_event(event: Event, shadow: Shadow) -> Iterator[tuple[Finding, GraphId]]:
    assert isinstance(event, Launch)
    for earlier, address in shadow.clocks.races_of(event)[:1]:
        where, remedy = "on another stream", "Make its stream wait first, as in later.wait_stream(earlier)."
        if event.origin.stream is None:
            where, remedy = "on the CPU", "Wait first: record an event after the replay, and call its synchronize()."
        replays = [launch for launch in (event, earlier) if isinstance(launch, GraphEvent)]
        if not replays and isinstance(earlier, OperatorRan):
            yield from _staging_race(event, earlier, shadow)
            continue
        memories = (shadow.graphs[replay.graph.number].memory for replay in replays)
        name = next((name for used in memories if used for span, name in used.names if span.holds(address)), None)
        memory = f"`{name}`" if name else "memory of their shared pool"
        use = f"{describe_launch(event)} uses {memory} {where}"
        if isinstance(event, OperatorRan) and not event.name:
            use = f"Before this line, {memory} was changed with no operator, as through a NumPy view"
        message = f"{use}, while {describe_launch(earlier)} may still be using it."
        places = Places(changed=earlier.origin.place, read=event.origin.place)
        yield RULE.finding_at(event.origin.place, message, remedy, subject=name, places=places), replays[0].graph


def _staging_race(write: Launch, copy: OperatorRan, shadow: Shadow) -> Iterator[tuple[Finding, GraphId]]:
    """Report that the pinned source of a refill was changed while the copy was still queued."""
    filled = (
        (graph.id, name)
        for graph in shadow.replayed_since(0)
        for span, name in (graph.memory.names if graph.memory else ())
        if any(access.writes and span.overlaps(access.range) for access in copy.accesses)
    )
    for graph, name in itertools.islice(filled, 1):
        message = (
            f"Before this line, the pinned memory from which {describe_launch(copy)} refills `{name}` was changed, "
            "while that copy may still be waiting to read it."
        )
        remedy = "Wait first: record an event after the copy, and call its synchronize()."
        places = Places(changed=copy.origin.place, read=write.origin.place)
        yield RULE.finding_at(write.origin.place, message, remedy, subject=name, places=places), graph
