"""A tensor that has not changed is copied into a graph's input before each replay.

A wrapper that refills all its static inputs copies a large cache or mask as readily as a token, and so does
torch.compile. The advice needs ten steps, and a tensor of at least 64 KiB on the GPU. It sees the writes of
torch, Triton and compiled functions, but not those of a kernel that you launch in another way.

    static_cache.copy_(encoder_cache)
    graph.replay()

Instead, copy it only when it changes, or capture the tensor itself. For torch.compile:

    torch._dynamo.mark_static_address(encoder_cache)
"""

from collections.abc import Iterator

from ..model import wording
from ..model.findings import INFO
from .advice import BYTES_PER_LAUNCH, Review, Saving
from .rule import Rule, RuleKind

RULE = Rule("needless-copy", INFO, kind=RuleKind.ADVICE)


def advise(review: Review) -> Iterator[Saving]:
    if not review.settled:
        return
    for name, place, nbytes, is_managed in review.settled.unchanged:
        message = (
            f"{name} is copied into a graph's input before each replay, though no operator has changed it. "
            f"That is {wording.size(nbytes)} a step."
        )
        remedy = (
            "Call torch._dynamo.mark_static_address on it before the first call, or make it a buffer of the module."
            if is_managed
            else "Copy it only when it changes, or let the graph read the tensor itself."
        )
        finding = RULE.finding_at(place, message, remedy, subject=name.strip("`"))
        yield Saving(finding, 1 + nbytes / BYTES_PER_LAUNCH)
