"""What a watch records of a run, as plain data. The rules about a run read these, one at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .addresses import AddressRange, AddressSet
from .collectives import Call, Collective, Group
from .compiled import CompiledFunction, LostOutput, Piece, Run
from .location import Location, Stack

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


class PoolValue(NamedTuple):
    """An array that a graph leaves in its pool. It has a `number`, since one address may hold several in turn."""

    number: int
    name: str
    mention: str
    range: AddressRange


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


class GraphMemory(NamedTuple):
    """The memory that a graph uses. `own` is what it allocated in its pool and writes."""

    pool: object
    used: AddressSet
    written: AddressSet
    own: AddressSet
    # Each named buffer's range, with its name.
    names: list[tuple[AddressRange, str]]
    leaves: list[PoolValue]
    # The numbers of earlier graphs' values.
    reads: list[int]
    overwrites: list[int]
    indices: Sequence[WriteIndex] = ()


class Access(NamedTuple):
    """An operator's use of an array. `value` is its number, if a graph left it in a pool.

    It was `given_by` a replay if a library handed it out as that call's own result. `name` looks for the user's name.
    """

    range: AddressRange
    reads: bool
    writes: bool
    on_host: bool
    value: int | None
    given_by: "Replayed | None" = None
    name: Callable[[], str | None] = type(None)


class Repeat(NamedTuple):
    """A pool's `value` that one operator was given several `times`.

    `names` looks for the ways to it on the user's line. With none, it gives None if a library called the operator.
    """

    value: int
    times: int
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
    """`memory` is None if the graph's operators were not seen."""

    memory: GraphMemory | None = None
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
class EventDestroyed(Event):
    """A CUDA event was destroyed, and its handle may be used again."""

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
