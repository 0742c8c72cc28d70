"""Virtual memory management, which torch's expandable segments use. Memory that is mapped again starts as zeros."""

from .. import contexts, memory, streams
from ..abi import Code
from ..entry_points import Int, Out, entry
from ..handles import Handle, require


class PhysicalMemory(Handle):
    pass


@entry()
def cuMemGetAllocationGranularity(out: Out, properties: int, option: Int) -> None:
    out.set(memory.SEGMENT_BYTES)


@entry()
def cuMemAddressReserve(out: Out, nbytes: int, alignment: int, address: int, flags: int) -> None:
    require(nbytes)
    out.set(memory.reserve_for_mapping(nbytes))


@entry()
def cuMemAddressFree(address: int, nbytes: int) -> None:
    require(address in memory.reservations.spans)
    memory.reservations.remove(memory.reservations.spans[address])


@entry()
def cuMemCreate(out: Out, nbytes: int, properties: int, flags: int) -> None:
    require(nbytes and not nbytes % memory.SEGMENT_BYTES)
    require(memory.bytes_in_use(contexts.current().device) + nbytes <= memory.CAPACITY_BYTES, Code.OUT_OF_MEMORY)
    out.set(PhysicalMemory().give_to_caller())


@entry()
def cuMemRetainAllocationHandle(out: Out, address: int) -> None:
    allocation = memory.allocations.at(address)
    require(allocation and allocation.reservation)
    out.set(PhysicalMemory().give_to_caller())


@entry()
def cuMemRelease(physical: PhysicalMemory) -> None:
    physical.destroy()


@entry()
def cuMemMap(address: int, nbytes: int, offset: int, physical: PhysicalMemory, flags: int) -> None:
    memory.map_into_reservation(contexts.current().home, address, nbytes)


@entry()
def cuMemSetAccess(address: int, nbytes: int, descriptions: int, count: int) -> None:
    require(memory.allocations.at(address))


@entry()
def cuMemUnmap(address: int, nbytes: int) -> None:
    streams.wait(streams.pending(contexts.current().home.all_streams))
    memory.unmap(address, nbytes)
