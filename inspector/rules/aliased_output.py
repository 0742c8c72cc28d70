"""Results collected from several replays are all the same buffer.

Every replay writes to the same addresses, so each collected item shows the latest result.

    for batch in batches:
        step.replay()
        results.append(y)

Instead:

    results.append(y.clone())
"""

from collections.abc import Iterator

from ..analysis.users import possible_writers
from ..model import wording
from ..model.facts import Facts
from ..model.findings import WARNING, Finding
from ..model.snapshot import Snapshot
from .rule import Rule, buffer_states

RULE = Rule("aliased-output", WARNING)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    for index, buffer, state in buffer_states(snapshot, facts):
        is_collected = state.collected_as and facts.replays and not state.freed
        if writers := possible_writers(snapshot, index) if is_collected else []:
            names = wording.listed([f"`{name}`" for name in state.collected_as])
            yield RULE.finding(
                snapshot,
                f"{names} are the graph's own buffer {buffer.mention}, and change on each replay.",
                "Collect a copy after each replay: .clone() in torch, .copy() in CuPy and NumPy.",
                writers[-1:],
                subject=buffer.name,
            )
