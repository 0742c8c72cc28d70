"""A buffer that the graph uses has been freed.

The graph keeps addresses, not arrays. On a small buffer a replay silently uses whatever is there now; on a large one
it faults, which ends CUDA for the process. This covers caching allocators, addresses that were handed out again, and
workspaces that never had a name. Replay refuses.

Where the address is only a word in a struct that nothing confirms, it may be stale padding, and the finding is info.
An argument that was already dead when the capture ended might be a plain integer, and is a warning.

    cuMemFree(x)
    step.replay()

Instead, keep the buffer for as long as the graph, or capture again.
"""

from collections.abc import Iterator

from ..analysis.users import sure_users
from ..model.facts import Facts
from ..model.findings import ERROR, INFO, WARNING, Finding
from ..model.mentions import describe_nodes
from ..model.snapshot import Snapshot
from .rule import Blocks, Rule, buffer_states, history, library_remedy, one_for_each_variable

RULE = Rule("freed-buffer", ERROR, Blocks.UNLESS_FORCED)

_REMEDY = "Keep it alive for as long as the graph. To go on, make it again and press Exec update."


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    return one_for_each_variable(_by_name(snapshot, facts))


def _by_name(snapshot: Snapshot, facts: Facts) -> Iterator[tuple[str, Finding]]:
    for index, buffer, state in buffer_states(snapshot, facts):
        if not state.freed or buffer.space != "device":
            continue
        nodes = sure_users(snapshot, index)
        if not nodes:
            where = describe_nodes(snapshot, snapshot.users[index])
            message = f"{buffer.mention} has been freed, and its address is inside a struct argument of {where}."
            remedy = "That is probably stale padding. If the kernel does use it, make it again and press Exec update."
            yield buffer.name, RULE.finding(snapshot, message, remedy, snapshot.users[index], severity=INFO)
        elif state.freed_during_capture:
            only_kernels = all(snapshot.nodes[number]["kind"] == "kernel" for number in nodes)
            is_guess = only_kernels and not buffer.is_named
            message = (
                f"{buffer.mention} was gone before the capture ended, yet {describe_nodes(snapshot, nodes)} uses it."
            )
            remedy = (
                library_remedy(buffer) or "Allocate it before the cell, or keep it in a variable, and capture again."
            )
            yield buffer.name, RULE.finding(snapshot, message, remedy, nodes, severity=WARNING if is_guess else ERROR)
        else:
            tenant = "".join(f" Its memory now belongs to `{name}`." for name in list(state.taken_by)[:1])
            message = (
                f"{buffer.mention} has been freed, and is still used by {describe_nodes(snapshot, nodes)}.{tenant}"
            )
            yield (
                buffer.name,
                RULE.finding(snapshot, message + history(state), library_remedy(buffer) or _REMEDY, nodes),
            )
