"""A copy uses host memory that is gone, or that nothing is seen to own.

A copy node keeps the host address and uses it on every replay. Once the memory is freed, a replay copies garbage or
crashes the process. It is an error, and Replay refuses, when the owner is dead or the page is unmapped. It is a warning
when no owner was ever found, and info when a library's plan may own it.

    cuMemcpyHtoDAsync(x, np.ones(n).ctypes.data, 4 * n, stream)

Instead, keep the host array in a variable for as long as the graph, and write new values into it.
"""

from collections.abc import Iterator

from ..analysis.users import certain_users
from ..model.facts import Facts
from ..model.findings import ERROR, INFO, WARNING, Finding
from ..model.mentions import describe_nodes
from ..model.snapshot import Snapshot
from .rule import Blocks, Rule, buffer_states, history
from .words import how_to_keep

RULE = Rule("host-buffer-gone", ERROR, Blocks.UNLESS_FORCED)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    for index, buffer, state in buffer_states(snapshot, facts):
        is_doubtful = (state.freed and buffer.space == "pinned") or (
            buffer.space == "host" and (state.freed or not state.has_owner)
        )
        if not is_doubtful or not (nodes := certain_users(snapshot, index)):
            continue
        where = describe_nodes(snapshot, nodes)
        lasting = f"{how_to_keep(snapshot, index)} Then capture again."
        if state.freed:
            message = (
                f"{buffer.mention} has been freed on the host, and is used on every replay by {where}.{history(state)}"
            )
            yield RULE.finding(snapshot, message, lasting, nodes, subject=buffer.name, state=state)
        elif facts.holds_library_plan:
            message = f"{where} copies host memory that no variable owns. It is probably the library plan's."
            remedy = "In your own program, keep the plan for as long as the graph."
            yield RULE.finding(snapshot, message, remedy, nodes, severity=INFO, subject=buffer.name)
        else:
            message = f"{where} copies host memory that no variable owns. If that was a temporary, it is gone."
            yield RULE.finding(snapshot, message, lasting, nodes, severity=WARNING, subject=buffer.name)
