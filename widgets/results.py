"""The result of a button, with the code and the graph that it is about."""

from dataclasses import dataclass
from typing import Any

from ..model import wording
from ..model.findings import Report
from .own_code import CellAbove, Code


@dataclass(frozen=True)
class Result:
    """`has_used_code` is for a result that ran or gave `code`, and not only the graph that was made from it."""

    sentence: str = ""
    tone: str = "plain"
    code: Code | None = None
    has_used_code: bool = False
    # From Copy as code.
    program: str = ""
    # From First NaN.
    nan_node: int | None = None
    # Something has happened since.
    is_stale: bool = False

    def drawn(self, cell: CellAbove | None, listed: Report, graph: int) -> dict[str, Any]:
        """Under that cell, beside those findings, in the panel of the graph with that identity."""
        sentence, tone = _pointing_to(listed, self.sentence), self.tone
        if self.code and self.has_used_code:
            sentence += f" That was {self.code.name} as it last ran."
        if self.code and cell and tone != "busy" and cell.is_other_than(self.code):
            edited = ", which has been edited" if cell.is_edited else ""
            sentence = f"This is about {self.code.name}, not the cell above{edited}. {sentence}"
            tone = "error" if tone == "error" else "warning"
        if self.is_stale and self.sentence and tone != "busy":
            sentence, tone = f"Earlier: {sentence}", "stale"
        program = self.program if self.code and self.code.snapshot.identity == graph else ""
        return {"sentence": wording.printable(sentence), "tone": tone, "program": program}


def _pointing_to(listed: Report, sentence: str) -> str:
    """A finding that is listed is not said again."""
    for finding in listed:
        pointer = f"See `{finding.rule}` under Findings."
        sentence = sentence.replace(finding.quoted, "" if pointer in sentence else pointer)
        sentence = sentence.replace(f"{finding.rule}: {finding.message}", f"`{finding.rule}`: see Findings.")
    return sentence
