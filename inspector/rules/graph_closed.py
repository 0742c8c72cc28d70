"""The graph has been closed.

`close()`, the Close button, running the cell again and reusing its name all close a graph and free its memory. An
adopted graph is closed too once its owner resets or destroys it. The picture and `.graph` stay.

    step.close()
    step.replay()

Instead, run the cell again.
"""

from collections.abc import Iterator

from ..model.facts import Facts
from ..model.findings import ERROR, Finding
from ..model.snapshot import Snapshot
from .rule import Blocks, Rule

RULE = Rule("graph-closed", ERROR, Blocks.EVERYTHING)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    if facts.closed_by:
        message = f"The {facts.closed_by} graph behind `{snapshot.name}` has been reset or destroyed by its owner."
        yield RULE.finding(snapshot, message, "Make it again, and adopt the new one.")
    elif facts.closed:
        remedy = "Capture it again." if snapshot.file else "Run its cell again."
        yield RULE.finding(snapshot, f"This graph (`{snapshot.name}`) has been closed.", remedy)
