"""Part of the work went to a stream that is not being captured.

It runs once, during the capture, and is missing from every replay. A torch operator on the default stream fails the
capture on its own line, and so does any launch there while the capture stream is a blocking one. Other work shows as an
array that changed, because capturing changes no device memory.

A Triton kernel there is always seen, and so is what torch's operators write if a variable leads to it. For other work,
only arrays that the cell reads are compared, up to 64 MiB in all, and a write of the same values is not seen.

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
from .words import words_for

RULE = Rule("escaped-work", ERROR)


def on_other_device(snapshot: Snapshot, other: OtherDevice) -> tuple[str, str]:
    """Return what the line does and the remedy, for work on a device other than the capture's."""
    names = wording.listed([f"`{name}`" for name in other.names])
    where = f", where {names} {'is' if len(other.names) == 1 else 'are'}" if names else ""
    how = f"under `with torch.cuda.device({other.used}):`, on a stream that was made there"
    return f"works on cuda:{other.used}{where}, but the capture is on cuda:{other.captured}", (
        f"Capture {how if snapshot.file else f'with --device {other.used}'}, "
        f"or move that work to cuda:{other.captured}."
    )


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    # If the graph has no nodes, empty-graph reports the other device.
    if (other := facts.other_device) and snapshot.nodes:
        does, remedy = on_other_device(snapshot, other)
        message = f"{describe_line(snapshot, other.line)} {does}. That work ran once, and is missing from the graph."
        subject = other.names[0] if other.names else None
        yield RULE.finding(snapshot, message, remedy, line=other.line, subject=subject)
    if (failure := facts.failure) and failure.unjoined_nodes is None and failure.other_device:
        yield failure_finding(RULE, snapshot, failure, *on_other_device(snapshot, failure.other_device))
    elif failure and failure.unjoined_nodes is None and is_default_stream_work(failure):
        does = "sends work to the default stream, which a capture cannot record"
        remedy = "Launch it on {words.stream}, in its Async form if it is a copy."
        yield failure_finding(RULE, snapshot, failure, does, remedy)
    remedy = f"Launch it on {words_for(snapshot).stream}, or make its stream wait for that first and join it after."
    escaped_kernels = facts.escaped_kernels if snapshot.nodes else {}
    for kernel, stack in escaped_kernels.items():
        place = f" at {stack[-1].short}" if stack else ""
        message = (
            f"The kernel `{kernel}` was launched{place} on a stream that is not being captured. It ran once, and is "
            "missing from the graph."
        )
        yield RULE.finding(
            snapshot, message, remedy, line=stack[0].line if stack else None, stack=stack, subject=kernel
        )
    for name, line in facts.escaped.items():
        yield RULE.finding(
            snapshot,
            f"`{name}` changed during the capture: work on another stream ran once, and is missing from the graph.",
            remedy,
            line=line,
            subject=name,
        )
