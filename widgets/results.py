"""The result of a button, with the code and the graph that it is about."""

from dataclasses import dataclass
from typing import Any

from ..model import wording
from ..model.findings import Report
from .own_code import CapturedCode, CellAbove


@dataclass(frozen=True)
class Result:
    """A sentence to show in a panel. `has_used_code` means that the action ran or exported `code` itself."""

    sentence: str = ""
    tone: str = "plain"
    code: CapturedCode | None = None
    has_used_code: bool = False
    # Copy as code sets the program.
    program: str = ""
    # First NaN sets the node that it found.
    nan_node: int | None = None
    # A result is stale once a cell has run or a graph has been used.
    is_stale: bool = False

    def drawn(self, cell: CellAbove | None, listed: Report, graph: int) -> dict[str, Any]:
        """Return the result as data for the browser. Success shows as a warning if the cell was edited.

        `listed` has the findings that the panel shows, and `graph` is the identity of the panel's graph.
        """
        sentence, tone = _pointing_to(listed, self.sentence), self.tone
        if self.code and self.has_used_code:
            sentence += f" That was {self.code.name} as it last ran."
        if self.code and cell and tone != "busy" and cell.differs_from(self.code):
            edited = ", which has been edited" if cell.is_edited else ""
            sentence = f"This is about {self.code.name}, not the cell above{edited}. {sentence}"
            tone = "error" if tone == "error" else "warning"
        if self.is_stale and self.sentence and tone != "busy":
            sentence, tone = f"Earlier: {sentence}", "stale"
        program = self.program if self.code and self.code.snapshot.identity == graph else ""
        return {"sentence": wording.printable(sentence), "tone": tone, "program": program}


def _pointing_to(listed: Report, sentence: str) -> str:
    """Replace the text of any listed finding in `sentence` with a pointer to the Findings tab."""
    for finding in listed:
        pointer = f"See `{finding.rule}` under Findings."
        sentence = sentence.replace(finding.quoted, "" if pointer in sentence else pointer)
        sentence = sentence.replace(f"{finding.rule}: {finding.message}", f"`{finding.rule}`: see Findings.")
    return sentence
