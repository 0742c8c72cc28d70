"""The panel of a capture that broke, which offers to find the cell's other blockers."""

import dataclasses
from collections.abc import Callable

import ipywidgets as widgets

from ..model.snapshot import Snapshot
from .panel import Panel


class FailurePanel(Panel):
    """It shows the nodes that were recorded before the capture broke."""

    def __init__(self, snapshot: Snapshot, find_blockers: Callable[[], Snapshot]) -> None:
        self._find_blockers = find_blockers
        super().__init__(snapshot)

    def controls(self) -> list[widgets.Widget]:
        about = "Run the cell once eagerly, list all that a capture would refuse, and undo the run"
        self.blockers_button = self.button("List all blockers", self._list_blockers, about)
        return [self.blockers_button]

    def _list_blockers(self) -> None:
        self.say("Running the cell eagerly…", "busy")
        found = self._find_blockers()
        self.present(dataclasses.replace(self.snapshot, report=found.report))
        self.show_verdict(opens_findings=True)
        self.say(found.notes[0], "warning")
