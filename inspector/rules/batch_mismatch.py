"""A graphed callable was given a smaller batch than it was captured with, and torch broadcast it.

`make_graphed_callables` copies each argument into a static input. A dimension of size 1 is repeated in silence, so the
last batch of an epoch, if it has one row, is counted many times over.

    layer = torch.cuda.make_graphed_callables(layer, (torch.zeros(64, 8, device="cuda"),))
    layer(last_batch)   # one row

Instead, drop or pad the short batch, or run it through the eager module:

    DataLoader(data, batch_size=64, drop_last=True)
"""

from ..model.findings import WARNING, Finding
from ..model.location import Location
from .rule import Rule, RuleKind

RULE = Rule("batch-mismatch", WARNING, kind=RuleKind.REPORTED)


def finding(graph: str, given: tuple[int, ...], static: tuple[int, ...], call: Location | None) -> Finding:
    message = (
        f"`{graph}` was captured for a batch of shape {list(static)}, and is given {list(given)}. "
        "torch repeats that to fill the graph's input, so the result has the captured size."
    )
    remedy = "Drop or pad the short batch, as with drop_last=True, or run it through a module that is not graphed."
    return RULE.finding_at(call, message, remedy, graph=graph, subject=graph)
