"""Show a graph in the way that the front end can: a panel in a notebook, a listing in a terminal."""

from collections.abc import Callable
from typing import Any

from ... import integrations
from ...errors import ReplayError
from ...model.findings import Report
from ...model.snapshot import Snapshot
from ...model.trace import Trace
from ...render.text import finding_lines, listing
from ..api.graph import LiveGraph
from ..api.watch import Watch


class Screen:
    """The panels of one IPython shell. Each panel's key is made from the key of its cell."""

    def __init__(self, shell: Any) -> None:
        self._is_terminal = any(kind.__name__ == "TerminalInteractiveShell" for kind in type(shell).__mro__)
        self._panels: dict[str, Any] = {}
        self._new: list[Any] = []
        # `_cell` is the running cell's key, and `_text` its source.
        self._cell = self._text = ""

    def add(self, thing: Snapshot | LiveGraph | Watch | Trace) -> None:
        """Show a panel beside any others that the running cell has shown."""
        self.show(thing, f"{self._cell}\0{len(self._new)}")

    def show(
        self, thing: Snapshot | LiveGraph | Watch | Trace, key: str, outcome: object = None, body: str | None = None
    ) -> None:
        """Show a panel in place of the earlier one with that `key`.

        `outcome` is the result of a replay or an update, and `body` is the code that the magic was given.
        """
        if isinstance(thing, Watch | Trace):
            return self._show_watch(thing, key)
        if self._is_terminal:
            print(listing(thing.snapshot, thing.status) if isinstance(thing, LiveGraph) else listing(thing))
            if outcome is not None and not isinstance(outcome, ReplayError):
                source = thing.snapshot if isinstance(thing, LiveGraph) else thing
                print("\n".join(finding_lines(outcome, source)) if isinstance(outcome, Report) else outcome)
            return None
        from ...widgets.live_panel import LivePanel
        from ...widgets.panel import Panel

        self.forget(key)
        return self._add(
            key, LivePanel(thing, outcome, self._above(body)) if isinstance(thing, LiveGraph) else Panel(thing)
        )

    def show_failure(self, snapshot: Snapshot, key: str, body: str, find_blockers: Callable[[], Snapshot]) -> None:
        is_torch = any(library.capture_probe for library in integrations.loaded())
        if self._is_terminal or not is_torch:
            return self.show(snapshot, key) if snapshot.nodes else None
        from ...widgets.failure_panel import FailurePanel

        self.forget(key)
        return self._add(key, FailurePanel(snapshot, self._above(body), find_blockers))

    def _above(self, body: str | None) -> Any:
        """Return the cell above the panel, or None if the running cell only calls the magic from code."""
        from ...widgets.own_code import CellAbove

        return CellAbove(self._text, body) if body and self._text.lstrip().startswith("%%cudagraph") else None

    def _show_watch(self, watch: Watch | Trace, key: str) -> None:
        if self._is_terminal:
            return print(watch.trace if isinstance(watch, Watch) else watch)
        from ...widgets.watch_panel import WatchPanel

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

    def before_cell(self, key: str | None, text: str) -> None:
        """Dispose of the cell's panels, since running it clears its output. Without an id, its text is the key."""
        self._cell, self._text = key or text, text
        outdated = [panel_key for panel_key in self._panels if panel_key.startswith(f"{self._cell}\0")]
        if key:
            outdated += [key, f"failure of {key}"]
        for panel_key in outdated:
            self.forget(panel_key)
        for panel in self._panels.values():
            panel.before_cell()

    def after_cell(self) -> None:
        last_line = self._text.rstrip().rpartition("\n")[2]
        for key, panel in self._panels.items():
            if panel not in self._new:
                panel.after_cell()
            else:
                is_last = panel is self._new[-1] and last_line.startswith("%cudagraph ")
                panel.after_own_cell(has_run_more="\0" in key and not is_last)
        self._new = []
        if self._panels:
            from ...widgets.widget import publish_all

            publish_all()
