"""Part of the work went to a stream that is not being captured.

It runs once, during the capture, and is missing from every replay. A torch operator on the default stream fails the
capture on its own line, and so does any launch there while the capture stream is a blocking one. Other work shows as an
array that changed, because capturing changes no device memory.

What torch's operators write there is always seen, if a variable leads to it. For other work, only arrays that the cell
reads are compared, up to 64 MiB in all, and a write of the same values is not seen.

    with torch.cuda.stream(other):
        x.add_(1)

Instead, fork that stream from the capture, and join it afterwards:

    other.wait_stream(torch.cuda.current_stream())
"""

from collections.abc import Iterator

from ..model.facts import Facts
from ..model.findings import ERROR, Finding
from ..model.snapshot import Snapshot
from .capture_invalidated import failure_finding, is_default_stream_work
from .rule import Rule

RULE = Rule("escaped-work", ERROR)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    if (failure := facts.failure) and failure.unjoined_nodes is None and is_default_stream_work(failure):
        does = "sends work to the default stream, which a capture cannot record"
        yield failure_finding(
            RULE, snapshot, failure, does, "Launch it on cgi.stream(), in its Async form if it is a copy."
        )
    for name, line in facts.escaped.items():
        yield RULE.finding(
            snapshot,
            f"`{name}` changed during the capture: work on another stream ran once, and is missing from the graph.",
            "Launch that work on cgi.stream(), or make its stream wait for the capture stream first and join it after.",
            line=line,
            subject=name,
        )
