"""What the rules about compiled functions share."""

from ..model.compiled import FunctionStats, ReasonKind, ReasonTally
from ..model.findings import Finding, Places
from .rule import Rule

# torch itself warns at the ninth size.
_FEWEST_REPEATS, _FEWEST_SIZES, _SMALLEST_SHARE = 3, 8, 0.1


def finding_about(rule: Rule, account: FunctionStats, tallied: ReasonTally, what_happened: str) -> Finding:
    """At the line that is the cause, where there is one, and else at the call."""
    function, reason = account.function, tallied.reason
    message = f"{function.mention} {what_happened}, because {reason.clause}."
    places = Places(made=function.place)
    subject = reason.subject.strip("`") or str(reason.kind)
    place = reason.place or tallied.called_at or function.place
    return rule.finding_at(place, message, reason.remedy, subject=subject, graph=function.label, places=places)


def wasted(account: FunctionStats) -> list[ReasonTally]:
    """The reasons for many warm-ups and recordings that were then hardly replayed."""
    return [
        each
        for each in account.repeats
        if not each.reason.is_harmless and each.calls >= _SMALLEST_SHARE * account.calls
        if each.calls >= (_FEWEST_SIZES if each.reason.kind is ReasonKind.NEW_SIZE else _FEWEST_REPEATS)
    ]
