"""The public handle of a graph that can be replayed."""

import abc
import os
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from ... import interrupts
from ...analysis.memory_use import MemoryUse
from ...capturing.options import Options, check_count
from ...debug.debugger import Debugger
from ...debug.deep import DeepReport
from ...debug.profile import Profile
from ...debug.stepping import Position
from ...debug.target import Sliced, T
from ...debug.verify import Verification
from ...errors import InspectorError
from ...graphs.editing import Editor
from ...graphs.edits import Edit
from ...graphs.graph_record import GraphRecord
from ...graphs.probes import Probe, Stop
from ...graphs.replay import Replay, Slices
from ...graphs.update import UpdateResult
from ...graphs.values import Where
from ...model.findings import Finding, Report
from ...model.probes import ProbePlot
from ...model.snapshot import EMULATED, Snapshot

# These listeners are called after a change to any graph.
listeners_to_all: list[Callable[["LiveGraph"], None]] = []


class Abilities(NamedTuple):
    """The operations that a graph supports, which decide the panel's buttons. `rerun` is running its code again."""

    replay: bool = True
    close: bool = True
    check: bool = False
    update: bool = False
    step: bool = False
    rerun: bool = False
    export_code: bool = False
    edit: bool = False
    probe: bool = False


class LiveGraph(abc.ABC):
    """A graph that can be replayed, from `%%cudagraph`, `cgi.capture` or `cgi.adopt`. `output` is its code's value."""

    def __init__(self, options: Options, snapshot: Snapshot) -> None:
        self._options, self._model = options, snapshot
        self.output: Any = None
        self._is_closed = False
        self.last_update: UpdateResult | None = None
        # Listeners are called after every replay, debugging tool, update or close, even one that failed.
        self.listeners: list[Callable[[], None]] = []

    @property
    def name(self) -> str:
        return self._model.name

    @property
    def closed(self) -> bool:
        return self._is_closed

    @property
    def graph(self) -> nx.DiGraph:
        return self._model.graph

    @property
    def device(self) -> str | None:
        return self._model.device

    @property
    def record(self) -> GraphRecord | None:
        """Return the graph's record, for the panel. A closed graph and an eager run have none."""
        return None

    @property
    def abilities(self) -> Abilities:
        return Abilities()

    @property
    def is_hardware(self) -> bool:
        """Tell whether a real GPU holds this graph. This is false on the emulated device and for an eager run."""
        return self.device not in (None, EMULATED)

    @property
    def snapshot(self) -> Snapshot:
        """Return the graph and its current findings, as plain data."""
        return self._model.copy(report=self.validate(), probes=self._plots())

    def _plots(self) -> list[ProbePlot]:
        return []

    def is_shown_by(self, snapshot: Snapshot) -> bool:
        """Tell whether the snapshot is of the current graph, and not from before an update."""
        return snapshot.identity == self._model.identity

    def memory(self) -> MemoryUse:
        """Return how much of the graph's own memory is alive at each node."""
        return self._model.memory()

    def to_svg(self) -> str:
        return self.snapshot.to_svg()

    def save(self, path: str | os.PathLike[str]) -> None:
        self.snapshot.save(path)

    def replay(self, n: int = 1, *, force: bool = False, locate: bool = False) -> Replay:
        """Launch the graph `n` times, after all earlier work, and wait. Raises ReplayError.

        The replay is refused if a launch would touch freed memory, unloaded code or a lost context; `force` overrides
        the memory checks. A graph's first launch carries markers, so that a fault names its node. With `locate` every
        launch does, and none is timed. Any other fault that Validity would find gives one warning.
        """
        __tracebackhide__ = True
        check_count("n", n, 1)
        progress = Replay(n)
        self._warn_of_new_findings()
        finish(self.replay_in_slices(progress, force=force, marked=n if locate else 0))
        if progress.overwritten:
            warnings.warn(progress.notes[-1], stacklevel=2)
        return progress

    def _warn_of_new_findings(self) -> None:  # noqa: B027
        """Warn once of each fault that does not refuse a replay."""

    def replay_locating_first(self, n: int) -> Replay:
        """Replay as `--replay` does, without the warnings, which the panel shows instead."""
        __tracebackhide__ = True
        finish(self.replay_in_slices(progress := Replay(n)))
        return progress

    @property
    @abc.abstractmethod
    def replays(self) -> int:
        """Return the number of launches since the capture or the last accepted update."""

    @property
    @abc.abstractmethod
    def status(self) -> str:
        """Return a few words for the panel's first line."""

    def validate(self, deep: bool = False) -> Report:
        """Return what would be wrong with a replay now.

        With `deep` the code runs again, twice in a capture and once eagerly, and all state is then restored.
        """
        if not deep or self.closed or not self.device:
            return self._check()
        self._warn_before_running_the_cell("Deep Validity")
        return finish(self.validate_deeply_in_slices())

    def validate_deeply_in_slices(self) -> Sliced[DeepReport]:
        return self.debugger.validate_deeply(self._options)

    @abc.abstractmethod
    def _check(self) -> Report:
        """Run the rules that do not need to run the code again."""

    def to_code(self) -> str:
        """Return the cell as a program that makes this graph with torch's or CuPy's own API."""
        raise InspectorError("Only a graph that the inspector captured can be written as code.")

    @abc.abstractmethod
    def replay_in_slices(self, progress: Replay, force: bool = False, marked: int = 0) -> Slices:
        """Replay as a generator of pauses, so the caller can do other work. `marked` launches carry markers."""

    @abc.abstractmethod
    def update(self, other: Any = None, options: Options | None = None) -> UpdateResult:
        """Capture the same source again with the current variables, and update the executable in place.

        An adopted graph is read again instead. `other` is another graph to update to, or a function to capture. If the
        driver refuses, the result says why, no exception is raised, and the graph stays as it was.
        """

    @property
    def debugger(self) -> Debugger:
        """Return the debugging tools as generators of pauses, so that the caller can do other work."""
        raise InspectorError("There is no graph to debug, because the cell ran as ordinary code.")

    @property
    def position(self) -> Position | None:
        """Return the stepping position, or None if no step has run since the last full run."""
        return None

    @property
    def last_profile(self) -> Profile | None:
        """Return the last profile, or None if there has been none since the last update or edit."""
        return None

    @property
    def last_verification(self) -> Verification | None:
        """Return Verify's last result, or None if there has been none since the last update or edit."""
        return None

    @property
    def has_lost_context(self) -> bool:
        """Tell whether a fault, in this graph or elsewhere, has ended its context."""
        return False

    def verify(
        self,
        replays: int = 3,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        against: Callable[[], object] | None = None,
    ) -> Verification:
        """Compare the graph with the eager cell after each of `replays` runs, and then restore all state.

        `against` is a function to run in place of the cell, which any graph can be compared with.
        """
        self._warn_before_running_the_cell("Verify")
        return finish(self.debugger.verify(replays, rtol, atol, against))

    def step(self, n: int = 1) -> Position:
        """Run the next `n` nodes, one at a time."""
        return finish(self.debugger.step(n))

    def run_to(self, node: Where) -> Position:
        """Step until that node has run, or until that variable or module has its value."""
        return finish(self.debugger.step(where=node))

    def read(self, name: Where, dtype: Any = None) -> np.ndarray:
        """Return a copy of a variable's, node's or module's current value. bfloat16 is widened to float32."""
        return self.debugger.read(name, dtype)

    def probe(self, where: Where, *, keep: int = 8, stop: Stop = None) -> Probe:
        """Record the statistics of the value at `where` in every replay, and keep its last `keep` values.

        A run of replays ends when `stop` holds: "nan" for a NaN or an Inf, or a function of the array.
        """
        raise InspectorError("There is no graph to probe, because the cell ran as ordinary code.")

    @property
    def probes(self) -> dict[Where, Probe]:
        return {}

    def edit(self, node: int, argument: int | str, value: float) -> Edit:
        """Change a number in the executable. `argument` is its index or its name."""
        return self.apply_edit(lambda editor: editor.edit(node, argument, value))

    def rebind(self, name: str, array: object = None) -> Edit:
        """Point every use of that input at the array, by default the one that the name has now."""
        return self.apply_edit(lambda editor: editor.rebind(name, array))

    def disable(self, where: Where | list[int]) -> Edit:
        """Switch off a node, or all the nodes of a module. Their outputs keep their last values."""
        return self.apply_edit(lambda editor: editor.switch(where, is_on=False))

    def enable(self, where: Where | list[int]) -> Edit:
        return self.apply_edit(lambda editor: editor.switch(where, is_on=True))

    def can_fix(self, finding: Finding) -> bool:
        """Tell whether `fix(finding.subject)` would mend the finding."""
        return False

    def fix(self, name: str) -> Edit:
        """Give the graph the array or the number that this variable has now, as a finding's Fix button does."""
        return self.apply_edit(lambda editor: editor.fix(name))

    def undo(self) -> Edit:
        """Take back the last edit, rebind, disable or enable, and return it."""
        return self.apply_edit(Editor.undo)

    @property
    def edits(self) -> list[Edit]:
        """Return the active edits, oldest first."""
        return []

    def apply_edit(self, change: Callable[[Editor], Edit]) -> Edit:
        raise InspectorError("There is no graph to edit, because the cell ran as ordinary code.")

    def find_nan(self) -> int | None:
        """Return the first node that makes a new NaN or Inf, or None. The arrays are restored afterwards."""
        search = finish(self.debugger.find_nan())
        if search.not_restored or not search.is_complete:
            warnings.warn(search.message, stacklevel=2)
        return search.node

    def profile(self, replays: int = 20) -> Profile:
        """Time each node, and the whole graph against the eager cell. The arrays are restored afterwards."""
        self._warn_before_running_the_cell("Profile")
        return finish(self.debugger.profile(replays))

    def _warn_before_running_the_cell(self, tool: str) -> None:
        if warning := self.debugger.warning_before(tool):
            warnings.warn(warning, stacklevel=3)

    def update_from_cell(self) -> UpdateResult:
        """Update from the cell as it last ran, even if that text was refused before. The panel calls this."""
        return self.update()

    @property
    def cell_text(self) -> str:
        """Return the body of the `%%cudagraph` cell that made the graph, or an empty string."""
        return ""

    @property
    def refused_cell_text(self) -> str:
        """Return the body of a refused `--update` cell, which `update_from_cell` and `reinstantiate` capture."""
        return ""

    def reinstantiate(self) -> UpdateResult:
        """Replace the executable with the graph that the last update offered, whatever has changed."""
        raise InspectorError("There is no graph to instantiate.")

    def after_cell(self, label: str) -> None:  # noqa: B027
        """Note that another notebook cell has run, and may have changed what the graph depends on."""

    def close(self) -> None:
        """Free the graph and release what it holds. Its picture and `graph` stay available."""
        self._is_closed, self.output = True, None
        self._changed()

    def _changed(self) -> None:
        for listener in list(self.listeners):
            listener()
        for listener_to_all in list(listeners_to_all):
            listener_to_all(self)

    def __enter__(self) -> "LiveGraph":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _display_(self) -> object:
        """Return the panel for marimo, which has no magics."""
        from ...widgets.live_panel import LivePanel

        return LivePanel(self, follows_cells=False).as_widget()

    def __repr__(self) -> str:
        return f"<LiveGraph {self.name!r}: {len(self.graph):,} nodes, {self.device or 'no device'}, {self.status}>"


def finish(work: Sliced[T]) -> T:
    """Run sliced work to its end, sleeping through its pauses, and return its result."""
    __tracebackhide__ = True
    with interrupts.deferred():
        try:
            while True:
                interrupts.interruptible(time.sleep, next(work))
        except StopIteration as finished:
            return finished.value
        finally:
            work.close()
