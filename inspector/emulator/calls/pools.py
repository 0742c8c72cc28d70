"""Memory pools. An emulated pool hands out the device's ordinary memory, and stores only its settings."""

import functools

from .. import capture, contexts, memory
from ..abi import Code
from ..entry_points import Int, Out, OutInt, Uint, entry
from ..handles import Handle, require
from ..streams import Stream
from .memory import cuMemAllocAsync

_ON_DEVICE, _MANAGED, _READ_AND_WRITE = 1, 2, 3
# The attributes from the release threshold on have 64 bits.
_RELEASE_THRESHOLD, _RESERVED_NOW, _RESERVED_MOST, _USED_NOW, _USED_MOST = range(4, 9)
# This maps each CUgraphMem_attribute to a field of `GraphUsage`. The driver counts freed memory as used until it is
# trimmed.
_GRAPH_ATTRIBUTES = {0: "reserved", 1: "most_used", 2: "reserved", 3: "most_reserved"}


class Pool(Handle):
    stale_code = Code.INVALID_VALUE

    def __init__(self, is_on_device: bool, is_managed: bool) -> None:
        super().__init__()
        self.is_on_device, self.is_managed = is_on_device and not is_managed, is_managed
        self.attributes = dict.fromkeys(range(1, _RELEASE_THRESHOLD), 1)
        self.allocations: list[memory.Allocation] = []
        self.give_to_caller()

    def count_bytes(self) -> None:
        self.allocations = [held for held in self.allocations if memory.allocations.spans.get(held.address) is held]
        used = sum(held.nbytes for held in self.allocations)
        self.attributes |= dict.fromkeys((_RESERVED_NOW, _USED_NOW), used)
        self.attributes |= {key: max(used, self.attributes.get(key, 0)) for key in (_RESERVED_MOST, _USED_MOST)}


@functools.cache
def _default_pool(location: int, ordinal: int, is_managed: bool) -> Pool:
    return Pool(location == _ON_DEVICE, is_managed)


@entry("cuDeviceGetMemPool", "cuDeviceGetDefaultMemPool")
def _pool_of_device(out: Out, device: Int) -> None:
    out.set(_default_pool(_ON_DEVICE, contexts.check_device(device), False).handle)


@entry("cuMemGetMemPool", "cuMemGetDefaultMemPool", since=13000)
def _pool_of_location(out: Out, location: int, kind: Int) -> None:
    out.set(_default_pool(OutInt(location).get(), OutInt(location + 4).get(), kind == _MANAGED).handle)


@entry()
def cuMemPoolCreate(out: Out, properties: int) -> None:
    kind, shared_as, location = (OutInt(properties + offset).get() for offset in (0, 4, 8))
    require(not shared_as, Code.NOT_SUPPORTED)
    out.set(Pool(location == _ON_DEVICE, kind == _MANAGED).handle)


@entry()
def cuMemPoolDestroy(pool: Pool) -> None:
    pool.destroy()


def _value_at(address: int, attribute: int) -> Out:
    return OutInt(address) if attribute < _RELEASE_THRESHOLD else Out(address)


@entry()
def cuMemPoolGetAttribute(pool: Pool, attribute: Int, out: int) -> None:
    capture.forbid_unless_relaxed()
    pool.count_bytes()
    _value_at(out, attribute).set(pool.attributes.get(attribute, 0))


@entry()
def cuMemPoolSetAttribute(pool: Pool, attribute: Int, value: int) -> None:
    capture.forbid_unless_relaxed()
    pool.attributes[attribute] = _value_at(value, attribute).get()


@entry()
def cuMemPoolSetAccess(pool: Pool) -> None:
    """Accept a host pool, which every device can reach. A device's pool is reachable only through peer access."""
    require(not pool.is_on_device, Code.NOT_SUPPORTED)


@entry()
def cuMemPoolGetAccess(out: OutInt, pool: Pool, location: int) -> None:
    out.set(_READ_AND_WRITE)


@entry()
def cuMemAllocFromPoolAsync(out: Out, nbytes: int, pool: Pool, stream: Stream) -> None:
    if pool.is_on_device or capture.capture_of(stream):
        cuMemAllocAsync(out, nbytes, stream)
    else:
        out.set(memory.allocate_on_host(stream.context.home, nbytes, pool.is_managed))
    if allocation := memory.allocations.at(out.get()):
        pool.allocations.append(allocation)
    pool.count_bytes()


@entry()
def cuDeviceGetGraphMemAttribute(device: Int, attribute: Int, out: Out) -> None:
    require(attribute in _GRAPH_ATTRIBUTES)
    out.set(getattr(memory.graph_usage[contexts.check_device(device)], _GRAPH_ATTRIBUTES[attribute]))


@entry()
def cuDeviceSetGraphMemAttribute(device: Int, attribute: Int, value: Out) -> None:
    """Reset a high watermark. The driver accepts no other attribute, and no value but zero."""
    require(_GRAPH_ATTRIBUTES.get(attribute, "reserved") != "reserved" and not value.get())
    setattr(memory.graph_usage[contexts.check_device(device)], _GRAPH_ATTRIBUTES[attribute], 0)


@entry()
def cuDeviceGraphMemTrim(device: Int) -> None:
    usage = memory.graph_usage[contexts.check_device(device)]
    usage.reserved = usage.live


@entry("cuMemPoolTrimTo", "cuMemPrefetchAsync", "cuMemAdvise")
def _placement_makes_no_difference(first: int, second: Uint) -> None:
    pass
