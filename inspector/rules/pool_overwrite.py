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

from ..model.facts import Facts
from ..model.findings import ERROR, Finding
from ..model.snapshot import Snapshot
from .rule import Rule, describe_work

RULE = Rule("pool-overwrite", ERROR)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    for value, writer, overwriter, reader in facts.overwrites:
        yield RULE.finding_at(
            reader.place,
            f"{value}, which `{writer}` wrote, was overwritten by {describe_work(overwriter)}, and is then read by "
            f"{describe_work(reader)}.",
            "The graphs share a pool. Use or clone the value before that replay, replay the graphs in the order of "
            "their capture, or give them separate pools.",
        )
