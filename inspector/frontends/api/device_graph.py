"""A live graph that is on a device."""

import contextlib
import dataclasses
import functools
import sys
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from ... import interrupts, rules
from ...capturing import captures, releases
from ...capturing.export import as_program
from ...capturing.options import Options
from ...capturing.program import Program
from ...debug.debugger import Debugger, DebugState
from ...debug.profile import Profile
from ...debug.stepping import Position
from ...debug.target import DebugTarget, Progress, Sliced, T
from ...debug.verify import Verification
from ...errors import InspectorError, ReplayError
from ...graphs import fixes, replay, update
from ...graphs.checker import Checker, refusal
from ...graphs.creation import Candidate, adopt_graph, capture_graph, remake
from ...graphs.editing import Editor, dropped_note
from ...graphs.edits import Edit
from ...graphs.graph_record import GraphRecord
from ...graphs.launcher import Launcher
from ...graphs.probes import Probe, Stop
from ...graphs.replay import Replay, Slices
from ...graphs.turns import in_turn
from ...graphs.update import UpdateResult
from ...graphs.values import Where
from ...integrations import owner_of
from ...model import wording
from ...model.facts import Facts
from ...model.findings import ERROR, Finding, Report
from ...model.probes import ProbePlot
from ...rules import Blocks
from ...variables.scope import FrameVariables, Variables
from ...watching.watcher import WATCHER
from .graph import Abilities, LiveGraph, finish

_NOT_CLONABLE = ("mem_alloc", "mem_free", "conditional")


class DeviceGraph(LiveGraph):
    """The public handle of a graph's record, or of whichever record it was last updated to."""

    def __init__(self, graph: GraphRecord, options: Options) -> None:
        super().__init__(options, graph.snapshot)
        self.output = graph.output
        with graph.context.relaxed_capture_mode() if graph.own_handle else contextlib.nullcontext():
            # The launcher is None once the graph is closed.
            self._launcher: Launcher | None = Launcher(graph)
        self._refused: tuple[Any, Options | None] = (None, None)
        self._cells_run = self._replays_when_closed = 0
        self._debugging = DebugState()

    @classmethod
    def of_watched(cls, record: GraphRecord) -> "DeviceGraph":
        graph = record.public_handle()
        if not isinstance(graph, cls) or graph._is_closed:
            graph = cls(record.share(), Options())
            record.public_handle = weakref.ref(graph)
        return graph

    @property
    def _record(self) -> GraphRecord | None:
        return self._launcher.graph if self._launcher else None

    record = _record

    @property
    def closed(self) -> bool:
        return self._record is None or bool(self._record.capture_source and self._record.is_destroyed_by_owner)

    @property
    def abilities(self) -> Abilities:
        if self.closed or (record := self._record) is None:
            return Abilities(replay=False, close=False)
        is_ours = not record.capture_source
        has_code = bool(record.program)
        can_edit = is_ours and record.own_handle is not None
        return Abilities(
            replay=bool(record.handle or record.owners_launch),
            close=is_ours,
            check=True,
            update=is_ours,
            step=bool(record.handle),
            rerun=has_code or bool(record.rerun),
            export_code=has_code,
            edit=can_edit,
            probe=can_edit and not any(node["kind"] in _NOT_CLONABLE for node in record.snapshot.nodes),
        )

    @property
    def debugger(self) -> Debugger:
        return Debugger(self._debug_target, self._in_turn, self._debugging, WATCHER.replays.ran_from_here)

    @property
    def position(self) -> Position | None:
        return self._debugging.position

    @property
    def last_profile(self) -> Profile | None:
        return self._debugging.profile

    @property
    def last_verification(self) -> Verification | None:
        return self._debugging.verification

    @property
    def has_lost_context(self) -> bool:
        return bool(self._record and Checker(self._record).has_lost_context())

    def _in_turn(self, what: str, work: Sliced[T]) -> Sliced[T]:
        """Run `work` exclusively. Listeners are called afterwards, when a tool has restored the user's state."""
        __tracebackhide__ = True
        try:
            return (yield from in_turn(f"{what} of `{self.name}`", work))
        finally:
            self._changed()

    def _debug_target(self, progress: Progress) -> DebugTarget:
        if captures.in_progress():
            raise InspectorError("A graph cannot be debugged while a capture is running. Do it afterwards.")
        return DebugTarget(self._runnable("").graph, self._model, self._replay, progress)

    @property
    def replays(self) -> int:
        return self._record.replays if self._record else self._replays_when_closed

    @property
    def status(self) -> str:
        return self._record.status if self._record else "closed"

    def _check(self) -> Report:
        if (record := self._record) is None:
            return rules.validate(self._model, Facts(is_live=True, closed=True))
        # Keep the faults that a watch saw, even if the variables no longer show them.
        return record.faults.joined(Checker(record).validate()) if record.capture_source else Checker(record).validate()

    def to_code(self) -> str:
        if (program := self._usable("").graph.program) is None:
            return super().to_code()
        state = self._debugging
        findings = {
            finding.identity: finding for finding in (*self._check().faults, *(state.deep_report or Report()).faults)
        }
        problems = list(map(str, findings.values()))
        if state.verification and (state.verification.differences or state.verification.unstable):
            problems.append(f"Verify failed: {(state.verification.differences or state.verification.unstable)[0]}.")
        problems += [f"It has today's variables, and repeats no edit: {edit}." for edit in self.edits]
        return as_program(program, self._model, self._options, self.output is not None, problems)

    def _usable(self, opening: str) -> Launcher:
        """Return the launcher, or raise if the graph is closed or its context is lost."""
        __tracebackhide__ = True
        dead = Checker(self._record).obstacles() if self._record else self._check()
        if dead or self._launcher is None:
            raise refusal(opening, dead)
        return self._launcher

    def _runnable(self, opening: str) -> Launcher:
        __tracebackhide__ = True
        if not (launcher := self._usable(opening)).graph.handle:
            raise InspectorError(
                "CUDA cannot clone a graph with allocation or conditional nodes, and its owner has let go of this one. "
                "To debug it, keep the graph: in torch, make it with CUDAGraph(keep_graph=True)."
            )
        return launcher

    def _warn_of_new_findings(self) -> None:
        refusing = {module.RULE.name for module in rules.all_rules() if module.RULE.blocks}
        if captures.in_progress() or (record := self._record) is None:
            return
        for finding in Checker(record).faults_at_replay():
            is_refused = finding.severity == ERROR and finding.rule in refusing
            if record.faults.add(finding, times=0) and not is_refused:
                warnings.warn(finding.quoted, stacklevel=3)

    def replay_in_slices(self, progress: Replay, force: bool = False, marked: int = 0) -> Slices:
        return self._in_turn("a replay", self._lasting_replay(progress, force, marked))

    def _lasting_replay(self, progress: Replay, force: bool, marked: int) -> Slices:
        """Run a replay that no tool will undo, and report it to any watch."""
        __tracebackhide__ = True
        record = self._record
        try:
            yield from self._replay(progress, force, marked, is_probed=True)
        finally:
            if record and progress.launched:
                progress.overwritten = WATCHER.replays.ran_from_here(record, progress.launched) or []
            if progress.overwritten:
                progress.notes.append(
                    f"It overwrote {wording.listed(progress.overwritten)}, in the pool that it shares."
                )

    def _replay(self, progress: Replay, force: bool = False, marked: int = 0, is_probed: bool = False) -> Slices:
        __tracebackhide__ = True
        if captures.in_progress():
            raise ReplayError("Replay refused: a capture is running, and a launch would break it. Replay after it.")
        executable = self._launcher or self._usable("Replay refused. ")
        graph, checked_at = executable.graph, self._cells_run
        if not executable.is_instantiated and not graph.owners_launch and not Checker(graph).obstacles():
            with graph.context.current():
                executable.instantiate()
        Checker(graph).refuse_unsafe_launch(force)
        self._debugging.forget()

        def check_again() -> None:
            # A button's replay shares the notebook with cells, which can free what it uses.
            nonlocal checked_at
            if executable.graph is not graph:
                raise ReplayError("The replay stopped, because the graph was updated while it ran.")
            if self.closed or checked_at != self._cells_run:
                checked_at = self._cells_run
                Checker(self._usable("Replay refused. ").graph).refuse_unsafe_launch(force)

        try:
            yield from replay.launch(executable, progress, marked, check_again, is_probed)
        finally:
            releases.flush()

    def _between_replays(self, what: str, change: Callable[[Launcher], T]) -> T:
        """Call `change` on the launcher while nothing runs. Raise if this graph takes no edits or probes."""
        __tracebackhide__ = True

        def run() -> Sliced[T]:
            if captures.in_progress():
                raise InspectorError(f"A capture is running, so {what} must wait until it has ended.")
            record = (launcher := self._usable("")).graph
            if record.capture_source:
                raise InspectorError(
                    "A watched graph is launched by its own program, so it takes no edit, and only the probes of "
                    "cgi.watch(probes=[...]). For the rest, capture its code with cgi.capture or %%cudagraph."
                )
            if record.own_handle is None:
                raise InspectorError(
                    "CUDA cannot clone a graph with allocation or conditional nodes, and this one is its owner's."
                )
            if record.owners_launch and record.owner and record.owner.advances_generator_for(record.snapshot.nodes):
                raise InspectorError(
                    "Only its owner's replay gives this graph new random numbers. Capture its code with cgi.capture "
                    "or %%cudagraph, or watch it with cgi.watch(probes=[...])."
                )
            if record.dependencies.code.unloaded():
                raise refusal("", Checker(record).obstacles(Blocks.LAUNCH))
            yield from ()
            with record.context.relaxed_capture_mode():
                return change(launcher)

        try:
            return finish(self._in_turn(what, run()))
        finally:
            releases.flush()

    def apply_edit(self, change: Callable[[Editor], Edit]) -> Edit:
        __tracebackhide__ = True

        def run(launcher: Launcher) -> Edit:
            if launcher.graph.is_shared:
                raise InspectorError("Another live graph has the same nodes since an update. Close that one first.")
            edit = change(Editor(launcher))
            self._debugging.forget_results()
            return edit

        return self._between_replays("an edit", run)

    def can_fix(self, finding: Finding) -> bool:
        if (record := self._record) is None or not self.abilities.edit or self.has_lost_context:
            return False
        with record.context.relaxed_capture_mode():
            return fixes.can_fix(record, finding)

    @property
    def edits(self) -> list[Edit]:
        return list(self._record.edits.in_force.values()) if self._record else []

    def probe(self, where: Where, *, keep: int = 8, stop: Stop = None) -> Probe:
        __tracebackhide__ = True
        probe = Probe(where, keep, stop, functools.partial(_remove_probe, weakref.ref(self)))

        def add(launcher: Launcher) -> Probe:
            if not self.abilities.probe:
                raise InspectorError(
                    "A probe needs a clone of the graph, and CUDA cannot clone allocation or conditional nodes."
                )
            launcher.probes.add(launcher.graph, probe)
            launcher.drop_copies()
            return probe

        return self._between_replays("a new probe", add)

    @property
    def probes(self) -> dict[Where, Probe]:
        return dict(self._launcher.probes.by_place) if self._launcher else {}

    def _plots(self) -> list[ProbePlot]:
        if (record := self._record) and record.capture_source:
            WATCHER.probing.settle(waits=False)
            return record.plots()
        return [probe.plot() for probe in self.probes.values()]

    def update(self, other: Any = None, options: Options | None = None) -> UpdateResult:
        __tracebackhide__ = True
        with interrupts.deferred():
            return self._update(other, options, FrameVariables(sys._getframe(1)), afresh=False)

    def update_from_cell(self) -> UpdateResult:
        return self.update(*self._refused) if isinstance(self._refused[0], Program) else self.update()

    @property
    def cell_text(self) -> str:
        return self._record.program.unmasked_body if self._record and self._record.program else ""

    @property
    def refused_cell_text(self) -> str:
        return self._refused[0].unmasked_body if isinstance(self._refused[0], Program) else ""

    def reinstantiate(self) -> UpdateResult:
        __tracebackhide__ = True
        with interrupts.deferred():
            return self._update(*self._refused, FrameVariables(sys._getframe(1)), afresh=True)

    def _update(self, other: Any, options: Options | None, caller: FrameVariables, afresh: bool) -> UpdateResult:
        __tracebackhide__ = True
        executable = self._usable("Exec update refused. ")
        if executable.graph.capture_source:
            raise InspectorError("A watched graph belongs to the code that captured it. Run that code again instead.")
        # A warm-up has real effects, such as training, so it is not repeated unless the caller asks.
        options = dataclasses.replace(options or dataclasses.replace(self._options, warmup=0), name=self.name)
        self._debugging.forget()
        # A button calls from the inspector's own code, so use the graph's variables in that case.
        is_same_namespace = caller.namespace is executable.graph.variables.namespace
        candidate = _candidate(
            executable.graph, other, options, caller if is_same_namespace else executable.graph.variables
        )
        edits = self.edits
        try:
            with executable.graph.context.relaxed_capture_mode():
                # An edit may have released the executable, and an update needs one.
                if edits:
                    executable.instantiate()
                result = update.offer(executable, candidate.graph, afresh)
        finally:
            if executable.graph is not candidate.graph:
                left = candidate.undo()
                candidate.graph.release()
        if not result.ok:
            result = dataclasses.replace(result, message=f"{result.message} {left}".strip())
            self._refused = (other, dataclasses.replace(options, warmup=0))
        else:
            with executable.graph.context.relaxed_capture_mode():
                lost = [probe.mention for probe in executable.probes.move_to(executable.graph)]
            result = dataclasses.replace(result, message=result.message + dropped_note(edits, lost))
            self._refused = (None, None)
            self._debugging.forget_results()
            self._options, self.output = options, executable.graph.output
            self._model = dataclasses.replace(executable.graph.snapshot, name=self.name)
        self.last_update = result
        del candidate
        releases.flush()
        self._changed()
        return result

    def after_cell(self, label: str) -> None:
        self._cells_run += 1
        if graph := self._record:
            graph.dependencies.bindings.note(graph.variables, label)

    def close(self) -> None:
        self._debugging.forget()
        if self._launcher:
            self._replays_when_closed = self.replays
            self._launcher.release()
        self._launcher, self._refused = None, (None, None)
        super().close()
        releases.flush()


def _remove_probe(reference: Callable[[], DeviceGraph | None], probe: Probe) -> None:
    def remove(launcher: Launcher) -> None:
        launcher.probes.remove(probe)
        launcher.drop_copies()

    if (graph := reference()) and probe in graph.probes.values():
        graph._between_replays("the removal of a probe", remove)


def _candidate(graph: GraphRecord, other: Any, options: Options, variables: Variables) -> Candidate:
    """Return the graph to update to: the same one made again, a live graph, a new capture, or a library's graph."""
    __tracebackhide__ = True
    if other is None:
        return remake(graph, options, variables)
    if isinstance(other, DeviceGraph):
        if (record := other._usable("Exec update refused. ").graph).capture_source:
            raise InspectorError("Exec update refused: a watched graph can be launched only by its owner.")
        return Candidate(record.share())
    if isinstance(other, Program) or callable(other):
        return capture_graph(
            other if isinstance(other, Program) else Program.from_function(other), options, graph.context
        )
    return Candidate(adopt_graph(owner_of(other), variables, options, earlier=graph))
