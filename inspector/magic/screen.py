"""Show a graph in the way that the front end can: a panel in a notebook, a listing in a terminal."""

from collections.abc import Callable
from typing import Any

from .. import frameworks
from ..api.graph import LiveGraph
from ..api.watch import Watch
from ..errors import ReplayError
from ..model.findings import Report
from ..model.snapshot import Snapshot
from ..model.trace import Trace
from ..render.text import finding_lines, listing


class Screen:
    """A shell's panels, one for each cell."""

    def __init__(self, shell: Any) -> None:
        self._is_terminal = any(kind.__name__ == "TerminalInteractiveShell" for kind in type(shell).__mro__)
        self._panels: dict[str, Any] = {}
        self._new: list[Any] = []

    def show(
        self, thing: Snapshot | LiveGraph | Watch | Trace, key: str, outcome: object = None, is_own_cell: bool = False
    ) -> None:
        """`key` names the cell, whose earlier panel this replaces. `outcome` is a replay's or an update's."""
        if isinstance(thing, Watch | Trace):
            return self._show_watch(thing, key)
        if self._is_terminal:
            print(listing(thing.snapshot, thing.status) if isinstance(thing, LiveGraph) else listing(thing))
            if outcome is not None and not isinstance(outcome, ReplayError):
                print("\n".join(finding_lines(outcome)) if isinstance(outcome, Report) else outcome)
            return None
        from ..widgets.live_panel import LivePanel
        from ..widgets.panel import Panel

        self.forget(key)
        return self._add(key, LivePanel(thing, outcome, is_own_cell) if isinstance(thing, LiveGraph) else Panel(thing))

    def show_failure(self, snapshot: Snapshot, key: str, find_blockers: Callable[[], Snapshot]) -> None:
        is_torch = any(library.capture_probe for library in frameworks.loaded())
        if self._is_terminal or not is_torch:
            return self.show(snapshot, key) if snapshot.nodes else None
        from ..widgets.failure_panel import FailurePanel

        self.forget(key)
        return self._add(key, FailurePanel(snapshot, find_blockers))

    def _show_watch(self, watch: Watch | Trace, key: str) -> None:
        if self._is_terminal:
            return print(watch.trace if isinstance(watch, Watch) else watch)
        from ..widgets.watch_panel import WatchPanel

        self.forget(key)
        return self._add(key, WatchPanel(watch))

    def _add(self, key: str, panel: Any) -> None:
        self._panels[key] = panel
        self._new.append(panel)
        panel.display()

    def forget(self, key: str) -> None:
        if panel := self._panels.pop(key, None):
            panel.dispose()

    def graphs(self) -> list[LiveGraph]:
        return [panel.graph for panel in self._panels.values() if hasattr(panel, "graph")]

    def before_cell(self, key: str | None) -> None:
        """Running a cell clears its output, so its panel goes, whatever the cell now says."""
        for each in (key, f"failure of {key}") if key else ():
            self.forget(each)
        for panel in self._panels.values():
            panel.before_cell()

    def after_cell(self) -> None:
        for panel in self._panels.values():
            if panel not in self._new or hasattr(panel, "overview"):
                panel.after_cell()
        self._new = []
