"""The inputs that say where a graph writes, such as the slots of a cache."""

import math
from collections.abc import Iterator

import numpy as np

from ..driver import memory
from ..frameworks.observations import Operation
from ..frameworks.values import Array
from ..memory.evidence import Evidence
from ..model.addresses import AddressRange
from ..model.events import WriteIndex
from ..model.location import Stack
from ..model.nodes import READ, WRITE
from ..model.snapshot import Snapshot
from ..variables.files import is_users_file

_FIRST_READINGS, _MOST_ENTRIES = 16, 1 << 16
# torch's operators that write through an index, and whether they count a negative one from the end.
_WRAPS = {
    **dict.fromkeys(("aten.index_put_", "aten._index_put_impl_", "aten.index_fill_"), True),
    **dict.fromkeys(("aten.index_copy_", "aten.index_add_", "aten.scatter_", "aten.scatter_add_"), False),
}


def write_indices(snapshot: Snapshot, evidence: Evidence) -> list[WriteIndex]:
    """An index may be worked out from the input first, entry by entry, as a block's number is from a slot."""
    operations, found = evidence.seen.operations, dict[AddressRange, WriteIndex]()
    if not any(each.name in _WRAPS for each in operations):
        return []
    sources = {span: array for span, array in evidence.seen.inputs.items() if _is_index(array)}
    for operation in operations:
        reads = [array for array, mode in operation.arrays if mode == READ]
        writes = [array for array, mode in operation.arrays if mode == WRITE]
        if operation.name in _WRAPS and writes and writes[0].range in evidence.seen.inputs:
            # The values come last, and may be integers too.
            for array in (each for each in reads[: max(len(reads) - 1, 1)] if each.range in sources):
                wraps = _WRAPS[operation.name] and sources[array.range].range == array.range and array is reads[0]
                found.setdefault(
                    sources[array.range].range, _index(snapshot, operation, sources[array.range], writes[0], wraps)
                )
        else:
            source = next((sources[each.range] for each in reads if each.range in sources), None)
            for array in (each for each in writes if each.range not in evidence.seen.inputs):
                sources.pop(array.range, None)
                if source and _is_index(array) and array.shape == source.shape:
                    sources[array.range] = source
    return list(found.values())


def _is_index(array: Array) -> bool:
    is_plain = array.dtype in ("int32", "int64") and not array.strides and not array.on_host
    return is_plain and 1 < math.prod(array.shape or ()) <= _MOST_ENTRIES


def _index(snapshot: Snapshot, operation: Operation, source: Array, target: Array, wraps: bool) -> WriteIndex:
    names = [
        next((each.name for each in snapshot.buffers if each.range.holds(array.address)), "")
        for array in (source, target)
    ]
    stack = next(_stacks(snapshot, operation.name, target), ())
    length, rows = math.prod(source.shape or ()), (target.shape or (1,))[0]
    own = tuple(place for place in stack if is_users_file(place.file or "")) or stack
    operator = operation.name.removeprefix("aten.").replace("_index_put_impl_", "index_put_")
    return WriteIndex(names[0], source.range, length, names[1], rows, operator, wraps, own)


def _stacks(snapshot: Snapshot, operator: str, target: Array) -> Iterator[Stack]:
    nodes = (each for each in snapshot.nodes if each.get("operator") == operator)
    return (each.get("frames", ()) for each in nodes if any(target.range.holds(use.address) for use in each["uses"]))


def is_time_to_read(replays: int) -> bool:
    return replays < _FIRST_READINGS or replays.bit_count() == 1


def values_of(index: WriteIndex, stream: int) -> list[int]:
    """It waits for the stream, which has the refilling on it."""
    data = memory.read(index.range.address, index.range.nbytes, stream)
    return np.frombuffer(data, f"i{index.range.nbytes // index.length}").tolist()
