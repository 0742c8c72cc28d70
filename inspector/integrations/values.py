"""Recognise arrays among a user's values, running none of their code except the array protocols."""

import array
import ctypes
import datetime
import itertools
import mmap
import operator
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cachetools
import numpy as np

from ..model.addresses import AddressRange
from ..model.roles import Role

# A rerun fills new memory with this byte, a NaN as a float, to reveal the parts that it never writes.
UNWRITTEN_BYTE = 0xFF
_HEAP_TYPE = 1 << 9
_CTYPES = (ctypes.Array, ctypes.Structure, ctypes._SimpleCData)
_CAPSULE: Any = type(datetime.datetime_CAPI)
_HOST_BUFFERS = (bytes, bytearray, array.array, mmap.mmap, *_CTYPES)


class Array(NamedTuple):
    """The memory of any library's array. `nbytes` spans from the first element to the last.

    Dropping `owner` may free the memory.
    """

    address: int
    nbytes: int
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    on_host: bool = False
    owner: object = None
    # The strides in bytes, or None if the array is contiguous.
    strides: tuple[int, ...] | None = None

    @property
    def range(self) -> AddressRange:
        return AddressRange(self.address, self.nbytes)

    def is_corner_of(self, other: "Array") -> bool:
        """Tell whether this array is laid out like a leading slice of `other`, given the same start address."""
        if not self.nbytes or self.shape is None or other.shape is None:
            return True
        if self.dtype != other.dtype or len(self.shape) != len(other.shape):
            return False
        dimensions = zip(self.shape, other.shape, self.byte_strides(), other.byte_strides(), strict=True)
        return all(size <= most and (size == 1 or ours == theirs) for size, most, ours, theirs in dimensions)

    def byte_strides(self) -> tuple[int, ...]:
        sizes = itertools.accumulate(self.shape or (), operator.mul)
        return self.strides or tuple(self.nbytes // max(size, 1) for size in sizes)


# A function, and what it takes after the value that it is applied to. None of them runs any of the user's code.
Hop = tuple[Any, ...]


def has_plain_dict(value: object) -> bool:
    """Tell whether `value.__dict__` exists and can be read without calling a custom `__getattribute__`."""
    kind: Any = type(value)
    return type(kind.__getattribute__) is types.WrapperDescriptorType and kind.__dictoffset__ != 0


def to_instance_dict(value: object) -> Hop:
    return getattr if has_plain_dict(value) else object.__getattribute__, "__dict__"


class PathStep(NamedTuple):
    """One hop from a value to a part of it. Code reads the part if it mentions `word`, or always if that is None.

    A `loose` step may be taken without its word in sight: a key in a loop, or an attribute that a library reads.
    A `setting` is read by its library whenever its holder runs. `via` takes the step again quickly, if anything does.
    """

    text: str
    word: str | None = None
    loose: bool = False
    via: tuple[Hop, ...] = ()
    setting: bool = False
    role: Role | None = None
    # The function with which code sets the part to None itself.
    cleared_by: str | None = None


def attribute_step(value: Any, name: str, loose: bool, setting: bool = False) -> PathStep:
    is_slot = any(slot == name for slot, _ in storage_of(value))
    via = ((object.__getattribute__, name),) if is_slot else (to_instance_dict(value), (dict.__getitem__, name))
    return PathStep(f".{name}", name, loose, via, setting)


def by_position(index: int) -> tuple[Hop, ...]:
    """Return the hops to a dictionary's value by position, for a key that must not be kept alive."""
    return (dict.values,), (list,), (list.__getitem__, index)


class Mutable(NamedTuple):
    """State that a run can change, with functions to read it, restore it, and compare two readings."""

    read: Callable[[], Any]
    write: Callable[[Any], object]
    same: Callable[[Any, Any], bool] = operator.eq
    is_on_host: bool = True


def extent(address: int, shape: Sequence[int], strides: Sequence[int] | None, itemsize: int) -> tuple[int, int]:
    """Return an array's lowest address and its span in bytes. Strides are in bytes."""
    if 0 in shape:
        return address, 0
    if strides is None:
        return address, int(np.prod(shape, dtype=np.int64)) * itemsize
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return address + sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + itemsize


def defines(kind: type, name: str) -> bool:
    return any(name in vars(base) for base in kind.__mro__)


def attributes(value: Any) -> dict[str, Any]:
    """Return the instance attributes and slots, without running any property or `__getattr__`."""
    found: dict[str, Any] = {}
    for name, descriptor in storage_of(value):
        try:
            found.update(
                dict.items(descriptor.__get__(value)) if name == "__dict__" else {name: descriptor.__get__(value)}
            )
        except (AttributeError, TypeError):
            continue
    return found


def storage_of(value: Any) -> Iterator[tuple[str, Any]]:
    """Return the descriptors of an object's slots and of its `__dict__`."""
    bases = type(value).__mro__
    return ((name, vars(bases[position])[name]) for position, name in _storage_names(type(value)))


# A class may hold arrays and graphs through its methods' closures, so the cache holds neither it nor its descriptors.
@cachetools.cached(weakref.WeakKeyDictionary(), key=lambda kind: kind)
def _storage_names(kind: type) -> list[tuple[int, str]]:
    return [
        (position, name)
        for position, base in enumerate(kind.__mro__)
        for name, descriptor in vars(base).items()
        if (name == "__dict__" and type(descriptor) in (types.GetSetDescriptorType, types.MemberDescriptorType))
        or (type(descriptor) is types.MemberDescriptorType and "__slots__" in vars(base))
    ]


def has_finalizer(value: object) -> bool:
    if defines(type(value), "__del__"):
        return True
    return any(type(ref.__callback__) is weakref.finalize for ref in _plain_weak_references(value))


def _plain_weak_references(value: object) -> list[Any]:
    return [ref for ref in weakref.getweakrefs(value) if type(ref) is weakref.ref]


def _may_free(value: object) -> bool:
    """Tell whether dropping a value may free memory. A plain description of someone else's memory cannot."""
    parts = attributes(value).values()
    return not parts or not type(value).__flags__ & _HEAP_TYPE or any(map(has_finalizer, (value, *parts)))


def _root(view: Any, kind: type) -> Any:
    while isinstance(view.base, kind):
        view = view.base
    return view


def _from_interface(interface: dict[str, Any], on_host: bool, owner: object) -> Array:
    dtype, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
    address, nbytes = extent(int(interface["data"][0]), shape, interface.get("strides"), dtype.itemsize)
    return Array(address, nbytes, dtype.name, shape, on_host, owner, interface.get("strides"))


def describe(value: Any) -> Array | None:
    """Return the memory of a NumPy array, a host or cuda.core buffer, or anything with the CUDA array interface."""
    kind = type(value)
    if issubclass(kind, np.ndarray):
        if np.asarray(value).dtype.hasobject:
            # An object array's bytes are references, which must never be copied as bytes.
            return None
        root = _root(value, np.ndarray)
        # A view of foreign memory, pinned by the user for instance, frees nothing when it goes.
        # DLPack's capsule keeps the other library's object, which can be closed all the same.
        is_foreign = isinstance(root.base, memoryview | ctypes.Array | _CAPSULE)
        borrowed = not root.flags.owndata and (root.base is None or is_foreign)
        return _from_interface(np.asarray(value).__array_interface__, True, None if borrowed else root)
    if issubclass(kind, _HOST_BUFFERS):
        flat = np.frombuffer(value, np.uint8)
        borrowed = issubclass(kind, _CTYPES) and not value._b_needsfree_
        return Array(flat.ctypes.data, flat.nbytes, on_host=True, owner=None if borrowed else value)
    if _is_cuda_core_buffer(kind):
        address = int(value.handle)
        # A buffer made from a bare handle frees nothing.
        resource = value.memory_resource if address else None
        on_host = bool(resource and resource.is_host_accessible and not resource.is_managed)
        return Array(address, value.size, on_host=on_host, owner=value if resource else None)
    if may_be_array(value):
        if kind.__module__.startswith("cupy"):
            owner = _root(value, kind)
        elif _may_free(value):
            owner = value
        else:
            owner = None
        return _from_interface(value.__cuda_array_interface__, False, owner)
    return None


def may_be_array(value: object) -> bool:
    """Tell by type and attributes alone whether a value is an array. A half-made or closed one may raise if asked."""
    if issubclass(type(value), (np.ndarray, *_HOST_BUFFERS)) or _is_cuda_core_buffer(type(value)):
        return True
    return defines(type(value), "__cuda_array_interface__") or "__cuda_array_interface__" in attributes(value)


def _is_cuda_core_buffer(kind: type) -> bool:
    return kind.__name__ == "Buffer" and kind.__module__.startswith("cuda.core")


def is_from_pool(owner: Any) -> bool:
    return str(type(owner).__module__).startswith("cupy") and type(owner.data.mem).__name__ == "PooledMemory"


_CODE_OWNERS = {
    "cudnn": ("pygraph",),
    "cupy": ("RawKernel", "RawModule", "Function", "Module"),
    "cuda": ("Kernel", "ObjectCode"),
    "triton": ("JITFunction", "CompiledKernel", "Autotuner"),
    "numba": ("CUDADispatcher",),
    "warp": ("Kernel",),
}


def owns_code(value: object) -> bool:
    """Tell whether a value is a library's module, kernel or plan, whose kernels are unloaded with it."""
    return type(value).__name__ in _CODE_OWNERS.get(str(type(value).__module__).partition(".")[0], ())


def is_plan(value: object) -> bool:
    """Tell whether a value is a cuDNN plan, which also owns host memory that its graph copies from."""
    return str(type(value).__module__).startswith("cudnn") and owns_code(value)
