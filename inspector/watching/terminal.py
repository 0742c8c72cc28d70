"""Print a finding to standard error."""

import os
import sys

from ..model import wording
from ..model.findings import Finding
from ..model.quotes import code_as_text
from ..model.snapshot import Snapshot


def print_finding(finding: Finding, snapshot: Snapshot | None = None, is_reminder: bool = False) -> None:
    """Print a finding with its remedy and its code. A reminder of one that was printed earlier has only the message."""
    place = f"{finding.file}:{finding.line}: " if finding.file and os.path.exists(finding.file) else ""
    lines = [f"{place}{finding.severity} {finding.rule}: {finding.message_with_ranks}"]
    if not is_reminder:
        lines += [f"    {finding.help}", *code_as_text(finding, snapshot)]
    print(*map(wording.printable, lines), sep="\n", file=sys.stderr, flush=True)
