"""Asks the driver and the operating system about addresses, and copies memory to and from the device."""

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
    """A block of memory as the driver allocated it. A caching allocator splits one block into many arrays."""

    address: int
    nbytes: int
    # The buffer id changes when the address is allocated again.
    id: int
    on_host: bool
    device: int
    # The start of the reserved address range, if the block is one of several mappings (torch's expandable segments).
    reservation: int | None = None

    @property
    def range(self) -> AddressRange:
        return AddressRange(self.address, self.nbytes)


@functools.cache
def _queried_attributes() -> list[object]:
    names = ("RANGE_START_ADDR", "RANGE_SIZE", "BUFFER_ID", "MEMORY_TYPE", "DEVICE_ORDINAL")
    return [getattr(cuda.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}") for name in names]


def allocation_at(address: int) -> Allocation | None:
    """Return the allocation that contains the address, or None if the driver knows of none."""
    attributes = _queried_attributes()
    values = optional("cuPointerGetAttributes", len(attributes), attributes, address)
    if not values or not int(values[3]):
        return None
    start, nbytes, buffer_id, kind, device = map(int, values)
    # For mapped memory the attributes describe the whole reserved range, most of which is not backed by memory.
    mapping = None if kind == _HOST else optional("cuMemGetAddressRange", address)
    if mapping and int(mapping[1]) < nbytes:
        return Allocation(int(mapping[0]), int(mapping[1]), buffer_id, False, device, reservation=start)
    return Allocation(start, nbytes, buffer_id, kind == _HOST, device)


def is_mapping(address: int) -> bool:
    """Tell whether the memory was mapped with cuMemMap into an address range that the program reserved."""
    handle = optional("cuMemRetainAllocationHandle", address)
    if handle is not None:
        cuda.cuMemRelease(handle)
    return handle is not None


def is_reachable(address: int) -> bool:
    """Tell whether kernels of the current context can use the address."""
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
    """Tell whether the host pages are mapped. The answer is False only when they are certainly gone."""
    if sys.platform != "linux":
        return True
    start = address - address % mmap.PAGESIZE
    ms_async = 1
    return not _libc().msync(ctypes.c_void_p(start), ctypes.c_size_t(address + nbytes - start), ms_async)


def is_shared_mapping(span: AddressRange) -> bool:
    """Tell whether writes to the host memory reach a file or other processes."""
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
    """Tell whether the page is mapped but unreadable, as the addresses that the driver reserves for a device are."""
    if sys.platform != "linux" or not is_host_mapped(address, 1):
        return False
    # The operating system reads the byte for write(), and returns an error where a direct read would crash.
    reading, writing = os.pipe()
    try:
        return _libc().write(writing, ctypes.c_void_p(address), 1) != 1
    finally:
        os.close(reading)
        os.close(writing)


def read(address: int, nbytes: int, stream: int) -> bytearray:
    """Copy device memory to the host. The call waits for any work on `stream`."""
    data = bytearray(nbytes)
    check(cuda.cuMemcpyDtoHAsync(data, address, nbytes, stream))
    check(cuda.cuStreamSynchronize(stream))
    return data


def write(pieces: Sequence[tuple[int, bytes | bytearray]], stream: int) -> None:
    """Copy each (address, data) pair to the device, and synchronize once at the end."""
    for address, data in pieces:
        check(cuda.cuMemcpyHtoDAsync(address, data, len(data), stream))
    if pieces:
        check(cuda.cuStreamSynchronize(stream))


def fill(address: int, nbytes: int, byte: int, stream: int) -> None:
    check(cuda.cuMemsetD8Async(address, byte, nbytes, stream))


def allocate(nbytes: int) -> int:
    return int(check(cuda.cuMemAlloc(nbytes)))


def free(address: int) -> None:
    cuda.cuMemFree(address)
