"""A kernel or memset uses memory of another device or context that it cannot reach.

A copy may cross devices; a kernel may not, unless peer access is on. The launch would fault, so Replay refuses.

    x = torch.ones(8, device="cuda:1")   # and the graph is on device 0

Instead, move the array, capture with `--device`, or enable peer access.
"""

from collections.abc import Iterator

from ..analysis.users import certain_users
from ..model.facts import Facts
from ..model.findings import ERROR, Finding
from ..model.mentions import describe_nodes
from ..model.snapshot import Snapshot
from .rule import Blocks, Rule, buffer_states

RULE = Rule("foreign-buffer", ERROR, Blocks.UNLESS_FORCED)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    for index, buffer, state in buffer_states(snapshot, facts):
        users = [] if state.unreachable_on is None else certain_users(snapshot, index)
        same_device = state.unreachable_on == facts.device_ordinal
        # An operator's kernel runs where its operands are, on a stream that was forked from the capture.
        users = [number for number in users if same_device or not snapshot.nodes[number].get("operator")]
        if nodes := [number for number in users if not snapshot.nodes[number]["kind"].startswith("memcpy")]:
            location = f"{'in another context of' if same_device else 'on'} device {state.unreachable_on}"
            yield RULE.finding(
                snapshot,
                f"{buffer.mention} is {location}, out of reach for {describe_nodes(snapshot, nodes)}, "
                f"which runs on device {facts.device_ordinal}.",
                "Allocate it where the graph runs, capture on its own device, or enable peer access.",
                nodes,
                subject=buffer.name,
            )
