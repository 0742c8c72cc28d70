"""The cell changes Python state, and a replay repeats GPU work only.

Rebinding a name, swapping two buffers, counting, appending, stepping a scheduler, writing a host array and drawing
random numbers on the CPU all happen once, at capture. The first replay is right and the second is wrong. Capturing the
first step of an optimiser, a `GradScaler` or a cache records its set-up, so every replay is a first step. A counter is
a fault only if it feeds the captured GPU work.

    a = a * 2

Instead, write in place; for an optimiser, use `--warmup 1`:

    a.mul_(2)
"""

from collections.abc import Iterator

from ..model.buffers import INPUT
from ..model.facts import Facts
from ..model.findings import WARNING, Finding
from ..model.mentions import describe_line
from ..model.snapshot import Snapshot
from .rule import Rule
from .words import TENSOR_LEARNING_RATE, how_to_refill, words_for

RULE = Rule("not-replayed", WARNING)

_WORDING = {
    "rebound": (
        "rebinds `{name}`, but a replay repeats GPU work only: each one starts from the old `{name}`.",
        "Keep `{name}`, and {refill}.",
    ),
    "grown": (
        "replaces `{name}` with a larger array, but a replay repeats GPU work only: each one starts from the old size.",
        "Allocate it at its full size beforehand, and write into it at a position that is kept on the GPU.",
    ),
    "host": (
        "changes `{name}` on the CPU, but a replay repeats GPU work only: it finds whatever is there by then.",
        "Fill it outside {words.capture}, before each replay, with one buffer for each copy. Or compute it on the GPU.",
    ),
    "random": (
        "draws from {name} on the CPU, but a replay repeats GPU work only: each one uses the same random numbers.",
        "Draw them on the GPU, or draw them outside {words.capture} and copy them into a GPU array before each replay.",
    ),
    "set-up": (
        "sets `{name}` up for the first time, so the graph has that work too, and each replay starts it afresh.",
        "{words.warm_up}, and capture again.",
    ),
    "swapped": (
        "leaves `{name}` and `{other}` swapped, but a replay repeats GPU work only: each starts from the old `{name}`.",
        "Swap an even number of times, or copy the result back at the end.",
    ),
    "number": (
        "changes `{name}` in Python, but a replay repeats GPU work only: it will not change again.",
        "Keep it in a GPU array and update that in place, or count outside {words.capture}.",
    ),
    "length": (
        "adds to `{name}` in Python, but a replay repeats GPU work only: it will not grow again.",
        "Append a copy of the result after each replay, outside {words.capture}.",
    ),
    "optimizer": (
        "is the first step of `{name}`, so the graph zeroes its state, and each replay is a first step again.",
        "{words.warm_up}, and capture again. A warm-up is a real run, so it trains for one step.",
    ),
}
# These remedies replace the usual one when the changed state is inside an instance of the named class.
_LIBRARY_REMEDIES = {
    "LRScheduler": f"Step the scheduler outside the graph, and give the optimiser {TENSOR_LEARNING_RATE}.",
    "DynamicLayer": "Use transformers' StaticCache, which has its full size from the start.",
    "StaticSlidingWindowLayer": "This cache layer keeps its position in Python. Use transformers' StaticLayer instead.",
}


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    # A line that changes a whole list or model gets one finding, not one for each element.
    firsts = {(change.kind, change.line, change.name.partition("[")[0]): change for change in reversed(facts.changes)}
    inputs = {buffer.name: index for index, buffer in enumerate(snapshot.buffers) if buffer.role == INPUT}
    for change in reversed(firsts.values()):
        message, remedy = _WORDING[change.kind]
        remedy = next((_LIBRARY_REMEDIES[holder] for holder in change.holders if holder in _LIBRARY_REMEDIES), remedy)
        parts = {"name": change.name, "other": change.other, "words": words_for(snapshot)}
        parts["refill"] = how_to_refill(change.name, change.package)
        message = f"{describe_line(snapshot, change.line)} {message.format(**parts)}"
        nodes = snapshot.users.get(inputs.get(change.name, -1), ())
        yield RULE.finding(snapshot, message, remedy.format(**parts), nodes, change.line, subject=change.name)
