"""What was observed about a live graph, as plain data, so that every rule runs with no GPU."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .addresses import AddressRange
from .findings import Gap
from .location import Location, Stack
from .roles import Role

# This is the only call by another thread that invalidates a capture in every capture mode.
DEVICE_WAIT = "torch.cuda.synchronize"


@dataclass
class BufferState:
    """The current state of one buffer, compared with the capture."""

    freed: bool = False
    freed_during_capture: bool = False
    # The memory belongs to the graph's private pool or allocation nodes, so dropping its name is harmless.
    owned_by_graph: bool = False
    has_owner: bool = False
    is_nameless: bool = False
    only_held_by_inspector: bool = False
    # These names, which the code reads, were reassigned. Each maps to the cell that did it, if known.
    rebound: dict[str, str | None] = field(default_factory=dict)
    # The reassigned names all refer to arrays with the same values, so a replay is still right for now.
    is_equal: bool = False
    # These reassigned names are now Python numbers.
    now_numbers: set[str] = field(default_factory=set)
    # These variables were created since the capture, and were given this memory.
    taken_by: dict[str, AddressRange] = field(default_factory=dict)
    # These attributes and items referred to an output and no longer do, and no other name refers to it.
    abandoned: list[str] = field(default_factory=list)
    is_gradient: bool = False
    is_trained: bool = False
    # This is the package of the array that a reassigned name now refers to.
    package: str = ""
    made_at: Location | None = None
    dropped_at: Location | None = None
    # For a library's workspace, this names the graph whose reset freed it.
    freed_with: str | None = None
    # The array is alive but now has other memory. `moved_by` is the method that moved it, if known.
    has_moved: bool = False
    moved_by: str | None = None
    # This is where the user's code uses the reassigned name.
    used_at: Location | None = None
    collected_as: list[str] = field(default_factory=list)
    unreachable_on: int | None = None
    unwritten_output_of: str | None = None


class Change(NamedTuple):
    """A change to Python state that the captured code made. The rule `not-replayed` has a message for each `kind`."""

    kind: str
    name: str
    line: int | None
    other: str | None = None
    # These are the class names of the objects that contain the state.
    holders: tuple[str, ...] = ()
    # For a reassigned array, this is the package of the new one.
    package: str = ""


class OpaqueValue(NamedTuple):
    """A stand-in for a value that is not a plain number or string, and is known only by its type."""

    kind: str
    # Only a function, a class or a constant has a name.
    name: str = ""

    def __repr__(self) -> str:
        return self.name or f"a {self.kind}"


class HostContents(NamedTuple):
    """The bytes of a small host array, which is compared like a plain value. They may be secret, and are not shown."""

    data: bytes
    dtype: str
    shape: tuple[int, ...] | None = None
    # The strides are in bytes, or None for a contiguous array.
    strides: tuple[int, ...] | None = None

    def __repr__(self) -> str:
        return "a host array"

    def first_changed_element(self, now: "HostContents") -> tuple[int, ...] | None:
        """Return the index of the first element that differs, or None if none does or the layouts differ."""
        if self.shape is None or self[1:] != now[1:]:
            return None
        then, current = self._elements(self.shape), now._elements(self.shape)
        changed = np.argwhere(then != current)
        return tuple(map(int, changed[0])) if len(changed) else None

    def _elements(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the elements as raw bytes, because NumPy lacks some of torch's dtypes."""
        if self.strides is None:
            return np.frombuffer(self.data, f"V{len(self.data) // math.prod(shape)}").reshape(shape)
        # A broadcast axis may be of any length, and has only one element in memory.
        shape = tuple(size if stride else 1 for size, stride in zip(shape, self.strides, strict=True))
        reaches = [(size - 1) * stride for size, stride in zip(shape, self.strides, strict=True)]
        itemsize = len(self.data) - sum(map(abs, reaches))
        offset = -sum(reach for reach in reaches if reach < 0)
        return np.ndarray(shape, f"V{itemsize}", self.data, offset, self.strides)


class Divergence(NamedTuple):
    """A place where the code would no longer produce its graph. `when` and `how` are parts of a sentence."""

    when: str
    how: str
    remedy: str
    stack: Stack
    nodes: tuple[int, ...] = ()


class FrozenValue(NamedTuple):
    """A Python value that the captured code read, as it was then and as it is now."""

    name: str
    captured: object
    now: object
    line: int | None
    role: Role | None = None
    read_at: Location | None = None


class Blocker(NamedTuple):
    """An operation that a capture refuses. The rule `capture-invalidated` has a message for each `kind`."""

    kind: str
    operator: str = ""
    # The offending operand is first recorded as an address, which is later replaced by the user's name for it.
    operand: int | str | None = None


class OtherDevice(NamedTuple):
    """Work that a capture on device `captured` missed, because the arrays `names` sent it to device `used`."""

    used: int
    captured: int
    line: int | None
    names: tuple[str, ...] = ()


class OtherThreadCall(NamedTuple):
    """A call by another thread that CUDA refused, and that invalidated a capture. `stack` is that thread's."""

    thread: str
    call: str
    stack: Stack


class CaptureFailure(NamedTuple):
    """The evidence about a failed capture.

    `errors` has the code's exceptions in order. `calls` has the file and name of each library function on the stack,
    and the driver functions that it was calling.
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
    # If `line` calls one of the user's functions, this is the failing statement inside it, with its text.
    statement: tuple[Location, str] | None = None
    blocker: Blocker | None = None
    # This is True if the inspector refused an operator that would have run on the default stream.
    was_refused: bool = False
    other_device: OtherDevice | None = None
    intruder: OtherThreadCall | None = None


@dataclass
class Facts:
    """Everything that the rules know about a graph beyond its snapshot."""

    is_live: bool = False
    closed: bool = False
    # This names the library that reset or destroyed an adopted graph.
    closed_by: str | None = None
    context_destroyed: bool = False
    # This is CUDA's name and number for the context's sticky error.
    context_fault: str | None = None
    faulted_nodes: tuple[int, ...] = ()
    device_ordinal: int = 0
    instantiation_error: str | None = None
    replays: int = 0
    libraries: tuple[str, ...] = ()
    holds_library_plan: bool = False
    frees_allocations: bool = False
    buffers: dict[int, BufferState] = field(default_factory=dict)
    # These buffers were allocated during the capture by a call that launched nothing.
    allocated_empty: list[int] = field(default_factory=list)
    unloaded_functions: set[int] = field(default_factory=set)
    escaped: dict[str, int | None] = field(default_factory=dict)
    # This maps the name of each kernel that was launched outside the capture to its call stack.
    escaped_kernels: dict[str, Stack] = field(default_factory=dict)
    # This is the first line that is known to have launched work outside the capture.
    stray_line: int | None = None
    other_device: OtherDevice | None = None
    changes: list[Change] = field(default_factory=list)
    frozen: list[FrozenValue] = field(default_factory=list)
    divergences: list[Divergence] = field(default_factory=list)
    failure: CaptureFailure | None = None
    inspectors_failures: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
