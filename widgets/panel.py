"""The panel for any graph: a heading, Export, a line for messages, and the canvas."""

import base64
import html
import re
import threading
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
from IPython.display import DisplayHandle, display

from ..errors import InspectorError
from ..model import wording
from ..model.snapshot import EMULATED, Snapshot
from ..render import export, labels, text
from .canvas import Canvas
from .home import Home

# The first picture is worth a short wait: a notebook that is run without a browser saves only what is there by then.
_FIRST_PICTURE_SECONDS = 10
_EXPORTS = {"html": "Page (.html)", "svg": "Picture (.svg)", "dot": "Graphviz (.dot)", "json": "Snapshot (.json)"}


def markup(sentence: str) -> str:
    """Escaped, with `names` set as code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(wording.printable(sentence)))


class Panel(widgets.VBox):
    """The panel of a snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self.snapshot, self.home = snapshot, Home()
        self._still = ""
        self._still_output: Any = None
        self._still_lock = threading.Lock()
        self.heading, self.message = _styled(widgets.HTML(), "cgi-heading"), _styled(widgets.HTML(), "cgi-message")
        self.canvas = Canvas(self.home, self._keep_still)
        choices = [self.button(label, self._exporter(form), f"Download {label}") for form, label in _EXPORTS.items()]
        contents = "An export has the source lines, variable names and kernel arguments, and no array contents."
        self._export_row = _styled(widgets.HBox([*choices, widgets.Label(contents)]), "cgi-buttons")
        self._export_row.layout.display = "none"
        toggle = _styled(self.button("Export", self._toggle_exports, "Save this graph for someone else"), "cgi-right")
        controls = self.controls()
        buttons = _styled(widgets.HBox([*(controls or [self.heading]), toggle]), "cgi-buttons")
        self.children = [*([self.heading] if controls else []), buttons, self._export_row, self.message, self.canvas]
        self.add_class("cgi-panel")
        self.present(snapshot)

    def controls(self) -> list[widgets.Widget]:
        return []

    def status(self) -> str:
        return "" if self.snapshot.broken_at is None else f"the capture broke at line {self.snapshot.broken_at}"

    def before_cell(self) -> None:
        """A cell is about to run."""

    def after_cell(self) -> None:
        """Another cell has run. Plain data never goes stale."""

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
        self.message.value = f'<div class="cgi-said cgi-{tone}" role="status">{markup(sentence)}</div>'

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
        self.write_heading()

    @property
    def tone(self) -> str:
        """The colour of the last check."""
        return next((each.severity for each in self.report.faults), "plain" if self.report.is_unchecked else "good")

    def verdict(self) -> tuple[str, str]:
        """The badge's words and colour."""
        return text.verdict(self.report), self.tone

    def write_heading(self) -> None:
        snapshot, (verdict, tone) = self.snapshot, self.verdict()
        device = markup(labels.device_label(snapshot)) if snapshot.nodes or snapshot.device else ""
        parts = [
            f"<b>{markup(snapshot.name)}</b>",
            f'<span class="cgi-badge cgi-emulated">{device}</span>' if snapshot.device == EMULATED else device,
            markup(labels.node_counts(snapshot)) if device else "",
            markup(self.status()),
        ]
        badge = f'<span class="cgi-badge cgi-check cgi-{tone}">{markup(verdict)}</span>'
        badge = badge if device and not snapshot.is_diff else ""
        notes = "".join(f'<div class="cgi-note">{markup(note)}</div>' for note in snapshot.notes)
        self.heading.value = (
            f'<div class="cgi-title"><span>{" · ".join(filter(None, parts))}</span>{badge}</div>{notes}'
        )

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

    def _toggle_exports(self) -> None:
        self._export_row.layout.display = None if self._export_row.layout.display else "none"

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


def _styled(widget: Any, css_class: str) -> Any:
    widget.add_class(css_class)
    return widget
