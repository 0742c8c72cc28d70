"""A variable that the graph uses has been reassigned to another array.

The graph recorded the old array's address, and never looks at the name again. This also happens when a layer's weight
is replaced, a workspace is resized so that it moves, or a number is assigned over a learning rate that was a tensor.
Likewise the graph goes on writing its results to the old place, after an attribute has been given another array or
`zero_grad()` has set a gradient to None. A watch reports such an attribute when its new tensor is read after a replay.
It is no fault while the old array is still refilled before each replay, or is only read and equals the new one. Nor is
it for scratch that the graph fills and then reads, while you keep the old array.

    x = next_batch
    step.replay()

Instead, refill the old array, or press Exec update:

    x.copy_(next_batch)
"""

from collections.abc import Iterator

from ..analysis.users import certain_users, possible_writers
from ..model.facts import Facts
from ..model.findings import INFO, WARNING, Finding
from ..model.mentions import describe_nodes
from ..model.snapshot import Snapshot
from .rule import Rule, buffer_states, one_for_each_variable
from .words import how_to_refill, words_for

RULE = Rule("rebound-variable", WARNING)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    return one_for_each_variable(_by_name(snapshot, facts))


def _by_name(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    for index, _, state in buffer_states(snapshot, facts):
        for name, cell in state.rebound.items():
            if nodes := certain_users(snapshot, index):
                since, users = cell or "the capture", describe_nodes(snapshot, nodes)
                if name in state.now_numbers:
                    message = f"`{name}` has been a Python number since {since}. Its array is still used by {users}."
                    remedy = f"Keep the array, and set it in place, as in {name}.fill_(value) or {name}[...] = value."
                else:
                    when = f"in {cell}" if cell else "after the capture"
                    message = f"`{name}` was replaced by another array {when}. "
                    message += f"The graph still uses the old one, in {users}."
                    refill = how_to_refill(name, state.package, state.is_trained)
                    remedy = f"{words_for(snapshot).update}. Next time {refill}."
                if state.is_equal:
                    message += " The two hold the same values, so a replay is right for now."
                severity = INFO if state.is_equal else WARNING
                yield RULE.finding(snapshot, message, remedy, nodes, subject=name, state=state, severity=severity)
        for name in state.abandoned:
            nodes = possible_writers(snapshot, index)[-1:]
            writer = describe_nodes(snapshot, nodes) if nodes else "the graph"
            message = f"`{name}` was reassigned or cleared after the capture, and {writer} still writes the old array."
            remedy = "Leave the name as the capture left it, and change it only in place."
            if state.is_gradient:
                remedy = "Do not call zero_grad() between replays, or give it set_to_none=False."
            yield RULE.finding(snapshot, message, remedy, nodes, subject=name, state=state)
