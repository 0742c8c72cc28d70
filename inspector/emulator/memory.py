"""Device and pinned memory. As on a GPU, freed addresses are reused, and small freed buffers stay mapped."""

import bisect
import ctypes
import functools
import itertools
import mmap
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import numpy as np

from .abi import Code, MemoryType
from .contexts import Context
from .handles import CallError, Crash, lock, require

SEGMENT_BYTES = 2 << 20
CAPACITY_BYTES = 16 << 30
_ALIGNMENT = 512
_PROT_NONE, _MAP_NORESERVE = 0, 0x4000


class Fault(Exception):
    """Device work accessed memory that it cannot reach."""


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_ssize_t
    return libc


class _Span(Protocol):
    address: int
    nbytes: int


SpanT = TypeVar("SpanT", bound=_Span)


class _SpanMap(Generic[SpanT]):
    def __init__(self) -> None:
        self._starts: list[int] = []
        self.spans: dict[int, SpanT] = {}

    def add(self, span: SpanT) -> None:
        if span.address not in self.spans:
            bisect.insort(self._starts, span.address)
        self.spans[span.address] = span

    def remove(self, span: SpanT) -> None:
        del self._starts[bisect.bisect_left(self._starts, span.address)]
        del self.spans[span.address]

    def at(self, address: int) -> SpanT | None:
        index = bisect.bisect_right(self._starts, address) - 1
        span = self.spans[self._starts[index]] if index >= 0 else None
        return span if span and address < span.address + span.nbytes else None


@dataclass(eq=False)
class MappedSegment:
    """A range that the device has mapped. Buffers of up to 2 MiB share a segment, which outlives them."""

    address: int
    nbytes: int
    context: Context | None
    data: np.ndarray
    used: int = 0


@dataclass(eq=False)
class Reservation:
    """An address range from cuMemAddressReserve.

    Each mapping in it is an allocation, with a segment over part of `pages`.
    """

    address: int
    nbytes: int
    pages: mmap.mmap


@dataclass(eq=False)
class Allocation:
    address: int
    nbytes: int
    type: MemoryType
    context: Context
    managed: bool = False
    reservation: Reservation | None = None
    id: int = field(default_factory=itertools.count(1).__next__)
    is_from_graph: bool = False


@dataclass
class GraphUsage:
    """The bytes that a device's allocation nodes hold. Freed ones stay reserved until they are trimmed."""

    live: int = 0
    reserved: int = 0
    most_used: int = 0
    most_reserved: int = 0


allocations: _SpanMap[Allocation] = _SpanMap()
reservations: _SpanMap[Reservation] = _SpanMap()
_segments: _SpanMap[MappedSegment] = _SpanMap()
_open_segment: dict[Context, MappedSegment] = {}
_spare_addresses: dict[tuple[Context, int], list[int]] = {}
_reserved: list[range] = []
_next_address = 0x7200_0000_0000
# The next two are keyed by device.
_bytes_in_use: Counter[int] = Counter()
graph_usage: defaultdict[int, GraphUsage] = defaultdict(GraphUsage)


def _rounded(nbytes: int) -> int:
    unit = _ALIGNMENT if nbytes <= SEGMENT_BYTES else SEGMENT_BYTES
    return -(-nbytes // unit) * unit


def reserve(nbytes: int) -> int:
    """Reserve device addresses with a gap after them, and return the start.

    Like the driver's, they are mapped PROT_NONE.
    """
    global _next_address
    size = _rounded(max(nbytes, SEGMENT_BYTES + 1)) + 2 * SEGMENT_BYTES
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    start = _libc().mmap(ctypes.c_void_p(_next_address), ctypes.c_size_t(size), _PROT_NONE, flags, -1, ctypes.c_long())
    require(start != -1, Code.OUT_OF_MEMORY)
    _next_address += size
    bisect.insort(_reserved, range(start, start + size), key=lambda span: span.start)
    return start + -start % SEGMENT_BYTES


def reserve_for_mapping(nbytes: int) -> int:
    pages = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    reservations.add(reservation := Reservation(reserve(nbytes), nbytes, pages))
    return reservation.address


def map_into_reservation(context: Context, address: int, nbytes: int) -> None:
    whole = reservations.at(address)
    if whole is None or address + nbytes > whole.address + whole.nbytes or allocations.at(address):
        raise CallError(Code.INVALID_VALUE)
    # The segment's data extends into the next mapping, so that one array can span both.
    _segments.add(
        MappedSegment(address, nbytes, context, np.frombuffer(whole.pages, np.uint8)[address - whole.address :])
    )
    allocations.add(Allocation(address, nbytes, MemoryType.DEVICE, context, reservation=whole))
    _bytes_in_use[context.device] += nbytes


def unmap(address: int, nbytes: int) -> None:
    end = address + nbytes
    while address < end:
        mapping = allocations.spans.get(address)
        if mapping is None or mapping.reservation is None:
            raise CallError(Code.INVALID_VALUE)
        allocations.remove(mapping)
        _segments.remove(_segments.spans[address])
        mapping.reservation.pages.madvise(mmap.MADV_DONTNEED, address - mapping.reservation.address, mapping.nbytes)
        _bytes_in_use[mapping.context.device] -= mapping.nbytes
        address += mapping.nbytes


def _map(address: int, nbytes: int, context: Context) -> MappedSegment:
    segment = MappedSegment(address, nbytes, context, np.zeros(nbytes, np.uint8))
    _segments.add(segment)
    return segment


def _place(context: Context, size: int) -> int:
    if spare := _spare_addresses.get((context, size)):
        return spare.pop()
    if size > SEGMENT_BYTES:
        return reserve(size)
    segment = _open_segment.get(context)
    if segment is None or segment.used + size > SEGMENT_BYTES:
        segment = _open_segment[context] = _map(reserve(SEGMENT_BYTES), SEGMENT_BYTES, context)
    segment.used += size
    return segment.address + segment.used - size


def bytes_in_use(device: int | None = None) -> int:
    return _bytes_in_use.total() if device is None else _bytes_in_use[device]


def allocate(context: Context, nbytes: int, address: int | None = None) -> int:
    """Allocate device memory, at a reserved `address` if one is given, and return its address."""
    require(nbytes > 0)
    context = context.home
    size = _rounded(nbytes)
    require(_bytes_in_use[context.device] + size <= CAPACITY_BYTES, Code.OUT_OF_MEMORY)
    address = address or _place(context, size)
    if _segments.at(address) is None:
        _map(address, size, context)
    allocations.add(Allocation(address, nbytes, MemoryType.DEVICE, context))
    _bytes_in_use[context.device] += size
    return address


def allocate_for_graph(context: Context, nbytes: int, address: int) -> None:
    allocations.spans[allocate(context, nbytes, address)].is_from_graph = True
    usage = graph_usage[context.device]
    usage.live += _rounded(nbytes)
    usage.reserved = max(usage.reserved, usage.live)
    usage.most_used = max(usage.most_used, usage.reserved)
    usage.most_reserved = max(usage.most_reserved, usage.reserved)


def allocate_on_host(context: Context, nbytes: int, managed: bool = False) -> int:
    require(nbytes > 0)
    require(nbytes <= CAPACITY_BYTES, Code.OUT_OF_MEMORY)
    data = np.frombuffer(mmap.mmap(-1, nbytes), np.uint8)
    return pin(context, data, managed)


def pin(context: Context, data: np.ndarray, managed: bool = False) -> int:
    address = data.ctypes.data
    _segments.add(MappedSegment(address, data.nbytes, None, data))
    kind = MemoryType.DEVICE if managed else MemoryType.HOST
    allocations.add(Allocation(address, data.nbytes, kind, context, managed))
    return address


def free(address: int, kind: MemoryType, reuse: bool = True) -> None:
    allocation = allocations.spans.get(address)
    if allocation is None or allocation.type != kind or allocation.reservation:
        raise CallError(Code.INVALID_VALUE)
    allocations.remove(allocation)
    size = _rounded(allocation.nbytes)
    on_host = kind == MemoryType.HOST or allocation.managed
    if on_host or size > SEGMENT_BYTES:
        _segments.remove(_segments.spans[address])
    if not on_host:
        _bytes_in_use[allocation.context.device] -= size
        if allocation.is_from_graph:
            graph_usage[allocation.context.device].live -= size
        if reuse:
            _spare_addresses.setdefault((allocation.context, size), []).append(address)


def free_all(context: Context) -> None:
    for allocation in [live for live in allocations.spans.values() if live.context is context]:
        if allocation.reservation:
            unmap(allocation.address, allocation.nbytes)
        else:
            free(allocation.address, allocation.type, reuse=False)
    for segment in [mapped for mapped in _segments.spans.values() if mapped.context is context]:
        _segments.remove(segment)


def is_device_address(address: int) -> bool:
    """Tell whether the address has ever been device memory, even if it has been freed."""
    index = bisect.bisect_right(_reserved, address, key=lambda span: span.start) - 1
    return index >= 0 and address in _reserved[index]


def segment_at(address: int) -> MappedSegment | None:
    with lock:
        return _segments.at(address)


def device_bytes(address: int, nbytes: int, context: Context | None = None) -> np.ndarray:
    """Return a view of device memory.

    With a context, only its own and its peers' memory is reachable, as for a kernel.
    """
    with lock:
        segment = last = _segments.at(address)
        while last and address + nbytes > last.address + last.nbytes:
            last = _segments.spans.get(last.address + last.nbytes)
    if segment is None or last is None or address + nbytes > segment.address + len(segment.data):
        raise Fault
    if context and segment.context and not context.reaches(segment.context):
        raise Fault
    return segment.data[address - segment.address :][:nbytes]


def device_array(address: int, dtype: np.dtype, shape: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    """Return a NumPy view of device memory. The strides are in bytes, and may be negative."""
    if 0 in shape:
        return np.empty(shape, dtype)
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    data = device_bytes(address - before, sum(map(abs, reaches)) + dtype.itemsize)
    return np.ndarray(shape, dtype, data, before, strides)


def host_bytes(address: int, nbytes: int) -> np.ndarray:
    first_page = address - address % mmap.PAGESIZE
    # msync fails on pages that are not mapped, and with MS_ASYNC does nothing else.
    is_unmapped = _libc().msync(ctypes.c_void_p(first_page), ctypes.c_size_t(address + nbytes - first_page), 1)
    if is_unmapped or is_device_address(address):
        raise Crash(f"a copy touched {nbytes} bytes of unmapped host memory at {address:#x}")
    return np.ctypeslib.as_array((ctypes.c_ubyte * nbytes).from_address(address))
