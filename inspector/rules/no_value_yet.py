"""The graph's outputs hold no value until it is replayed.

Capturing records work and does not run it. What the cell allocated has whatever bytes were there before.

    %%cudagraph
    y = model(x)

Instead, press Replay before reading `y`, or write:

    %%cudagraph --replay
"""

from collections.abc import Iterator

from ..analysis.users import possible_writers
from ..model import wording
from ..model.buffers import OUTPUT
from ..model.facts import Facts
from ..model.findings import INFO, Finding
from ..model.snapshot import Snapshot
from .rule import Rule, buffer_states
from .words import words_for

RULE = Rule("no-value-yet", INFO)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    outputs = [index for index, buffer, _ in buffer_states(snapshot, facts) if buffer.role == OUTPUT]
    outputs = [] if facts.replays else [index for index in outputs if possible_writers(snapshot, index)]
    if outputs:
        # Plain variables before the hundreds of gradients.
        outputs.sort(key=lambda index: snapshot.buffers[index].name.count("."))
        names = wording.listed(list(dict.fromkeys(snapshot.buffers[index].mention for index in outputs)), 6)
        remedy = "Replay the graph before reading them." if snapshot.file else "Press Replay, or capture with --replay."
        yield RULE.finding(
            snapshot,
            f"{names} {'has' if len(outputs) == 1 else 'have'} no value until {words_for(snapshot).replay}.",
            f"Capturing records the work and does not run it. {remedy}",
            dict.fromkeys(snapshot.users[index][-1] for index in outputs),
        )
