"""The one widget, which carries a panel's parts to the browser and its requests back. static/connection.js is its peer.

Colab drops what a background thread sends, so a panel only changes its `parts`. They are sent when a cell ends, and in
answer to the browser, which polls for as long as any panel has work to do.
"""

import abc
import itertools
import json
import secrets
import threading
import weakref
from importlib import resources
from typing import Any

import anywidget
import traitlets

from ..render import svg
from ..render.html import OVERVIEW_SCRIPTS, OVERVIEW_STYLES, static_file, viewer_script
from . import event_loop

# Databricks refuses a message above 5 MB, and one message may hold every part. Larger parts go in pieces.
PIECE_BYTES = 400_000
_PARTS = (
    "overview",
    "heading",
    "controls",
    "result",
    "svg",
    "spotlight",
    "tables",
    "findings",
    "values",
    "probing",
    "notice",
)
_OPEN: "weakref.WeakSet[Widget]" = weakref.WeakSet()
_publishing = threading.Lock()


def own_file(name: str) -> str:
    return resources.files(__package__).joinpath("static", name).read_text(encoding="utf-8")


class Content(abc.ABC):
    """The content of a widget. Any thread may call `parts`, `handle`, `click` and `take_deliveries`."""

    @abc.abstractmethod
    def parts(self) -> dict[str, Any]:
        """Return the panel's plain data, keyed by the names in `_PARTS`."""

    @abc.abstractmethod
    def handle(self, request: dict[str, Any]) -> None:
        """Handle a click or a key press from the browser."""

    @abc.abstractmethod
    def click(self) -> str:
        """Return the last click's state: `waiting` for a cell to end, `running`, or empty when it is over."""

    @abc.abstractmethod
    def take_deliveries(self) -> list[dict[str, str]]:
        """Return and clear the pending deliveries: a `text` for the clipboard, or for a file with a `name`."""

    @abc.abstractmethod
    def listing(self) -> str:
        """Return the content as plain text."""


class Widget(anywidget.AnyWidget):
    """The anywidget that shows a `Content`. `token` tells the browser which output is its stand-in."""

    _esm = viewer_script(
        "\n".join(
            [
                *map(static_file, OVERVIEW_SCRIPTS),
                *map(own_file, ("jupyterlab.js", "connection.js", "controls.js", "panel.js", "widget.js")),
            ]
        )
    )
    _css = svg.style() + "".join(map(static_file, ("viewer.css", *OVERVIEW_STYLES))) + own_file("panel.css")

    token = traitlets.Unicode().tag(sync=True)
    locals().update({name: traitlets.Any().tag(sync=True) for name in _PARTS})

    def __init__(self, content: Content) -> None:
        self._content = content
        self._published: dict[str, object] = {}
        self._large: dict[str, bytes] = {}
        self._numbers = itertools.count()
        self._key_of_part: dict[str, str] = {}
        self.on_first_request = lambda: None
        super().__init__(token=secrets.token_hex(6), **self._changed_parts())
        self.on_msg(Widget._answer)
        _OPEN.add(self)

    def _changed_parts(self) -> dict[str, object]:
        parts, changed = self._content.parts(), {}
        for name in _PARTS:
            if (part := parts.get(name)) != self._published.get(name):
                self._published[name] = part
                self._large.pop(self._key_of_part.get(name, ""), None)
                is_large = len(encoded := json.dumps(part).encode()) > PIECE_BYTES
                changed[name] = self._store_in_pieces(encoded, name) if is_large else part
        return changed

    def _store_in_pieces(self, data: bytes, part: str = "") -> dict[str, object]:
        """Keep data that is too large for one message, and return the key by which the browser fetches it."""
        key = self._key_of_part[part] = f"{part}#{next(self._numbers)}"
        self._large[key] = data
        return {"large": key, "bytes": len(data)}

    def publish(self) -> None:
        with _publishing, self.hold_sync():
            for name, part in self._changed_parts().items():
                setattr(self, name, part)

    def wake(self) -> None:
        """Ask the browser to poll."""
        self.send({"wake": True})

    def _answer(self, request: dict[str, Any], buffers: object) -> None:
        first, self.on_first_request = self.on_first_request, lambda: None
        first()
        if request["do"] == "piece":
            key, start = request["large"], request["at"]
            piece = self._large.get(key, b"")[start : start + PIECE_BYTES]
            if key.startswith("#") and start + PIECE_BYTES >= len(self._large.get(key, b"")):
                self._large.pop(key, None)
            return self.send({"ticket": request["ticket"]}, [piece])
        if request["do"] != "poll":
            self._content.handle(request)
        # Read the status before publishing, so that work which ends meanwhile is published by the next poll.
        status = {"has_work": event_loop.has_work(), "click": self._content.click()}
        deliveries = [
            {"name": delivery.get("name"), **self._store_in_pieces(delivery["text"].encode(errors="backslashreplace"))}
            for delivery in self._content.take_deliveries()
        ]
        for widget in list(_OPEN):
            widget.publish()
        return self.send({"ticket": request["ticket"], "deliveries": deliveries, **status})

    def _repr_mimebundle_(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = super()._repr_mimebundle_(**kwargs)
        return {**data, "text/plain": self._content.listing()}, metadata

    def close(self) -> None:
        _OPEN.discard(self)
        if self.comm:
            self.layout.close()
        super().close()


def publish_all() -> None:
    """Send every open widget's changes to the browser, at the end of a cell."""
    for widget in list(_OPEN):
        widget.publish()
        if event_loop.has_work():
            widget.wake()
