"""The events that a watch records, as plain data. The rules about a run read them one at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

from .addresses import AddressRange, AddressSet
from .collectives import Collective, CollectiveCall, Group
from .compiled import CompiledFunction, LostOutput, Piece, Run
from .location import Location, Stack
from .snapshot import Snapshot

_PLAIN_NAMES = {"aten._local_scalar_dense": "item", "aten._to_copy": "to"}


def plain_name(operator: str) -> str:
    """Return the operator's name as the user would write it."""
    return _PLAIN_NAMES.get(operator) or operator.removeprefix("aten.")


class Origin(NamedTuple):
    """Where an event happened. A stream of None is the host, and `place` is in the user's own code."""

    process: int | None = None
    rank: int | None = None
    device: int | None = None
    stream: int | None = None
    place: Location | None = None


class GraphId(NamedTuple):
    """A graph's number, which is unique in its process, and its name at the time of an event."""

    number: int
    name: str


@dataclass(eq=False)
class GraphHistory:
    """A graph's state in the shadow memory. `generation` is that of its latest replay, or else of its capture."""

    id: GraphId
    # The memory is None if the graph's operators were not observed.
    memory: "GraphMemory | None" = None
    generation: int = 0
    last_replay: "Replayed | None" = None
    # These are the place of the capture, and the process groups of the graph's collectives.
    site: Location | None = None
    groups: frozenset[Group] = frozenset()
    # These are the handles of the CUDA events that the graph waits for, and of those that it records.
    awaited: Sequence[int] = ()
    recorded: Sequence[int] = ()
    # `--verify` lists here the outputs of the latest replay that depend on stale padding.
    leaks: Sequence["PaddingLeak"] = ()


class PaddingLeak(NamedTuple):
    """An output that depends on stale padding.

    The stale `rows` of the input `name` reach the bytes `spans` of the snapshot's `buffer`, first through `node`. `how`
    says why that is a fault. If it is None, there is a fault only when the program reads those bytes.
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
class OutputValue:
    """An array that each replay of a graph overwrites. `owner` returns its memory's owner, while that lives.

    It is in the graph's pool, unless it `is_preallocated`: made before the capture, and perhaps shared with others.
    """

    name: str
    mention: str
    range: AddressRange
    producer: GraphHistory
    owner: Callable[[], object] = type(None)
    is_preallocated: bool = False


class WriteIndex(NamedTuple):
    """An index input of `length` integers, which says where `operator` writes among the `rows` rows of `target`.

    `wraps` means that the operator uses the integers unchanged, and counts a negative one from the end.
    """

    name: str
    range: AddressRange
    length: int
    target: str
    rows: int
    operator: str
    wraps: bool
    stack: Stack
    # These are the rows that the index has been seen to point to.
    rows_used: set[int]


class GraphMemory(NamedTuple):
    """The memory that a graph uses. `own` is what it allocated in its pool and writes."""

    used: AddressSet
    written: AddressSet
    own: AddressSet
    # This has each named buffer's range and name.
    names: list[tuple[AddressRange, str]]
    leaves: list[OutputValue]
    # `leaves` has the arrays that the graph leaves in its pool, and `reads` the earlier graphs' arrays that it reads.
    reads: list[OutputValue]
    indices: Sequence[WriteIndex] = ()
    # These are the outputs that were made before the capture, by their owner's id.
    preallocated: Mapping[int, OutputValue] = MappingProxyType({})

    @property
    def outputs(self) -> list[OutputValue]:
        return [*self.leaves, *self.preallocated.values()]


class KeptOutput(NamedTuple):
    """A sign that the program expects an array to hold the values of an earlier replay: `replay`, if known.

    `is_certain` means that a library returned the array as that call's own result. `name` is the user's name for the
    array, if the name was the sign.
    """

    replay: "Replayed | None"
    is_certain: bool
    name: str | None = None
    # This is "thread" or "task", if another one replayed the graph between the reader's own replay and its read.
    overtaken_by: str | None = None


class Access(NamedTuple):
    """An operator's access to an array.

    `value` is set if the array is a graph's output. `name` looks up its name.
    """

    range: AddressRange
    reads: bool
    writes: bool
    on_host: bool
    value: OutputValue | None = None
    kept: KeptOutput | None = None
    name: Callable[[], str | None] = type(None)
    # This is False if the elements have gaps between them, which the range includes.
    is_dense: bool = True


class RepeatedOperand(NamedTuple):
    """A pool array that one operator received several `times`, `replays` replays after it was last read.

    `names` looks up the expressions on the user's line that lead to the array. If it finds none and a library called
    the operator, it returns None.
    """

    value: OutputValue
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
    collectives: Sequence[CollectiveCall] = ()


@dataclass(slots=True)
class ReplayRequested(GraphEvent):
    """A replay is about to start. `Replayed` follows, unless the replay is refused.

    For a backward pass, `continues` is the replay of the forward pass whose saved tensors it reads.
    """

    continues: "Replayed | None" = None


@dataclass(slots=True)
class Replayed(GraphEvent):
    """A graph was launched. `count` is the number of its replays, this one included."""

    count: int = 0


@dataclass(slots=True)
class IndexRead(GraphEvent):
    """The values of a graph's index input were read, just before a replay."""

    index: WriteIndex
    values: list[int]


@dataclass(slots=True)
class Destroyed(GraphEvent):
    """A graph was reset, or its last reference dropped."""


@dataclass(slots=True)
class OperatorRan(Event):
    """An eager operator ran. `accesses` has its accesses to memory that some graph uses.

    `name` is empty for a write that ran no operator, and was noticed only later.
    """

    name: str
    accesses: list[Access]
    repeats: Sequence[RepeatedOperand] = ()
    # This is False for a kernel that receives whole arrays, and may touch any part of them.
    has_exact_ranges: bool = True

    @property
    def what(self) -> str:
        return f"`{self.name}`"


@dataclass(slots=True)
class CompiledCall(Event):
    """A compiled function that asked for graphs has returned. If it is partitioned, `pieces` has its launches."""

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
    """The process joined the job `world`, of `size` ranks, as the origin's rank."""

    world: str
    size: int


@dataclass(slots=True)
class CollectiveRan(Event):
    """An eager collective is about to be launched. Its stream is None if it is asynchronous."""

    collective: Collective


@dataclass(slots=True)
class GroupDestroyed(Event):
    """A process group is about to be destroyed, either deliberately or while an exception unwinds."""

    group: Group
    is_by_choice: bool = True


# A launch is an event that puts work on the device.
Launch = GraphEvent | OperatorRan
