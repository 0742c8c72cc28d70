"""Find the addresses in a node, and the ranges that contain them."""

import bisect
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from ...model.addresses import AddressRange
from ...model.arguments import HIGHEST_ADDRESS, LOWEST_ADDRESS
from ...model.nodes import Node, accesses, parameter_of

T = TypeVar("T")


class PointerArgument(NamedTuple):
    """An address in a node's parameters."""

    address: int
    argument: int | None = None
    # True for a word inside a struct, which may be stale padding.
    in_struct: bool = False
    # The access is known for copies and memsets, and for kernels whose source was seen.
    access: str | None = None
    nbytes: int | None = None
    on_host: bool = False


def pointers_in(node: Node) -> Iterator[PointerArgument]:
    """Yield a node's addresses. For a kernel, these are all aligned words of its arguments that could be pointers."""
    for used in accesses(node):
        yield PointerArgument(used.address, access=used.mode, nbytes=used.nbytes, on_host=used.on_host)
    if node["kind"] in ("mem_alloc", "mem_free") and (address := node.get("address")):
        yield PointerArgument(address)
    for index, (offset, data) in enumerate(node.get("args") or ()):
        start, parameter = -offset % 8, parameter_of(node, index)
        if len(data) - start >= 8:
            words = memoryview(data)[start : start + (len(data) - start) // 8 * 8].cast("Q")
            for word in dict.fromkeys(words):
                if LOWEST_ADDRESS <= word < HIGHEST_ADDRESS:
                    yield PointerArgument(word, index, len(data) > 8, parameter.access if parameter else None)


def containing(addresses: list[int], ranges: Iterable[tuple[AddressRange, T]]) -> dict[int, list[T]]:
    """Map each of the sorted addresses to the values of the (range, value) pairs that contain it, in their order."""
    found: dict[int, list[T]] = {}
    for (start, nbytes), value in ranges:
        for address in addresses[bisect.bisect_left(addresses, start) : bisect.bisect_left(addresses, start + nbytes)]:
            found.setdefault(address, []).append(value)
    return found
