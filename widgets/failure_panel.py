"""The panel of a capture that broke, which offers to find the cell's other blockers."""

from collections.abc import Callable

from ..model.snapshot import Snapshot
from .own_code import CellAbove
from .panel import Panel


class FailurePanel(Panel):
    """A panel that shows the nodes recorded before a capture broke."""

    has_bar = True

    def __init__(self, snapshot: Snapshot, cell: CellAbove | None, find_blockers: Callable[[], Snapshot]) -> None:
        self.find_blockers = find_blockers
        super().__init__(snapshot, cell)

    def abilities(self) -> set[str]:
        return {"export", "blockers"}
