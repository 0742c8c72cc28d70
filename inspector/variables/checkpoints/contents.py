"""Copies the contents of arrays for a checkpoint, and writes host arrays back."""

import ctypes
import mmap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...driver import memory
from ...driver.memory import Allocation
from ...integrations.values import Array
from ..owner_refs import OwnerRef
from ..scan import describe
from .reach import Reach

_PIECE_BYTES = 8 << 20
# Contents are an array and the bytes that it held or should hold.
Contents = tuple[Array, bytes | bytearray]


@dataclass
class ArrayCopy:
    """A range of memory, with its contents once `save` has been called. `source` is the array that it came from."""

    name: str
    array: Array
    source: object = None
    data: bytes | bytearray = b""
    _allocation: Allocation | None = None
    _owner_ref: OwnerRef | None = None
    _needs_driver_check: bool = False

    def save(self, read: Callable[[Array], bytes | bytearray]) -> None:
        owner = self.array.owner
        self._owner_ref = None if owner is None else OwnerRef(owner, retain=True)
        # An owner such as a torch storage tells when its memory is freed. For others, the driver must be asked.
        self._needs_driver_check = not self.array.on_host and not (
            self._owner_ref and self._owner_ref.guards_its_memory
        )
        self._allocation = memory.allocation_at(self.array.address) if self._needs_driver_check else None
        self.data = read(self.array)

    def has_changed(self, read: Callable[[Array], bytes | bytearray]) -> bool:
        """Tell whether the memory differs from the copy. Reading in pieces avoids a second copy, and stops early."""
        address, nbytes = self.array.range
        for start in range(0, nbytes, _PIECE_BYTES):
            piece = Array(address + start, min(_PIECE_BYTES, nbytes - start), on_host=self.array.on_host)
            # `startswith` compares without copying a slice.
            if not self.data.startswith(read(piece), start):
                return True
        return False

    @property
    def is_address_stale(self) -> bool:
        """Tell whether the memory was freed or resized, so that its address must not be written."""
        if self._owner_ref and self._owner_ref.memory_is_gone:
            return True
        return self._needs_driver_check and memory.allocation_at(self.array.address) != self._allocation


def read_host(array: Array) -> bytes:
    return ctypes.string_at(array.address, array.nbytes)


def read_array(stream: int, array: Array) -> bytes | bytearray:
    return read_host(array) if array.on_host else memory.read(array.address, array.nbytes, stream)


def write_host(contents: Iterable[Contents]) -> None:
    """Write host arrays back, except shared mappings, through which a file or another process would get the bytes."""
    for array, data in contents:
        if not memory.is_shared_mapping(array.range):
            ctypes.memmove(array.address, bytes(data), len(data))


def arrays_in(reach: Reach) -> Iterator[ArrayCopy]:
    """Yield an unsaved copy for each writable array that is reachable."""
    for name, value in reach.arrays:
        array = describe(value)
        if array and array.address and array.nbytes and not _is_read_only(value) and not _dangles(array):
            yield ArrayCopy(name, array, value)


def _dangles(array: Array) -> bool:
    """Tell whether the array is a view with no known owner, of host memory that has been freed."""
    if not array.on_host or array.owner is not None:
        return False
    return not memory.is_host_mapped(*array.range) or memory.is_inaccessible(array.address)


def _is_read_only(value: Any) -> bool:
    # `isinstance` could run a `__class__` property of the user's.
    if issubclass(type(value), np.ndarray):
        return not np.asarray(value).flags.writeable
    return issubclass(type(value), mmap.mmap) and memoryview(value).readonly
