"""The rules behind Validity and the watch's findings. Start with `rule.py`, then read `pageable_copy.py`.

Every module that has a `RULE` is one rule, and its docstring is that rule's section of the manual. `RULE.kind` says
which functions the module defines: see `rule.RuleKind`. A graph read from a dump has no facts, so only its structure is
checked.
"""

import functools
import importlib
import itertools
import pkgutil
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from ..model.compiled import FunctionStats
from ..model.events import Event, GraphId
from ..model.facts import Facts
from ..model.findings import ERROR, Finding, Gap, Report
from ..model.shadow import Shadow
from ..model.snapshot import Snapshot
from . import capture_invalidated, diverges_from_cell, escaped_work, touches, unjoined_stream
from .advice import Review
from .rule import Blocks, RuleKind
from .silencing import is_silenced

__all__ = [
    "Blocks",
    "all_rules",
    "explain_divergence",
    "explain_failure",
    "judge_compiled",
    "obstacles",
    "ordered_advice",
    "check_event",
    "validate",
    "with_structural_findings",
]

MOST_PER_RULE = 100
_ONLY_STRUCTURE = Gap("Only the structure was checked: the other rules need the live graph and its variables.", "limit")
_INCOMPLETE = Gap("The dump lacks parts of its graph, so those could not be checked.", "skipped-check")
_UNREAD_ARGUMENTS = Gap(
    "The arguments of some kernels could not be read, so their buffers are unknown.", "skipped-check"
)


@functools.cache
def all_rules() -> list[ModuleType]:
    modules = (importlib.import_module(f".{info.name}", __name__) for info in pkgutil.iter_modules(__path__))
    return [module for module in modules if hasattr(module, "RULE")]


@functools.cache
def _of_kind(kind: RuleKind, event: Any = None) -> list[ModuleType]:
    return [module for module in all_rules() if kind in module.RULE.kind and event in (None, *module.RULE.events)]


def check_event(event: Event, shadow: Shadow) -> list[tuple[Finding, GraphId]]:
    """Return the findings that an event of a run causes, each with the graph that it belongs to."""
    kind: Any = type(event)
    return [found for module in _of_kind(RuleKind.RUN, kind) for found in module.check_event(event, shadow)]


def judge_compiled(accounts: Iterable[FunctionStats]) -> list[Finding]:
    """Return the findings about compiled functions.

    A backward pass that repeats its forward pass's fault is left out.
    """
    found: dict[object, Finding] = {}
    for account in sorted(accounts, key=lambda account: account.function.is_backward):
        findings = [finding for rule in _of_kind(RuleKind.COMPILED) for finding in rule.judge(account)]
        for finding in findings:
            key = account.function[:2], finding.rule, finding.help
            if not account.function.is_backward or key not in found:
                found[key if key not in found else finding.identity] = finding
    return [finding for finding in found.values() if not is_silenced(finding)]


def ordered_advice(review: Review) -> list[Finding]:
    """Return the advice, largest saving first. Saved launches and copies rank above saved memory."""
    savings = (saving for rule in _of_kind(RuleKind.ADVICE) for saving in rule.advise(review))
    ordered = sorted(savings, key=lambda saving: (-saving.launches, -saving.nbytes))
    return [saving.finding for saving in ordered if not is_silenced(saving.finding)]


def validate(snapshot: Snapshot, facts: Facts | None = None) -> Report:
    """Run every graph rule, and report the findings together with what could not be checked."""
    known = facts or Facts()
    if dead := obstacles(snapshot, known, Blocks.EVERYTHING):
        return Report(dead, [Gap("No other check ran, since the graph can no longer be launched.", "skipped-check")])
    report = _run(all_rules(), snapshot, known)
    report[:] = [finding for finding in report if not is_silenced(finding, snapshot)]
    if any("missing" in node for node in snapshot.nodes):
        report.gaps.append(_INCOMPLETE)
    report.gaps += [*known.gaps, *touches.unchecked(snapshot)]
    if facts is None:
        report.gaps.append(_ONLY_STRUCTURE)
    elif any(node["kind"] == "kernel" and node.get("args") is None for node in snapshot.nodes):
        report.gaps.append(_UNREAD_ARGUMENTS)
    return report


def with_structural_findings(snapshot: Snapshot, saved: Report) -> Report:
    """Add the findings of the structural rules to a saved report.

    A diff, a broken capture and an eager run have no whole graph, so their reports stay as they are.
    """
    is_broken = snapshot.broken_at is not None or any(finding.rule == unjoined_stream.RULE.name for finding in saved)
    if snapshot.is_diff or not snapshot.nodes or is_broken:
        return saved
    known = {(finding.rule, finding.nodes) for finding in saved}
    new = [finding for finding in _run(all_rules(), snapshot, Facts()) if (finding.rule, finding.nodes) not in known]
    return Report([*saved, *(finding for finding in new if not is_silenced(finding, snapshot))], saved.gaps)


def obstacles(snapshot: Snapshot, facts: Facts, level: Blocks) -> list[Finding]:
    """Return the errors of the rules whose `blocks` is at least `level`."""
    rules = (module for module in all_rules() if module.RULE.blocks >= level)
    return [finding for finding in _run(rules, snapshot, facts) if finding.severity == ERROR]


def explain_failure(snapshot: Snapshot, facts: Facts) -> Report:
    """Return the findings that say why a capture failed."""
    return _run((escaped_work, unjoined_stream, capture_invalidated), snapshot, facts)


def explain_divergence(snapshot: Snapshot, facts: Facts) -> list[Finding]:
    return [finding for finding in diverges_from_cell.check(snapshot, facts) if not is_silenced(finding, snapshot)]


def _run(rules: Iterable[ModuleType], snapshot: Snapshot, facts: Facts) -> Report:
    findings, gaps = [], []
    for module in (rule for rule in rules if RuleKind.GRAPH in rule.RULE.kind):
        found = list(itertools.islice(module.check(snapshot, facts), MOST_PER_RULE + 1))
        findings += found[:MOST_PER_RULE]
        if found[MOST_PER_RULE:]:
            gaps.append(Gap(f"{module.RULE.name} stopped after {MOST_PER_RULE} findings.", "limit"))
    return Report(findings, gaps)
