"""Find the inputs that say where a graph writes, such as the slots of a cache."""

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
    """Return a graph's write indices, including those computed elementwise from an input, like a slot's block."""
    operations, found = evidence.seen.operations, dict[AddressRange, WriteIndex]()
    if not any(operation.name in _WRAPS for operation in operations):
        return []
    # For each integer array, the inputs that it was computed from.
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
    """Tell whether an array could be an index. It may be expanded, as `scatter_` needs."""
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
        next((buffer.name for buffer in snapshot.buffers if buffer.range.holds(array.address)), "")
        for array in (source, target)
    ]
    stack = next(_stacks(snapshot, operation.name, target), ())
    own = tuple(place for place in stack if is_source_file(place.file or "")) or stack
    operator = operation.name.removeprefix("aten.").replace("_index_put_impl_", "index_put_")
    return WriteIndex(names[0], source.range, _length(source), names[1], rows, operator, wraps, own, set())


def _stacks(snapshot: Snapshot, operator: str, target: Array) -> Iterator[Stack]:
    nodes = (node for node in snapshot.nodes if node.get("operator") == operator)
    return (node.get("frames", ()) for node in nodes if any(target.range.holds(use.address) for use in node["uses"]))


def values_of(index: WriteIndex, stream: int) -> list[int]:
    """Read an index's values, waiting for the stream on which it was refilled."""
    data = memory.read(index.range.address, index.range.nbytes, stream)
    return np.frombuffer(data, f"i{index.range.nbytes // index.length}").tolist()
