"""What a library saw during a capture."""

import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..model.addresses import AddressRange
from ..model.collectives import Collective
from ..model.facts import Blocker
from ..model.location import Location
from .values import Array, Step

# The handles of the nodes that a capturing stream's next node will follow.
Frontier = tuple[int, ...]


class BlockAllocation(NamedTuple):
    """Memory handed out during the capture, when its stream was at `frontier`; `is_empty` if known unwritten.

    `nbytes` is the size of the whole block, of which the array may be a part. An operator's own scratch has no address.
    """

    array: Array
    frontier: Frontier
    nbytes: int
    is_empty: bool = False


class Operation(NamedTuple):
    """A library operator, which launched the nodes between two frontiers of its stream.

    `operands` has each argument's name, and its value or, for an array, its type and shape. `temporaries` are
    the arrays that it made for itself, and `workspace_bytes` is the size of a block that it borrowed besides, if known.
    """

    name: str
    before: Frontier
    after: Frontier
    arrays: list[tuple[Array, str]]
    # The ids of the modules that were being called, the innermost first.
    modules: tuple[int, ...]
    operands: dict[str, str]
    stack: object
    phase: str | None = None
    temporaries: Sequence[AddressRange] = ()
    workspace_bytes: int = 0


class CapturedCollective(NamedTuple):
    """NCCL may launch on a stream of its own, and later, so the `operation` has no frontiers yet."""

    collective: Collective
    nodes_before: int
    operation: Operation


class ModuleValue(NamedTuple):
    """What a module returned, or the gradient of that, when its stream was at `frontier`."""

    module_id: int
    frontier: Frontier
    array: Array
    is_gradient: bool


class ReturnHook(NamedTuple):
    """`hear` is given the frame and the result of each call of that code."""

    code: types.CodeType
    hear: Callable[[types.FrameType, object], None]


class Stray(NamedTuple):
    """An operator that ran outside the capture, on another device. `addresses` are its operands there."""

    device: int
    stack: Any
    addresses: set[int]
    has_failed: bool = False


@dataclass
class Observations:
    """What the libraries saw during a capture. `frontier` asks the driver about a stream."""

    frontier: Callable[[int], Frontier | None]
    # The Python call stack now, in the observer's own form.
    stack: Callable[[], object] = tuple
    watch_operators: bool = True
    # Is told the stream before the capturing thread launches work outside the capture, and may raise to prevent it.
    before_stray: Callable[[int], object] = int
    # Whether host arrays that die during the capture may be kept alive.
    may_hold: bool = True
    count_nodes: Callable[[], int] = int
    # For a run that is not captured: it is given each operator just after its launch.
    on_eager: Callable[[Operation], None] | None = None
    # Whether the code is in an optimiser's step now.
    is_stepping: bool = False
    allocations: list[BlockAllocation] = field(default_factory=list)
    # By the index of an allocation that was freed, how many there had been by then.
    frees: dict[int, int] = field(default_factory=dict)
    # By the index of an allocation that `record_stream` keeps from being used again, the stack of that call.
    recorded: dict[int, Any] = field(default_factory=dict)
    operations: list[Operation] = field(default_factory=list)
    module_values: list[ModuleValue] = field(default_factory=list)
    on_module_return: ReturnHook | None = None
    collectives: list[CapturedCollective] = field(default_factory=list)
    # The launches of a compiler's own kernels, of which the frontiers, outputs and stack are known. And by each
    # generated file that ran, what gives the user's place for a line of it.
    compiled_kernels: list[Operation] = field(default_factory=list)
    generated_code: dict[str, Callable[[int], Location | None]] = field(default_factory=dict)
    # Arrays from before the capture that an operator used, whether or not a variable leads to them.
    inputs: dict[AddressRange, Array] = field(default_factory=dict)
    # Those of them that are overwritten before they are read, and what a library is known to have made some for.
    overwritten: set[AddressRange] = field(default_factory=set)
    origins: dict[AddressRange, str] = field(default_factory=dict)
    # What operators made, and what was still alive when the capture ended.
    survivors: list[Array] = field(default_factory=list)
    # What operators wrote on the host, each with the stack of the first.
    host_writes: dict[AddressRange, Any] = field(default_factory=dict)
    # Each operator that was called on the GPU, whether or not it launched anything; and the last one, if that failed.
    calls: list[Operation] = field(default_factory=list)
    blocker: Blocker | None = None
    # The first error of the inspector's own, after which these observations are incomplete.
    failure: str | None = None
    # By the id of each optimiser that took a step, the stack of its first.
    stepped: dict[int, Any] = field(default_factory=dict)
    # By an array's address, a part of it that was None and was passed over for that, as a missing gradient is.
    passed_over: dict[int, Step] = field(default_factory=dict)
    # What operators wrote on streams outside the capture, and the stack of the first.
    escaped: list[Array] = field(default_factory=list)
    first_escape: Any = None
    # The stack of each Triton kernel that was launched there, by its name.
    escaped_kernels: dict[str, Any] = field(default_factory=dict)
    # The first call of another thread's that CUDA refused: the thread, the call, and its frames from the outermost.
    intruder: tuple[str, str, list[Location]] | None = None
    # The first that went to another device, or the one that failed there.
    stray: Stray | None = None
    # Each optimiser that made state in the capture, with the parameters that it is for.
    new_optimizer_state: list[tuple[object, list[object]]] = field(default_factory=list)

    def note_free(self, allocation: int, *_: object) -> None:
        """It asks no driver, so it is safe in a finalizer."""
        self.frees[allocation] = len(self.allocations)
