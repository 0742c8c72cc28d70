"""A probed value got a NaN or an Inf inside a replay.

This needs `--probe`. The finding names the first replay that had one, and the first probed place in that replay. The
GPU is not waited for, so it is made a few replays later, or when the program ends.

-Inf alone is not reported, since masks and log-probabilities hold it on purpose. Nor is +Inf, in a graph where an
operator is given that as a number. A compiled graph has no modules, so each kernel's output is probed there, and a
value counts only if one of the graph's results is not finite either.

    cudagraph-inspector run --probe '*' -o run.html train.py

Instead, mend that place or its inputs. The page's Probes tab shows how its range grew.
"""

from ..model.findings import ERROR, Finding
from ..model.mentions import describe_nodes
from ..model.snapshot import Snapshot
from .rule import Rule, RuleKind

RULE = Rule("not-finite", ERROR, kind=RuleKind.REPORTED)
_REMEDY = (
    "Look at that place and at its inputs. On the page that `run -o` saves, open the graph and its Probes tab for the "
    "plots. In a notebook, First NaN finds the very node."
)


def finding(snapshot: Snapshot, place: str, node: int | None, replay: int, what: str) -> Finding:
    """Return the finding for a probe. `place` is worded for a sentence, and `what` is "a NaN" or "an Inf"."""
    made = "" if node is None else f" Its value is from {describe_nodes(snapshot, [node])}."
    message = f"{place} is the first probed place with {what}, in replay {replay:,} of `{snapshot.name}`.{made}"
    return RULE.finding(snapshot, message, _REMEDY, () if node is None else [node], subject=place.strip("`"))
