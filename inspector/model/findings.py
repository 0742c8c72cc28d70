"""What Validity reports."""

from collections.abc import Iterable
from dataclasses import dataclass

from .location import Stack

ERROR, WARNING, INFO = "error", "warning", "info"
SEVERITIES = (ERROR, WARNING, INFO)


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, or worth knowing. `file` and `line` are the user's statement; `stack` runs inward."""

    rule: str
    severity: str
    message: str
    help: str
    nodes: tuple[int, ...] = ()
    line: int | None = None
    file: str | None = None
    stack: Stack = ()

    def __str__(self) -> str:
        return f"{self.severity} {self.rule}: {self.message} {self.help}"

    @property
    def quoted(self) -> str:
        """As an exception's message gives it."""
        return f"{self.message} {self.help} [{self.rule}]"


class Report(list[Finding]):
    """Findings, worst first. `skipped` has a sentence for each check that could not run."""

    def __init__(self, findings: Iterable[Finding] = (), skipped: Iterable[str] = ()) -> None:
        super().__init__(sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)))
        self.skipped = list(skipped)
        # Read from a file, and so perhaps older than some of today's rules.
        self.is_saved = False

    def worst_by_node(self) -> dict[int, str]:
        return {node: finding.severity for finding in reversed(self) for node in finding.nodes}
