"""A live graph that is on a device."""

import dataclasses
import sys
import warnings
from typing import Any

from .. import interrupts, rules
from ..capturing.export import as_program
from ..capturing.options import Options
from ..capturing.program import Program
from ..debug.debugger import Debugger, DebugState
from ..debug.profile import Profile
from ..debug.stepping import Position
from ..debug.target import DebugTarget, Progress, T, Work
from ..errors import InspectorError, ReplayError
from ..frameworks.owners import owner_of
from ..live import replay, update
from ..live.adopted import adopt_graph
from ..live.captured import capture_graph
from ..live.executable import ExecutableGraph
from ..live.replay import Replay, Slices
from ..live.resident import Candidate, ResidentGraph
from ..live.turns import in_turn
from ..live.update import UpdateResult
from ..live.validity import ValidityCheck
from ..model.findings import ERROR, Report
from ..process import captures, releases
from ..variables.scope import FrameVariables, Variables
from .graph import LiveGraph


class DeviceGraph(LiveGraph):
    """The public handle of an executable graph, of whichever kind of resident graph it was last updated to."""

    def __init__(self, graph: ResidentGraph, options: Options) -> None:
        super().__init__(options, graph.snapshot)
        self.output = graph.output
        with graph.context.relaxed_capture_mode():
            # None once it is closed.
            self._executable: ExecutableGraph | None = ExecutableGraph(graph)
        self._refused: tuple[Any, Options | None] = (None, None)
        self._cells_run = self._replays_when_closed = 0
        self._debugging = DebugState()

    @property
    def debugger(self) -> Debugger:
        return Debugger(self._debug_target, self._in_turn, self._debugging)

    @property
    def position(self) -> Position | None:
        return self._debugging.position

    @property
    def last_profile(self) -> Profile | None:
        return self._debugging.profile

    @property
    def has_lost_context(self) -> bool:
        return self._validity.has_lost_context()

    def _in_turn(self, what: str, work: Work[T]) -> Work[T]:
        """Listeners hear of it only afterwards, when a tool has put the user's state back."""
        __tracebackhide__ = True
        try:
            return (yield from in_turn(f"{what} of `{self.name}`", work))
        finally:
            self._changed()

    def _debug_target(self, progress: Progress) -> DebugTarget:
        if captures.in_progress():
            raise InspectorError("A graph cannot be debugged while a capture is running. Do it afterwards.")
        return DebugTarget(self._usable(""), self._model, self._replay, progress)

    @property
    def replays(self) -> int:
        return self._executable.graph.launches if self._executable else self._replays_when_closed

    @property
    def status(self) -> str:
        return self._executable.graph.status if self._executable else "closed"

    def _check(self) -> Report:
        return self._validity.validate()

    def to_code(self) -> str:
        program = self._usable("").graph.program
        return as_program(program, self._model, self._options) if program else super().to_code()

    @property
    def _validity(self) -> ValidityCheck:
        return ValidityCheck(self._model, self._executable)

    def _usable(self, refusal: str) -> ExecutableGraph:
        """Raises if the graph is closed or its context lost."""
        __tracebackhide__ = True
        dead = self._validity.obstacles()
        if dead or self._executable is None:
            raise ReplayError(f"{refusal}{dead[0].quoted}", None, next(iter(dead[0].nodes), None), dead)
        return self._executable

    def _warn_of_new_findings(self) -> None:
        refusing = {module.RULE.name for module in rules.all_rules() if module.RULE.blocks}
        for finding in () if captures.in_progress() else self._validity.new_findings():
            if finding.severity != ERROR or finding.rule not in refusing:
                warnings.warn(finding.quoted, stacklevel=3)

    def replay_in_slices(self, progress: Replay, force: bool = False, marked: int = 0) -> Slices:
        return self._in_turn("a replay", self._replay(progress, force, marked))

    def _replay(self, progress: Replay, force: bool = False, marked: int = 0) -> Slices:
        __tracebackhide__ = True
        if captures.in_progress():
            raise ReplayError("Replay refused: a capture is running, and a launch would break it. Replay after it.")
        executable = self._executable or self._usable("Replay refused. ")
        graph, checked_at = executable.graph, self._cells_run
        if not executable.is_instantiated and not graph.owners_launch and not self._validity.obstacles():
            with graph.context.current():
                executable.instantiate()
        self._validity.refuse_unsafe_launch(force)
        self._debugging.forget()
        graph.dependencies.bindings.note_replay()

        def check_again() -> None:
            # A button's replay shares the notebook with cells, which can free what it uses.
            nonlocal checked_at
            if executable.graph is not graph:
                raise ReplayError("The replay stopped, because the graph was updated while it ran.")
            if self.closed or checked_at != self._cells_run:
                checked_at = self._cells_run
                self._validity.refuse_unsafe_launch(force)

        try:
            yield from replay.launch(executable, progress, marked, check_again)
        finally:
            releases.flush()

    def update(self, other: Any = None, options: Options | None = None) -> UpdateResult:
        __tracebackhide__ = True
        with interrupts.deferred():
            return self._update(other, options, FrameVariables(sys._getframe(1)), afresh=False)

    def update_from_cell(self) -> UpdateResult:
        return self.update(*self._refused) if isinstance(self._refused[0], Program) else self.update()

    def reinstantiate(self) -> UpdateResult:
        __tracebackhide__ = True
        with interrupts.deferred():
            return self._update(*self._refused, FrameVariables(sys._getframe(1)), afresh=True)

    def _update(self, other: Any, options: Options | None, caller: FrameVariables, afresh: bool) -> UpdateResult:
        __tracebackhide__ = True
        executable = self._usable("Exec update refused. ")
        # A warm-up really trains, so it is never repeated unasked.
        options = dataclasses.replace(options or dataclasses.replace(self._options, warmup=0), name=self.name)
        self._debugging.forget()
        # A button calls from the inspector's own code, whose variables are of no interest.
        is_at_home = caller.namespace is executable.graph.variables.namespace
        candidate = _candidate(executable.graph, other, options, caller if is_at_home else executable.graph.variables)
        try:
            with executable.graph.context.relaxed_capture_mode():
                result = update.offer(executable, candidate.graph, afresh)
        finally:
            if executable.graph is not candidate.graph:
                left = candidate.undo()
                candidate.graph.release()
        if not result.ok:
            result = dataclasses.replace(result, message=f"{result.message} {left}".strip())
            self._refused = (other, dataclasses.replace(options, warmup=0))
        else:
            self._refused, self._debugging.profile = (None, None), None
            self._options, self.output = options, executable.graph.output
            self._model = dataclasses.replace(executable.graph.snapshot, name=self.name)
        self.last_update = result
        del candidate
        releases.flush()
        self._changed()
        return result

    def after_cell(self, label: str) -> None:
        self._cells_run += 1
        if self._executable:
            graph = self._executable.graph
            graph.dependencies.bindings.note(graph.variables, label)

    def close(self) -> None:
        self._debugging.forget()
        if self._executable:
            self._replays_when_closed = self.replays
            self._executable.release()
        self._executable, self._refused = None, (None, None)
        super().close()
        releases.flush()


def _candidate(graph: ResidentGraph, other: Any, options: Options, variables: Variables) -> Candidate:
    """What to update to: the same graph made again, another live graph, a new capture, or another library's graph."""
    __tracebackhide__ = True
    if other is None:
        return graph.remake(options, variables)
    if isinstance(other, DeviceGraph):
        return Candidate(other._usable("Exec update refused. ").graph.share())
    if isinstance(other, Program) or callable(other):
        return capture_graph(
            other if isinstance(other, Program) else Program.from_function(other), options, graph.context
        )
    return Candidate(adopt_graph(owner_of(other), variables, options, earlier=graph))
