"""Track which code a button or result is about, since a cell can be edited after its graph was captured."""

import textwrap
from typing import NamedTuple

from ..model.snapshot import Snapshot


class CapturedCode(NamedTuple):
    """A capture's snapshot, and its `text` if a `%%cudagraph` cell made it. The snapshot's own source is masked."""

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
        """Note whether the cell was edited.

        Only some frontends send its text or mark it as edited, and the mark is lost on a reload.
        """
        self.is_edited = is_marked_edited if text is None else _statements(text)[1:] != self._text[1:]

    def differs_from(self, code: CapturedCode) -> bool:
        """Tell whether the cell above the panel differs from `code`."""
        return self.is_edited or _statements(code.text) != _statements(self.body)


def _statements(text: str) -> list[str]:
    """Return the text's non-empty lines, dedented."""
    return [line.rstrip() for line in textwrap.dedent(text).splitlines() if line.strip()]
