"""The cell forked a stream and never waited for it.

A graph has one end, so every stream that joins a capture must flow back into the one that began it.

    side.wait_stream(main)
    with torch.cuda.stream(side):
        y = x * 2

Instead, finish with:

    main.wait_stream(side)
"""

from collections.abc import Iterator

from ..model.facts import Facts
from ..model.findings import ERROR, Finding
from ..model.mentions import describe_line
from ..model.snapshot import Snapshot
from .capture_invalidated import aftermath
from .rule import Rule
from .words import words_for

RULE = Rule("unjoined-stream", ERROR)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    failure = facts.failure
    if failure and failure.unjoined_nodes is not None:
        work = "is the last work on" if failure.line else "forks"
        yield RULE.finding(
            snapshot,
            f"{describe_line(snapshot, failure.line)} {work} a side stream that the capture never waits for.",
            f"Make {words_for(snapshot).stream} wait for it before the capture ends: main.wait_stream(side) in torch, "
            f"or cuEventRecord and cuStreamWaitEvent. {aftermath(snapshot, failure)}",
            reversed(failure.unjoined_nodes),
        )
