"""Observe a capture, whoever began it, and build its snapshot."""

import contextlib
import functools
import sys
import threading
import types
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, Self

from .. import frameworks
from ..analysis.uncomputed import Uncomputed
from ..driver import availability, graphs, kernels, streams
from ..driver.walk import Walk
from ..errors import CaptureError
from ..frameworks.observations import Frontier, Observations
from ..frameworks.setup import PoolId
from ..memory import captures
from ..memory.address_space import AddressSpace
from ..memory.dependencies import Dependencies
from ..memory.evidence import Evidence
from ..model.snapshot import Snapshot
from ..variables.scan import Scan, scan_variables
from ..variables.scope import Scope
from ..variables.usage import Usage
from . import tracing
from .contents import ContentCheck
from .failure import BrokenCapture
from .lines import LineTracker
from .stacks import Stacks


@dataclass
class Baseline:
    """A scope's variables just before its capture. Their contents can be read only if that has not begun."""

    usage: Usage
    scan: Scan
    contents: ContentCheck | None = None

    @classmethod
    def of(cls, scope: Scope) -> "Baseline":
        usage = Usage.of(scope)
        return cls(usage, scan_variables(scope.variables, usage.names))


@dataclass
class ObservedGraph:
    """All that was learnt of one graph. `held_bytes` is the size of its pools and its allocation nodes."""

    snapshot: Snapshot
    dependencies: Dependencies
    held_bytes: int

    @classmethod
    def of(
        cls,
        snapshot: Snapshot,
        walk: Walk,
        evidence: Evidence,
        retain: bool,
        escaped: dict[str, int | None],
        skipped: list[str],
    ) -> "ObservedGraph":
        dependencies = Dependencies(snapshot, evidence, walk.functions, retain, escaped, skipped)
        snapshot.notes += Uncomputed(snapshot, kernels.computing_nothing(snapshot)).notes
        allocations = {
            node.get("address"): node.get("nbytes") or 0 for node in snapshot.nodes if node["kind"] == "mem_alloc"
        }
        return cls(snapshot, dependencies, sum(allocations.values()) + sum(each.nbytes for each in evidence.pool))


class CaptureObserver:
    """Notes the lines, operators and variables of a capture in progress. It calls no user code and changes nothing.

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
    ) -> None:
        state = streams.capture_state(stream)
        if state is None:
            raise CaptureError("Another thread broke the capture as it began. Pause that thread and try again.")
        self._stream, self._graph, self._scope = stream, state.graph, scope
        self._context = streams.context_of(stream)
        self._baseline = baseline or Baseline.of(scope)
        self._stacks = stacks = Stacks(scope)
        self._lines = LineTracker(scope, stacks, stream, state.graph)
        self._hooks = contextlib.ExitStack()
        self._unjoined: set[int] = set()
        self._partial: Walk | None = None
        self.seen = Observations(
            functools.partial(_frontier, state.graph),
            lambda: stacks.of_frame(sys._getframe(1)),
            operators,
            before_stray,
        )

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as hooks:
            hooks.enter_context(captures.announced())
            for library in frameworks.loaded():
                hooks.enter_context(library.observing(self.seen, self._context.device))
            hooks.enter_context(_noting_new_threads(self._lines.threads))
            hooks.enter_context(tracing.listening(self._lines, self._running_frames()))
            self._hooks = hooks.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._hooks.close()
        self._lines.finish_line()
        if state := streams.capture_state(self._stream):
            self._unjoined = graphs.leaves(self._graph) - set(state.frontier)
        # Ending a failed capture destroys its graph, so this is the last chance to read it.
        is_doomed = self._unjoined or kind or self._lines.broken
        if is_doomed and streams.is_capturing(self._stream) and kind is not KeyboardInterrupt:
            self._partial = Walk(self._graph)

    def _running_frames(self) -> list[types.FrameType]:
        frame: types.FrameType | None = sys._getframe(1)
        while frame and not self._stacks.is_own(frame.f_code):
            frame = frame.f_back
        return [frame] if frame and self._scope.lines else []

    def finish(
        self, graph: int, name: str, *, pools: Collection[PoolId] = (), output: object = None, retain: bool = False
    ) -> ObservedGraph:
        """`graph` is what ending the capture gave. With `retain`, the owners of what it uses are kept alive."""
        walk, usage, variables = Walk(graph), self._baseline.usage, self._scope.variables
        usage.add_calls(self._lines.called.items())
        after = scan_variables(variables, usage.names, {f"{name}.output": output})
        evidence = Evidence(
            usage, self._baseline.scan, after, self.seen, AddressSpace(), pools, self._lines.local_names
        )
        contents, written = self._baseline.contents, {array.range for array in self.seen.escaped}
        with self._context.unobtrusive():
            paths = [
                *(contents.changed() if contents else ()),
                *(p for p, array in after.arrays if array.range in written),
            ]
            escaped = {path.name: usage.assigns.get(path.root) or usage.reads.get(path.root) for path in paths}
            skipped = (
                contents.skipped if contents else ["escaped-work compared no contents, since the capture had begun."]
            )
            observed = ObservedGraph.of(self._snapshot(walk, name), walk, evidence, retain, escaped, skipped)
        observed.dependencies.bindings.note(variables, None)
        return observed

    def broken(self, name: str) -> BrokenCapture:
        lines, holders = self._lines, self._baseline.scan.autograd_holders
        place = (lines.broken, lines.broken_line, lines.broken_stack)
        return BrokenCapture(
            self._snapshot(self._partial, name), self._stacks, *place, self._unjoined, lines.threads, holders
        )

    def _snapshot(self, walk: Walk | None, name: str) -> Snapshot:
        device, scope = availability.device_name(self._context.device), self._scope
        if walk is None:
            return Snapshot(device=device, name=name, source=scope.source, file=scope.file)
        snapshot = Snapshot(walk.graph, device, name, scope.source, file=scope.file)
        self._lines.annotate(snapshot, self.seen.operations)
        return snapshot


def _frontier(graph: int, stream: int) -> Frontier | None:
    """None unless the stream is capturing into that graph."""
    state = streams.capture_state(stream)
    return state.frontier if state and state.graph == graph else None


@contextlib.contextmanager
def _noting_new_threads(names: set[str]) -> Iterator[None]:
    """A thread that breaks the capture may have ended by the time that this is noticed."""
    previous = threading.gettrace()

    def note(*event: Any) -> Any:
        names.add(threading.current_thread().name)
        sys.settrace(previous)
        return previous(*event) if previous else None

    threading.settrace(note)
    try:
        yield
    finally:
        threading.settrace(previous)
