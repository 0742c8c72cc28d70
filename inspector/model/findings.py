"""What Validity reports."""

from collections.abc import Iterable
from dataclasses import dataclass

ERROR, WARNING, INFO = "error", "warning", "info"
SEVERITIES = (ERROR, WARNING, INFO)


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: str
    message: str
    help: str
    nodes: tuple[int, ...] = ()
    line: int | None = None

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

    def worst_by_node(self) -> dict[int, str]:
        return {node: finding.severity for finding in reversed(self) for node in finding.nodes}
