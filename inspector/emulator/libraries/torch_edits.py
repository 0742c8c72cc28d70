"""Read an edit of an operator's nodes as a change to its operands: a pointer that has moved, or a new scalar."""

import itertools
from collections.abc import Iterator
from typing import Any

from ...integrations.scalar_operands import scalar_places
from .. import memory
from ..work import Kernel, Memcpy, Memset, Work, side_address
from .torch_calls import OperatorCall


def revised(call: OperatorCall, launches: list[tuple[Work, Work]]) -> OperatorCall:
    """Return the call as edited, given each launch as it was captured and as it is now.

    Any change other than a moved pointer or a new scalar raises NotImplementedError.
    """
    moves: dict[int, int] = {}
    scalars: dict[str, Any] = {}
    copies = {id(captured): now for captured, now in launches}
    for captured, now in launches:
        if _shape(captured) != _shape(now):
            raise NotImplementedError(f"{call.name} computes as a whole, so its kernels and sizes cannot change")
        if isinstance(captured, Kernel) and isinstance(now, Kernel):
            words = _words(captured, _without_scalars(call, captured, now, scalars))
        else:
            words = zip(_addresses(captured), _addresses(now), strict=True)
        pairs = set(words)
        for old, new in (pair for pair in pairs if pair[0] != pair[1]):
            is_pointer = memory.is_device_address(old) and memory.is_device_address(new)
            if not is_pointer or (old, old) in pairs:
                raise NotImplementedError(f"those bytes are not known to be one operand of {call.name}")
            moves[old] = new
    return call.changed(moves, scalars, [copies[id(copy)] for copy in call.later_copies])  # type: ignore[misc]


def _shape(work: Work) -> object:
    """Return everything about the work except its addresses and arguments."""
    if isinstance(work, Kernel):
        return work.function, work.grid, work.block
    if isinstance(work, Memset):
        return work.params.value, work.params.width, work.params.height
    return (work.params.width, work.params.height, work.params.depth) if isinstance(work, Memcpy) else None


def _addresses(work: Work) -> list[int]:
    if isinstance(work, Memcpy):
        return [side_address(work.params.src), side_address(work.params.dst)]
    return [work.params.dst] if isinstance(work, Memset) else []


def _without_scalars(call: OperatorCall, captured: Kernel, now: Kernel, scalars: dict[str, Any]) -> list[bytes]:
    """Return the new arguments with the old scalars put back, and add the changed scalars to `scalars`."""
    arguments = list(now.arguments)
    for place in scalar_places(call.name, call.scalars, call.result_dtype, captured.function.name, captured.arguments):
        old, data = place.encode(place.value), arguments[place.argument]
        if not data.startswith(old, place.offset):
            scalars[place.operand] = place.decode(now.arguments)
            arguments[place.argument] = data[: place.offset] + old + data[place.offset + len(old) :]
    return arguments


def _words(captured: Kernel, arguments: list[bytes]) -> Iterator[tuple[int, int]]:
    """Yield the old and new value of each aligned word in the changed arguments and the plain pointers."""
    for parameter, old, new in zip(captured.function.parameters, captured.arguments, arguments, strict=True):
        bounds = (
            sorted({0, *range(-parameter.offset % 8, len(old), 8), len(old)}) if old != new or len(old) == 8 else []
        )
        for start, end in itertools.pairwise(bounds):
            yield int.from_bytes(old[start:end], "little"), int.from_bytes(new[start:end], "little")
