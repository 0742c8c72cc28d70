"""The code would not do the graph's GPU work if it ran now, next time, or outside a capture.

Deep Validity runs the code again and compares its operators, operands and inputs with the graph's. That finds what no
other rule knows of, such as a clock deep in a library, or gradients that a replay overwrites where the code would add
to them. A watch runs nothing, and reports only work that is done on one side of an `is_current_stream_capturing()`.

    if not torch.cuda.is_current_stream_capturing():
        average.add_(loss)

Instead, do the same GPU work in every run, or move the work that varies out of the capture.
"""

from collections.abc import Iterator

from ..model.facts import Facts
from ..model.findings import WARNING, Finding
from ..model.mentions import describe_line
from ..model.snapshot import Snapshot
from .rule import Rule
from .words import words_for

RULE = Rule("diverges-from-cell", WARNING)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    for when, how, remedy, stack, nodes in facts.divergences:
        line = stack[0].line if stack else None
        message = f"{when}, {describe_line(snapshot, line)} {how}."
        yield RULE.finding(snapshot, message, remedy.format(words=words_for(snapshot)), nodes, line, stack=stack)
