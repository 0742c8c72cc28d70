"""What was observed about a live graph, as plain data, so that every rule runs with no GPU."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .addresses import AddressRange
from .findings import Gap
from .location import Location, Stack
from .roles import Role

# The one call of another thread's that breaks a capture in every mode.
DEVICE_WAIT = "torch.cuda.synchronize"


@dataclass
class BufferState:
    """One buffer now, compared with the capture."""

    freed: bool = False
    freed_during_capture: bool = False
    # Its memory belongs to the graph's private pool or allocation nodes, so dropping its name is harmless.
    owned_by_graph: bool = False
    has_owner: bool = False
    is_nameless: bool = False
    only_held_by_inspector: bool = False
    # Names that the cell reads and that now lead elsewhere, each with the cell that did it if that is known.
    rebound: dict[str, str | None] = field(default_factory=dict)
    # Whether they all lead to arrays with the same values, so that a replay now is still right.
    is_equal: bool = False
    # Those of them that are Python numbers now.
    now_numbers: set[str] = field(default_factory=set)
    # Variables made since the capture that were given this memory.
    taken_by: dict[str, AddressRange] = field(default_factory=dict)
    # Attributes and items that led to an output, and now lead elsewhere or nowhere, while no other name does.
    abandoned: list[str] = field(default_factory=list)
    is_gradient: bool = False
    is_trained: bool = False
    # The package of the array that a rebound name leads to now.
    package: str = ""
    made_at: Location | None = None
    dropped_at: Location | None = None
    # For a library's workspace: the graph that took it along when that was reset.
    freed_with: str | None = None
    # Its array lives, and has other memory now; with the method that did that, if it is known.
    has_moved: bool = False
    moved_by: str | None = None
    # Where the user's code has the name that was rebound.
    used_at: Location | None = None
    collected_as: list[str] = field(default_factory=list)
    unreachable_on: int | None = None
    unwritten_output_of: str | None = None


class Change(NamedTuple):
    """Python state that the captured run changed. `kind` is one of those that `not-replayed` words."""

    kind: str
    name: str
    line: int | None
    other: str | None = None
    # The names of the classes of the objects that it is inside.
    holders: tuple[str, ...] = ()
    # For an array that was rebound, the package of the new one.
    package: str = ""


class Something(NamedTuple):
    """A value that is not plain, and is known only by its type."""

    kind: str
    # Its name, if it is a function, a class or a constant.
    name: str = ""

    def __repr__(self) -> str:
        return self.name or f"a {self.kind}"


class HostContents(NamedTuple):
    """The memory of a small host array, which counts as a plain value. It may be a secret, and is never shown."""

    data: bytes
    dtype: str
    shape: tuple[int, ...] | None = None
    # In bytes; None if the elements lie in order with no gaps.
    strides: tuple[int, ...] | None = None

    def __repr__(self) -> str:
        return "a host array"

    def first_changed_element(self, now: "HostContents") -> tuple[int, ...] | None:
        """The index of the first element that differs, or None if the arrays have no elements in common."""
        if self.shape is None or self[1:] != now[1:]:
            return None
        then, current = self._elements(self.shape), now._elements(self.shape)
        changed = np.argwhere(then != current)
        return tuple(map(int, changed[0])) if len(changed) else None

    def _elements(self, shape: tuple[int, ...]) -> np.ndarray:
        """Each element as raw bytes, since NumPy lacks some of torch's dtypes."""
        if self.strides is None:
            return np.frombuffer(self.data, f"V{len(self.data) // math.prod(shape)}").reshape(shape)
        # A broadcast axis may be of any length, and has only one element in memory.
        shape = tuple(size if stride else 1 for size, stride in zip(shape, self.strides, strict=True))
        reaches = [(size - 1) * stride for size, stride in zip(shape, self.strides, strict=True)]
        itemsize, offset = len(self.data) - sum(map(abs, reaches)), -sum(reach for reach in reaches if reach < 0)
        return np.ndarray(shape, f"V{itemsize}", self.data, offset, self.strides)


class Divergence(NamedTuple):
    """Where the code would no longer make its graph. `when` and `how` are parts of a sentence."""

    when: str
    how: str
    remedy: str
    stack: Stack
    nodes: tuple[int, ...] = ()


class FrozenValue(NamedTuple):
    """A Python value that the cell read, as it was then and as it is now."""

    name: str
    captured: object
    now: object
    line: int | None
    role: Role | None = None
    read_at: Location | None = None


class Blocker(NamedTuple):
    """Something that a capture refuses, as it was observed. `kind` is one of those that `capture-invalidated` words."""

    kind: str
    operator: str = ""
    # The address of the operand at fault, and then the user's name for it.
    operand: int | str | None = None


class OtherDevice(NamedTuple):
    """Work that a capture on the device `captured` missed, because it went to `used`, where the arrays `names` are."""

    used: int
    captured: int
    line: int | None
    names: tuple[str, ...] = ()


class Intruder(NamedTuple):
    """Another thread's call that CUDA refused, and that broke a capture. `stack` is that thread's own."""

    thread: str
    call: str
    stack: Stack


class Failure(NamedTuple):
    """Why a capture failed. `errors` are the cell's exceptions, first one first.

    `calls` has the file and name of each library function on the stack, and the driver's functions that it was calling.
    """

    line: int | None
    errors: tuple[str, ...] = ()
    calls: tuple[str, ...] = ()
    code: int | None = None
    code_name: str | None = None
    unjoined_nodes: tuple[int, ...] | None = None
    mode: str = "relaxed"
    other_threads: tuple[str, ...] = ()
    autograd_holders: tuple[str, ...] = ()
    cuda_works: bool = True
    stack: Stack = ()
    # The user's own statement under `line`, with its text, where that line calls a function of theirs.
    statement: tuple[Location, str] | None = None
    blocker: Blocker | None = None
    # Whether the inspector refused an operator that would have run on the default stream.
    was_refused: bool = False
    other_device: OtherDevice | None = None
    intruder: Intruder | None = None


@dataclass
class Facts:
    """All that the rules know beyond the snapshot."""

    is_live: bool = False
    closed: bool = False
    # The library that reset or destroyed an adopted graph.
    closed_by: str | None = None
    context_destroyed: bool = False
    # CUDA's name and number for the error that poisoned the context.
    context_fault: str | None = None
    faulted_nodes: tuple[int, ...] = ()
    device_ordinal: int = 0
    instantiation_error: str | None = None
    replays: int = 0
    libraries: tuple[str, ...] = ()
    holds_library_plan: bool = False
    frees_allocations: bool = False
    buffers: dict[int, BufferState] = field(default_factory=dict)
    # Buffers that were allocated during the capture by a call that launched nothing.
    allocated_empty: list[int] = field(default_factory=list)
    unloaded_functions: set[int] = field(default_factory=set)
    escaped: dict[str, int | None] = field(default_factory=dict)
    # By its name, the stack of each kernel that was launched outside the capture.
    escaped_kernels: dict[str, Stack] = field(default_factory=dict)
    # The first line that is known to have launched outside the capture.
    stray_line: int | None = None
    other_device: OtherDevice | None = None
    changes: list[Change] = field(default_factory=list)
    frozen: list[FrozenValue] = field(default_factory=list)
    divergences: list[Divergence] = field(default_factory=list)
    failure: Failure | None = None
    inspectors_failures: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
