"""The panel for a live graph, with the buttons for what that graph can do."""

import functools
import html
import sys
import time
from collections.abc import Callable, Hashable

import ipywidgets as widgets

from ..analysis.diff import Diff
from ..debug.verify import Verification
from ..errors import CaptureError, InspectorError, OptionError, ReplayError
from ..frontends.api.graph import LiveGraph, listeners_to_all
from ..graphs.replay import Replay
from ..graphs.update import UpdateResult
from ..model import wording
from ..model.findings import Report
from ..model.mentions import describe_nodes
from ..model.snapshot import Snapshot
from ..render import text
from .debug_bar import DebugBar
from .own_code import OwnCode
from .panel import Panel
from .parts import menu, set_visible, styled
from .runner import Runner
from .standing import Standing

_CLOSED = "Closed. The inspector no longer holds this graph or any memory for it."
_EDITED = "The cell has been edited since it ran, and this is still the old graph."
_TOOLTIPS = {
    "Replay": "Check the graph, then launch it",
    "Exec update": "Capture the same code again with today's variables, and update the graph in place",
    "Validity": "Would a replay be right now? Checks memory and variables, and runs nothing",
    "Deep": "Would the code still make this graph? Runs it again, and compares the work",
    "Verify": "Does the graph give the right values? Compares three replays with eager runs",
    "Copy as code": "The cell as a plain torch or CuPy program",
    "Close": "Free the graph and the memory that it holds",
    "Instantiate the new graph": "Replace the old graph",
    "Show diff": "What the last update changed, or would have",
}


class LivePanel(Panel):
    """It keeps none of the graph's state, and draws itself again after any change, whoever made it.

    `cell` is the text that was captured, if the panel stands under that cell.
    """

    def __init__(
        self, graph: LiveGraph, outcome: object = None, cell: str | None = None, leads_with_findings: bool = True
    ) -> None:
        self.graph, self._code, self._standing = graph, OwnCode(self, graph, cell), Standing.of(graph)
        self._is_behind = self._will_catch_up = self._is_disposed = False
        self._stale_since = ""
        snapshot, self._stale_results = self._graph_as_checked()
        super().__init__(snapshot, leads_with_findings)
        self.canvas.is_live, self.canvas.on_hidden = graph.abilities.step, self.runner.stop
        self.canvas.on_values = lambda *asked: self.home.call(
            lambda: self.guarded(lambda: self.debug.show_values(*asked))
        )
        self.program = widgets.HTML()
        self.children = [*self.children, self.program]
        listeners_to_all.append(self._follow)
        self._show_controls()
        self._report(outcome)

    def controls(self) -> list[widgets.Widget]:
        def button(label: str, action: Callable[[], None]) -> widgets.Button:
            return self.button(label, action, _TOOLTIPS[label])

        self.replay_button = button("Replay", self._replay)
        self.replay_button.button_style = "primary"
        # A box for integers drops the point as it is typed, so that 2.7 becomes 27.
        self.count = widgets.FloatText(1, step=1, description="×", tooltip="How many times")
        self.locate = widgets.Checkbox(False, description="Locate faults in each replay", indent=False)
        self.locate.tooltip = "Launch with markers, so that a fault names its node. A first launch always does."
        self.update_button, self.validity_button = (
            button("Exec update", self._update),
            button("Validity", self._validate),
        )
        self.deep_button, self.verify_button = button("Deep", self._validate_deeply), button("Verify", self._verify)
        self.code_button, self.close_button = button("Copy as code", self._copy_code), button("Close", self._close)
        self.instantiate_button = button("Instantiate the new graph", self._instantiate)
        self.diff_button = button("Show diff", self._toggle_diff)
        self.runner = Runner(self, self._after_work)
        self.debug = DebugBar(self, self.graph, self.runner, self._code.may_run)
        can = self.graph.abilities
        checks, tools = [self.deep_button, self.verify_button] * can.rerun, self.debug.buttons * can.step
        more = [self.code_button] * can.export_code + [self.close_button] * can.close
        self.runner.buttons = [self.replay_button, self.update_button, self.instantiate_button, *checks, *tools, *more]
        self.runner.buttons += self.debug.offers
        leading = [self.replay_button, self.count] * can.replay + [self.update_button] * can.update
        leading += [self.validity_button] * can.check
        menus = [
            *menu("Compare with eager", checks),
            *menu("Debug", tools + [self.locate] * can.step),
            *menu("More", more),
        ]
        return [styled(widgets.HBox(leading), "cgi-buttons", "cgi-leading"), *menus]

    def offers(self) -> list[widgets.Widget]:
        return [self.instantiate_button, self.diff_button, *self.debug.offers, self.runner.stop_button]

    def say(self, sentence: str, tone: str = "plain") -> None:
        """Good news about the old code is none."""
        if tone != "busy" and self._code.is_edited and not self.graph.closed:
            sentence, tone = f"{_EDITED} {sentence}", "error" if tone == "error" else "warning"
        super().say(sentence, tone)

    def _refresh(self) -> None:
        self._is_behind, self._stale_since = False, ""
        snapshot, self._stale_results = self._graph_as_checked()
        self.present(snapshot)
        self._show_controls()

    def _graph_as_checked(self) -> tuple[Snapshot, set[Hashable]]:
        snapshot = self.graph.snapshot
        # Having been closed is no fault.
        snapshot.report, stale = (Report(), set()) if self.graph.closed else self._standing.added_to(snapshot)
        return snapshot, stale

    def _show_controls(self) -> None:
        update = None if self.graph.closed else self.graph.last_update
        set_visible(self.diff_button, self._diff)
        set_visible(self.instantiate_button, update and not update.ok)
        if not self.runner.is_running:
            self.debug.refresh()
        if self.graph.closed:
            self.canvas.is_live = False
            for button in (*self.runner.buttons, self.validity_button):
                button.disabled = True

    def _after_work(self) -> None:
        if not self._is_disposed:
            self._refresh()

    @property
    def _diff(self) -> Diff | None:
        return self._standing.diff(self.graph) or getattr(self.graph.last_update, "diff", None)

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
        verdict, tone = super().verdict()
        if self._stale_since and not self._shows_lost_context:
            return f"{verdict + ', ' if self.report.faults else ''}stale: {self._stale_since} since", "stale"
        if self.report.faults and all(each.identity in self._stale_results for each in self.report.faults):
            return f"{verdict}, stale", "stale"
        return (
            ("stale: the cell has been edited", "stale") if tone == "good" and self._code.is_edited else (verdict, tone)
        )

    def stale_findings(self) -> set[Hashable]:
        is_stale = self._stale_since and not self._shows_lost_context
        return {each.identity for each in self.report} if is_stale else self._stale_results

    def after_cell(self) -> None:
        self._stale_since = self._stale_since or "a cell has run"
        self._standing.grow_stale()
        self._catch_up()

    def after_own_cell(self, has_run_more: bool) -> None:
        if has_run_more:
            self.guarded(self._refresh)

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
            self._is_behind = not self.runner.is_running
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
        if not (self._is_behind or missed_fault or self._stale_since):
            return
        self.message.grey()
        self.debug.withdraw_offer()
        if self._is_behind or missed_fault:
            self.guarded(self._refresh)
        else:
            self._show_controls()
            self.show_verdict()

    @property
    def _shows_lost_context(self) -> bool:
        return any(each.rule == "context-lost" for each in self.report)

    def _report(self, outcome: object) -> None:
        if isinstance(outcome, InspectorError):
            self.say(str(outcome), "error")
        elif isinstance(outcome, UpdateResult):
            code = self._code.which(outcome.diff.after.cell) if outcome.diff else ""
            self.say(outcome.message + code, "good" if outcome.ok else "warning")
            self._offer_diff(outcome)
        elif isinstance(outcome, Verification):
            self._show_verification(outcome)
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
        if self._diff and not self.snapshot.is_diff:
            self.present(self._diff.snapshot)
        else:
            self._refresh()

    def present(self, snapshot: Snapshot) -> None:
        self.diff_button.description = "Show graph" if snapshot.is_diff else "Show diff"
        super().present(snapshot)

    def _validate(self) -> None:
        self._refresh()
        if self.graph.closed:
            return self.say(_CLOSED)
        failed = {"cannot-instantiate", "code-unloaded", "context-lost"} & {each.rule for each in self.report}
        instantiates = " The graph instantiates." if self.graph.device and not failed else ""
        self.show_verdict(opens_findings=bool(self.report))
        verdict = f"Validity at {time.strftime('%H:%M:%S')}: {text.verdict(self.report)}.{instantiates}"
        return self.say(verdict, text.tone(self.report))

    def _validate_deeply(self) -> None:
        if self._code.may_run("Deep"):
            self.debug.start(self.graph.validate_deeply_in_slices(), self._report)

    def _show_deep_report(self, report: Report) -> None:
        self._standing.keep_deep(report, self.graph.snapshot)
        self._tell_all_panels()
        if getattr(report, "has_run_code", False):
            verdict = f"Deep Validity ran the cell again, and put its state back: {text.verdict(report)}."
            self.say(verdict + self._code.which(self.snapshot.cell), text.tone(report))
        else:
            self.say("Deep Validity did not run, because this graph has no cell to run again.", "warning")

    def _verify(self) -> None:
        if self._code.may_run("Verify"):
            self.debug.start(self.graph.debugger.verify(), self._report)

    def _show_verification(self, result: Verification) -> None:
        self._standing.keep_verification(result, self.graph.snapshot)
        self._tell_all_panels()
        tone = "good" if result.ok and not result.not_restored else "error" if result.differences else "warning"
        self.say(repr(result) + self._code.which(self.snapshot.cell), tone)
        self.select(next(iter(result.finding.nodes), None) if result.finding else None)

    def _tell_all_panels(self) -> None:
        """Of a result that stands."""
        for listener in [each for each in listeners_to_all if each != self._follow]:
            listener(self.graph)
        self._refresh()

    def _copy_code(self) -> None:
        if self._code.is_current("Copy as code"):
            code = self.graph.to_code()
            self.canvas.send({"copy": code})
            self.program.value = f"<pre>{html.escape(code)}</pre>"
            where = "It stands under the picture, and is in your clipboard if the browser allows."
            which = self._code.which(self.snapshot.cell)
            self.say(f"This program makes the same graph without the inspector. {where}{which}", "good")

    def _update(self) -> None:
        if self._code.is_current("Exec update"):
            self._try_update(self.graph.update_from_cell)

    def _instantiate(self) -> None:
        if self._code.is_current("Instantiate"):
            self._try_update(self.graph.reinstantiate)

    def _try_update(self, update: Callable[[], UpdateResult]) -> None:
        self.say("Updating…", "busy")
        try:
            result = update()
            self._refresh()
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
        self._refresh()
        self.say(_CLOSED)

    def _replay(self) -> None:
        if self.count.value < 1 or self.count.value % 1:
            raise OptionError(
                f"Nothing ran: the number of replays must be 1, 2, 3 and so on, not {self.count.value:g}."
            )
        self.debug.withdraw_offer()
        progress = Replay(int(self.count.value))
        work = self.graph.replay_in_slices(progress, marked=progress.total if self.locate.value else 0)
        self.runner.start(work, functools.partial(self._whereabouts, progress), lambda _: self._report(progress))

    def _whereabouts(self, progress: Replay, has_stopped: bool) -> str:
        nodes = [] if self.graph.closed or progress.done else progress.running_nodes()
        self.select(next(iter(nodes), None))
        inside = f", in {describe_nodes(self.snapshot, nodes)}" if nodes else ""
        count, state = (progress.launched, "launched") if has_stopped else (progress.done, "done")
        return f"with {count:,} of {wording.count(progress.total, 'replay')} {state}{inside}"
