"""The watch itself broke, or the observing of a capture did, so it may have missed faults.

The program goes on unharmed. The usual cause is a release of torch or CuPy that lacks a private name which the
inspector relies on.

    cudagraph-inspector doctor   # says which names are missing

Instead, use a release that `doctor` accepts, or upgrade the inspector.
"""

from collections.abc import Iterator

from ..model.facts import Facts
from ..model.findings import ERROR, Finding
from ..model.snapshot import Snapshot
from .rule import Rule

RULE = Rule("watch-failed", ERROR)


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    return map(finding, facts.inspectors_failures)


def finding(cause: str) -> Finding:
    remedy = "Run `cudagraph-inspector doctor`. If that finds nothing wrong, report this as a bug of the inspector's."
    return RULE.finding_at(None, f"The watch failed, and may have missed faults: {cause}", remedy)
