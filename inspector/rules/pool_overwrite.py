"""A value was read after another graph of its pool had overwritten it.

Graphs that share a pool use each other's memory for their temporaries. A graph's outputs and saved activations
therefore last only until another graph of the pool is replayed. The finding names the value, the replay that overwrote
it, and the read, which may be an operator or a third graph. It needs a watch that sees torch's operators.

    second.replay()
    first.replay()     # a temporary of `first` is where `out` is
    print(out)

Instead, copy the value before the next replay, or give the graphs separate pools:

    second.replay()
    kept = out.clone()
"""

from collections.abc import Iterator

from ..analysis.pool_ledger import PoolLedger
from ..model.events import Event, GraphId, Launch, OperatorRan
from ..model.findings import ERROR, Finding, Places
from .rule import Rule, describe_launch

RULE = Rule("pool-overwrite", ERROR)
_REMEDY = (
    "The graphs share a pool. Use or clone the value before that replay, replay the graphs in the order of "
    "their capture, or give them separate pools."
)


class RunCheck:
    def __init__(self) -> None:
        self._ledger = PoolLedger()

    def see(self, event: Event) -> Iterator[tuple[Finding, GraphId]]:
        for value, writer, overwriter in self._ledger.see(event)[:1]:
            assert isinstance(event, Launch)
            message = (
                f"{value.mention}, which `{writer.name}` wrote, was overwritten by {describe_launch(overwriter)}, "
                f"and is then read by {describe_launch(event)}."
            )
            graph = overwriter.graph if isinstance(event, OperatorRan) else event.graph
            at = event.origin.place
            about = {"subject": value.name, "places": Places(changed=overwriter.origin.place, read=at)}
            course = writer.number, overwriter.graph.number, None if isinstance(event, OperatorRan) else graph.number
            yield RULE.finding_at(at, message, _REMEDY, course=course, **about), graph
