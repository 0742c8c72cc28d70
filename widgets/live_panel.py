"""The panel for a live graph, which adds Replay, Exec update, Validity and Close."""

import html
import time
from collections.abc import Callable

import ipywidgets as widgets

from ..analysis.diff import Diff
from ..api.graph import LiveGraph
from ..errors import CaptureError, InspectorError, ReplayError
from ..live.replay import Replay
from ..live.update import UpdateResult
from ..model import wording
from ..model.findings import Report
from ..model.mentions import describe_nodes
from ..model.snapshot import Snapshot
from ..render import text
from .debug_bar import DebugBar
from .panel import Panel
from .runner import Runner


class LivePanel(Panel):
    """The panel of a live graph."""

    def __init__(self, graph: LiveGraph, outcome: object = None) -> None:
        self.graph = graph
        self._diff: Diff | None = None
        self._deep: Report | None = None
        super().__init__(graph.snapshot)
        self.canvas.is_live = True
        self.canvas.on_values = lambda *asked: self.home.call(
            lambda: self.guarded(lambda: self.debug.show_values(*asked))
        )
        graph.listeners.append(self._follow_code)
        self._report(outcome)
        self._deep = None

    def controls(self) -> list[widgets.Widget]:
        self.replay_button = self.button("Replay", self._replay, "Check the graph, then launch it")
        self.replay_button.button_style = "primary"
        self.count = widgets.BoundedIntText(1, min=1, max=10**9, description="×", tooltip="How many times")
        self.locate = widgets.Checkbox(False, description="locate faults", indent=False)
        self.locate.tooltip = "Launch with markers, so that a fault names its node. A first launch always does."
        self.update_button = self.button("Exec update", self._update, "Capture again with today's variables")
        self.validity_button = self.button("Validity", self._validate, "Check whether a replay would be right")
        about = "Run the cell again, compare its work with the graph, and put everything back"
        self.deep_button = self.button("Deep", self._validate_deeply, about)
        self.code_button = self.button("Copy as code", self._copy_code, "The cell as a plain torch or CuPy program")
        self.close_button = self.button("Close", self._close, "Free the graph and the memory that it holds")
        self.instantiate_button = self.button("Instantiate the new graph", self._instantiate, "Replace the old graph")
        self.diff_button = self.button("Show diff", self._toggle_diff, "What the last update changed, or would have")
        self.instantiate_button.layout.display = self.diff_button.layout.display = "none"
        self.runner = Runner(self, self._refresh)
        self.debug = DebugBar(self, self.graph, self.runner)
        tools = [self.deep_button, *self.debug.buttons, self.code_button] if self.graph.device else []
        self.runner.buttons = [
            self.replay_button,
            self.update_button,
            self.instantiate_button,
            self.close_button,
            *tools,
        ]
        self.debug.verify_button.add_class("cgi-apart")
        self.close_button.add_class("cgi-apart")
        launch = [self.replay_button, self.count, self.locate, self.runner.stop_button]
        update = [self.update_button, self.instantiate_button, self.diff_button]
        return [*launch, *update, self.validity_button, *tools, self.close_button]

    def _refresh(self) -> None:
        # A deep check ends with this too, and its findings are not the graph's own.
        deep, self._deep = self._deep if self.debug.is_working else None, None
        self.present(self.graph.snapshot if deep is None else self.graph.snapshot.copy(report=deep))
        self.debug.refresh()
        self.canvas.values = self.canvas.values if self.graph.position else {}

    def before_cell(self) -> None:
        # The debugger has the user's state in pieces, and would put it back over whatever the cell does.
        if self.runner.is_running and self.debug.is_working:
            self.say("Stopped, because a cell was run.", "warning")
            self.runner.end()

    def status(self) -> str:
        return self.graph.status

    def mark_stale(self) -> None:
        self.write_heading(stale=not self.graph.closed)

    def dispose(self) -> None:
        self.runner.end()
        self.graph.listeners.remove(self._follow_code)
        super().dispose()

    def _follow_code(self) -> None:
        """Code replayed, updated or closed the graph. A loop of replays must not pay for a check each time."""
        if not self.runner.is_running and (self.graph.closed or not self.graph.is_shown_by(self.snapshot)):
            self._refresh()

    def _report(self, outcome: object) -> None:
        if isinstance(outcome, InspectorError):
            self.say(str(outcome), "error")
        elif isinstance(outcome, UpdateResult):
            self.say(outcome.message, "good" if outcome.ok else "warning")
            self._offer_diff(outcome)
        elif isinstance(outcome, Report):
            self._show_deep_report(outcome)
        elif outcome is not None:
            self.say(repr(outcome), "good")
        if isinstance(outcome, ReplayError):
            self.select(outcome.node)

    def _offer_diff(self, result: UpdateResult) -> None:
        """A refusal shows its diff at once; an accepted update keeps it one click away."""
        self._diff = result.diff
        self.diff_button.layout.display = None if result.diff else "none"
        self.instantiate_button.layout.display = None if result.diff and not result.ok else "none"
        if result.diff and not result.ok:
            self._toggle_diff()
            nodes = enumerate(result.diff.snapshot.nodes)
            blamed = [n for n, node in nodes if node["number"] == result.node and node["change"] != "removed"]
            self.canvas.request({"do": "select", "id": f"n{blamed[0]}" if blamed else ""})

    def _toggle_diff(self) -> None:
        shows_diff = self.snapshot.is_diff or self._diff is None
        self.present(self._diff.snapshot if self._diff and not shows_diff else self.graph.snapshot)

    def present(self, snapshot: Snapshot) -> None:
        self.diff_button.description = "Show graph" if snapshot.is_diff else "Show diff"
        super().present(snapshot)

    def _validate(self) -> None:
        self.present(self.graph.snapshot)
        if not self.runner.is_running:
            self.debug.refresh()
        report = self.report
        failed = {"cannot-instantiate", "code-unloaded", "context-lost", "graph-closed"} & {f.rule for f in report}
        instantiates = " The graph instantiates." if self.graph.device and not failed else ""
        skipped = f" {wording.count(len(report.skipped), 'note')} on what was not checked." if report.skipped else ""
        self.say(f"Validity at {time.strftime('%H:%M:%S')}: {text.verdict(report)}.{instantiates}{skipped}", self.tone)

    def _validate_deeply(self) -> None:
        if self.debug.may_run_cell("Deep"):
            self.debug.start(self.graph.validate_deeply_in_slices(), self._report)

    def _show_deep_report(self, report: Report) -> None:
        self._deep, self._diff = report, getattr(report, "diff", None)
        self.diff_button.layout.display = None if self._diff else "none"
        self.present(self.graph.snapshot.copy(report=report))
        self.say(f"Deep Validity ran the cell again, and put its state back: {text.verdict(report)}.", self.tone)

    def _copy_code(self) -> None:
        code = self.graph.to_code()
        self.canvas.send({"copy": code})
        self.say(
            "This program makes the same graph without the inspector. It is in your clipboard, if the browser allows.",
            "good",
        )
        self.message.value += f"<pre>{html.escape(code)}</pre>"

    def _update(self) -> None:
        self._try_update(self.graph.update)

    def _instantiate(self) -> None:
        self._try_update(self.graph.reinstantiate)

    def _try_update(self, update: Callable[[], UpdateResult]) -> None:
        self.say("Updating…", "busy")
        try:
            result = update()
            self.present(self.graph.snapshot)
            self._report(result)
        except CaptureError as error:
            self.say(f"Exec update failed, and the old graph is unharmed. {error}", "error")
        except InspectorError:
            raise
        except Exception as error:
            raised = f"{type(error).__name__}: {error}"
            self.say(f"Exec update failed, and the old graph is unharmed. The cell raised {raised}", "error")

    def _close(self) -> None:
        self.graph.close()
        self.say("Closed. The graph no longer holds any memory; run the cell again for a new one.")

    def _replay(self) -> None:
        progress = Replay(self.count.value)
        marked = progress.total if self.locate.value else int(not self.graph.replays)
        work = self.graph.replay_in_slices(progress, marked=marked)
        self.runner.start(work, lambda: self._whereabouts(progress), lambda _: self._report(progress))

    def _whereabouts(self, progress: Replay) -> str:
        nodes = [] if self.graph.closed or progress.done else progress.running_nodes()
        self.select(next(iter(nodes), None))
        inside = f", in {describe_nodes(self.snapshot, nodes)}" if nodes else ""
        return f"with {progress.done:,} of {wording.count(progress.total, 'replay')} done{inside}"
