"""What a library tells a watcher about the graphs that others make, and about the work around them."""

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
from ..model.events import PoolValue, Replayed
from ..model.location import Location
from .setup import PoolId
from .values import Array

_IMMUTABLE_TYPE = 1 << 8


class Maker(NamedTuple):
    """Who began a capture. A `manager` is library code that refills the inputs itself, such as a compiler."""

    library: str
    mode: str
    manager: str | None = None
    # Whether the manager also checks the memory of its graphs before each replay.
    checks_memory: bool = False
    graphed: "GraphedCallable | None" = None
    # Whether the program is taken to free what a launch leaves allocated, as Warp does.
    frees_allocations: bool = False
    # Whether the graph keeps the arrays that it uses.
    keeps_operands: bool = False
    # The function that a compiler is recording, if its hooks follow that.
    compiled: CompiledFunction | None = None


class GraphedCallable(NamedTuple):
    """The user's module or function that a manager captures, and its static arguments. Neither is kept alive."""

    function: Callable[[], Any]
    phase: str
    arguments: Callable[[], tuple[Any, ...] | None]


class Finished(NamedTuple):
    """A library's graph object. `launch` is given that object, and is not reported.

    So is `handles`, which returns the graph and the executable that the object has now, each 0 if it has none.
    """

    graph: object
    launch: Callable[[Any], object]
    pools: tuple[PoolId, ...] = ()
    handles: Callable[[Any], tuple[int, int]] = lambda graph: (0, 0)


# Whether a node is now enabled; or what adds a node with its new parameters to a graph, and returns that node or 0.
NodeChange = bool | Callable[[int], int]


class HandleEvents(Protocol):
    """For a library whose graphs and executables are separate handles. None of these raises, except `launching`.

    `reading` comes before a graph is instantiated or offered as an update. A `holder` destroys its handle as it goes.
    """

    def captured(self, stream: int, graph: int, holder: object = None) -> None: ...
    def node_added(self, graph: int, node: int) -> None: ...
    def cloned(self, graph: int, clone: int) -> None: ...
    def reading(self, graph: int, maker: Maker, holder: object = None) -> None: ...
    def instantiated(self, graph: int, executable: int, has_auto_free: bool, holder: object = None) -> None: ...
    def updated(self, executable: int, graph: int, is_accepted: bool) -> None: ...
    def node_changed(self, executable: int, node: int, change: NodeChange | None = None) -> None: ...
    def launching(self, executable: int) -> None: ...
    def destroyed(self, handle: int) -> None: ...
    def memory_freed(self, address: int) -> None: ...


class Copy(NamedTuple):
    """A copy of `nbytes` into a graph's input. A compiler made it for its next replay if it `is_managed`.

    `contents` compares equal for as long as the source is known not to have changed; it is None if that cannot be told.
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
    """The work between replays. `written` matters while it `follows_copies`."""

    @property
    def follows_copies(self) -> bool: ...
    def kernel_launched(self) -> None: ...
    def waited(self) -> None: ...
    def copied(self, copy: Copy) -> None: ...
    def written(self, address: int, nbytes: int) -> None: ...
    def replayed(self) -> None: ...


class Named(NamedTuple):
    """Something that a variable of the user's leads to. `holder` is the id of the object that has it, or 0."""

    name: str
    value: Any
    range: AddressRange | None
    holder: int


class CompilerEvents(Protocol):
    """What a compiler's hooks report, and what they may ask about the user's code. Graphs go by their numbers."""

    @property
    def steps(self) -> StepEvents: ...
    @property
    def failed(self) -> Callable[[Exception], object]: ...
    def users_frames(self) -> list[types.FrameType]: ...
    def locals_of(self, frame: types.FrameType) -> list[object]: ...
    def variables_of(self, frame: types.FrameType, code: types.CodeType, with_objects: bool) -> Iterator[Named]: ...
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
    """None of these raises."""

    def began(self, stream: int, maker: Maker) -> None: ...

    def ending(self, stream: int) -> None: ...

    def ended(self, stream: int, outcome: Finished | BaseException) -> None: ...

    def reset(self, graph: object, /) -> None: ...


class ReplayEvents(Protocol):
    """`launching` raises to refuse a replay. A backward pass is `continuing` the replay of its forward pass."""

    def launching(self, graph: object, stream: int | None, /) -> None: ...

    def latest(self, graph: object, /) -> Replayed | None: ...

    def continuing(self, graph: object, forward: Replayed, /) -> None: ...


class GraphEvents(Protocol):
    """All that a library's hooks report to."""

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
    """The blocks of a caching allocator that has no private pools."""

    def block_taken(self, block: AddressRange) -> None: ...
    def block_freed(self, block: AddressRange) -> None: ...


class WorkEvents(Protocol):
    """A stream of None is the host.

    `at_risk` has the memory for which `touching` is to hear of a read, and then of a write. `touching` returns
    a graph's output that is read though it has no value yet.
    `launched` is given the memory of an operator's new result, or zeros; and KERNEL or COPY if it launched one.
    """

    @property
    def tracks_host_memory(self) -> bool: ...
    @property
    def at_risk(self) -> Sequence[AddressSet]: ...
    @property
    def steps(self) -> StepEvents: ...
    @property
    def tenants(self) -> BlockEvents: ...
    def touching(self, operator: str, stream: int | None, touches: list[ArrayAccess]) -> PoolValue | None: ...
    def unset_value_read(self, value: PoolValue, operator: str) -> None: ...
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


def report_refills(events: WorkEvents, name: str, arrays: Iterable[Array | None]) -> None:
    """For a library that says only which arrays a call may write. It reports no waits, so no stream is given."""
    try:
        if written := [array for array in arrays if array and events.at_risk[True].overlaps(*array.range)]:
            events.touching(name, None, [ArrayAccess(array, False, True) for array in written])
    except Exception as error:
        events.failed(error)


@contextlib.contextmanager
def wrapped(kind: type | types.ModuleType, **wrappers: Callable[..., Any]) -> Iterator[None]:
    """Each wrapper gets the bound method, the instance, the arguments and the keywords."""
    before, is_active = {name: vars(kind).get(name) for name in wrappers}, True
    ours = {
        name: wrapt.FunctionWrapper(before[name] or getattr(kind, name), wrapper, enabled=lambda: is_active)
        for name, wrapper in wrappers.items()
    }
    for name, wrapper in ours.items():
        _set(kind, name, wrapper)
    try:
        yield
    finally:
        # One that someone has wrapped in turn has to stay, and does nothing from now on.
        is_active = False
        for name in [name for name in ours if vars(kind).get(name) is ours[name]]:
            if before[name]:
                _set(kind, name, before[name])
            else:
                delattr(kind, name)


def wrap_for_good(kind: type | types.ModuleType, name: str, wrapper: Callable[..., Any]) -> None:
    """As `wrapped`, for the rest of the process."""
    _set(kind, name, wrapt.FunctionWrapper(vars(kind)[name], wrapper))


def _set(kind: type | types.ModuleType, name: str, value: object) -> None:
    if not isinstance(kind, type) or not kind.__flags__ & _IMMUTABLE_TYPE:
        return setattr(kind, name, value)
    # A compiled class refuses `setattr`. Its instances are made by compiled code, so no subclass could stand in.
    gc.get_referents(kind.__dict__)[0][name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
    return None
