"""What a watch records of a run, as plain data. The rules about a run read these, one at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .addresses import AddressRange, AddressSet
from .collectives import Call, Collective, Group
from .compiled import CompiledFunction, LostOutput, Piece, Run
from .location import Location, Stack
from .snapshot import Snapshot

_PLAIN_NAMES = {"aten._local_scalar_dense": "item", "aten._to_copy": "to"}


def plain_name(operator: str) -> str:
    """As the user would write it."""
    return _PLAIN_NAMES.get(operator) or operator.removeprefix("aten.")


class Origin(NamedTuple):
    """Where an event happened. A stream of None is the host, and `place` is in the user's own code."""

    process: int | None = None
    rank: int | None = None
    device: int | None = None
    stream: int | None = None
    place: Location | None = None


class GraphId(NamedTuple):
    """`number` is unique in its process. `name` is the graph's at the time."""

    number: int
    name: str


@dataclass(eq=False)
class GraphHistory:
    """A graph in the shadow memory. `generation` is that of its latest replay, or else of its capture."""

    id: GraphId
    # None if its operators were not seen.
    memory: "GraphMemory | None" = None
    generation: int = 0
    last_replay: "Replayed | None" = None
    # Where it was captured, and the groups of its collectives.
    site: Location | None = None
    groups: frozenset[Group] = frozenset()
    # The handles of the events that its nodes wait for, and of those that they record.
    awaited: Sequence[int] = ()
    recorded: Sequence[int] = ()
    # What its latest replay wrote that depends on stale padding, where `--verify` has looked.
    leaks: Sequence["PaddingLeak"] = ()


class PaddingLeak(NamedTuple):
    """The stale `rows` of an input reach the bytes in `spans` of a snapshot's `buffer`, first through `node`.

    `how` says why that is a fault. With None it is one only if the program reads those bytes.
    """

    name: str
    rows: range
    refilled_at: Location | None
    snapshot: Snapshot
    node: int
    buffer: int
    spans: AddressSet
    how: str | None


@dataclass(eq=False)
class PoolValue:
    """An array that a graph leaves in its pool. `owner` gives the object that owns its memory, while that lives."""

    name: str
    mention: str
    range: AddressRange
    producer: GraphHistory
    owner: Callable[[], object] = type(None)


class WriteIndex(NamedTuple):
    """An input of `length` integers that says where `operator` writes in `target`, which has `rows` rows.

    It `wraps` if the operator takes the integers as they are, and counts a negative one from the end.
    """

    name: str
    range: AddressRange
    length: int
    target: str
    rows: int
    operator: str
    wraps: bool
    stack: Stack
    # The rows that it has been seen to hold.
    rows_used: set[int]


class GraphMemory(NamedTuple):
    """The memory that a graph uses. `own` is what it allocated in its pool and writes."""

    used: AddressSet
    written: AddressSet
    own: AddressSet
    # Each named buffer's range, with its name.
    names: list[tuple[AddressRange, str]]
    leaves: list[PoolValue]
    # The earlier graphs' values that it reads.
    reads: list[PoolValue]
    indices: Sequence[WriteIndex] = ()


class Kept(NamedTuple):
    """The program expects an earlier replay's values: those of `replay`, where that is known.

    It `is_certain` if a library handed the array out as that call's own result. `name` is the user's for it, where
    that is what told.
    """

    replay: "Replayed | None"
    is_certain: bool
    name: str | None = None


class Access(NamedTuple):
    """An operator's use of an array, which is `value` if a graph left it in a pool. `name` looks for its name."""

    range: AddressRange
    reads: bool
    writes: bool
    on_host: bool
    value: PoolValue | None = None
    kept: Kept | None = None
    name: Callable[[], str | None] = type(None)
    # False if the elements have gaps between them, which the range includes.
    is_dense: bool = True


class Repeat(NamedTuple):
    """A pool's `value` that one operator was given several `times`, after some `replays` since it was last read.

    `names` looks for the ways to it on the user's line. With none, it gives None if a library called the operator.
    """

    value: PoolValue
    times: int
    replays: int
    names: Callable[[], list[str] | None]


@dataclass(slots=True)
class Event:
    """Something that happened in a run."""

    origin: Origin


@dataclass(slots=True)
class GraphEvent(Event):
    """Something that happened to a graph."""

    graph: GraphId

    @property
    def what(self) -> str:
        return f"the replay of `{self.graph.name}`"


@dataclass(slots=True)
class Captured(GraphEvent):
    """A capture has ended, or a graph that was built node by node has been instantiated."""

    history: GraphHistory | None = None
    collectives: Sequence[Call] = ()


@dataclass(slots=True)
class ReplayRequested(GraphEvent):
    """It is followed by `Replayed`, unless the replay is refused.

    A backward pass `continues` the replay of its forward pass, and reads what that one saved.
    """

    continues: "Replayed | None" = None


@dataclass(slots=True)
class Replayed(GraphEvent):
    """A graph was launched. `count` is the number of its replays, this one included."""

    count: int = 0


@dataclass(slots=True)
class IndexRead(GraphEvent):
    """The values of a graph's index, just before a replay."""

    index: WriteIndex
    values: list[int]


@dataclass(slots=True)
class Destroyed(GraphEvent):
    """A graph was reset, or its last reference dropped."""


@dataclass(slots=True)
class OperatorRan(Event):
    """An eager operator, with its accesses to memory that some graph uses."""

    name: str
    accesses: list[Access]
    repeats: Sequence[Repeat] = ()
    # False for a kernel that is given whole arrays, and may touch any part of them.
    has_exact_ranges: bool = True

    @property
    def what(self) -> str:
        return f"`{self.name}`"


@dataclass(slots=True)
class CompiledCall(Event):
    """A compiled function that asked for graphs has returned. It has `launches`, in its `pieces` if it is split."""

    function: CompiledFunction
    runs: Sequence[Run]
    pieces: tuple[Piece, ...]
    launches: int


@dataclass(slots=True)
class LostOutputRead(Event):
    """An output that `graph` has overwritten was read. `operator` is None for a compiled call, and empty if unknown."""

    output: LostOutput
    operator: str | None
    graph: GraphId


@dataclass(slots=True)
class EventRecorded(Event):
    """A CUDA event was recorded on the origin's stream."""

    handle: int


@dataclass(slots=True)
class EventAwaited(Event):
    """The origin's stream, or the host, waited for a CUDA event."""

    handle: int


@dataclass(slots=True)
class Synchronized(Event):
    """The host waited for the origin's stream, or for all streams if that is None."""


@dataclass(slots=True)
class Joined(Event):
    """The process became the origin's rank among `size`, in the job that `world` stands for."""

    world: str
    size: int


@dataclass(slots=True)
class CollectiveRan(Event):
    """An eager collective is about to be launched. Its stream is None if it is asynchronous."""

    collective: Collective


@dataclass(slots=True)
class GroupDestroyed(Event):
    """A process group is about to be destroyed: by choice, or on the way out of an exception."""

    group: Group
    is_by_choice: bool = True


# Work on the device.
Launch = GraphEvent | OperatorRan
