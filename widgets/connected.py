"""A widget that tells its reader when the kernel is busy or gone, with static/connection.js."""

import secrets
import textwrap
from collections.abc import Callable
from importlib import resources
from typing import Any

import anywidget
import traitlets

from .home import Home


def own_file(name: str) -> str:
    return resources.files(__package__).joinpath("static", name).read_text(encoding="utf-8")


class Connected(anywidget.AnyWidget):
    """The one widget in a panel that has code of ours in the browser. It hears of each click before the button does."""

    token = traitlets.Unicode().tag(sync=True)

    def __init__(self, home: Home) -> None:
        super().__init__(token=secrets.token_hex(6))
        self._home = home
        # At the last click: the cell's text if the front end could read it, and whether that marked it as edited.
        self._cell_text: str | None = None
        self._is_marked_edited = False
        # Called when the last view has gone, as when the cell's output is cleared.
        self.on_hidden: Callable[[], None] = lambda: None
        self.on_msg(lambda widget, request, buffers: self._receive(request))

    def _receive(self, request: dict[str, Any]) -> None:
        if request.get("do") == "ping":
            self._cell_text, self._is_marked_edited = request.get("text"), bool(request.get("edited"))
            self._home.call(lambda: self.send({"pong": True}))
        elif request.get("do") == "hidden":
            self.on_hidden()
        else:
            self.request(request)

    def cell_differs_from(self, body: str) -> bool:
        """`body` is what stood under the magic's line. The front end's own mark does not outlast a reload."""
        if self._cell_text is None:
            return self._is_marked_edited
        return _statements(self._cell_text)[1:] != _statements(body)

    def request(self, request: dict[str, Any]) -> None:
        """A click or a key in the widget itself."""

    def stand_in(self, picture: str = "") -> dict[str, str]:
        """An output to follow the panel, which hides it. A reopened notebook has no widgets, and shows only this."""
        style = f"<style>{own_file('stand_in.css')}</style>"
        words = "This is a saved copy. Run the cell again for the live panel."
        return {
            "text/html": f'<div class="cgi-still cgi-still-{self.token}">{style}<p>{words}</p>{picture}</div>',
            "text/plain": "",
        }


def _statements(text: str) -> list[str]:
    """Its lines, without the empty ones and without the indentation that all of them have."""
    return [line.rstrip() for line in textwrap.dedent(text).splitlines() if line.strip()]
