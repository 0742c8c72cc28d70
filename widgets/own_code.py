"""Which code a button or a result is about. A graph keeps the text that ran, and the cell may since say another."""

import textwrap
from typing import NamedTuple

from ..model.snapshot import Snapshot


class Code(NamedTuple):
    """One capture's snapshot, and its `text` if a `%%cudagraph` cell made it. The snapshot's own source is masked."""

    snapshot: Snapshot
    text: str = ""

    @property
    def name(self) -> str:
        return f"the code of {self.snapshot.cell}" if self.snapshot.cell else "the captured code"


class CellAbove:
    """The `%%cudagraph` cell that a panel stands under: its whole `text` as it last ran, and its `body`."""

    def __init__(self, text: str, body: str) -> None:
        self._text, self.body = _statements(text), body
        self.is_edited = False

    def note_editor(self, text: str | None, is_marked_edited: bool) -> None:
        """Only some front ends give the text, or mark an edited cell. The mark does not outlast a reload."""
        self.is_edited = is_marked_edited if text is None else _statements(text)[1:] != self._text[1:]

    def is_other_than(self, code: Code) -> bool:
        """Whether the reader sees other code above the panel."""
        return self.is_edited or _statements(code.text) != _statements(self.body)


def _statements(text: str) -> list[str]:
    """Its lines, without the empty ones and without the indentation that all of them have."""
    return [line.rstrip() for line in textwrap.dedent(text).splitlines() if line.strip()]
