"""The panel for any graph: a heading, Export, a line for messages, and the canvas."""

import base64
import html
import threading
from collections.abc import Callable, Hashable
from typing import Any

import ipywidgets as widgets
from IPython.display import DisplayHandle, display

from ..errors import InspectorError
from ..model import wording
from ..model.snapshot import Snapshot
from ..render import export, labels, tables, text
from .canvas import Canvas
from .heading import heading
from .home import Home
from .parts import Message, markup, menu, styled

# The first picture is worth a short wait: a notebook that is run without a browser saves only what is there by then.
_FIRST_PICTURE_SECONDS = 10
_EXPORTS = {
    "html": ("Page (.html)", "Works offline, with search and details"),
    "svg": ("Picture (.svg)", "The first picture"),
    "dot": ("Graphviz (.dot)", "Every node and edge"),
    "json": ("Snapshot (.json)", "Opens here again, with no GPU"),
}
_EXPORT_CONTENTS = "An export has source lines, variable names and kernel arguments, and no array contents."


class Panel(widgets.VBox):
    """The panel of a snapshot. `leads_with_findings` is false where they are listed above it already."""

    def __init__(self, snapshot: Snapshot, leads_with_findings: bool = True) -> None:
        super().__init__()
        self.snapshot, self.home = snapshot, Home()
        self._still = ""
        self._still_output: Any = None
        self._still_lock = threading.Lock()
        # The identities of the faults that the reader has been shown.
        self._seen_faults = set() if leads_with_findings else {each.identity for each in snapshot.validate()}
        self._times_opened = 0
        self.heading, self.message = styled(widgets.HTML(), "cgi-heading"), Message()
        self.notes = styled(widgets.HTML(), "cgi-notes")
        self.canvas = Canvas(self.home, self._keep_still)
        choices = [self.button(label, self._exporter(form), about) for form, (label, about) in _EXPORTS.items()]
        (exports,) = menu("Export", [*choices, styled(widgets.HTML(_EXPORT_CONTENTS), "cgi-note")])
        controls = self.controls()
        buttons = styled(widgets.HBox([*(controls or [self.heading]), styled(exports, "cgi-right")]), "cgi-buttons")
        if controls:
            # The line for results is there from the start, so that nothing moves when one appears.
            results = styled(widgets.HBox([self.message, *self.offers()]), "cgi-buttons", "cgi-results")
            self.children = [self.heading, buttons, results, self.canvas, self.notes]
        else:
            self.children = [buttons, self.notes, self.canvas, self.message]
        self.add_class("cgi-panel")
        self.present(snapshot)

    def controls(self) -> list[widgets.Widget]:
        return []

    def offers(self) -> list[widgets.Widget]:
        """The buttons beside a result, which come and go with it."""
        return []

    def status(self) -> str:
        return "" if self.snapshot.broken_at is None else f"the capture broke at line {self.snapshot.broken_at}"

    def before_cell(self) -> None:
        """A cell is about to run."""

    def after_cell(self) -> None:
        """Another cell has run. Plain data never goes stale."""

    def after_own_cell(self, has_run_more: bool) -> None:
        """The cell that made it has ended, perhaps after more code."""

    def button(self, label: str, action: Callable[[], None], tooltip: str) -> widgets.Button:
        button = widgets.Button(description=label, tooltip=tooltip)
        button.on_click(lambda _: self.home.call(lambda: self.guarded(action)))
        return button

    def guarded(self, action: Callable[[], Any]) -> Any:
        """No click may end in silence, or only in the log."""
        try:
            return action()
        except InspectorError as error:
            self.say(str(error), "error")
        except (Exception, KeyboardInterrupt) as error:
            self.say(f"{type(error).__name__}: {error}", "error")
        return None

    def say(self, sentence: str, tone: str = "plain") -> None:
        self.message.say(sentence, tone, self.report)

    def select(self, node: int | None) -> None:
        if node is not None and self.canvas.selected != f"n{node}":
            self.canvas.request({"do": "select", "id": f"n{node}"})

    def download(self, suffix: str, content: str) -> None:
        name, data = f"{self.snapshot.name.strip('_') or 'graph'}.{suffix}", content.encode(errors="backslashreplace")
        self.canvas.send({"download": name}, [data])
        self.say(f"Sent `{name}` ({wording.size(len(data))}) to your browser's downloads.", "good")

    def present(self, snapshot: Snapshot) -> None:
        self.snapshot, self.report = snapshot, snapshot.validate()
        self.canvas.present(snapshot, self.report)
        self.message.point_to(self.report)
        faults = {each.identity for each in self.report.faults}
        self.show_verdict(opens_findings=not faults <= self._seen_faults)
        self._seen_faults = self._seen_faults if snapshot.is_diff else faults

    def verdict(self) -> tuple[str, str]:
        """The badge's words and colour."""
        return text.verdict(self.report), text.tone(self.report)

    def stale_findings(self) -> set[Hashable]:
        """The identities of those that may no longer hold."""
        return set()

    def show_verdict(self, opens_findings: bool = False) -> None:
        verdict, tone = self.verdict()
        self.heading.value = heading(self.snapshot, self.report, self.status(), verdict, tone)
        notes = text.leading_notes(self.snapshot)
        self.notes.value = "".join(f'<div class="cgi-note">{markup(note)}</div>' for note in notes)
        self._times_opened += opens_findings
        table = tables.findings_table(self.snapshot, self.report, self.stale_findings())
        self.canvas.findings = {**table, "verdict": verdict, "tone": tone, "opens": self._times_opened}

    def display(self) -> None:
        display(self)
        self.canvas.wait(_FIRST_PICTURE_SECONDS)
        with self._still_lock:
            self._still_output = DisplayHandle()
            self._still_output.display(self._still_bundle(), raw=True)

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        return {**super()._repr_mimebundle_(**kwargs), "text/plain": text.listing(self.snapshot, self.status())}

    def _keep_still(self, svg: str) -> None:
        with self._still_lock:
            self._still = base64.b64encode(svg.encode()).decode() if self.snapshot.nodes else ""
            if self._still_output:
                self.home.call(lambda: self._still_output.update(self._still_bundle(), raw=True))

    def _still_bundle(self) -> dict[str, str]:
        about = html.escape(wording.printable(labels.summary(self.snapshot)))
        image = f'<img alt="{about}" src="data:image/svg+xml;base64,{self._still}">'
        return self.canvas.stand_in(image if self._still else "")

    def _exporter(self, form: str) -> Callable[[], None]:
        def progress(done: int, total: int) -> None:
            if (percent := 100 * done // max(total, 1)) % 5 == 0:
                self.say(f"Drawing the folds for the page: {percent}%", "busy")

        def write() -> None:
            self.download(form, export.export(self.snapshot, form, progress))

        def start() -> None:
            self.say("Exporting…", "busy")
            threading.Thread(target=self.guarded, args=[write], name="cudagraph export", daemon=True).start()

        return start

    def dispose(self) -> None:
        """Widgets live until they are closed, and would keep the graph with them."""
        self.canvas.release()
        pending: list[Any] = [self]
        while pending:
            widget = pending.pop()
            pending += getattr(widget, "children", ())
            pending += [getattr(widget, key) for key in ("layout", "style") if widget.has_trait(key)]
            widget.close()
