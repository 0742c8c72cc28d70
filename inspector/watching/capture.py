"""Follow one of the program's own captures, from its beginning to its graph or the reason that it failed."""

import contextlib
import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable

from .. import integrations
from ..capturing import releases
from ..capturing.failure import UNJOINED
from ..capturing.memory.evidence import Evidence
from ..capturing.observer import CaptureObserver
from ..driver import graphs, streams
from ..driver.context import Context
from ..driver.walk import GraphWalk
from ..errors import CaptureError
from ..graphs.graph_record import GraphRecord
from ..integrations.events import CaptureSource, FinishedCapture
from ..integrations.owners import Owner
from ..model.addresses import AddressSet
from ..model.location import Location
from ..model.nodes import FORWARD
from ..model.steps import PoolAllocation
from ..variables.files import is_inspectors_file, place_of, users_frame, users_frames
from ..variables.scope import FrameVariables, Scope
from .buffer_names import rename_awkward_buffers
from .compiled import show_as_users_code

_PASSING_ON = tuple(f"{name}." for name in (*integrations.NAMES, "contextlib"))


def calling_frame() -> types.FrameType | None:
    """Return the frame that called a library's hook, or None if the inspector did so for a graph of its own."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame and is_inspectors_file(frame.f_code.co_filename):
        if str(frame.f_globals["__package__"]).rpartition(".")[2] in ("capturing", "graphs"):
            return None
        frame = frame.f_back
    return frame


def capturing_frame(capture_source: CaptureSource) -> types.FrameType | None:
    """Return the frame that the graph's lines and variables belong to."""
    frame = calling_frame()
    while frame and frame.f_back and _only_passes_on(frame):
        frame = frame.f_back
    return (capture_source.manager and users_frame(frame)) or frame


def _only_passes_on(frame: types.FrameType) -> bool:
    """Tell whether a frame is the library's own, a wrapper's, or that of a context manager around the user's block."""
    is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
    if is_generator and frame.f_back and frame.f_back.f_globals is vars(contextlib):
        return True
    module = f"{frame.f_globals.get('__name__')}."
    return module.startswith(_PASSING_ON) or frame.f_code.co_name == "__enter__"


class WatchedCapture:
    """A capture that is observed until `stop`.

    `close` follows when the capture has ended, and closes `until_closed`.
    """

    def __init__(
        self,
        stream: int,
        capture_source: CaptureSource,
        frame: types.FrameType,
        operators: bool,
        until_closed: contextlib.ExitStack,
    ) -> None:
        self.capture_source = capture_source
        self.site = Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        if capture_source.compiled and capture_source.compiled.place:
            self.site = capture_source.compiled.place
        self.clone: int | None = None
        self.walk: GraphWalk | None = None
        self._handled_before = id(sys.exception())
        self._observing = contextlib.ExitStack()
        until_closed.enter_context(self._observing)
        self.context = streams.context_of(stream)
        self.scope = Scope.of_frame(frame, one_statement=bool(capture_source.manager))
        with self.context.relaxed_capture_mode():
            self.observer = CaptureObserver(stream, self.scope, operators=operators, may_hold=False)
            if capture_source.graphed and capture_source.graphed.phase == FORWARD:
                tracker = self.observer.reads.tracker
                tracker.handle(tracker.follow_callable, capture_source.graphed.function())
            self._observing.enter_context(self.observer)
        self._until_closed = until_closed.pop_all()

    def _raised(self) -> BaseException | None:
        """Return the exception that the captured block raised, which is being handled while `with` ends the capture."""
        return None if id(sys.exception()) == self._handled_before else sys.exception()

    def stop(self) -> None:
        """Stop observing and clone the graph, just before the capture ends."""
        error = self._raised()
        with self.context.relaxed_capture_mode():
            self._observing.__exit__(type(error) if error else None, error, None)
            # Only ending the capture shows whether unjoined work is a fault, since NCCL leaves a node that it added by
            # hand.
            if not error and not self.observer.is_invalidated:
                self.clone, self.walk = self.observer.clone_and_walk()
        if isinstance(self.scope.variables, FrameVariables):
            self.scope.variables.remember_locals()

    def close(self) -> None:
        self._until_closed.close()

    def record(self, finished: FinishedCapture, evidence: Evidence) -> tuple[GraphRecord, Callable[[], object]]:
        """Return the graph's record, and a function to call when its owner resets it. Only a clone is kept alive."""
        assert self.walk
        owner, release = watched_owner(finished, self.capture_source, self.context, self.clone)
        self.walk.is_readable = bool(owner.handle())
        if self.capture_source.manager:
            # `model = make_graphed_callables(model)` assigns the same object, which is not a result of the capture.
            evidence.usage.assigns.clear()
        evidence.is_graphed_forward = bool(self.capture_source.graphed and self.capture_source.graphed.phase == FORWARD)
        observed = self.observer.describe(self.walk, "graph", evidence, retain=False)
        snapshot = observed.snapshot
        if not self.capture_source.compiled:
            rename_awkward_buffers(snapshot, has_compiled_code=bool(evidence.seen.generated_code))
        record = GraphRecord(
            observed,
            self.context,
            self.scope.variables,
            owner=owner,
            capture_source=self.capture_source,
            site=self.site,
        )
        callers = map(place_of, users_frames())
        site = self.site.file, self.site.function
        seen = evidence.seen
        record.callers = [place for place in callers if (place.file, place.function) != site]
        record.allocations = [
            PoolAllocation(allocation.nbytes, seen.frees.get(at)) for at, allocation in enumerate(seen.allocations)
        ]
        for at, stack in seen.recorded.items():
            place = self.observer.stacks.written(stack)[-1] if stack else self.site
            record.allocations[at] = record.allocations[at]._replace(recorded_at=place)
        if self.capture_source.compiled:
            # The compiler gives cuBLAS's workspace, which has no address here, back after each recording.
            for at, allocation in enumerate(seen.allocations):
                if not allocation.array.address and at not in seen.frees:
                    record.allocations[at] = record.allocations[at]._replace(freed_before=len(seen.allocations))
            record.allocated = AddressSet(allocation.array.range for allocation in seen.allocations)
            show_as_users_code(snapshot, self.capture_source.compiled, seen.generated_code)
        return record, release

    def explanation(self, end_error: BaseException | None) -> CaptureError | None:
        """Explain why there is no graph, or return None if the code failed for an unrelated reason."""
        _release_clone(self.context, self.clone)
        raised = self._raised()
        error = (raised.__context__ if raised and raised is end_error else raised) or None
        error = None if id(error) == self._handled_before else error
        code = UNJOINED if self.observer.has_unjoined_work and not error else None
        with self.context.relaxed_capture_mode():
            found = self.observer.broken("graph").explained(error, code, self.capture_source.mode, cuda_works=True)
        return found if isinstance(found, CaptureError) and found is not error else None


def watched_owner(
    finished: FinishedCapture, capture_source: CaptureSource, context: Context, clone: int | None
) -> tuple[Owner, Callable[[], object]]:
    """Return a graph's `Owner` and release function. Without a clone, the library's handle is borrowed."""
    launch, handles, graph = finished.launch, finished.handles, weakref.ref(finished.graph)
    # A clone retains the graph's user objects, and NCCL waits for those before it destroys a communicator.
    release = weakref.finalize(finished.graph, _release_clone, context, clone)
    release.atexit = False
    owner = Owner(
        capture_source.library,
        handle=lambda: (clone or handles(graph())[0]) if release.alive else 0,
        launch=lambda: launch(graph()),
        pools=finished.pools,
        graph=lambda: graph() if release.alive else None,
        own_handles=lambda: handles(graph()) if release.alive else (),
    )
    return owner, release


def _release_clone(context: Context, clone: int | None) -> None:
    if clone:
        releases.release_soon(context, functools.partial(graphs.destroy, clone))
