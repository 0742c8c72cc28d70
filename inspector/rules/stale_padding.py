"""A short batch in a larger graph writes through the rows of an index that are only padding.

The graph always writes through the whole index. If only its head was refilled, the rest still holds an earlier batch's
entries, and their rows are overwritten. If the rest is padded with -1, plain indexing takes that for the last row.

This follows torch's own operators that write through an index, such as `cache[slots] = rows` and `index_copy_`. A
kernel of your own may skip its padding, and is not judged. Negative padding is reported once its row has also been seen
in real use. For that the index is read before the first 16 replays, and then with exponential back-off.

    slots[:n] = batch_slots
    graph.replay()

Instead, point the padding at a spare row before each replay:

    slots[n:] = spare_row
"""

from collections.abc import Iterator

from ..model.events import Event, GraphId, IndexRead, OperatorRan, ReplayRequested, WriteIndex
from ..model.findings import WARNING, Finding, Places
from ..model.location import Location
from ..model.shadow import Shadow, Write
from .rule import Kind, Rule

RULE = Rule("stale-padding", WARNING, kind=Kind.RUN, events=(ReplayRequested, IndexRead))


_FILLS = ("fill_", "zero_")


def check_event(event: Event, shadow: Shadow) -> Iterator[tuple[Finding, GraphId]]:
    if isinstance(event, IndexRead):
        yield from ((finding, event.graph) for finding in _wrapped(event.index, event.values, shadow))
    elif isinstance(event, ReplayRequested) and (graph := shadow.graphs.get(event.graph.number)) and graph.memory:
        for index in graph.memory.indices:
            yield from ((finding, event.graph) for finding in _left_over(index, shadow))


def _last_writes(index: WriteIndex, shadow: Shadow) -> Iterator[tuple[range, Write, bool]]:
    """Each stretch of entries, with its last write and whether that was a batch, which is copied in from the head."""
    itemsize = index.range.nbytes // index.length
    for span, write in shadow.intervals_in(index.range):
        if write and isinstance(write.launch, OperatorRan):
            is_copy = write.refilled == write.generation and write.launch.name not in _FILLS
            first, stop = ((address - index.range.address) // itemsize for address in (span.address, span.end))
            yield range(first, stop), write, is_copy and write.range.address <= index.range.address


def _left_over(index: WriteIndex, shadow: Shadow) -> Iterator[Finding]:
    """The head is newer than the last replay that used the index, and an earlier batch's tail is not."""

    def was_replayed(write: Write) -> bool:
        graphs = shadow.replayed_since(write.generation)
        return any(graph.memory and graph.memory.used.holds(index.range.address) for graph in graphs)

    batches = [(entries, write) for entries, write, is_batch in _last_writes(index, shadow) if is_batch]
    if not batches[1:] or batches[0][0].start or was_replayed(head := batches[0][1]):
        return
    if stale := [entry for entries, write in batches[1:] if was_replayed(write) for entry in entries]:
        filled_at = head.launch.origin.place if head.launch else None
        message = (
            f"`{index.name}` was refilled only at its head{f', at {filled_at.short}' if filled_at else ''}, so "
            f"`{index.operator}` writes `{index.target}` again where an earlier batch's {_listed(stale)} point."
        )
        yield _finding(index, message, filled_at)


def _wrapped(index: WriteIndex, values: list[int], shadow: Shadow) -> Iterator[Finding]:
    index.rows_used.update(value for value in values if value >= 0)
    # The graphs of a family use more or fewer entries of one index.
    indices = (other for graph in shadow.graphs.values() if graph.memory for other in graph.memory.indices)
    is_padded = min(values) < 0
    used = (
        {row for other in indices if other.range.address == index.range.address for row in other.rows_used}
        if is_padded
        else ()
    )
    for entries, write, is_batch in _last_writes(index, shadow) if is_padded else ():
        wrapped = [entry for entry in entries if values[entry] < 0 and index.rows + values[entry] in used]
        if wrapped and not is_batch and write.launch:
            message = (
                f"`{index.name}` is padded with {values[wrapped[0]]} in {_listed(wrapped)}, which `{index.operator}` "
                f"takes for row {index.rows + values[wrapped[0]]} of `{index.target}`. That row is in use."
            )
            yield _finding(index, message, write.launch.origin.place)
            return


def _listed(entries: list[int]) -> str:
    return f"entry {entries[0]}" if len(entries) == 1 else f"entries {entries[0]} to {entries[-1]}"


def _finding(index: WriteIndex, message: str, filled_at: Location | None) -> Finding:
    remedy = f"Give `{index.target}` a spare row, and point the padding at it before each replay."
    places = Places(changed=filled_at, read=index.stack[-1] if index.stack else None)
    return RULE.finding_at(places.read, message, remedy, subject=index.name, places=places)
