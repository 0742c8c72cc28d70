"""The debugger's buttons: Step, Run to here, First NaN and Profile; and the values of a node's buffers."""

from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from ..analysis.users import reused_by
from ..debug.first_nan import NanSearch
from ..debug.profile import Profile
from ..debug.stepping import Position
from ..debug.target import Sliced
from ..errors import InspectorError
from ..frontends.api.graph import LiveGraph
from ..render import tables
from ..render.marks import Marks
from .panel import Panel
from .parts import set_visible
from .runner import Runner

_MOST_BUFFERS = 8


class DebugBar:
    """The debugger's buttons in a live graph's panel."""

    def __init__(self, panel: Panel, graph: LiveGraph, runner: Runner, may_run_cell: Callable[[str], bool]) -> None:
        self._panel, self._graph, self._runner, self._may_run_cell = panel, graph, runner, may_run_cell
        self._shown_as_done: object = None
        self._nan_node: int | None = None
        self.is_working = False
        self.step_button = panel.button("Step", self._step, "Run the next node")
        self.run_to_button = panel.button("Run to here", self._run_to, "Run up to and including the selected node")
        self.nan_button = panel.button("First NaN", self._find_nan, "Find the node that first makes a NaN or Inf")
        self.profile_button = panel.button("Profile", self._start_profile, "Time each node")
        self.buttons: list[widgets.Button] = [
            self.step_button,
            self.run_to_button,
            self.nan_button,
            self.profile_button,
        ]
        self.trace_button = panel.button("Trace", self._send_trace, "Download the profile, for ui.perfetto.dev")
        about = "Really run the graph up to that node, and show what its buffers then hold"
        self.nan_values_button = panel.button("Show the values there", self._run_to_nan, about)
        self.next_button = panel.button("Next node", self._step, "Run the next node")
        self.buttons.append(self.trace_button)
        self.offers = [self.nan_values_button, self.next_button]

    def withdraw_offer(self) -> None:
        self._nan_node = None
        set_visible(self.nan_values_button, False)

    def start(self, work: Sliced[Any], done: Any) -> None:
        self.is_working = True
        self.withdraw_offer()
        self._runner.start(work, lambda _: f"at {self._graph.debugger.progress.doing}", done)

    def refresh(self) -> None:
        """Show where stepping has got to, or else the last profile."""
        self.is_working = False
        position, profile = self._graph.position, self._graph.last_profile
        set_visible(self.trace_button, profile)
        set_visible(self.next_button, position and position.next is not None)
        set_visible(self.nan_values_button, self._nan_node is not None)
        self._panel.canvas.values = {}
        if position:
            self._panel.canvas.mark(Marks(done=set(position.done), next=position.next))
        elif profile:
            marks = Marks(microseconds=profile.node_us, critical=set(profile.critical_path))
            self._panel.canvas.mark(marks, {"time": tables.time_tables(self._panel.snapshot, profile.node_us)})
        else:
            self._panel.canvas.mark(Marks())
        if position and position.done != self._shown_as_done and not self._graph.has_lost_context:
            self._panel.select(position.done[-1])
            self.show_values(position.done[-1], None)
        self._shown_as_done = position.done if position else None

    def _say(self, result: Position | Profile) -> None:
        self._panel.say(repr(result))

    def _step(self) -> None:
        self.start(self._graph.debugger.step(), self._say)

    def _run_to(self) -> None:
        selected = self._panel.canvas.selected
        if not selected.startswith("n") or self._panel.snapshot.is_diff:
            raise InspectorError("Click the node to run to first.")
        self.start(self._graph.debugger.step(until=int(selected[1:])), self._say)

    def _find_nan(self) -> None:
        def done(result: NanSearch) -> None:
            is_whole = result.is_complete and not result.not_restored
            self._panel.say(result.message, "error" if result.node is not None else "good" if is_whole else "warning")
            self._panel.select(result.node)
            self._nan_node = result.node

        self.start(self._graph.debugger.find_nan(), done)

    def _run_to_nan(self) -> None:
        if self._nan_node is not None:
            self.start(self._graph.debugger.step(until=self._nan_node), self._say)

    def _start_profile(self) -> None:
        if self._may_run_cell("Profile"):
            self.start(self._graph.debugger.profile(), self._say)

    def _send_trace(self) -> None:
        if profile := self._graph.last_profile:
            self._panel.download("trace.json", profile.trace())

    def _nodes_run(self) -> list[int]:
        position = self._graph.position
        return position.done if position else list(self._panel.snapshot.graph) * bool(self._graph.replays)

    def show_values(self, node: int, dtype: str | None) -> None:
        snapshot, entries = self._panel.snapshot, []
        if snapshot.is_diff:
            raise InspectorError("A diff has no values. Press Show graph first.")
        used = list(dict.fromkeys(use.buffer for use in snapshot.nodes[node]["uses"]))
        for index in used[:_MOST_BUFFERS]:
            buffer = snapshot.buffers[index]
            entry = {"name": buffer.name, "layout": buffer.layout, "untyped": buffer.dtype is None}
            try:
                if (later := reused_by(snapshot, index, self._nodes_run())) is not None:
                    raise InspectorError(f"Node {later} has reused this memory. Debug ▸ Run to here shows the values.")
                entries.append({**entry, **self._graph.debugger.summary(index, dtype)})
            except InspectorError as error:
                entries.append({**entry, "problem": str(error)})
        self._panel.canvas.values = {"id": f"n{node}", "dtype": dtype or "", "buffers": entries, "total": len(used)}
