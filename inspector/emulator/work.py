"""The kinds of work that a stream or a graph node can do. Each class holds its parameters and runs itself."""

import ctypes
import itertools
import time
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..integrations.uncomputed import report_uncomputed
from . import abi, computations, memory, modules, waits
from .abi import Attribute, Code, MemoryType, NodeType
from .computations import PendingWork
from .contexts import Context
from .handles import Crash, lock, report_crash, require

# This marks a launch attribute that cannot be read.
UNKNOWN = b"unknown"
_MAX_BLOCK_THREADS = 1024
_EXTRA_POINTER, _EXTRA_SIZE = 1, 2
# This finds a kernel by the argument pointer that `export` returned, which callers use to copy it to another graph.
_exporters: "weakref.WeakValueDictionary[int, Kernel]" = weakref.WeakValueDictionary()
# What an event node does depends on the launch that its stream's thread is running.
reach_event_node: ContextVar[Callable[["Work"], PendingWork | None]] = ContextVar("reach_event_node")


class Work:
    type: ClassVar[NodeType] = NodeType.EMPTY
    fault_code: ClassVar[Code] = Code.ILLEGAL_ADDRESS
    # The work runs in this context if it was captured on a device other than its graph's.
    context: Context | None = None
    # This is set if the work is one launch of an operator that is computed as a whole.
    part_of: "OperatorPart | None" = None

    @property
    def priority(self) -> int:
        return 0

    def run(self, context: Context) -> PendingWork | None:
        """Do the work, on a stream's thread."""

    def perform(self, context: Context) -> None:
        if rest := self.start(context):
            waits.until(rest.is_ready)
            rest.finish()

    def start(self, context: Context) -> PendingWork | None:
        """Run the work as far as possible without waiting, and return the unfinished part, if any."""
        home = (self.context or context).home
        rest = self._guarded(home, lambda: self.run(home))
        return rest and PendingWork(rest.is_ready, lambda: self._guarded(home, rest.finish))

    def _guarded(self, context: Context, action: Callable[[], Any]) -> Any:
        """Run `action` unless the context has faulted, and record any new fault as the context's sticky error."""
        try:
            return None if context.fault else action()
        except memory.Fault:
            context.fault = self.fault_code
        except computations.FailedAssertion:
            context.fault = Code.ASSERT
        except computations.KernelFault as fault:
            context.fault = fault.code
        except Exception as error:
            report_crash(error)
            context.fault = Code.UNKNOWN
        return None


class OperatorPart(NamedTuple):
    """The link from one launch to the operator that it is part of.

    `revise` receives each of the operator's launches as it was captured and as it is now. It returns the new
    computation for the last kernel, or raises NotImplementedError.
    """

    revise: Callable[[list[tuple[Work, Work]]], computations.Computation]
    captured: Work
    computes: bool


@dataclass
class Kernel(Work):
    type = NodeType.KERNEL
    function: modules.Function
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    arguments: list[bytes]
    packed: bool = False
    attributes: dict[int, bytes] = field(default_factory=dict)
    # This computation overrides the function's, for this launch only.
    computation: computations.Computation | None = None
    _exported: Any = field(default=None, repr=False, compare=False)

    @classmethod
    def from_caller(
        cls, function: modules.Function, grid: Any, block: Any, shared_bytes: int, params: int, extra: int
    ) -> "Kernel":
        require(all(grid) and 0 < block[0] * block[1] * block[2] <= _MAX_BLOCK_THREADS)
        layout = function.parameters
        require(not (params and extra) and (params or extra or not layout))
        if extra:
            words = ctypes.cast(extra, ctypes.POINTER(ctypes.c_uint64))
            keys = itertools.takewhile(lambda index: words[index], itertools.count(0, 2))
            start = {words[index]: words[index + 1] for index in keys}[_EXTRA_POINTER]
            addresses = [start + parameter.offset for parameter in layout]
        else:
            addresses = list((ctypes.c_uint64 * len(layout)).from_address(params))
        arguments = [ctypes.string_at(at, parameter.size) for at, parameter in zip(addresses, layout, strict=True)]
        kernel = cls(function, tuple(grid), tuple(block), shared_bytes, arguments, packed=bool(extra))
        original = _exporters.get(params or extra)
        if original and (original.function, original.arguments) == (function, arguments):
            kernel.computation = original.computation
        return kernel

    def export(self) -> tuple[int, int]:
        """Return the `kernelParams` and `extra` pointers, in the form that the launch used."""
        layout = self.function.parameters
        if not layout:
            return 0, 0
        if self._exported is None:
            blob = ctypes.create_string_buffer(layout[-1].offset + layout[-1].size)
            start, size = ctypes.addressof(blob), ctypes.c_size_t(len(blob))
            for parameter, raw in zip(layout, self.arguments, strict=True):
                ctypes.memmove(start + parameter.offset, raw, len(raw))
            slots = [start + parameter.offset for parameter in layout]
            words = [_EXTRA_POINTER, start, _EXTRA_SIZE, ctypes.addressof(size), 0] if self.packed else slots
            self._exported = ((ctypes.c_uint64 * len(words))(*words), blob, size)
        table = ctypes.addressof(self._exported[0])
        _exporters[table] = self
        return (0, table) if self.packed else (table, 0)

    def attribute(self, key: int) -> int:
        return int.from_bytes(self.attributes.get(key, b"")[:4], "little", signed=True)

    @property
    def priority(self) -> int:
        return self.attribute(Attribute.PRIORITY)

    @property
    def is_device_updatable(self) -> bool:
        return bool(self.attribute(Attribute.DEVICE_UPDATABLE))

    @property
    def computes(self) -> bool:
        computation = self.computation or self.function.computation
        return self.function.name in modules.implementations or bool(computation and computation.works)

    @property
    def obstacle(self) -> str | None:
        computation = self.computation or self.function.computation
        return computation.obstacle if computation else None

    def report_if_uncomputed(self) -> None:
        """Report an eager launch that computes nothing, since no capture's gaps would name it."""
        if not self.computes:
            report_uncomputed((self.computation or self.function).name, self.obstacle)

    def run(self, context: Context) -> PendingWork | None:
        if implementation := modules.implementations.get(self.function.name):
            pairs = zip(self.function.parameters, self.arguments, strict=True)
            with np.errstate(all="ignore"):
                implementation(*(parameter.decode(raw, context) for parameter, raw in pairs))
        elif computation := self.computation or self.function.computation:
            is_cooperative = bool(self.attribute(Attribute.COOPERATIVE))
            launch = computations.Launch(
                self.grid, self.arguments, context, self.block, self.shared_bytes, is_cooperative
            )
            return computation.perform(launch)
        return None


def is_on_host(side: abi.CopySide) -> bool:
    """Tell whether one side of a copy is host memory. For the type UNIFIED, the address decides."""
    if side.type != MemoryType.UNIFIED:
        return side.type == MemoryType.HOST
    allocation = memory.allocations.at(side.device)
    return allocation.type == MemoryType.HOST if allocation else not memory.is_device_address(side.device)


def side_address(side: abi.CopySide) -> int:
    return side.host if side.type == MemoryType.HOST else side.device


@dataclass
class Memcpy(Work):
    type = NodeType.MEMCPY
    params: abi.MemcpyParams

    def __post_init__(self) -> None:
        self.params = abi.MemcpyParams.from_buffer_copy(self.params)
        sides = (self.params.src, self.params.dst)
        self.pinned = [memory.allocations.at(side_address(side)) if is_on_host(side) else None for side in sides]
        self.on_host = [is_on_host(side) for side in sides]

    @property
    def uses_pageable_memory(self) -> bool:
        return any(on_host and not pinned for on_host, pinned in zip(self.on_host, self.pinned, strict=True))

    @classmethod
    def linear(cls, dst: int, dst_type: MemoryType, src: int, src_type: MemoryType, nbytes: int) -> "Memcpy":
        params = abi.MemcpyParams(width=nbytes, height=1, depth=1)
        for side, address, kind in ((params.dst, dst, dst_type), (params.src, src, src_type)):
            allocation = memory.allocations.at(address)
            if allocation and allocation.type == MemoryType.DEVICE:
                whole = allocation.reservation or allocation
                require(address + nbytes <= whole.address + whole.nbytes)
            require(address)
            side.type = kind
            setattr(side, "host" if kind == MemoryType.HOST else "device", address)
        return cls(params)

    def run(self, context: Context) -> None:
        if any(pinned and memory.allocations.spans.get(pinned.address) is not pinned for pinned in self.pinned):
            raise Crash("a copy used pinned memory that was freed")
        params = self.params
        for plane, row in itertools.product(range(params.depth), range(params.height)):
            self._row(params.dst, plane, row)[:] = self._row(params.src, plane, row)

    def _row(self, side: abi.CopySide, plane: int, row: int) -> np.ndarray:
        address = side_address(side) + ((side.z + plane) * side.height + side.y + row) * side.pitch + side.x
        return (memory.host_bytes if is_on_host(side) else memory.device_bytes)(address, self.params.width)


@dataclass
class MemcpyBatch(Work):
    type = NodeType.MEMCPY_BATCH
    # The three columns are the copies' targets, sources and sizes.
    columns: list[Any]

    @classmethod
    def from_caller(cls, count: int, *arrays: int) -> "MemcpyBatch":
        require(count and all(arrays))
        column = ctypes.c_uint64 * count
        return cls([column.from_buffer_copy(column.from_address(address)) for address in arrays])

    def __post_init__(self) -> None:
        anywhere, rows = MemoryType.UNIFIED, zip(*self.columns, strict=True)
        self.copies = [Memcpy.linear(target, anywhere, source, anywhere, size) for target, source, size in rows]

    def run(self, context: Context) -> None:
        for copy in self.copies:
            copy.run(context)


@dataclass
class Memset(Work):
    type = NodeType.MEMSET
    fault_code = Code.LAUNCH_FAILED
    params: abi.MemsetParams

    def __post_init__(self) -> None:
        self.params = abi.MemsetParams.from_buffer_copy(self.params)
        require(self.params.element_size in (1, 2, 4))
        self.params.value &= (1 << 8 * self.params.element_size) - 1

    def run(self, context: Context) -> None:
        params = self.params
        for row in range(params.height):
            target = memory.device_bytes(params.dst + row * params.pitch, params.width * params.element_size, context)
            target.view(f"<u{params.element_size}")[:] = params.value


@dataclass
class HostCall(Work):
    type = NodeType.HOST
    function: int
    user_data: int

    def run(self, context: Context) -> None:
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.function)(self.user_data)


@dataclass
class _EventWork(Work):
    event: int

    def run(self, context: Context) -> PendingWork | None:
        return reach_event_node.get()(self)


class EventRecord(_EventWork):
    type = NodeType.EVENT_RECORD


class EventWait(_EventWork):
    type = NodeType.WAIT_EVENT


@dataclass
class SemaphoreSignal(Work):
    type = NodeType.EXT_SEMAS_SIGNAL
    count: int


@dataclass
class SemaphoreWait(Work):
    type = NodeType.EXT_SEMAS_WAIT
    count: int


@dataclass
class Allocate(Work):
    type = NodeType.MEM_ALLOC
    address: int
    nbytes: int
    # These are the bytes of the CUmemPoolProps that the node was added with.
    pool_properties: bytes = b""

    def run(self, context: Context) -> None:
        with lock:
            if self.address not in memory.allocations.spans:
                memory.allocate_for_graph(context, self.nbytes, self.address)


@dataclass
class Free(Work):
    type = NodeType.MEM_FREE
    address: int

    def run(self, context: Context) -> None:
        with lock:
            if self.address in memory.allocations.spans:
                memory.free(self.address, MemoryType.DEVICE, reuse=False)


@dataclass
class MemoryOperations(Work):
    type = NodeType.BATCH_MEM_OP
    WAIT_32: ClassVar[int] = 1
    WRITE_32: ClassVar[int] = 2
    operations: Any

    @classmethod
    def of(cls, *operations: abi.MemoryOperation) -> "MemoryOperations":
        return cls((abi.MemoryOperation * len(operations))(*operations))

    def run(self, context: Context) -> None:
        for operation in self.operations:
            word = memory.device_bytes(operation.address, 4, context).view(np.uint32)
            if operation.operation == self.WRITE_32:
                word[0] = operation.value
            while not self._satisfied(operation, int(word[0])):
                time.sleep(0.001)

    def _satisfied(self, operation: abi.MemoryOperation, found: int) -> bool:
        if operation.operation != self.WAIT_32:
            return True
        wanted = operation.value
        at_least, equal, any_bit = found >= wanted, found == wanted, bool(found & wanted)
        return (at_least, equal, any_bit, bool(~(found | wanted) & 0xFFFF_FFFF))[operation.flags & 3]
