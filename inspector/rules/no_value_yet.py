"""The graph's outputs hold no value until it is replayed.

Capturing records work and does not run it. What the cell allocated has whatever bytes were there before.

Under a watch this becomes a warning in two cases. One is eager work on an array that the graph's own nodes allocate, as
Warp's do, since that has no memory before the first launch. The other is such a tensor, or one that was computed from
it, being read on the host. A warm-up that drops its result is no fault.

    %%cudagraph
    y = model(x)

Instead, press Replay before reading `y`, or write:

    %%cudagraph --replay
"""

from collections.abc import Iterator
from dataclasses import replace

from ..analysis.users import possible_writers
from ..model import wording
from ..model.buffers import OUTPUT
from ..model.facts import Facts
from ..model.findings import INFO, WARNING, Finding, Places
from ..model.location import Location
from ..model.snapshot import Snapshot
from .rule import Rule, buffer_states
from .words import words_for

RULE = Rule("no-value-yet", INFO)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    outputs = [index for index, buffer, _ in buffer_states(snapshot, facts) if buffer.role == OUTPUT]
    outputs = [] if facts.replays else [index for index in outputs if possible_writers(snapshot, index)]
    if outputs:
        # Plain variables are listed first, ahead of what may be hundreds of gradients.
        outputs.sort(key=lambda index: snapshot.buffers[index].name.count("."))
        names = wording.listed(list(dict.fromkeys(snapshot.buffers[index].mention for index in outputs)), 6)
        remedy = "Replay the graph before reading them." if snapshot.file else "Press Replay, or capture with --replay."
        yield RULE.finding(
            snapshot,
            f"{names} {'has' if len(outputs) == 1 else 'have'} no value until {words_for(snapshot).replay}.",
            f"Capturing records the work and does not run it. {remedy}",
            dict.fromkeys(snapshot.users[index][-1] for index in outputs),
        )


def early_use(
    snapshot: Snapshot, address: int, operator: str, place: Location | None, is_allocation: bool
) -> Iterator[Finding]:
    """Yield a warning for an eager operator that used the graph's output at `address` before the first launch."""
    outputs = [
        index for index, buffer in enumerate(snapshot.buffers) if buffer.role == OUTPUT and buffer.range.holds(address)
    ]
    if outputs:
        buffer = snapshot.buffers[outputs[-1]]
        first = snapshot.nodes[snapshot.users[outputs[-1]][0]]
        frames = first.get("frames", ())
        outermost = frames[0] if frames else None
        made = next((frame for frame in reversed(frames) if str(frame) in first.get("stack", ())), outermost)
        origin = f"the capture of `{snapshot.name}` made{f' at {made.short}' if made else ''}"
        if is_allocation:
            message = f"`{operator}` uses {buffer.mention}, which {origin}. It has no memory until that is launched."
            remedy = "Allocate it before the capture, or launch the graph first."
        else:
            message = f"`{operator}` reads values from {buffer.mention}, which {origin} and no replay had filled."
            remedy = "Capturing records the work and does not run it. Replay the graph before you use its outputs."
        about = {"subject": buffer.name, "graph": snapshot.name, "places": Places(made, read=place)}
        yield replace(RULE.finding_at(place, message, remedy, **about), severity=WARNING)
