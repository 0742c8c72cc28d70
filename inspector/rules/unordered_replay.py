"""A replay and other work use the same memory, and nothing makes one wait for the other.

A replay returns at once. A graph of the same pool on another stream, an operator on the graph's buffers from another
stream, and the CPU refilling a pinned input all race with it. The verdict comes from the streams and waits, so it is
the same however the race turns out. It needs a watch that sees torch's operators; a write through NumPy is not seen.

    with torch.cuda.stream(side):
        graph.replay()
    print(out)

Instead:

    torch.cuda.current_stream().wait_stream(side)
"""

from collections.abc import Iterator

from ..model.facts import Facts
from ..model.findings import WARNING, Finding
from ..model.snapshot import Snapshot
from .rule import Rule, describe_work

RULE = Rule("unordered-replay", WARNING)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    for memory, earlier, later in facts.races:
        if later.stream is None:
            where, remedy = "on the CPU", "Wait first: record an event after the replay, and call its synchronize()."
        else:
            where, remedy = "on another stream", "Make its stream wait first, as in later.wait_stream(earlier)."
        yield RULE.finding_at(
            later.place,
            f"{describe_work(later)} uses {memory} {where}, while {describe_work(earlier)} may still be using it.",
            remedy,
        )
