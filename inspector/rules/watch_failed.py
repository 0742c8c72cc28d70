"""The watch itself broke, so it may have missed faults.

The program goes on unharmed. The usual cause is a release of torch, CuPy or Triton that lacks a private name which the
inspector relies on.

    cudagraph-inspector doctor   # says which names are missing

Instead, use a release that `doctor` accepts, or upgrade the inspector.
"""

from ..model.findings import ERROR, Finding
from .rule import Rule

RULE = Rule("watch-failed", ERROR)


def finding(cause: str) -> Finding:
    remedy = "Run `cudagraph-inspector doctor`. If that finds nothing wrong, report this as a bug of the inspector's."
    return RULE.finding_at(None, f"The watch failed, and may have missed faults: {cause}", remedy)
