"""Helpers for the rules about torch.compile's functions."""

from ..model.compiled import FunctionStats, ReasonKind, ReasonTally
from ..model.findings import Finding, Places
from .rule import Rule

# torch itself warns at the ninth size.
_FEWEST_REPEATS, _FEWEST_SIZES, _SMALLEST_SHARE = 3, 8, 0.1


def finding_about(rule: Rule, account: FunctionStats, tallied: ReasonTally, what_happened: str) -> Finding:
    """Return a finding at the line that caused the problem if that is known, and otherwise at the call."""
    function, reason = account.function, tallied.reason
    message = f"{function.mention} {what_happened}, because {reason.clause}."
    places = Places(made=function.place)
    subject = reason.subject.strip("`") or str(reason.kind)
    place = reason.place or tallied.called_at or function.place
    return rule.finding_at(place, message, reason.remedy, subject=subject, graph=function.label, places=places)


def wasted(account: FunctionStats) -> list[ReasonTally]:
    """Return the causes of repeated warm-ups and recordings whose graphs were then hardly replayed."""
    return [
        repeat
        for repeat in account.repeats
        if not repeat.reason.is_harmless and repeat.calls >= _SMALLEST_SHARE * account.calls
        if repeat.calls >= (_FEWEST_SIZES if repeat.reason.kind is ReasonKind.NEW_SIZE else _FEWEST_REPEATS)
    ]
