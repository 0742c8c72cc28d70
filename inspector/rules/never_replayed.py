"""A compiled function is called many times, and never gets to replay.

torch replays only from the start of a step, and begins no new step while it expects a backward pass. With autograd on
and no `backward()`, each call is another warm-up. The same happens if `cudagraph_mark_step_begin()` is called only
once, or if no size ever comes twice. The rule needs five such calls in a row, with no backward pass after them.

    for batch in validation:
        logits = compiled(batch)

Instead, switch autograd off:

    with torch.no_grad():
        logits = compiled(batch)
"""

from collections.abc import Iterator

from ..model import wording
from ..model.compiled import RECORDED, REPLAYED, FunctionStats
from ..model.findings import WARNING, Finding
from .compiled import finding_about, wasted
from .rule import Rule, RuleKind

RULE = Rule("never-replayed", WARNING, kind=RuleKind.COMPILED)
_FEWEST_CALLS = 5


def judge(account: FunctionStats) -> Iterator[Finding]:
    never = f"was called {wording.count(account.calls, 'time')} and never replayed"
    if account.stuck and account.stuck.calls >= _FEWEST_CALLS:
        lately = f"was not replayed in its last {account.stuck.calls:,} calls"
        yield finding_about(RULE, account, account.stuck, lately if account.outcomes[REPLAYED] else never)
    if not account.outcomes[RECORDED]:
        for cause in wasted(account):
            yield finding_about(RULE, account, cause, never)
