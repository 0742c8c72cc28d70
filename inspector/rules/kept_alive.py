"""Only the inspector still holds a buffer that the graph uses.

The inspector holds the owners of what a graph uses, so a replay here is safe. In your own program the same graph would
have a dangling pointer. With `--no-retain` nothing is held, and this becomes `freed-buffer`.

    del x
    step.replay()

Instead, keep it for as long as the graph lives, and copy any new values into it.
"""

from collections.abc import Iterator

from ..analysis.users import certain_users
from ..model.facts import Facts
from ..model.findings import WARNING, Finding
from ..model.mentions import describe_nodes
from ..model.snapshot import Snapshot
from .rule import Rule, buffer_states, library_remedy, one_for_each_variable
from .words import how_to_keep

RULE = Rule("kept-alive", WARNING)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    return one_for_each_variable(_by_name(snapshot, facts))


def _by_name(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    for index, buffer, state in buffer_states(snapshot, facts):
        # A reassigned variable is left to rebound-variable, which has better advice for the same mistake.
        is_orphan = state.only_held_by_inspector and not state.freed and not state.rebound
        if is_orphan and (nodes := certain_users(snapshot, index)):
            was = f"the array that was {buffer.mention}" if buffer.is_named else buffer.mention
            message = f"Only the inspector still holds {was}, which is used by {describe_nodes(snapshot, nodes)}."
            remedy = "A replay works here, and would use freed memory in your own program."
            remedy += f" {library_remedy(buffer) or how_to_keep(snapshot, index)}"
            yield RULE.finding(snapshot, message, remedy, nodes, subject=buffer.name)
