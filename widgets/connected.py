"""A widget that tells its reader when the kernel is busy or gone, with static/connection.js."""

import secrets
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
        # Whether the front end said, at the last click, that the cell's text has changed since it ran.
        self.is_cell_edited = False
        self.on_msg(lambda widget, request, buffers: self._receive(request))

    def _receive(self, request: dict[str, Any]) -> None:
        if request.get("do") == "ping":
            self.is_cell_edited = bool(request.get("edited"))
            self._home.call(lambda: self.send({"pong": True}))
        else:
            self.request(request)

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
