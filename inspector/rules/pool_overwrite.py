"""A value was read after another graph of its pool had overwritten it.

Graphs that share a pool use each other's memory for their temporaries. A graph's outputs and saved activations
therefore last only until another graph of the pool is replayed. The finding names the value, the replay that overwrote
it, and the read, which may be an operator or a third graph. It needs a watch that sees torch's operators.

The graphs of torch.compile all share a pool, so what a compiled function returns lasts only until the next step. That
goes for a `.grad` or a cache that it made, too. See [torch.compile](compile.md#overwritten-outputs).

    second.replay()
    first.replay()     # a temporary of `first` is where `out` is
    print(out)

Instead, copy the value before the next replay, or give the graphs separate pools:

    second.replay()
    kept = out.clone()
"""

import itertools
from collections.abc import Iterator

from ..model.events import (
    Access,
    Event,
    GraphId,
    Launch,
    LostOutputRead,
    OperatorRan,
    OutputValue,
    Replayed,
    ReplayRequested,
)
from ..model.findings import ERROR, Finding, Places
from ..model.shadow import Shadow
from .rule import Rule, RuleKind, describe_launch

RULE = Rule("pool-overwrite", ERROR, kind=RuleKind.RUN, events=(OperatorRan, ReplayRequested, LostOutputRead))
_SHARED_POOL = (
    "The graphs share a pool. Use or clone the value before that replay, replay the graphs in the order of "
    "their capture, or give them separate pools."
)


_SAVED = "what was saved for the backward pass"


def check_event(event: Event, shadow: Shadow) -> Iterator[tuple[Finding, GraphId]]:
    if isinstance(event, LostOutputRead):
        yield _of_compiled(event), event.graph
    elif isinstance(event, OperatorRan):
        yield from itertools.islice(_read_by_operator(event, shadow), 1)
    elif isinstance(event, ReplayRequested) and (graph := shadow.graphs.get(event.graph.number)) and graph.memory:
        yield from itertools.islice(_read_by_replay(event, graph.memory.reads, shadow), 1)


def _read_by_operator(event: OperatorRan, shadow: Shadow) -> Iterator[tuple[Finding, GraphId]]:
    for access in event.accesses:
        if access.value and access.reads and not access.value.is_preallocated:
            given_by = access.kept.replay if access.kept and access.kept.is_certain else None
            producer = access.value.producer
            overwriter = producer.last_replay if given_by else shadow.overwriter_of(access.value)
            if overwriter:
                name = (access.kept and access.kept.name) or access.name()
                subject = (f"`{name}`", name) if name else (access.value.mention, access.value.name)
                yield _finding(event, subject, producer.id, overwriter, given_by, access), overwriter.graph


def _read_by_replay(
    event: ReplayRequested, reads: list[OutputValue], shadow: Shadow
) -> Iterator[tuple[Finding, GraphId]]:
    for value in reads:
        if overwriter := shadow.overwriter_of(value):
            yield _finding(event, (value.mention, value.name), value.producer.id, overwriter), event.graph
    forward = shadow.graphs.get(event.continues.graph.number) if event.continues else None
    if forward and forward.last_replay and forward.last_replay is not event.continues:
        yield _finding(event, (_SAVED, ""), forward.id, forward.last_replay, event.continues), event.graph


def _finding(
    event: Launch,
    subject: tuple[str, str],
    writer: GraphId,
    overwriter: Replayed,
    given_by: Replayed | None = None,
    read: Access | None = None,
) -> Finding:
    """Return the finding for an overwritten value. `subject` is the value's wording in a sentence, and its name."""
    source = f"{describe_launch(given_by)} gave" if given_by else f"`{writer.name}` wrote"
    if not given_by and writer.name == overwriter.graph.name:
        source = "another graph of that name wrote"
    changed = overwriter.origin.place
    by = f"its next replay at {changed.short}" if given_by and changed else describe_launch(overwriter)
    message = f"{subject[0]}, which {source}, was overwritten by {by}, and is then read by {describe_launch(event)}."
    at, made = event.origin.place, given_by.origin.place if given_by else None
    course = writer.number, overwriter.graph.number, None if isinstance(event, OperatorRan) else event.graph.number
    about = {"subject": subject[1], "places": Places(made, changed, read=at), "course": course}
    return RULE.finding_at(at, message, _remedy(given_by, read), **about)


def _of_compiled(read: LostOutputRead) -> Finding:
    lost, at = read.output, read.origin.place
    reader = ""
    if read.operator:
        reader = f" by `{read.operator}`"
    elif read.operator is None:
        reader = " by a compiled call"
    message = f"{lost.history}, and is then read{reader}{f' at {at.short}' if at else ''}."
    if lost.torch_raises:
        message += " torch refuses that read."
    writer, overwriter = lost.given_by.graph, lost.overwritten_by.graph
    return RULE.finding_at(
        at,
        message,
        lost.remedy,
        subject=lost.name,
        places=Places(lost.given_by.place, lost.overwritten_by.place, read=at),
        course=None if writer is None or overwriter is None else (writer, overwriter, None),
    )


def _remedy(given_by: Replayed | None, read: Access | None) -> str:
    if given_by is None:
        return _SHARED_POOL
    if read is None:
        return "Run each call's backward pass before the next call, or graph the callable once for each call in flight."
    if read.writes:
        return "To accumulate gradients, give each parameter a .grad of its own first, such as torch.zeros_like(p)."
    return "Each call of a graphed callable returns the same memory. Clone what must outlive the next call."
