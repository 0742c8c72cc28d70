"""A panel as a cell's output: its widget, and a second output that stands in where the widget does not appear."""

import abc
from typing import ClassVar

from IPython.display import DisplayHandle, display

from ..render.html import framed
from .event_loop import LoopDispatcher
from .widget import Content, Widget, own_file

_SAVED = "This is a saved copy. Run the cell again for the live panel."
_NO_WIDGET = "The live panel is not loaded. If it stays so, check that this notebook can load anywidget."


class Output(Content):
    """A widget with its stand-in. `follows_cells` is false in a notebook that does not report cell runs."""

    # VS Code and Colab fetch anywidget's script from a CDN, which can fail, so the stand-in has the offline page.
    # Once any widget has answered, this notebook is known to load them, and needs no more of those pages.
    widgets_load: ClassVar[bool] = False

    def __init__(self, follows_cells: bool = True) -> None:
        self.dispatcher, self.follows_cells = LoopDispatcher(), follows_cells
        self.widget: Widget | None = None
        self._stand_in: DisplayHandle | None = None
        self._shown_in_stand_in = ""

    @abc.abstractmethod
    def saved_copy(self) -> str:
        """Return HTML with no script, which a reopened notebook shows even if it is not trusted."""

    @abc.abstractmethod
    def offline_page(self) -> str:
        """Return the offline page, or an empty string if drawing it would take too long."""

    def before_cell(self) -> None:  # noqa: B027
        """React to a cell that is about to run."""

    def after_cell(self) -> None:  # noqa: B027
        """React to the end of another cell. A panel of plain data never goes stale, so it does nothing."""

    def after_own_cell(self, has_run_more: bool) -> None:  # noqa: B027
        """React to the end of the cell that made this output, which may have run more code since."""

    def as_widget(self) -> Widget:
        self.widget = Widget(self)
        self.widget.on_first_request = self._widget_has_loaded
        return self.widget

    def display(self) -> None:
        display(self.as_widget())
        self._shown_in_stand_in = self._stand_in_html()
        self._stand_in = display(_bundle(self._shown_in_stand_in), raw=True, display_id=True)

    def _widget_has_loaded(self) -> None:
        Output.widgets_load = True
        self.update_stand_in()

    def update_stand_in(self) -> None:
        if self._stand_in and (now := self._stand_in_html()) != self._shown_in_stand_in:
            self._shown_in_stand_in = now
            self._stand_in.update(_bundle(now), raw=True)

    def _stand_in_html(self) -> str:
        assert self.widget
        frame = "" if Output.widgets_load or not self.dispatcher.has_loop else framed(self.offline_page())
        return (
            f'<div class="cgi-still cgi-still-{self.widget.token}"><style>{own_file("stand_in.css")}</style>'
            f"<p>{_SAVED if Output.widgets_load else _NO_WIDGET}</p>"
            f"{frame}<div>{self.saved_copy()}</div></div>"
        )

    @property
    def is_abandoned(self) -> bool:
        """Tell whether the frontend closed the comm, as marimo does silently when the cell runs again."""
        return bool(self.widget and not self.follows_cells and getattr(self.widget.comm, "_closed", False))

    def wake_browser(self) -> None:
        """Ask the browser to poll, if no end of a cell will publish the change."""
        if self.widget and not (self.follows_cells and self.dispatcher.is_here):
            self.widget.wake()

    def dispose(self) -> None:
        """Close the widget, which would otherwise live on and keep the graph alive."""
        if self.widget:
            self.widget.close()
        self.widget = self._stand_in = None


def _bundle(markup: str) -> dict[str, str]:
    return {"text/html": markup, "text/plain": ""}
