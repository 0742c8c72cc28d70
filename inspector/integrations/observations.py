"""The records that adapters fill in during a capture."""

import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..model.addresses import AddressRange
from ..model.collectives import Collective
from ..model.facts import Blocker
from ..model.location import Location
from .values import Array, PathStep

# The handles of the nodes that a capturing stream's next node will follow.
Frontier = tuple[int, ...]


class BlockAllocation(NamedTuple):
    """Memory allocated during the capture, when its stream was at `frontier`. `is_empty` means known unwritten.

    `nbytes` is the size of the whole block, of which the array may be a part. An operator's scratch has no address.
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
    """A collective in a capture. NCCL may launch later on its own stream, so `operation` has no frontiers yet."""

    collective: Collective
    nodes_before: int
    operation: Operation


class ModuleValue(NamedTuple):
    """A module's output, or the gradient of that output, when its stream was at `frontier`."""

    module_id: int
    frontier: Frontier
    array: Array
    is_gradient: bool


class ReturnHook(NamedTuple):
    """A callback, `callback`, that receives the frame and the result of each call of `code`."""

    code: types.CodeType
    callback: Callable[[types.FrameType, object], None]


class OtherDeviceOperator(NamedTuple):
    """An operator that ran outside the capture, on another device. `addresses` are its operands there."""

    device: int
    stack: Any
    addresses: set[int]
    has_failed: bool = False


@dataclass
class Observations:
    """The adapters' records of one capture. `frontier` asks the driver about a stream."""

    frontier: Callable[[int], Frontier | None]
    # Returns the current Python call stack, in the observer's own form.
    stack: Callable[[], object] = tuple
    watch_operators: bool = True
    # Called with the stream before the capturing thread launches work outside the capture. It may raise to prevent
    # that.
    before_stray: Callable[[int], object] = int
    # True if host arrays that die during the capture may be kept alive.
    may_hold: bool = True
    count_nodes: Callable[[], int] = int
    # Called with each operator just after its launch, in a run that is not captured.
    on_eager: Callable[[Operation], None] | None = None
    # True while the code is inside an optimiser's step.
    is_stepping: bool = False
    allocations: list[BlockAllocation] = field(default_factory=list)
    # For each freed allocation's index, the number of allocations made before the free.
    frees: dict[int, int] = field(default_factory=dict)
    # For each allocation's index, the stack of the `record_stream` call that prevents its reuse.
    recorded: dict[int, Any] = field(default_factory=dict)
    operations: list[Operation] = field(default_factory=list)
    module_values: list[ModuleValue] = field(default_factory=list)
    on_module_return: ReturnHook | None = None
    collectives: list[CapturedCollective] = field(default_factory=list)
    # The launches of a compiler's own kernels, of which only the frontiers, outputs and stack are known.
    compiled_kernels: list[Operation] = field(default_factory=list)
    # For each generated file that ran, a function from its line numbers to the user's lines.
    generated_code: dict[str, Callable[[int], Location | None]] = field(default_factory=dict)
    # Arrays from before the capture that an operator used, whether or not a variable leads to them.
    inputs: dict[AddressRange, Array] = field(default_factory=dict)
    # The inputs that are overwritten before they are read.
    overwritten: set[AddressRange] = field(default_factory=set)
    # The purpose of inputs that a library is known to have made, such as autocast's cached copies.
    origins: dict[AddressRange, str] = field(default_factory=dict)
    # The arrays that operators made and that were still alive when the capture ended.
    survivors: list[Array] = field(default_factory=list)
    # The host memory that operators wrote, with the stack of the first write.
    host_writes: dict[AddressRange, Any] = field(default_factory=dict)
    # Every operator called on the GPU, even if it launched nothing. `blocker` explains the last one, if it failed.
    calls: list[Operation] = field(default_factory=list)
    blocker: Blocker | None = None
    # The first error of the inspector's own, after which these observations are incomplete.
    failure: str | None = None
    # The stack of each optimiser's first step, by the optimiser's id.
    stepped: dict[int, Any] = field(default_factory=dict)
    # The steps from each of those optimisers to its parameters.
    parameters: dict[int, list[PathStep]] = field(default_factory=dict)
    # The parts that were skipped because they were None, such as missing gradients, by their array's address. Each
    # has the stack that skipped it.
    passed_over: dict[int, tuple[PathStep, Any]] = field(default_factory=dict)
    # The arrays that operators wrote on streams outside the capture, and the stack of the first such operator.
    escaped: list[Array] = field(default_factory=list)
    first_escape: Any = None
    # The stack of each Triton kernel launched outside the capture, by its name.
    escaped_kernels: dict[str, Any] = field(default_factory=dict)
    # The first call from another thread that CUDA refused: the thread, the call, and its frames, outermost first.
    intruder: tuple[str, str, list[Location]] | None = None
    # The first operator that ran on another device, or the one that failed there.
    stray: OtherDeviceOperator | None = None
    # The optimisers that created state during the capture, with the parameters concerned.
    new_optimizer_state: list[tuple[object, list[object]]] = field(default_factory=list)

    def note_failure(self, error: Exception) -> None:
        self.failure = self.failure or f"{type(error).__name__}: {error}"

    def note_free(self, allocation: int, *_: object) -> None:
        """Record that an allocation was freed. This calls no driver function, so it is safe in a finalizer."""
        self.frees[allocation] = len(self.allocations)
