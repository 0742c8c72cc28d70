"""Validity. Each module with a `RULE` is one rule, and its docstring is that rule's page in the manual.

Its `RULE.kind` says which functions the module has: see `rule.Kind`. For a dump a graph's facts are empty, so only the
structure speaks.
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
from .rule import Blocks, Kind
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
    modules = (importlib.import_module(f".{each.name}", __name__) for each in pkgutil.iter_modules(__path__))
    return [module for module in modules if hasattr(module, "RULE")]


@functools.cache
def _of_kind(kind: Kind, event: Any = None) -> list[ModuleType]:
    return [module for module in all_rules() if kind in module.RULE.kind and event in (None, *module.RULE.events)]


def check_event(event: Event, shadow: Shadow) -> list[tuple[Finding, GraphId]]:
    """The faults that an event of a run completes, each with the graph that it belongs to."""
    kind: Any = type(event)
    return [found for module in _of_kind(Kind.RUN, kind) for found in module.check_event(event, shadow)]


def judge_compiled(accounts: Iterable[FunctionStats]) -> list[Finding]:
    """A backward pass mostly has its forward pass's fault, which is then given once."""
    found: dict[object, Finding] = {}
    for account in sorted(accounts, key=lambda each: each.function.is_backward):
        findings = [each for rule in _of_kind(Kind.COMPILED) for each in rule.judge(account)]
        for each in findings:
            key = account.function[:2], each.rule, each.help
            if not account.function.is_backward or key not in found:
                found[key if key not in found else each.identity] = each
    return [each for each in found.values() if not is_silenced(each)]


def ordered_advice(review: Review) -> list[Finding]:
    """What would save most comes first, and launches and copies come before memory."""
    savings = (each for rule in _of_kind(Kind.ADVICE) for each in rule.advise(review))
    ordered = sorted(savings, key=lambda each: (-each.launches, -each.nbytes))
    return [each.finding for each in ordered if not is_silenced(each.finding)]


def validate(snapshot: Snapshot, facts: Facts | None = None) -> Report:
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
    """A diff and a broken capture are not whole graphs, and an eager run has none."""
    is_broken = snapshot.broken_at is not None or any(each.rule == unjoined_stream.RULE.name for each in saved)
    if snapshot.is_diff or not snapshot.nodes or is_broken:
        return saved
    known = {(each.rule, each.nodes) for each in saved}
    new = [each for each in _run(all_rules(), snapshot, Facts()) if (each.rule, each.nodes) not in known]
    return Report([*saved, *(each for each in new if not is_silenced(each, snapshot))], saved.gaps)


def obstacles(snapshot: Snapshot, facts: Facts, level: Blocks) -> list[Finding]:
    """The errors of the rules that block at least this much."""
    rules = (module for module in all_rules() if module.RULE.blocks >= level)
    return [finding for finding in _run(rules, snapshot, facts) if finding.severity == ERROR]


def explain_failure(snapshot: Snapshot, facts: Facts) -> Report:
    return _run((escaped_work, unjoined_stream, capture_invalidated), snapshot, facts)


def explain_divergence(snapshot: Snapshot, facts: Facts) -> list[Finding]:
    return [each for each in diverges_from_cell.check(snapshot, facts) if not is_silenced(each, snapshot)]


def _run(rules: Iterable[ModuleType], snapshot: Snapshot, facts: Facts) -> Report:
    findings, gaps = [], []
    for module in (each for each in rules if Kind.GRAPH in each.RULE.kind):
        found = list(itertools.islice(module.check(snapshot, facts), MOST_PER_RULE + 1))
        findings += found[:MOST_PER_RULE]
        if found[MOST_PER_RULE:]:
            gaps.append(Gap(f"{module.RULE.name} stopped after {MOST_PER_RULE} findings.", "limit"))
    return Report(findings, gaps)
