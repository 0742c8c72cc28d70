"""The inputs that say where a graph writes, such as the slots of a cache."""

import math
from collections.abc import Iterator

import numpy as np

from ..capturing.memory.evidence import Evidence
from ..driver import memory
from ..integrations.observations import Operation
from ..integrations.values import Array
from ..model.addresses import AddressRange
from ..model.events import WriteIndex
from ..model.location import Stack
from ..model.nodes import READ, WRITE
from ..model.snapshot import Snapshot
from ..variables.files import is_source_file

_MOST_ENTRIES = 1 << 16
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
    # By each array of integers, the inputs that it was worked out from.
    sources = {span: [array] for span, array in evidence.seen.inputs.items() if _is_index(array)}
    makers: dict[AddressRange, str] = {}
    for operation in operations:
        reads = [array for array, mode in operation.arrays if mode == READ]
        writes = [array for array, mode in operation.arrays if mode == WRITE]
        if operation.name in _WRAPS and writes and writes[0].range in evidence.seen.inputs:
            # The values come last, and may be integers too.
            indices, shape = reads[: max(len(reads) - 1, 1)], writes[0].shape or (1,)
            for array, source in ((index, source) for index in indices for source in sources.get(index.range, ())):
                # With Python's division, `cache[slots // size, slots % size]` is `cache.flatten(0, 1)[slots]`.
                steps = [makers.get(index.range) for index in indices if source in sources.get(index.range, ())]
                is_split = steps == ["aten.floor_divide", "aten.remainder"] and len(indices) == 2
                wraps = _WRAPS[operation.name] and (is_split or source.range == array.range) and array is reads[0]
                rows = math.prod(shape[: 1 + is_split])
                found.setdefault(source.range, _index(snapshot, operation, source, writes[0], rows, wraps))
        else:
            origins = dict.fromkeys(source for array in reads for source in sources.get(array.range, ()))
            for array in (array for array in writes if array.range not in evidence.seen.inputs):
                sources[array.range] = [
                    source for source in origins if _is_index(array) and array.shape == source.shape
                ]
                makers[array.range] = operation.name
    return list(found.values())


def _is_index(array: Array) -> bool:
    """It may be expanded, as `scatter_` needs it."""
    if array.dtype not in ("int32", "int64") or array.on_host:
        return False
    sizes = [size for at, size in enumerate(array.shape or ()) if not array.strides or array.strides[at]]
    return 1 < math.prod(sizes) == _length(array) <= _MOST_ENTRIES


def _length(index: Array) -> int:
    return index.nbytes // np.dtype(index.dtype).itemsize


def _index(
    snapshot: Snapshot, operation: Operation, source: Array, target: Array, rows: int, wraps: bool
) -> WriteIndex:
    names = [
        next((each.name for each in snapshot.buffers if each.range.holds(array.address)), "")
        for array in (source, target)
    ]
    stack = next(_stacks(snapshot, operation.name, target), ())
    own = tuple(place for place in stack if is_source_file(place.file or "")) or stack
    operator = operation.name.removeprefix("aten.").replace("_index_put_impl_", "index_put_")
    return WriteIndex(names[0], source.range, _length(source), names[1], rows, operator, wraps, own, set())


def _stacks(snapshot: Snapshot, operator: str, target: Array) -> Iterator[Stack]:
    nodes = (each for each in snapshot.nodes if each.get("operator") == operator)
    return (each.get("frames", ()) for each in nodes if any(target.range.holds(use.address) for use in each["uses"]))


def values_of(index: WriteIndex, stream: int) -> list[int]:
    """It waits for the stream, which has the refilling on it."""
    data = memory.read(index.range.address, index.range.nbytes, stream)
    return np.frombuffer(data, f"i{index.range.nbytes // index.length}").tolist()
