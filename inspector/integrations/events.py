"""The protocols through which adapters report to a watch, and the helpers that wrap a library's functions."""

import contextlib
import ctypes
import gc
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import wrapt

from ..model.addresses import AddressRange, AddressSet
from ..model.collectives import Collective, Group
from ..model.compiled import CompiledFunction, LostOutput, Piece, Run
from ..model.events import OutputValue, Replayed
from ..model.location import Location
from ..shield import Shield
from .setup import PoolId
from .values import Array

_IMMUTABLE_TYPE = 1 << 8


class CaptureSource(NamedTuple):
    """The origin of a capture. A `manager` is library code that refills the inputs itself, such as a compiler."""

    library: str
    mode: str
    manager: str | None = None
    # True if the manager also checks its graphs' memory before each replay.
    checks_memory: bool = False
    graphed: "GraphedCallable | None" = None
    # True if the program is assumed to free what a launch leaves allocated, as Warp does.
    frees_allocations: bool = False
    # True if the graph keeps its arrays alive.
    keeps_operands: bool = False
    # The function that a compiler is recording, if its hooks follow that.
    compiled: CompiledFunction | None = None


class GraphedCallable(NamedTuple):
    """The user's module or function that a manager captures, and its static arguments. Neither is kept alive."""

    function: Callable[[], Any]
    phase: str
    arguments: Callable[[], tuple[Any, ...] | None]


class FinishedCapture(NamedTuple):
    """The result of a successful capture: the library's graph object, and functions that take that object.

    `launch` replays it without a report. `handles` returns its current graph and executable, or 0 for a missing one.
    """

    graph: object
    launch: Callable[[Any], object]
    pools: tuple[PoolId, ...] = ()
    handles: Callable[[Any], tuple[int, int]] = lambda graph: (0, 0)


# A node's new enabled state, or a function that adds the changed node to a graph and returns that node or 0.
NodeChange = bool | Callable[[int], int]


class HandleEvents(Protocol):
    """Events of a library whose graphs and executables are separate handles. Only `launching` may raise.

    `reading` comes before a graph is instantiated or used in an update. A `holder` destroys its handle when it dies.
    """

    def captured(self, stream: int, graph: int, holder: object = None) -> None: ...
    def node_added(self, graph: int, node: int) -> None: ...
    def cloned(self, graph: int, clone: int) -> None: ...
    def reading(self, graph: int, capture_source: CaptureSource, holder: object = None) -> None: ...
    def instantiated(self, graph: int, executable: int, has_auto_free: bool, holder: object = None) -> None: ...
    def updated(self, executable: int, graph: int, is_accepted: bool) -> None: ...
    def node_changed(self, executable: int, node: int, change: NodeChange | None = None) -> None: ...
    def launching(self, executable: int) -> None: ...
    def destroyed(self, handle: int) -> None: ...
    def memory_freed(self, address: int) -> None: ...


class Copy(NamedTuple):
    """A copy of `nbytes` into a graph's input. `is_managed` means that a compiler made it for its next replay.

    `contents` compares equal while the source is known to be unchanged, and is None if that is unknown.
    """

    target: AddressRange
    source: AddressRange
    nbytes: int
    contents: object
    ids: tuple[int, ...]
    is_managed: bool
    # False for all but the first of those that one operator makes.
    is_own_launch: bool


class StepEvents(Protocol):
    """Events of the eager work between replays."""

    def kernel_launched(self) -> None: ...
    def waited(self) -> None: ...
    def copied(self, copy: Copy) -> None: ...
    def replayed(self) -> None: ...


class NamedValue(NamedTuple):
    """A value reachable from a user's variable. `holder` is the id of the object that contains it, or 0."""

    name: str
    value: Any
    range: AddressRange | None
    holder: int


class CompilerEvents(Protocol):
    """Events of a compiler's hooks, and their queries about the user's code. Graphs are identified by number."""

    @property
    def steps(self) -> StepEvents: ...
    @property
    def failed(self) -> Callable[[Exception], object]: ...
    def users_frames(self) -> list[types.FrameType]: ...
    def locals_of(self, frame: types.FrameType) -> list[object]: ...
    def variables_of(
        self, frame: types.FrameType, code: types.CodeType, with_objects: bool
    ) -> Iterator[NamedValue]: ...
    def number_of(self, graph: object) -> int | None: ...
    def allocations_of(self, graph: int | None) -> list[AddressRange]: ...
    def compiled_call(
        self,
        function: CompiledFunction,
        place: Location | None,
        runs: Sequence[Run],
        pieces: tuple[Piece, ...],
        launches: int = 0,
    ) -> None: ...
    def will_raise_for(self, lost: LostOutput) -> None: ...
    def lost_output_read(
        self, lost: LostOutput, ids: tuple[int, ...], operator: str | None, place: Location | None
    ) -> None: ...


class CaptureEvents(Protocol):
    """Events of a capture. No method raises."""

    def began(self, stream: int, capture_source: CaptureSource) -> None: ...

    def ending(self, stream: int) -> None: ...

    def ended(self, stream: int, outcome: FinishedCapture | BaseException) -> None: ...

    def reset(self, graph: object, /) -> None: ...


class ReplayEvents(Protocol):
    """Events of a replay.

    `launching` raises to refuse it, and `continuing` ties a backward pass to its forward pass.
    """

    def launching(self, graph: object, stream: int | None, /) -> None: ...

    def latest(self, graph: object, /) -> Replayed | None: ...

    def continuing(self, graph: object, forward: Replayed, /) -> None: ...


class GraphEvents(Protocol):
    """The receiver of everything that an adapter's hooks report."""

    @property
    def captures(self) -> CaptureEvents: ...

    @property
    def replays(self) -> ReplayEvents: ...

    @property
    def handles(self) -> HandleEvents: ...

    @property
    def work(self) -> "WorkEvents": ...

    @property
    def steps(self) -> StepEvents: ...

    @property
    def compiler(self) -> CompilerEvents: ...

    @property
    def failed(self) -> Callable[[Exception], object]: ...


class ArrayAccess(NamedTuple):
    """A use of an array. `view` is the library's object, and `base` the one that it is a view of."""

    array: Array
    reads: bool
    writes: bool
    view: object = None
    base: object = None


class BlockEvents(Protocol):
    """Events of a caching allocator that has no private pools."""

    def block_taken(self, block: AddressRange) -> None: ...
    def block_freed(self, block: AddressRange) -> None: ...


class WorkEvents(Protocol):
    """Events of operators, collectives and waits outside captures. A stream of None means the host.

    `at_risk[False]` is the memory whose reads must be reported to `touching`, and `at_risk[True]` is the same for
    writes. `touching` returns a graph's output if one is read before it has a value.

    `launched` takes the memory of an operator's new result, or zeros, and KERNEL or COPY if it launched one.
    """

    @property
    def tracks_host_memory(self) -> bool: ...
    @property
    def at_risk(self) -> Sequence[AddressSet]: ...
    @property
    def steps(self) -> StepEvents: ...
    @property
    def block_reuse(self) -> BlockEvents: ...
    def touching(self, operator: str, stream: int | None, touches: list[ArrayAccess]) -> OutputValue | None: ...
    def unset_value_read(self, value: OutputValue, operator: str) -> None: ...
    def launched(self, address: int, nbytes: int, kind: int | None) -> None: ...
    def joined(self, world: str, rank: int, size: int) -> None: ...
    def collective_launching(self, collective: Collective, stream: int | None) -> None: ...
    def destroying_group(self, group: Group) -> None: ...
    def event_recorded(self, event: int, stream: int) -> None: ...
    def event_awaited(self, event: int, stream: int | None = None) -> None: ...
    def handed_out(self, view: object, array: Array) -> None: ...

    def broadcast_into(self, graph: object, given: tuple[int, ...], static: tuple[int, ...]) -> None: ...
    def synchronized(self, stream: int | None = None) -> None: ...
    @property
    def failed(self) -> Callable[[Exception], object]: ...

    @property
    def shield(self) -> Shield: ...


def report_refills(events: WorkEvents, name: str, arrays: Iterable[Array | None]) -> None:
    """Report the arrays that a call may write, with no stream, for a library whose waits are not reported."""
    with events.shield:
        if written := [array for array in arrays if array and events.at_risk[True].overlaps(*array.range)]:
            events.touching(name, None, [ArrayAccess(array, False, True) for array in written])


@contextlib.contextmanager
def wrapped(kind: type | types.ModuleType, **wrappers: Callable[..., Any]) -> Iterator[None]:
    """Wrap a class's or module's functions during the block. A wrapper takes (function, instance, args, kwargs)."""
    before = {name: vars(kind).get(name) for name in wrappers}
    is_active = True
    ours = {
        name: wrapt.FunctionWrapper(before[name] or getattr(kind, name), wrapper, enabled=lambda: is_active)
        for name, wrapper in wrappers.items()
    }
    for name, wrapper in ours.items():
        _set(kind, name, wrapper)
    try:
        yield
    finally:
        # A wrapper that someone else has wrapped in turn must stay, so it is disabled instead.
        is_active = False
        for name in [name for name in ours if vars(kind).get(name) is ours[name]]:
            if before[name]:
                _set(kind, name, before[name])
            else:
                delattr(kind, name)


def wrap_permanently(kind: type | types.ModuleType, name: str, wrapper: Callable[..., Any]) -> None:
    """Wrap a function as `wrapped` does, for the rest of the process."""
    _set(kind, name, wrapt.FunctionWrapper(vars(kind)[name], wrapper))


def _set(kind: type | types.ModuleType, name: str, value: object) -> None:
    if not isinstance(kind, type) or not kind.__flags__ & _IMMUTABLE_TYPE:
        return setattr(kind, name, value)
    # A compiled class refuses `setattr`. Its instances are made by compiled code, so no subclass could stand in.
    gc.get_referents(kind.__dict__)[0][name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
    return None
