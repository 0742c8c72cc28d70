"""Observe a capture, whoever began it, and build its snapshot."""

import contextlib
import functools
import sys
import threading
import types
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from .. import integrations
from ..analysis.uncomputed import Uncomputed
from ..analysis.unread import unread_nodes
from ..driver import availability, graphs, kernels, streams
from ..driver.walk import GraphWalk
from ..errors import CaptureError
from ..integrations import ranges
from ..integrations.observations import Frontier, Observations
from ..integrations.setup import PoolId
from ..model.facts import Blocker
from ..model.findings import Gap
from ..model.location import cell_name
from ..model.snapshot import Snapshot
from ..variables import threads
from ..variables.scan import Scan, scan_variables
from ..variables.scope import Scope
from ..variables.usage import VariableUsage
from . import captures, other_device, tracing
from .collectives import note_collectives
from .contents import ContentCheck
from .dependencies.dependencies import Dependencies
from .draws import HostDraws
from .failure import BrokenCapture, intruder_from, with_name
from .labels import LabelTracker
from .lines import LineTracker
from .memory.address_space import AddressSpace
from .memory.blocks import note_blocks
from .memory.evidence import Evidence
from .operator_trace import OperatorTrace
from .reading import ReadCollector
from .stacks import Stacks

_ONLY_OPERATORS = Gap(
    "In a watched capture, escaped-work sees torch's and Triton's kernels on other streams, but no raw launch.", "limit"
)
_OWN_NCCL = Gap(
    "Some of NCCL's kernels did not come through torch.distributed, so they are not compared between ranks.",
    "uncompared-ranks",
)


@dataclass
class Baseline:
    """A scope's variables just before its capture. Their contents can be read only if that has not begun."""

    usage: VariableUsage
    scan: Scan
    contents: ContentCheck | None = None

    @classmethod
    def of(cls, scope: Scope) -> "Baseline":
        usage = VariableUsage.of(scope)
        return cls(usage, scan_variables(scope.variables, usage.names))


class Observed(NamedTuple):
    """The snapshot, dependencies and operator trace of one graph."""

    snapshot: Snapshot
    dependencies: Dependencies
    trace: OperatorTrace | None

    @classmethod
    def of(
        cls,
        snapshot: Snapshot,
        walk: GraphWalk,
        evidence: Evidence,
        retain: bool,
        escaped: dict[str, int | None],
        gaps: list[Gap],
    ) -> "Observed":
        dependencies = Dependencies(snapshot, evidence, walk.functions, retain, escaped, gaps)
        note_blocks(snapshot, evidence)
        if walk.is_readable:
            for note in Uncomputed(snapshot, kernels.uncomputed_kernels(snapshot)).notes:
                snapshot.notes.append(note)
                dependencies.gaps.append(Gap(note, "uncomputed-kernel"))
        dependencies.gaps += unread_nodes(snapshot)
        return cls(snapshot, dependencies, OperatorTrace(evidence.seen.calls, snapshot))


class CaptureObserver:
    """A recorder of a running capture's lines, operators and variables, which calls no user code and changes nothing.

    Enter it on the capturing thread once the capture has begun, and leave it before the capture ends. Then `finish`
    gives the graph, or `broken` what is known of a capture that failed. The stream's context must be current.
    """

    def __init__(
        self,
        stream: int,
        scope: Scope,
        baseline: Baseline | None = None,
        *,
        operators: bool = True,
        before_stray: Callable[[int], object] = int,
        may_hold: bool = True,
    ) -> None:
        state = streams.capture_state(stream)
        if state is None:
            raise CaptureError("Another thread broke the capture as it began. Pause that thread and try again.")
        self._stream, self._graph, self._scope = stream, state.graph, scope
        self._context = streams.context_of(stream)
        # With no baseline, the scans have only what the code reads and stores, so that their cost stays with the code.
        self._scans_all = baseline is not None
        self._baseline = baseline or Baseline(VariableUsage.of(scope), Scan())
        self.stacks = stacks = Stacks(scope)
        self._labels = LabelTracker(stream, state.graph)
        self._hooks = contextlib.ExitStack()
        self._unjoined: set[int] = set()
        self._partial: GraphWalk | None = None
        self.original_numbers: dict[int, int] = {}
        self.seen = Observations(
            functools.partial(_frontier, state.graph),
            lambda: stacks.of_frame(sys._getframe(1)),
            operators,
            before_stray,
            may_hold,
            functools.partial(graphs.node_count, state.graph),
        )
        self.reads = ReadCollector(scope, self._baseline.usage, self._baseline.scan, self.seen)
        self._draws = self.reads.draws = HostDraws(self._baseline.scan.generators)
        self._lines = LineTracker(scope, stacks, stream, state.graph, self._draws, self.reads.tracker)
        for frame in self._running_frames():
            self.reads.tracker.handle(self.reads.tracker.begin_inside, frame)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as hooks:
            hooks.enter_context(captures.announced(is_ours=False))
            for library in integrations.loaded():
                hooks.enter_context(library.observing(self.seen, self._context.device))
            hooks.enter_context(ranges.listening(self._labels.opened, self._labels.closed))
            hooks.enter_context(_noting_new_threads(self._lines.threads))
            hooks.enter_context(tracing.listening(self._lines, self._running_frames(), self.seen.on_module_return))
            self._hooks = hooks.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._hooks.close()
        self.reads.end()
        self._lines.finish_line()
        self._draws.check(None)
        if state := streams.capture_state(self._stream):
            self._unjoined = graphs.leaves(self._graph) - set(state.frontier)
        # Ending a failed capture destroys its graph, so this is the last chance to read it.
        may_fail = self._unjoined or self.is_invalidated or kind
        if may_fail and streams.is_capturing(self._stream) and kind is not KeyboardInterrupt:
            self._partial = GraphWalk(self._graph)

    def _running_frames(self) -> list[types.FrameType]:
        frame: types.FrameType | None = sys._getframe(1)
        while frame and not self.stacks.is_own(frame.f_code):
            frame = frame.f_back
        return [frame] if frame and self._scope.lines else []

    def finish(
        self, graph: int, name: str, *, pools: Collection[PoolId] = (), output: object = None, retain: bool = False
    ) -> Observed:
        """Describe the `graph` that ending the capture returned. `retain` keeps the owners of what it uses alive."""
        return self.describe(GraphWalk(graph), name, self.evidence(name, pools, output), retain)

    def clone_and_walk(self) -> tuple[int | None, GraphWalk]:
        """Clone and walk a graph that its owner may destroy as it ends the capture.

        The clone is None if CUDA refuses.
        """
        clone = graphs.clone(self._graph)
        walk = GraphWalk(clone or self._graph)
        top = (number for number, parent in walk.graph.nodes(data="parent") if parent is None)
        self.original_numbers = dict(zip(graphs.nodes(self._graph), top, strict=True))
        return clone, walk

    @property
    def has_unjoined_work(self) -> bool:
        return bool(self._unjoined)

    @property
    def is_invalidated(self) -> bool:
        return self._lines.broken

    @property
    def codes_run(self) -> list[types.CodeType]:
        return [*self._scope.codes, *self.reads.tracker.codes]

    def evidence(self, name: str, pools: Collection[PoolId], output: object = None) -> Evidence:
        """Collect the evidence for naming memory. The result keeps the user's arrays alive."""
        usage, variables, extra = self._baseline.usage, self._scope.variables, {f"{name}.output": output}
        after = self.reads.scan_afterwards(extra)
        if self._scans_all:
            read, after = after, scan_variables(variables, usage.names, extra)
            after.add_missing(read)
        return Evidence(
            usage,
            self._baseline.scan,
            after,
            self.seen,
            AddressSpace(),
            pools,
            self._lines.local_names,
            drawn=self._draws.found,
            variables=variables,
            has_scanned_all=self._scans_all,
            slice_reads=self.reads.slice,
        )

    def describe(self, walk: GraphWalk, name: str, evidence: Evidence, retain: bool) -> Observed:
        usage, after, variables = evidence.usage, evidence.after, self._scope.variables
        contents, written = self._baseline.contents, {array.range for array in self.seen.escaped}
        with self._context.relaxed_capture_mode():
            paths = [
                *(contents.changed() if contents else ()),
                *(p for p, array in after.arrays if array.range in written),
            ]
            escaped = {path.name: usage.assigns.get(path.root) or usage.reads.get(path.root) for path in paths}
            gaps = contents.gaps if contents else [_ONLY_OPERATORS]
            snapshot = self._snapshot(walk, name)
            has_others = any(node.get("library") == "NCCL" and "collectives" not in node for node in snapshot.nodes)
            if has_others:
                gaps = [*gaps, _OWN_NCCL]
            observed = Observed.of(snapshot, walk, evidence, retain, escaped, gaps)
            device, scan = self._context.device, self._baseline.scan
            stray = self.seen.stray if self.seen.stray and not self.seen.stray.has_failed else None
            observed.dependencies.other_device = other_device.of_operator(stray, device, scan) or (
                None if observed.snapshot.nodes else other_device.of_variables(device, scan, usage)
            )
        launches = self.seen.escaped_kernels.items()
        observed.dependencies.escaped_kernels = {name: self.stacks.written(stack) for name, stack in launches}
        observed.dependencies.bindings.note(variables, None)
        return observed

    def broken(self, name: str) -> BrokenCapture:
        lines, holders = self._lines, self._baseline.scan.autograd_holders
        is_invalidated, line, stack = lines.broken, lines.broken_line, lines.broken_stack
        blocker = self.seen.blocker and with_name(self.seen.blocker, self._baseline.scan)
        if lines.body_allocation and not lines.broken:
            is_invalidated, line, stack = True, lines.body_allocation[0][1], lines.body_allocation
            blocker = Blocker("body allocation")
        snapshot = self._snapshot(self._partial, name)
        stray = self.seen.stray if self.seen.stray and self.seen.stray.has_failed else None
        other = other_device.of_operator(stray, self._context.device, self._baseline.scan)
        intruder = intruder_from(*self.seen.intruder) if self.seen.intruder else None
        return BrokenCapture(
            snapshot,
            self.stacks,
            is_invalidated,
            line,
            stack,
            self._unjoined,
            lines.threads,
            holders,
            blocker,
            other,
            intruder,
        )

    def _snapshot(self, walk: GraphWalk | None, name: str) -> Snapshot:
        device, scope = availability.device_name(self._context.device), self._scope
        cell = cell_name(scope.file or next((code.co_filename for code in scope.codes), ""))
        scope.drop_source_after(self._lines.last_line_run)
        if walk is None:
            return Snapshot(device=device, name=name, source=scope.source, file=scope.file, cell=cell)
        snapshot = Snapshot(walk.graph, device, name, scope.source, file=scope.file, cell=cell)
        # The frontiers refer to the original's nodes, not to the clone's.
        snapshot.numbers_by_handle.update(self.original_numbers)
        note_collectives(snapshot, self.seen)
        self._lines.annotate(snapshot, self.seen.operations + self.seen.compiled_kernels, self.seen.generated_code)
        self._labels.annotate(snapshot)
        return snapshot


def _frontier(graph: int, stream: int) -> Frontier | None:
    """Return a stream's frontier, or None unless it captures into `graph` or its latest conditional node's body."""
    state = streams.capture_state(stream)
    if state and state.graph != graph:
        return () if any(map(graphs.is_conditional, graphs.leaves(graph))) else None
    return state.frontier if state else None


@contextlib.contextmanager
def _noting_new_threads(names: set[str]) -> Iterator[None]:
    """Record the threads that start, since one that breaks the capture may have ended before that is noticed."""
    previous = threading.gettrace()

    def note(*event: Any) -> Any:
        if threads.is_program_thread(thread := threading.current_thread()):
            names.add(thread.name)
        sys.settrace(previous)
        return previous(*event) if previous else None

    threading.settrace(note)
    try:
        yield
    finally:
        threading.settrace(previous)
