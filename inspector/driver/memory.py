"""What the driver and the operating system know about an address."""

import ctypes
import functools
import mmap
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..model.addresses import AddressRange
from .api import check, cuda, optional

_HOST = 1
_SHARED_MAPPING = re.compile(rb"^(\w+)-(\w+) ...s \S+ \S+ \S+ *(.*)", re.MULTILINE)


class Allocation(NamedTuple):
    """Memory as the driver handed it out. A caching allocator cuts one into many arrays."""

    address: int
    nbytes: int
    # Changes when the address is handed out again.
    id: int
    on_host: bool
    device: int
    # Where it is one mapping among several, as in torch's expandable segments: the start of their reservation.
    reservation: int | None = None

    @property
    def range(self) -> AddressRange:
        return AddressRange(self.address, self.nbytes)


@functools.cache
def _queried_attributes() -> list[object]:
    names = ("RANGE_START_ADDR", "RANGE_SIZE", "BUFFER_ID", "MEMORY_TYPE", "DEVICE_ORDINAL")
    return [getattr(cuda.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}") for name in names]


def allocation_at(address: int) -> Allocation | None:
    attributes = _queried_attributes()
    values = optional("cuPointerGetAttributes", len(attributes), attributes, address)
    if not values or not int(values[3]):
        return None
    start, nbytes, buffer_id, kind, device = map(int, values)
    # For mapped memory those attributes give the whole reservation, most of which has nothing behind it.
    mapping = None if kind == _HOST else optional("cuMemGetAddressRange", address)
    if mapping and int(mapping[1]) < nbytes:
        return Allocation(int(mapping[0]), int(mapping[1]), buffer_id, False, device, reservation=start)
    return Allocation(start, nbytes, buffer_id, kind == _HOST, device)


def is_mapping(address: int) -> bool:
    """Whether cuMemMap put the memory there, at an address that the program has reserved."""
    handle = optional("cuMemRetainAllocationHandle", address)
    if handle is not None:
        cuda.cuMemRelease(handle)
    return handle is not None


def is_reachable(address: int) -> bool:
    """Whether kernels of the current context can use the address."""
    key = cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER
    return optional("cuPointerGetAttribute", key, address) is not None


def is_pointer(value: object) -> bool:
    return cuda is not None and type(value) is cuda.CUdeviceptr


def is_code_handle(value: object) -> bool:
    return cuda is not None and type(value) in (cuda.CUmodule, cuda.CUfunction, cuda.CUlibrary, cuda.CUkernel)


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def is_host_mapped(address: int, nbytes: int) -> bool:
    """False only when it is certain that the pages are gone."""
    if sys.platform != "linux":
        return True
    start = address - address % mmap.PAGESIZE
    ms_async = 1
    return not _libc().msync(ctypes.c_void_p(start), ctypes.c_size_t(address + nbytes - start), ms_async)


def is_shared_mapping(span: AddressRange) -> bool:
    """Whether writes to that host memory reach a file or other processes."""
    if sys.platform != "linux":
        return False
    for start, end, path in _SHARED_MAPPING.findall(Path("/proc/self/maps").read_bytes()):
        if int(start, 16) < span.end and span.address < int(end, 16):
            # The driver maps pinned memory as shared, though it is this process's own.
            is_pinned = path.startswith((b"/dev/nvidia", b"/dev/zero")) and allocation_at(span.address)
            if not is_pinned:
                return True
    return False


def is_inaccessible(address: int) -> bool:
    """Whether the page is mapped but may not be read, as the addresses that the driver reserves for a device are."""
    if sys.platform != "linux" or not is_host_mapped(address, 1):
        return False
    # The kernel reads the byte, and answers with an error where we would crash.
    reading, writing = os.pipe()
    try:
        return _libc().write(writing, ctypes.c_void_p(address), 1) != 1
    finally:
        os.close(reading)
        os.close(writing)


def read(address: int, nbytes: int, stream: int) -> bytearray:
    """A copy of device memory. `stream` must be idle, or this waits for it."""
    data = bytearray(nbytes)
    check(cuda.cuMemcpyDtoHAsync(data, address, nbytes, stream))
    check(cuda.cuStreamSynchronize(stream))
    return data


def write(pieces: Sequence[tuple[int, bytes | bytearray]], stream: int) -> None:
    """Each to its address, with one wait for them all."""
    for address, data in pieces:
        check(cuda.cuMemcpyHtoDAsync(address, data, len(data), stream))
    if pieces:
        check(cuda.cuStreamSynchronize(stream))


def allocate(nbytes: int) -> int:
    return int(check(cuda.cuMemAlloc(nbytes)))


def free(address: int) -> None:
    cuda.cuMemFree(address)
