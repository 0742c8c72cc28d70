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

from collections.abc import Iterator

from ..analysis.pool_ledger import PoolLedger
from ..model.events import Access, Event, GraphId, Launch, LostOutputRead, OperatorRan, Replayed
from ..model.findings import ERROR, Finding, Places
from .rule import Rule, describe_launch

RULE = Rule("pool-overwrite", ERROR)
_SHARED_POOL = (
    "The graphs share a pool. Use or clone the value before that replay, replay the graphs in the order of "
    "their capture, or give them separate pools."
)


class RunCheck:
    def __init__(self) -> None:
        self._ledger = PoolLedger()

    def see(self, event: Event) -> Iterator[tuple[Finding, GraphId]]:
        if isinstance(event, LostOutputRead):
            yield _of_compiled(event), event.graph
        for value, writer, overwriter, read, given_by in self._ledger.see(event)[:1]:
            assert isinstance(event, Launch)
            name = read.name() if read else None
            source = f"{describe_launch(given_by)} gave" if given_by else f"`{writer.name}` wrote"
            by = (
                f"its next replay at {overwriter.origin.place.short}"
                if given_by and overwriter.origin.place
                else describe_launch(overwriter)
            )
            if not given_by and writer.name == overwriter.graph.name:
                source = "another graph of that name wrote"
            message = (
                f"{f'`{name}`' if name else value.mention}, which {source}, was overwritten by {by}, "
                f"and is then read by {describe_launch(event)}."
            )
            graph = overwriter.graph if isinstance(event, OperatorRan) else event.graph
            at, made = event.origin.place, given_by.origin.place if given_by else None
            about = {"subject": name or value.name, "places": Places(made, overwriter.origin.place, read=at)}
            course = writer.number, overwriter.graph.number, None if isinstance(event, OperatorRan) else graph.number
            yield RULE.finding_at(at, message, _remedy(given_by, read), course=course, **about), graph


def _of_compiled(read: LostOutputRead) -> Finding:
    lost, at = read.output, read.origin.place
    reader = f" by `{read.operator}`" if read.operator else " by a compiled call" if read.operator is None else ""
    message = f"{lost.history}, and is then read{reader}{f' at {at.short}' if at else ''}."
    writer, overwriter = lost.given_by.graph, lost.overwritten_by.graph
    return RULE.finding_at(
        at,
        message + " torch refuses that read." * lost.torch_raises,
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
