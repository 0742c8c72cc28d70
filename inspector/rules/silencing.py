"""`# cudagraph: ignore[RULE]` on a finding's line leaves that finding out."""

import linecache
import re

from ..model.findings import Finding
from ..model.snapshot import Snapshot

_COMMENT = re.compile(r"#\s*cudagraph:\s*ignore\[([^\]]*)\]")


def is_silenced(finding: Finding, snapshot: Snapshot | None = None) -> bool:
    text = snapshot.source.get(finding.line or 0) if snapshot and finding.file == snapshot.file else None
    found = _COMMENT.search(text or linecache.getline(finding.file or "", finding.line or 0))
    return bool(found and finding.rule in re.split(r"[\s,]+", found[1]))
