"""The stand-in for a graph when there is no GPU, or with --eager: the cell runs as ordinary code."""

import time
from typing import Any

from ... import rules
from ...capturing import captures, current, releases
from ...capturing.bound_stream import BoundStream
from ...capturing.options import Options
from ...capturing.program import Program
from ...driver.availability import Obstacle
from ...errors import InspectorError, ReplayError
from ...graphs.replay import Replay, Slices
from ...graphs.update import UpdateResult
from ...interrupts import interruptible
from ...model.facts import Facts
from ...model.findings import Gap, Report
from ...model.snapshot import EMULATED, Snapshot
from ...variables.usage import VariableUsage
from .graph import LiveGraph


class EagerGraph(LiveGraph):
    """A live graph with no nodes, whose replay runs its code again."""

    def __init__(self, program: Program, options: Options, obstacle: Obstacle | None) -> None:
        reason = f"{obstacle.reason}. {obstacle.fix}" if obstacle else "--eager was given."
        note = f"The cell ran as ordinary code, and there is no graph, because {reason}"
        super().__init__(options, Snapshot(name=options.name or program.name, notes=[note]))
        self._program = program
        self._has_gpu = obstacle is None
        self._is_emulated = False
        self._replays = 0
        for _ in range(options.warmup + 1):
            self._run()

    def _run(self) -> None:
        if not self._has_gpu:
            with current.cell(0):
                self.output = interruptible(self._program.run)
            return
        captures.refuse_during_user_capture("Running the cell")
        bound = BoundStream(self._options, VariableUsage.of(self._program).imports)
        self._is_emulated = bound.device_name == EMULATED
        try:
            with bound.running_cell():
                bound.wait_until_idle()
                self.output = interruptible(self._program.run)
                bound.wait_until_idle()
        finally:
            bound.release_later()
            releases.flush()

    @property
    def cell_text(self) -> str:
        return self._program.unmasked_body

    @property
    def replays(self) -> int:
        return self._replays

    @property
    def status(self) -> str:
        return "closed" if self.closed else "ran eagerly" + (f", and {self._replays:,}× more" if self._replays else "")

    def _check(self) -> Report:
        closed = rules.obstacles(self._model, Facts(closed=self.closed), rules.Blocks.EVERYTHING)
        return Report(closed, [Gap("Every check needs a captured graph, and there is none.", "unchecked-graph")])

    def replay_in_slices(self, progress: Replay, force: bool = False, marked: int = 0) -> Slices:
        progress.notes.append("There is no graph, so the cell ran again as ordinary code.")
        progress.is_emulated = self._is_emulated
        try:
            while progress.done < progress.total:
                if closed := self.validate():
                    raise ReplayError(f"Replay refused. {closed[0].quoted}", findings=closed)
                start = time.perf_counter()
                try:
                    self._run()
                except Exception as error:
                    raise ReplayError(f"Running the cell again raised {type(error).__name__}: {error}") from error
                progress.seconds += time.perf_counter() - start
                progress.done = progress.launched = progress.timed = progress.done + 1
                self._replays += 1
                yield 0
        finally:
            self._changed()

    def update(self, other: Any = None, options: Options | None = None) -> UpdateResult:
        if self.closed:
            raise InspectorError("Exec update refused: this graph is closed. Run the cell again.")
        return UpdateResult(
            "NOT_SUPPORTED", "There is no graph to update. Replay runs the cell with today's variables."
        )
