"""A step replays many tiny graphs in a row, or a graph needs as many launches as it saves.

A graph's launch costs the host about half as much as an eager operator, and each input that is copied in costs a whole
one. The advice names four or more graphs in a row that have at most eight launches each and no eager kernel between
them, and each graph that has no more launches than copies before it. It needs ten steps.

    for graph in layer_graphs:
        graph.replay()

Instead, capture them as one:

    with torch.cuda.graph(graph):
        for layer in layers:
            x = layer(x)
"""

from collections.abc import Iterator

from ..model import wording
from ..model.findings import INFO
from ..model.usage import StepPart
from .advice import Review, Saving
from .rule import Rule, RuleKind

RULE = Rule("small-graphs", INFO, kind=RuleKind.ADVICE)
_FEWEST_IN_A_ROW, _TINY = 4, 8


def advise(review: Review) -> Iterator[Saving]:
    if not review.settled:
        return
    parts = review.settled.step.parts
    names = {used.graph: f"`{used.name}`" for used in review.usage.graphs}
    merged = [row for row in _rows(parts) if len(row) >= _FEWEST_IN_A_ROW]
    for row in merged:
        message = (
            f"Each step replays {len(row):,} graphs in a row, with only {sum(part.launches for part in row):,} "
            f"launches in all: {wording.listed([names[part.graph] for part in row if part.graph is not None])}."
        )
        remedy = f"Capture or compile them as one, which saves {len(row) - 1:,} graph launches a step."
        yield Saving(RULE.finding_at(row[0].place, message, remedy, subject="row"), (len(row) - 1) / 2)
    for part, stretch in zip(parts, review.settled.stretches, strict=True):
        if part.graph is not None and 0 < part.launches <= stretch.copies and not any(part in row for row in merged):
            message = (
                f"{names[part.graph]} has {wording.count(part.launches, 'launch')}, and each replay first needs "
                f"{wording.count(stretch.copies, 'copy')} ({wording.size(stretch.copied_bytes)}), so it saves nothing."
            )
            remedy = "Drop the graph and run its code eagerly, or put more of the step into it."
            finding = RULE.finding_at(part.place, message, remedy, subject=names[part.graph].strip("`"))
            yield Saving(finding, stretch.copies - part.launches + 0.5)


def _rows(parts: list[StepPart]) -> list[list[StepPart]]:
    """Split a step into runs of consecutive tiny graphs. Steps repeat, so a run may wrap around the step's end."""

    def is_tiny(part: StepPart) -> bool:
        return part.graph is not None and part.launches <= _TINY

    def ends_a_row(part: StepPart) -> bool:
        return not is_tiny(part) or any(work.kernels or work.waits for work in part.then)

    start = next((at + 1 for at, part in enumerate(parts) if ends_a_row(part)), 0)
    rows: list[list[StepPart]] = [[]]
    for part in parts[start:] + parts[:start]:
        if is_tiny(part):
            rows[-1].append(part)
        if ends_a_row(part):
            rows.append([])
    return rows
