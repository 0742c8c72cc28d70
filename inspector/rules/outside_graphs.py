"""Most of a step's kernels and copies are launched eagerly, or the host waits for the GPU more than once a step.

A graph saves only the launches that are in it. If a sampler or an optimiser outside it launches more, the step is
hardly faster. Each wait empties the GPU's queue, so that the launches after it cannot run ahead. The advice gives the
lines, with their kernels, copies and waits in one step. It needs ten steps, and at least five eager launches.

    graph.replay()
    token = sample(logits).item()

Instead, capture that work too, and read its result once:

    with torch.cuda.graph(graph):
        token = sample(model(x))
"""

from collections.abc import Iterator

from ..model import wording
from ..model.findings import INFO
from .advice import Review, Saving
from .rule import Rule, RuleKind

RULE = Rule("outside-graphs", INFO, kind=RuleKind.ADVICE)
_FEWEST_LAUNCHES = 5


def advise(review: Review) -> Iterator[Saving]:
    if not review.settled:
        return
    step = review.settled.step
    eager = step.eager
    if step.outside_graphs > step.in_graphs and step.outside_graphs >= _FEWEST_LAUNCHES:
        lines = sorted((line for line in step.lines if line.launches), key=lambda line: -line.launches)
        message = (
            f"Each step has {wording.count(step.outside_graphs, 'launch')} outside graphs and {step.in_graphs:,} in "
            f"them. Those outside come from {wording.listed(list(map(str, lines)))}."
        )
        remedy = "Move that work into the capture, or into the compiled function."
        yield Saving(RULE.finding_at(lines[0].place, message, remedy, subject="kernels"), step.outside_graphs)
    if eager.waits > 1:
        lines = sorted((line for line in step.lines if line.waits), key=lambda line: -line.waits)
        where = wording.listed(list(map(str, lines)))
        message = f"Each step waits for the GPU {eager.waits:,} times outside its graphs, at {where}."
        remedy = (
            "Keep weights and values on the GPU, and read results together, once a step. "
            "Upload inputs from pinned memory, with non_blocking=True."
        )
        yield Saving(RULE.finding_at(lines[0].place, message, remedy, subject="waits"), eager.waits - 1)
