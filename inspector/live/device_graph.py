"""A live graph that is on a device: captured here, or adopted."""

import dataclasses
import sys
import weakref
from types import FrameType
from typing import Any

from ..errors import InspectorError, ReplayError
from ..frameworks.owners import owner_of
from ..model import wording
from ..model.findings import Report
from . import replay, resources, running, update
from .borrowing import borrow_again
from .checkup import Checkup
from .debug.bench import Bench, Progress
from .debug.debugger import Debugger, Place
from .debug.stepping import Position
from .graph import LiveGraph, UpdateResult
from .launcher import Launcher
from .options import Options
from .program import Program, locals_of
from .recorder import Outcome, record
from .recording import Recording
from .replay import Replay, Slices


class DeviceGraph(LiveGraph):
    def __init__(self, program: Program, options: Options, recording: Recording, output: object = None) -> None:
        super().__init__(program, options, recording.snapshot)
        self.output = output
        self._refused: tuple[Any, Options | None] = (None, None)
        with recording.placement.context.unobtrusive():
            self._launcher = Launcher(recording)
        self._release = weakref.finalize(self, self._launcher.release_later)
        self._release.atexit = False
        self._cells_run = 0
        self._place = Place()

    @property
    def debugger(self) -> Debugger:
        return Debugger(self._bench, self._place)

    @property
    def position(self) -> Position | None:
        return self._place.position

    def _bench(self, progress: Progress) -> Bench:
        if running.is_any_capture_active():
            raise InspectorError("A graph cannot be debugged while a capture is running. Do it afterwards.")
        if dead := self._checkup.obstacles():
            raise ReplayError(dead[0].quoted, findings=dead)
        actions = self._checkup.refuse_unsafe_launch, self.replay_in_slices, self.validate
        return Bench(self._launcher, self._program, self._model, *actions, progress, graph_output=self.output)

    @property
    def replays(self) -> int:
        return self._launcher.recording.launches

    @property
    def status(self) -> str:
        if self.closed:
            return "closed"
        held = self._launcher.recording.held_bytes
        launches = f"replayed {self.replays:,}×" if self.replays else "not replayed yet"
        if owner := self._launcher.recording.owner:
            return f"adopted from {owner.library}" + (f" · {launches} here" if self.replays else "")
        return f"{launches} · holds {wording.size(held) if held else 'no memory of its own'}"

    def validate(self) -> Report:
        return self._checkup.validate()

    @property
    def _checkup(self) -> Checkup:
        return Checkup(self._launcher, self._model, self._program.variables, self.closed)

    def replay_in_slices(self, progress: Replay, force: bool = False, marked: int = 0) -> Slices:
        __tracebackhide__ = True
        if running.is_any_capture_active():
            raise ReplayError("Replay refused: a capture is running, and a launch would break it. Replay after it.")
        launcher = self._launcher
        if not launcher.executable and not launcher.launches_through_owner and not self._checkup.obstacles():
            with launcher.context.current():
                launcher.instantiate()
        self._checkup.refuse_unsafe_launch(force)
        self._place.forget()
        recording, checked_at = self._launcher.recording, self._cells_run

        def check_again() -> None:
            # A button's replay shares the notebook with cells, which can free what it uses.
            nonlocal checked_at
            if self._launcher.recording is not recording:
                raise ReplayError("The replay stopped, because the graph was updated while it ran.")
            if self.closed or checked_at != self._cells_run:
                checked_at = self._cells_run
                self._checkup.refuse_unsafe_launch(force)

        try:
            yield from replay.launch(self._launcher, progress, marked, check_again)
        finally:
            resources.flush()
            self._changed()

    def update(self, other: Any = None, options: Options | None = None) -> UpdateResult:
        __tracebackhide__ = True
        result = self._update(other, options, sys._getframe(1), afresh=False)
        self._refused = (None, None) if result.ok else (other, options and dataclasses.replace(options, warmup=0))
        return result

    def reinstantiate(self) -> UpdateResult:
        __tracebackhide__ = True
        result = self._update(*self._refused, sys._getframe(1), afresh=True)
        self._refused = (None, None)
        return result

    def _update(self, other: Any, options: Options | None, caller: FrameType, afresh: bool) -> UpdateResult:
        __tracebackhide__ = True
        self._refuse_update_if_dead()
        # A warm-up really trains, so it is never repeated unasked.
        options = options or dataclasses.replace(self._options, warmup=0, name=self.name)
        self._place.forget()
        program, outcome = self._candidate(other, options, caller)
        launcher, new = self._launcher, outcome.recording
        try:
            with launcher.context.unobtrusive():
                result = update.offer(launcher, new, afresh)
        finally:
            if launcher.recording is not new:
                outcome.restore_names()
                new.release_after()
        if result.ok:
            self._program, self._options, self.output = program, options, outcome.output
            self._model = dataclasses.replace(new.snapshot, name=self.name)
        del outcome
        resources.flush()
        self._changed()
        return result

    def _refuse_update_if_dead(self) -> None:
        if dead := self._checkup.obstacles():
            raise InspectorError(f"Exec update refused. {dead[0].quoted}")

    def _candidate(self, other: Any, options: Options, caller: FrameType) -> tuple[Program, Outcome]:
        """What to update to: another live graph's recording, a borrowed graph, or a new capture."""
        __tracebackhide__ = True
        if isinstance(other, DeviceGraph):
            other._refuse_update_if_dead()
            other._launcher.recording.users += 1
            return other._program, Outcome(other._launcher.recording, other.output)
        previous, variables = self._launcher.recording, self._program.variables
        owner = previous.owner if other is None else None
        if not (other is None or callable(other) or isinstance(other, Program)):
            owner = owner_of(other)
        if owner:
            new = borrow_again(previous, owner, variables, options, locals_of(caller))
            return Program(self.name, None, (), variables, {}), Outcome(new)
        program = Program.from_function(other) if callable(other) else other or self._program
        return program, record(program, options, self.name, self._launcher.context)

    def after_cell(self, label: str) -> None:
        self._cells_run += 1
        if ledger := self._launcher.recording.ledger:
            ledger.bindings.note(self._program.variables, label)

    def close(self) -> None:
        self._place.forget()
        self._release()
        self._refused = (None, None)
        super().close()
        resources.flush()
