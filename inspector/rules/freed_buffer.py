"""A buffer that the graph uses has been freed.

The graph keeps addresses, not arrays. On a small buffer a replay silently uses whatever is there now; on a large one
it faults, which ends CUDA for the process. This covers caching allocators, addresses that were handed out again, and
workspaces that never had a name. Replay refuses.

Where the address is only a word in a struct that nothing confirms, it may be stale padding, and the finding is info.
An argument that was already dead when the capture ended might be a plain integer, and is a warning.

    cuMemFree(x)
    step.replay()

Instead, keep the buffer for as long as the graph and copy new values into it, or capture again.
"""

from collections.abc import Iterator

from ..analysis.users import certain_users
from ..model.buffers import Buffer
from ..model.facts import BufferState, Facts
from ..model.findings import ERROR, INFO, WARNING, Finding
from ..model.mentions import describe_nodes
from ..model.snapshot import Snapshot
from .rule import Blocks, Rule, buffer_states, history, library_remedy, one_for_each_variable
from .words import how_to_keep, how_to_refill, words_for

RULE = Rule("freed-buffer", ERROR, Blocks.UNLESS_FORCED)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    return one_for_each_variable(
        _finding(snapshot, index, buffer, state)
        for index, buffer, state in buffer_states(snapshot, facts)
        if state.freed and buffer.space == "device"
    )


def _finding(snapshot: Snapshot, index: int, buffer: Buffer, state: BufferState) -> Finding:
    certain = certain_users(snapshot, index)
    words = words_for(snapshot)
    severity = ERROR
    nodes = certain or snapshot.users[index]
    where = describe_nodes(snapshot, nodes)
    if not certain:
        message, severity = f"has been freed, and its address is inside a struct argument of {where}.", INFO
        remedy = f"That is probably stale padding. If the kernel does use it, make it again and {words.update}."
    elif state.freed_during_capture:
        is_guess = not buffer.is_named and all(snapshot.nodes[number]["kind"] == "kernel" for number in nodes)
        message, severity = f"was gone before the capture ended, yet {where} uses it.", WARNING if is_guess else ERROR
        remedy = f"Allocate it before {words.capture}, or keep it in a variable, and capture again."
    elif state.has_moved:
        how = (
            f"`{state.moved_by}` at {state.dropped_at.short}"
            if state.moved_by and state.dropped_at
            else "resize_ or set_"
        )
        message = f"was given other memory by {how}, and its old memory is still used by {where}."
        remedy = (
            f"Give it its final size before the first capture, by warming up every shape first. Then {words.update}."
        )
    elif state.freed_with:
        place = f" at {state.dropped_at.short}" if state.dropped_at else ""
        message = (
            f"was freed with the graph `{state.freed_with}`, which was dropped{place}. It is still used by {where}."
        )
        remedy = ""
    else:
        new_owner = "".join(f" Its memory now belongs to `{name}`." for name in list(state.taken_by)[:1])
        message = f"has been freed, and is still used by {where}.{new_owner}{history(state)}"
        remedy = how_to_keep(snapshot, index)
        if state.rebound:
            name = next(iter(state.rebound))
            remedy = f"Do not replace `{name}`: {how_to_refill(name, state.package, state.is_trained)}."
        remedy += f" To go on, make it again and {words.update}."
    remedy = (certain and library_remedy(buffer)) or remedy
    message = f"{buffer.mention} {message}"
    return RULE.finding(snapshot, message, remedy, nodes, severity=severity, subject=buffer.name, state=state)
