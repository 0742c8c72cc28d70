"""The panel for a live graph, which follows that graph and shows what its tools found."""

import contextlib
import dataclasses
import sys
import time
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from ..analysis.diff import Diff
from ..debug.target import Sliced
from ..debug.verify import Verification
from ..errors import InspectorError, ReplayError
from ..frontends.api.graph import LiveGraph, listeners_to_all
from ..graphs.editing import as_captured
from ..graphs.replay import Replay
from ..graphs.update import UpdateResult
from ..model.findings import Report
from ..model.snapshot import Snapshot
from ..render import tables, text
from ..render.marks import Marks
from .own_code import CapturedCode, CellAbove
from .panel import Panel
from .results import Result
from .runner import Runner
from .selection import offers_for, probe_controls
from .tool_results import ToolResults
from .values import values_of


class LivePanel(Panel):
    """A live graph's panel. The panel keeps none of the graph's state, and redraws after any change to it."""

    has_bar = True

    def __init__(
        self,
        graph: LiveGraph,
        outcome: object = None,
        cell: CellAbove | None = None,
        leads_with_findings: bool = True,
        follows_cells: bool = True,
    ) -> None:
        # If the notebook does not report cell runs, the panel must not keep the graph alive.
        self._graph = weakref.ref(graph)
        self._kept = graph if follows_cells else None
        self.tool_results = ToolResults.of(graph)
        self.runner = Runner(self, self._after_work)
        self._is_behind = self._will_catch_up = self._is_disposed = self._is_debugging = False
        self._stale_since = ""
        self._stale_results: set[Hashable] = set()
        self._fixable: set[Hashable] = set()
        self._shown_as_done: object = None
        self._exportable: tuple[int | None, bool] = None, False
        super().__init__(self._check(), cell, leads_with_findings, follows_cells)
        self.canvas.offers = self._offers_for
        listeners_to_all.append(self._follow)
        self._mark_debug_state()
        self.report_outcome(outcome)
        self.draw()
        if not follows_cells:
            weakref.finalize(graph, self.dispose).atexit = False

    @property
    def graph(self) -> LiveGraph:
        graph = self._graph()
        assert graph is not None
        return graph

    def abilities(self) -> set[str]:
        able = {} if self.graph.closed else self.graph.abilities._asdict()
        able["export_code"] = able.get("export_code") and self._can_export_code()
        return {"export", *(name for name, is_able in able.items() if is_able)}

    def _can_export_code(self) -> bool:
        """Tell whether Copy as code works for this cell, by trying it once for each capture."""
        if self._exportable[0] != (identity := self.code.snapshot.identity):
            self._exportable = identity, False
            with contextlib.suppress(InspectorError):
                self._exportable = identity, bool(self.graph.to_code())
        return self._exportable[1]

    @property
    def code(self) -> CapturedCode:
        return self._code

    @property
    def has_refused_update(self) -> bool:
        return bool(self.graph.last_update and not self.graph.last_update.ok)

    @property
    def code_to_update_to(self) -> CapturedCode:
        """Return the code that an update would capture. After a refused `--update`, that is the refused cell."""
        update, text = self.graph.last_update, self.graph.refused_cell_text
        return CapturedCode(update.diff.after, text) if update and update.diff and text else self.code

    @property
    def is_busy(self) -> bool:
        return self.runner.is_running

    def warning_before(self, tool: str) -> str | None:
        return self.graph.debugger.warning_before(tool)

    def how_to_catch_up(self) -> str:
        if self.cell and self.has_refused_update and not self.cell.differs_from(self.code_to_update_to):
            return "Press Instantiate the new graph first."
        return "Run the cell, with `--update` to keep the executable."

    def handle(self, request: dict[str, Any]) -> None:
        if request["do"] == "hidden":
            # With no view left, nobody could press Stop.
            self.runner.stop()
        super().handle(request)

    def start_tool(self, work: Sliced[Any], done: Callable[[Any], None]) -> None:
        self._is_debugging = True
        self.runner.start(work, lambda _: f"at {self.graph.debugger.progress.doing}", done)

    def refresh(self) -> None:
        self._is_behind, self._stale_since = False, ""
        self.present(self._check())
        if not self.runner.is_running:
            self._mark_debug_state()

    def _check(self) -> Snapshot:
        snapshot = self.graph.snapshot
        # A closed graph is not faulty, so it shows no findings.
        if self.graph.closed:
            snapshot.report, self._stale_results = Report(), set()
        else:
            snapshot.report, self._stale_results = self.tool_results.added_to(snapshot)
        self._fixable = {(fault.rule, fault.subject) for fault in snapshot.report.faults if self.graph.can_fix(fault)}
        self._code, self._checked_at = CapturedCode(snapshot, self.graph.cell_text), time.strftime("%H:%M:%S")
        return snapshot

    def _offers_for(self, nodes: list[int], module: str | None, is_fold: bool) -> dict[str, Any]:
        return offers_for(graph, nodes, module, is_fold) if (graph := self._graph()) and nodes else {}

    def fixable_findings(self) -> set[Hashable]:
        return set() if self.snapshot.is_diff else self._fixable

    def open_probes(self) -> None:
        probing = self.own_parts["probing"]
        self.own_parts["probing"] = {**probing, "opens": probing.get("opens", 0) + 1}

    def _after_work(self) -> None:
        self._is_debugging = False
        if not self._is_disposed:
            self.refresh()
            queued, self.queued = self.queued, []
            for act in queued:
                self.dispatcher.call(act)

    def _mark_debug_state(self) -> None:
        """Mark the stepping position in the picture, or else the last profile, or else Verify's mismatches."""
        position, profile = self.graph.position, self.graph.last_profile
        self.own_parts["values"] = {}
        controls = {probe.name: probe_controls(probe) for probe in self.graph.probes.values()}
        self.own_parts["probing"] = {**self.own_parts["probing"], "controls": controls}
        if position:
            self.canvas.mark(Marks(done=set(position.done), next=position.next))
        elif profile:
            marks = Marks(microseconds=profile.node_us, critical=set(profile.critical_path))
            self.canvas.mark(marks, {"time": tables.time_tables(self.snapshot, profile.node_us)})
        elif verified := self.graph.last_verification:
            self.canvas.mark(Marks(node_distances=verified.by_node, module_distances=verified.by_module))
        else:
            self.canvas.mark(Marks())
        if position and position.done != self._shown_as_done and not self.graph.has_lost_context:
            self.select(position.done[-1])
            self.show_values(position.done[-1])
        self._shown_as_done = position.done if position else None

    def show_values(self, node: int, dtype: str | None = None) -> None:
        self.own_parts["values"] = values_of(self.graph, self.snapshot, node, dtype)

    def show_diff(self, blamed: int | None = None) -> None:
        """Show the last diff, and select `blamed`, which is a node number in the new graph."""
        if found := self.tool_results.last_diff(self.graph):
            origin, diff = found
            verdict, *notes = diff.snapshot.notes
            self.present(dataclasses.replace(diff.snapshot, notes=[f"{origin} {verdict}", *notes]))
            nodes = enumerate(self.snapshot.nodes if self.snapshot.is_diff else ())
            self.select(
                next((n for n, node in nodes if node["number"] == blamed and node["change"] != "removed"), None)
            )

    def show_edits(self) -> None:
        """Show the edits as a diff against the graph as it was captured."""
        assert self.graph.record
        diff = Diff(as_captured(self.graph.record), self.graph.snapshot).snapshot
        self.present(dataclasses.replace(diff, notes=["The edits, against the graph as it was captured."]))

    def status(self) -> str:
        return self.graph.status

    def verdict(self) -> tuple[str, str]:
        if self.graph.closed:
            return "closed", "plain"
        verdict, tone = super().verdict()
        if self._stale_since and not self._shows_lost_context:
            return f"{verdict + ', ' if self.report.faults else ''}stale: {self._stale_since} since", "stale"
        if self.report.faults and all(fault.identity in self._stale_results for fault in self.report.faults):
            return f"{verdict}, stale", "stale"
        if tone == "good" and self.cell and self.cell.differs_from(self.code):
            return "stale: the cell has been edited" if self.cell.is_edited else "stale: not this cell's code", "stale"
        return verdict if self.follows_cells else f"{verdict} at {self._checked_at}", tone

    def stale_findings(self) -> set[Hashable]:
        is_stale = self._stale_since and not self._shows_lost_context
        return {finding.identity for finding in self.report} if is_stale else self._stale_results

    def before_cell(self) -> None:
        # A running tool has changed the user's state, and restoring it later would overwrite what the cell does.
        if self.runner.is_running and self._is_debugging:
            self.say("Stopped, because a cell was run.", "warning")
            self.queued.clear()
            self.runner.end()

    def after_cell(self) -> None:
        self._stale_since = self._stale_since or "a cell has run"
        self.tool_results.mark_stale()
        self._catch_up()

    def after_own_cell(self, has_run_more: bool) -> None:
        if has_run_more:
            self.guarded(self.refresh)

    def dispose(self) -> None:
        if self._is_disposed:
            return
        self._is_disposed = True
        listeners_to_all.remove(self._follow)
        if self.runner.is_running:
            print(f"The replay of `{self.graph.name}` was stopped, because its panel is gone.", file=sys.stderr)
        self.runner.end()
        super().dispose()

    def _follow(self, changed: LiveGraph) -> None:
        """Schedule a redraw on the notebook's loop, so that a cell with many replays pays for one check."""
        if self.is_abandoned:
            self.dispose()
        elif changed is self.graph:
            self._is_behind = not self.runner.is_running
        elif not changed.closed:
            self._stale_since = self._stale_since or f"`{changed.name}` has been used"
        if not self._will_catch_up:
            self._will_catch_up = True
            self.dispatcher.call(self._catch_up)
            self.wake_browser()

    def _catch_up(self) -> None:
        self._will_catch_up = False
        if self._is_disposed:
            return
        # The panel's own work ends with a fresh check and reports its own fault, so skip it here.
        missed_fault = not self.runner.is_running and not self._shows_lost_context and self.graph.has_lost_context
        if not (self._is_behind or missed_fault or self._stale_since):
            return
        self.result = dataclasses.replace(self.result, is_stale=True)
        if self._is_behind or missed_fault:
            self.guarded(self.refresh)
        else:
            if not self.runner.is_running and not self.snapshot.is_diff:
                self._mark_debug_state()
            self.draw()

    @property
    def _shows_lost_context(self) -> bool:
        return any(finding.rule == "context-lost" for finding in self.report)

    def report_outcome(self, outcome: object) -> None:
        """Show the outcome of a button, or of an option of the magic."""
        if isinstance(outcome, InspectorError):
            self.say(str(outcome), "error")
        elif isinstance(outcome, UpdateResult):
            self._report_update(outcome)
        elif isinstance(outcome, Verification):
            self._report_verification(outcome)
        elif isinstance(outcome, Report):
            self._report_deep_check(outcome)
        elif isinstance(outcome, Replay) and outcome.stopped_by:
            self.say(repr(outcome), "warning")
            self.select(outcome.stopped_by.node)
            self.open_probes()
        elif outcome is not None:
            self.say(repr(outcome), "good")
        if isinstance(outcome, ReplayError):
            self.select(outcome.node)

    def _report_update(self, update: UpdateResult) -> None:
        """Show an update's result. A refused update also opens its diff."""
        tone = "good" if update.ok else "warning"
        self.show(Result(update.message, tone, self.code_to_update_to, self.graph.abilities.rerun))
        if update.diff and not update.ok:
            self.show_diff(update.node)

    def _report_deep_check(self, report: Report) -> None:
        self.tool_results.keep_deep(report, self.graph.snapshot, self.graph.last_update)
        self._tell_all_panels()
        if getattr(report, "has_run_code", False):
            verdict = f"Deep Validity ran the cell again, and put its state back: {text.verdict(report)}."
            self.say(verdict, text.tone(report), has_used_code=True)
        else:
            self.say("Deep Validity did not run, because this graph has no cell to run again.", "warning")

    def _report_verification(self, result: Verification) -> None:
        self.tool_results.keep_verification(result, self.graph.snapshot)
        self._tell_all_panels()
        tone = "good" if result.ok and not result.not_restored else "error" if result.differences else "warning"
        self.say(repr(result), tone, has_used_code=True)
        self.select(next(iter(result.finding.nodes), None) if result.finding else None)

    def _tell_all_panels(self) -> None:
        """Refresh every panel after a Deep or Verify result was stored."""
        for listener in [listener for listener in listeners_to_all if listener != self._follow]:
            listener(self.graph)
        self.refresh()
