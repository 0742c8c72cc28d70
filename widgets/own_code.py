"""Which code a button is about. A graph keeps the text that ran, and the cell above its panel may since say another."""

from ..frontends.api.graph import LiveGraph
from .panel import Panel


class OwnCode:
    """The guard of every button that runs a graph's code. `cell` is its text, for a panel that stands under it."""

    def __init__(self, panel: Panel, graph: LiveGraph, cell: str | None) -> None:
        self._panel, self._graph, self._cell = panel, graph, cell
        self._warned_of: str | None = None

    @property
    def is_edited(self) -> bool:
        return self._cell is not None and self._panel.canvas.cell_differs_from(self._cell)

    def is_current(self, button: str) -> bool:
        """If not, it says so."""
        if self.is_edited:
            refusal = f"Nothing ran: the cell has been edited, and {button} knows only the text that last ran."
            advice = "Run the cell, with `--update` to keep the executable."
            self._panel.message.say(f"{refusal} {advice}", "warning", self._panel.report)
        return not self.is_edited

    def may_run(self, button: str) -> bool:
        """What cannot be rewound is named first, and takes a second click."""
        if not self.is_current(button):
            return False
        warning = self._graph.debugger.warning_before(button)
        is_confirmed, self._warned_of = warning in (None, self._warned_of), warning
        if is_confirmed:
            self._warned_of = None
        else:
            self._panel.say(f"{warning} Nothing has run. Press {button} again to go on.", "warning")
        return is_confirmed

    def which(self, cell: str) -> str:
        """A sentence for the end of a result, since not every front end or panel can tell of an edit."""
        return (
            f" That was the code {f'of {cell} ' if cell else ''}as it last ran." if self._graph.abilities.rerun else ""
        )
