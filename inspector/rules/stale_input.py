"""The program refills some of a graph's inputs before each replay, but has stopped refilling another, or never began.

The graph reads that input's old contents at every replay. The usual cause is code that now writes its values to a new
tensor, which the graph knows nothing of.

An input has stopped if it was refilled before each of at least three replays, and then before none of the next three.
One that is not written after the first replay counts only if it looks like a placeholder: it has the batch's number of
rows, belongs to no module, and holds only zeros or only -1. Either kind is read before two replays, which waits for the
GPU, and must not change between them. Inputs of more than 1 MiB are not judged.

    static_ids.copy_(ids)
    slots = compute_slots(ids)   # the graph reads static_slots
    graph.replay()

Instead, write to the tensor that was captured:

    static_slots.copy_(compute_slots(ids))
"""

from collections.abc import Iterator

from ..model import wording
from ..model.findings import INFO, Places
from .advice import Review, Saving
from .rule import Rule, RuleKind

RULE = Rule("stale-input", INFO, kind=RuleKind.ADVICE)


def advise(review: Review) -> Iterator[Saving]:
    reported = set()
    sites = {graph.number: graph.site for graph in review.graphs}
    for graph in review.usage.graphs:
        refilled = wording.listed([f"`{use.name}`" for use in graph.inputs if use.when == "each"], 2)
        if not refilled:
            continue
        for use in graph.inputs:
            place = use.place or sites[graph.graph]
            if not use.is_stale or (use.name, place) in reported:
                continue
            reported.add((use.name, place))
            if use.last_refill > 1:
                fault = f"`{use.name}` was last refilled before replay {use.last_refill:,} of {graph.replays:,}"
            else:
                fault = f"`{use.name}` has not been written since the first replay, and is still blank"
            message = f"{fault}. `{graph.name}` reads it, and the program refills {refilled} before each replay."
            remedy = f"If `{use.name}` should follow the batch, write into it in place before each replay."
            finding = RULE.finding_at(
                place, message, remedy, subject=use.name, graph=graph.name, places=Places(changed=use.place)
            )
            # Wrong results matter more than any saving.
            yield Saving(finding, launches=float("inf"))
