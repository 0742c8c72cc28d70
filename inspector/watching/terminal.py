"""Print a finding to standard error."""

import os
import sys

from ..model import wording
from ..model.findings import Finding
from ..model.quotes import code_as_text
from ..model.snapshot import Snapshot


def print_finding(finding: Finding, snapshot: Snapshot | None = None) -> None:
    place = f"{finding.file}:{finding.line}: " if finding.file and os.path.exists(finding.file) else ""
    lines = (f"{place}{finding.severity} {finding.rule}: {finding.message_with_ranks}", f"    {finding.help}")
    print(*map(wording.printable, (*lines, *code_as_text(finding, snapshot))), sep="\n", file=sys.stderr, flush=True)
