"""A panel as a cell's output: its widget, and a second output that stands in where the widget does not appear."""

import abc
from typing import ClassVar

from IPython.display import DisplayHandle, display

from ..render.html import framed
from .home import Home
from .widget import Content, Widget, own_file

_SAVED = "This is a saved copy. Run the cell again for the live panel."
_NO_WIDGET = "The live panel is not loaded. If it stays so, check that this notebook can load anywidget."


class Output(Content):
    """`follows_cells` is false in a notebook that tells nobody when its cells run."""

    # Once a widget has answered, this notebook is known to load them, and needs no offline pages.
    widgets_load: ClassVar[bool] = False

    def __init__(self, follows_cells: bool = True) -> None:
        self.home, self.follows_cells = Home(), follows_cells
        self.widget: Widget | None = None
        self._stand_in: DisplayHandle | None = None
        self._shown_in_stand_in = ""

    @abc.abstractmethod
    def saved_copy(self) -> str:
        """HTML with no script, which a reopened notebook shows even if it is not trusted."""

    @abc.abstractmethod
    def offline_page(self) -> str:
        """Empty if it would take too long to draw."""

    def before_cell(self) -> None:  # noqa: B027
        """A cell is about to run."""

    def after_cell(self) -> None:  # noqa: B027
        """Another cell has run. Plain data never goes stale."""

    def after_own_cell(self, has_run_more: bool) -> None:  # noqa: B027
        """The cell that made it has ended, perhaps after more code."""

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
        frame = "" if Output.widgets_load or not self.home.has_loop else framed(self.offline_page())
        return (
            f'<div class="cgi-still cgi-still-{self.widget.token}"><style>{own_file("stand_in.css")}</style>'
            f"<p>{_SAVED if Output.widgets_load else _NO_WIDGET}</p>"
            f"{frame}<div>{self.saved_copy()}</div></div>"
        )

    @property
    def is_abandoned(self) -> bool:
        """marimo closes the connection when the cell runs again, and tells nobody."""
        return bool(self.widget and not self.follows_cells and getattr(self.widget.comm, "_closed", False))

    def wake_browser(self) -> None:
        """For a change that no cell's end will publish."""
        if self.widget and not (self.follows_cells and self.home.is_here):
            self.widget.wake()

    def dispose(self) -> None:
        """Widgets live until they are closed, and would keep the graph with them."""
        if self.widget:
            self.widget.close()
        self.widget = self._stand_in = None


def _bundle(markup: str) -> dict[str, str]:
    return {"text/html": markup, "text/plain": ""}
