"""The graph's context was destroyed, or a GPU fault has poisoned it.

Even looking at a graph of a destroyed context crashes the driver, so the inspector no longer touches its handles. The
picture, the details and export keep working.

    cuCtxDestroy(context)
    step.replay()

After a destroyed context, capture again in a live one. After a fault, restart the notebook kernel.
"""

from collections.abc import Iterator

from ..model.facts import Facts
from ..model.findings import ERROR, Finding
from ..model.snapshot import Snapshot
from .rule import Blocks, Rule
from .words import words_for

RULE = Rule("context-lost", ERROR, Blocks.EVERYTHING)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    if facts.context_destroyed:
        remedy = "Make a live context current, create the arrays there, and capture again. No restart is needed."
        yield RULE.finding(snapshot, "The context that this graph was captured in has been destroyed.", remedy)
    elif facts.context_fault:
        message = f"An earlier GPU fault ({facts.context_fault}) has ended CUDA for this process."
        remedy = f"{words_for(snapshot).restart}. The picture and Export work until you do."
        yield RULE.finding(snapshot, message, remedy, facts.faulted_nodes)
