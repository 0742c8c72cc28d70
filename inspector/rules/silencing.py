"""The `# cudagraph: ignore[RULE]` comment, which suppresses a finding on its line."""

import re

from ..model.findings import Finding
from ..model.snapshot import Snapshot
from ..model.source import IGNORE_COMMENT, line_of


def is_silenced(finding: Finding, snapshot: Snapshot | None = None) -> bool:
    text = snapshot.source.get(finding.line or 0) if snapshot and finding.file == snapshot.file else None
    found = IGNORE_COMMENT.search(text or line_of(finding.file, finding.line or 0))
    return bool(found and finding.rule in re.split(r"[\s,]+", found[1]))
