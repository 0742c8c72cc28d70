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

A capture also records only its own device. A torch operator on another one is always seen, whatever it writes.
"""

from collections.abc import Iterator

from ..model import wording
from ..model.facts import Facts, OtherDevice
from ..model.findings import ERROR, Finding
from ..model.mentions import describe_line
from ..model.snapshot import Snapshot
from .capture_invalidated import failure_finding, is_default_stream_work
from .rule import Rule

RULE = Rule("escaped-work", ERROR)


def on_other_device(snapshot: Snapshot, other: OtherDevice) -> tuple[str, str]:
    """What the line does, and the remedy."""
    names = wording.listed([f"`{name}`" for name in other.names])
    where = f", where {names} {'is' if len(other.names) == 1 else 'are'}" if names else ""
    how = f"under `with torch.cuda.device({other.used}):`, on a stream that was made there"
    return f"works on cuda:{other.used}{where}, but the capture is on cuda:{other.captured}", (
        f"Capture {how if snapshot.file else f'with --device {other.used}'}, "
        f"or move that work to cuda:{other.captured}."
    )


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    # With no nodes, empty-graph says it.
    if (other := facts.other_device) and snapshot.nodes:
        does, remedy = on_other_device(snapshot, other)
        message = f"{describe_line(snapshot, other.line)} {does}. That work ran once, and is missing from the graph."
        yield RULE.finding(snapshot, message, remedy, line=other.line, subject=next(iter(other.names), None))
    if (failure := facts.failure) and failure.unjoined_nodes is None and failure.other_device:
        yield failure_finding(RULE, snapshot, failure, *on_other_device(snapshot, failure.other_device))
    elif failure and failure.unjoined_nodes is None and is_default_stream_work(failure):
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
