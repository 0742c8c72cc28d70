"""A compiled function is recorded again and again.

A recording costs far more than an eager call, and its graph stays in memory. torch makes another when a parameter or a
buffer has moved, when an input has a new size, or when other outputs are alive than last time. For a moved buffer it
has no limit and no warning.

Only recordings that were then replayed less than twice count. The rule needs three with one cause, or eight calls with
new sizes, and they must be a tenth of the calls. A last, shorter batch is therefore no fault, and neither are a few
sizes that are each used often. It is judged when the findings are read, since a recording may yet prove its worth.

    model.centre = model.centre + shift
    compiled(x)

Instead, change the tensor in place:

    model.centre.copy_(model.centre + shift)
"""

from collections.abc import Iterator

from ..model import wording
from ..model.compiled import RECORDED, WARMED_UP, FunctionStats, ReasonKind
from ..model.findings import WARNING, Finding
from .compiled import finding_about, wasted
from .rule import Rule, RuleKind

RULE = Rule("re-recorded", WARNING, kind=RuleKind.COMPILED)


def judge(account: FunctionStats) -> Iterator[Finding]:
    if not account.outcomes[RECORDED]:
        return
    for cause in wasted(account):
        times = f"was recorded {wording.count(account.outcomes[RECORDED], 'time')}"
        if cause.reason.kind is ReasonKind.NEW_SIZE:
            times += f" and warmed up {wording.count(account.outcomes[WARMED_UP], 'time')}"
        yield finding_about(RULE, account, cause, f"{times} in {wording.count(account.calls, 'call')}")
