"""The panel for any graph: a heading, the buttons that it can offer, the last result, and the canvas."""

import base64
import html
import itertools
from collections.abc import Callable, Hashable
from typing import Any

from ..errors import InspectorError
from ..model import wording
from ..model.snapshot import EMULATED, Snapshot
from ..render import labels, tables, text
from ..render.html import quick_page
from .buttons import BUTTONS, Button, Click, drawn_controls
from .canvas import Canvas
from .output import Output
from .own_code import CapturedCode, CellAbove
from .results import Result

# The first picture is worth a short wait: a notebook that is run without a browser saves only what is there by then.
_FIRST_PICTURE_SECONDS = 10
_TOKENS = itertools.count()


class Panel(Output):
    """The panel of a snapshot. `leads_with_findings` is false where they are listed above it already."""

    # A panel with a bar has room for buttons and their results above the picture.
    has_bar = False

    def __init__(
        self,
        snapshot: Snapshot,
        cell: CellAbove | None = None,
        leads_with_findings: bool = True,
        follows_cells: bool = True,
    ) -> None:
        super().__init__(follows_cells)
        self.cell = cell
        self.canvas = Canvas()
        self.result = Result()
        self.own_parts: dict[str, Any] = {"values": {}, "probing": {}}
        # The Findings tab opens by itself only for a fault whose identity is not in this set.
        self._seen_faults = set() if leads_with_findings else {finding.identity for finding in snapshot.validate()}
        self._times_opened, self._token = 0, next(_TOKENS)
        self._deliveries: list[dict[str, str]] = []
        self._click = ""
        # These clicks wait for the running work to end.
        self.queued: list[Callable[[], None]] = []
        self._warned_of: str | None = None
        self.present(snapshot)

    def abilities(self) -> set[str]:
        """Return the abilities that this panel has, which the rows of `BUTTONS` name in `needs`."""
        return {"export"}

    @property
    def code(self) -> CapturedCode:
        """Return the graph's own code, even while a diff is shown."""
        return CapturedCode(self.snapshot, self.cell.body if self.cell else "")

    @property
    def is_busy(self) -> bool:
        return False

    def warning_before(self, tool: str) -> str | None:
        """Return a warning about side effects that `tool` could not undo after running the code again."""
        return None

    def status(self) -> str:
        return "" if self.snapshot.broken_at is None else f"the capture broke at line {self.snapshot.broken_at}"

    def verdict(self) -> tuple[str, str]:
        """Return the badge's text and tone."""
        return text.verdict(self.report), text.tone(self.report)

    def stale_findings(self) -> set[Hashable]:
        """Return the identities of the findings that may no longer hold."""
        return set()

    def fixable_findings(self) -> set[Hashable]:
        """Return the rule and subject of each finding that an edit would mend."""
        return set()

    def parts(self) -> dict[str, Any]:
        return {**self.own_parts, **self.canvas.parts}

    def click(self) -> str:
        return self._click

    def take_deliveries(self) -> list[dict[str, str]]:
        return [self._deliveries.pop(0) for _ in range(len(self._deliveries))]

    def handle(self, request: dict[str, Any]) -> None:
        if request["do"] == "press":
            if self.cell:
                self.cell.note_editor(request.get("text"), bool(request.get("edited")))
            self.press(request["label"], **request["fields"])
        elif request["do"] != "hidden":
            self.canvas.request(request)

    def press(self, label: str, **fields: Any) -> None:
        """Run the button with this label on the thread that runs cells, if `_allows` lets it."""
        button = next(row for row in BUTTONS if isinstance(row, Button) and row.label == label)
        click = Click.of(self.canvas.selected, fields)
        if button.interrupts:
            # Call the action directly, since the loop may be what is busy.
            return button.action(self, click)

        def act() -> None:
            self._click = "running"
            if self.is_busy and button.queues:
                self.queued.append(act)
            elif self.guarded(lambda: self._allows(button)):
                self.guarded(lambda: button.action(self, click))
            self._click = ""
            self.draw()

        self._click = "running" if self.dispatcher.is_here else "waiting"
        return self.dispatcher.call(act)

    def _allows(self, button: Button) -> bool:
        """Tell whether a button may act now, and show the reason for a refusal."""
        warned_of, self._warned_of = self._warned_of, None
        if self.is_busy and button.needs != "export":
            return False
        if not button.is_offered(self):
            refusal = f"Nothing ran: {button.label} is no longer possible with this graph."
        elif button.code and self.cell and self.cell.differs_from(code := button.code(self)):
            why = "the cell has been edited" if self.cell.is_edited else "this cell says otherwise"
            refusal = f"Nothing ran: {button.label} would use {code.name}, and {why}. {self.how_to_catch_up()}"
        elif button.reruns and (warning := self.warning_before(button.label)) not in (None, warned_of):
            refusal, self._warned_of = f"{warning} Nothing has run. Press {button.label} again to go on.", warning
        else:
            return True
        self.show(Result(refusal, "warning"))
        return False

    def how_to_catch_up(self) -> str:
        return "Run the cell."

    def guarded(self, action: Callable[[], Any]) -> Any:
        """Run an action and show any error in the panel, so that no click fails silently."""
        try:
            return action()
        except InspectorError as error:
            self.say(str(error), "error")
        except (Exception, KeyboardInterrupt) as error:
            self.say(f"{type(error).__name__}: {error}", "error")
        return None

    def say(self, sentence: str, tone: str = "plain", **more: Any) -> None:
        """Show a result about this panel's graph. `more` has further fields of `Result`."""
        self.show(Result(sentence, tone, self.code, **more))

    def show(self, result: Result) -> None:
        self.result = result
        self.own_parts["result"] = result.drawn(self.cell, self.report, self.code.snapshot.identity)

    def select(self, node: int | None) -> None:
        if node is not None:
            self.canvas.request({"do": "select", "id": f"n{node}"})

    def copy_to_clipboard(self, content: str) -> None:
        self._deliveries.append({"text": content})

    def download(self, suffix: str, content: str) -> None:
        name = wording.printable(f"{self.snapshot.name.strip('_') or 'graph'}.{suffix}")
        self._deliveries.append({"name": name, "text": content})
        self.show(Result(f"Sent `{name}` ({wording.size(len(content))}) to your browser's downloads.", "good"))

    def present(self, snapshot: Snapshot) -> None:
        self.snapshot, self.report = snapshot, snapshot.validate()
        self.canvas.present(snapshot, self.report)
        faults = {fault.identity for fault in self.report.faults}
        self.draw(opens_findings=not faults <= self._seen_faults)
        self._seen_faults = self._seen_faults if snapshot.is_diff else faults

    def draw(self, opens_findings: bool = False) -> None:
        """Redraw everything except the canvas."""
        verdict, tone = self.verdict()
        self._times_opened += opens_findings
        table = tables.findings_table(self.snapshot, self.report, self.stale_findings(), self.fixable_findings())
        self.own_parts |= {
            "heading": self._heading(verdict, tone),
            "controls": drawn_controls(self),
            "findings": {**table, "verdict": verdict, "tone": tone, "opens": self._times_opened},
        }
        self.show(self.result)

    def _heading(self, verdict: str, tone: str) -> dict[str, Any]:
        snapshot = self.snapshot
        device, counts = labels.device_label(snapshot), labels.node_counts(snapshot)
        return {
            "name": wording.printable(snapshot.name),
            "device": wording.printable(device),
            "is_emulated": snapshot.device == EMULATED,
            "about": [wording.printable(phrase) for phrase in (counts, self.status()) if phrase],
            "badge": {"verdict": verdict, "tone": tone} if device and not snapshot.is_diff else None,
            "caveats": list(map(wording.printable, text.caveats(snapshot, self.report))),
            "notes": list(map(wording.printable, text.leading_notes(snapshot))),
            "has_bar": self.has_bar,
            "token": self._token,
        }

    def display(self) -> None:
        self.canvas.wait(_FIRST_PICTURE_SECONDS)
        super().display()

    def listing(self) -> str:
        return text.listing(self.snapshot, self.status())

    def saved_copy(self) -> str:
        if not self.canvas.first_picture:
            return f"<pre>{html.escape(self.listing())}</pre>"
        about = html.escape(wording.printable(labels.summary(self.snapshot)))
        picture = base64.b64encode(self.canvas.first_picture.encode()).decode()
        return f'<img alt="{about}" src="data:image/svg+xml;base64,{picture}">'

    def offline_page(self) -> str:
        return quick_page(self.snapshot)

    def dispose(self) -> None:
        self.canvas.release()
        super().dispose()
