"""Small pieces that panels are made of."""

import html
import re
from typing import Any

import ipywidgets as widgets

from ..model import wording
from ..model.findings import Report


def markup(sentence: str) -> str:
    """Escaped, with `names` set as code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(wording.printable(sentence)))


def styled(widget: Any, *css_classes: str) -> Any:
    for each in css_classes:
        widget.add_class(each)
    return widget


def set_visible(widget: widgets.Widget, is_visible: object) -> None:
    widget.layout.display = None if is_visible else "none"


def menu(title: str, items: list[widgets.Widget]) -> list[widgets.Widget]:
    """Nothing if it has no items. static/menus.js opens it, also while the kernel is busy."""
    if not items:
        return []
    opener = widgets.HTML(f'<button type="button" class="cgi-opener" aria-expanded="false">{title}</button>')
    return [styled(widgets.Box([opener, styled(widgets.VBox(items), "cgi-items")]), "cgi-menu")]


class Message(widgets.HTML):
    """The result of the last click. It points to a finding that is listed, instead of saying it again."""

    def __init__(self) -> None:
        super().__init__()
        self.add_class("cgi-message")
        self._sentence, self._tone = "", "plain"

    def say(self, sentence: str, tone: str, listed: Report) -> None:
        self._sentence, self._tone = sentence, tone
        self.point_to(listed)

    def point_to(self, listed: Report) -> None:
        for finding in listed:
            pointer = f"See `{finding.rule}` under Findings."
            self._sentence = self._sentence.replace(finding.quoted, "" if pointer in self._sentence else pointer)
            self._sentence = self._sentence.replace(
                f"{finding.rule}: {finding.message}", f"`{finding.rule}`: see Findings."
            )
        self._write()

    def grey(self) -> None:
        """Something has happened since."""
        self._tone = self._tone if self._tone == "busy" else "stale"
        self._write()

    def _write(self) -> None:
        words = markup(f"Earlier: {self._sentence}" if self._tone == "stale" else self._sentence)
        said = f'<div class="cgi-said cgi-{self._tone}" role="status" tabindex="0"><span>{words}</span></div>'
        self.value = said if self._sentence else ""
