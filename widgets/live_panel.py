"""The panel for a live graph, which adds Replay, Exec update, Validity and Close."""

import dataclasses
import functools
import html
import sys
import time
from collections.abc import Callable

import ipywidgets as widgets

from ..analysis.diff import Diff
from ..api.graph import LiveGraph, listeners_to_all
from ..errors import CaptureError, InspectorError, OptionError, ReplayError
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

_CLOSED = "Closed. The graph no longer holds any memory; run the cell again for a new one."
_EDITED = (
    "Nothing ran: the cell has been edited, and Exec update can capture only the text that last ran. "
    "To update the graph to the new text, run the cell with `--update`."
)


class LivePanel(Panel):
    """It keeps none of the graph's state, and draws itself again after any change, whoever made it.

    `is_own_cell` says that it stands under the cell that was captured.
    """

    def __init__(self, graph: LiveGraph, outcome: object = None, is_own_cell: bool = False) -> None:
        self.graph, self._is_own_cell = graph, is_own_cell
        # A deep check's findings are not the graph's own, and last until the graph changes.
        self._deep: Report | None = None
        self._is_behind = self._will_catch_up = self._is_disposed = False
        self._stale_since = ""
        super().__init__(self._graph_as_checked())
        self.canvas.is_live = True
        self.canvas.on_values = lambda *asked: self.home.call(
            lambda: self.guarded(lambda: self.debug.show_values(*asked))
        )
        listeners_to_all.append(self._follow)
        self._show_controls()
        self._report(outcome)

    def controls(self) -> list[widgets.Widget]:
        self.replay_button = self.button("Replay", self._replay, "Check the graph, then launch it")
        self.replay_button.button_style = "primary"
        # A box for integers drops the point as it is typed, so that 2.7 becomes 27.
        self.count = widgets.FloatText(1, step=1, description="×", tooltip="How many times")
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
        self.runner = Runner(self, self._after_work)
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
        self._is_behind = False
        self.present(self._graph_as_checked())
        self._show_controls()

    def _graph_as_checked(self) -> Snapshot:
        self._stale_since, snapshot = "", self.graph.snapshot
        # Having been closed is no fault.
        report = Report() if self.graph.closed else self._deep
        return snapshot if report is None else snapshot.copy(report=report)

    def _show_controls(self) -> None:
        update = None if self.graph.closed else self.graph.last_update
        self.diff_button.layout.display = None if self._diff else "none"
        self.instantiate_button.layout.display = None if update and not update.ok else "none"
        if not self.runner.is_running:
            self.debug.refresh()

    def _after_work(self) -> None:
        if not self._is_disposed:
            self._refresh()

    @property
    def _diff(self) -> Diff | None:
        return getattr(self._deep, "diff", None) or getattr(self.graph.last_update, "diff", None)

    def before_cell(self) -> None:
        # The debugger has the user's state in pieces, and would put it back over whatever the cell does.
        if self.runner.is_running and self.debug.is_working:
            self.say("Stopped, because a cell was run.", "warning")
            self.runner.end()

    def status(self) -> str:
        return self.graph.status

    def verdict(self) -> tuple[str, str]:
        if self.graph.closed:
            return "closed", "plain"
        is_stale = self._stale_since and not self._shows_lost_context
        return (f"stale: {self._stale_since} since the last check", "stale") if is_stale else super().verdict()

    def after_cell(self) -> None:
        self._stale_since = self._stale_since or "a cell has run"
        self._catch_up()

    def dispose(self) -> None:
        self._is_disposed = True
        listeners_to_all.remove(self._follow)
        if self.runner.is_running:
            print(f"The replay of `{self.graph.name}` was stopped, because its panel is gone.", file=sys.stderr)
        self.runner.end()
        super().dispose()

    def _follow(self, changed: LiveGraph) -> None:
        """The drawing waits for the notebook's loop, so that a cell with many replays pays for one check."""
        if changed is self.graph:
            self._deep, self._is_behind = None, not self.runner.is_running
        elif not changed.closed:
            self._stale_since = self._stale_since or f"`{changed.name}` has been used"
        if not self._will_catch_up:
            self._will_catch_up = True
            self.home.call(self._catch_up)

    def _catch_up(self) -> None:
        self._will_catch_up = False
        if self._is_disposed:
            return
        # Its own work ends with a fresh check, and with its own words about a fault.
        missed_fault = not self.runner.is_running and not self._shows_lost_context and self.graph.has_lost_context
        if self._is_behind or missed_fault:
            self._deep, self.message.value = None, ""
            self.guarded(self._refresh)
        elif self._stale_since:
            self._deep = None
            self._show_controls()
            self.write_heading()

    @property
    def _shows_lost_context(self) -> bool:
        return any(each.rule == "context-lost" for each in self.report)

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
        if result.diff and not result.ok:
            self._toggle_diff()
            nodes = enumerate(result.diff.snapshot.nodes)
            blamed = [n for n, node in nodes if node["number"] == result.node and node["change"] != "removed"]
            self.canvas.request({"do": "select", "id": f"n{blamed[0]}" if blamed else ""})

    def _toggle_diff(self) -> None:
        self.present(self._diff.snapshot if self._diff and not self.snapshot.is_diff else self._graph_as_checked())

    def present(self, snapshot: Snapshot) -> None:
        self.diff_button.description = "Show graph" if snapshot.is_diff else "Show diff"
        super().present(snapshot)

    def _validate(self) -> None:
        self._deep = None
        self._refresh()
        if self.graph.closed:
            return self.say(_CLOSED)
        report = self.report
        failed = {"cannot-instantiate", "code-unloaded", "context-lost"} & {f.rule for f in report}
        instantiates = " The graph instantiates." if self.graph.device and not failed else ""
        skipped = f" {wording.count(len(report.skipped), 'note')} on what was not checked." if report.skipped else ""
        return self.say(
            f"Validity at {time.strftime('%H:%M:%S')}: {text.verdict(report)}.{instantiates}{skipped}", self.tone
        )

    def _validate_deeply(self) -> None:
        if self.debug.may_run_cell("Deep"):
            self.debug.start(self.graph.validate_deeply_in_slices(), self._report)

    def _show_deep_report(self, report: Report) -> None:
        self._deep = report
        self._refresh()
        if getattr(report, "has_run_code", False):
            self.say(f"Deep Validity ran the cell again, and put its state back: {text.verdict(report)}.", self.tone)
        else:
            self.say("Deep Validity did not run, because this graph has no cell to run again.", "warning")

    def _copy_code(self) -> None:
        code = self.graph.to_code()
        self.canvas.send({"copy": code})
        self.say(
            "This program makes the same graph without the inspector. It is in your clipboard, if the browser allows.",
            "good",
        )
        self.message.value += f"<pre>{html.escape(code)}</pre>"

    def _update(self) -> None:
        if self._is_own_cell and self.canvas.is_cell_edited:
            self.say(_EDITED, "warning")
        else:
            self._try_update(self.graph.update_from_cell, " That was the code as it last ran.")

    def _instantiate(self) -> None:
        self._try_update(self.graph.reinstantiate)

    def _try_update(self, update: Callable[[], UpdateResult], if_unchanged: str = "") -> None:
        self.say("Updating…", "busy")
        try:
            result = update()
            self._refresh()
            is_same = result.diff and not result.diff.lines()
            self._report(dataclasses.replace(result, message=result.message + if_unchanged) if is_same else result)
        except CaptureError as error:
            self.say(f"Exec update failed, and the old graph is unharmed. {error}", "error")
        except InspectorError:
            raise
        except Exception as error:
            raised = f"{type(error).__name__}: {error}"
            self.say(f"Exec update failed, and the old graph is unharmed. The cell raised {raised}", "error")

    def _close(self) -> None:
        self.graph.close()
        self._refresh()
        self.say(_CLOSED)

    def _replay(self) -> None:
        if self.count.value < 1 or self.count.value % 1:
            raise OptionError(
                f"Nothing ran: the number of replays must be 1, 2, 3 and so on, not {self.count.value:g}."
            )
        progress = Replay(int(self.count.value))
        work = self.graph.replay_in_slices(progress, marked=progress.total if self.locate.value else 0)
        self.runner.start(work, functools.partial(self._whereabouts, progress), lambda _: self._report(progress))

    def _whereabouts(self, progress: Replay, has_stopped: bool) -> str:
        nodes = [] if self.graph.closed or progress.done else progress.running_nodes()
        self.select(next(iter(nodes), None))
        inside = f", in {describe_nodes(self.snapshot, nodes)}" if nodes else ""
        count, state = (progress.launched, "launched") if has_stopped else (progress.done, "done")
        return f"with {count:,} of {wording.count(progress.total, 'replay')} {state}{inside}"
