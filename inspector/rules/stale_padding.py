"""A short batch in a larger graph writes through the rows of an index that are only padding.

The graph always writes through the whole index. If only its head was refilled, the rest still holds an earlier batch's
entries, and their rows are overwritten. If the rest is padded with -1, plain indexing takes that for the last row.

This follows torch's own operators that write through an index, such as `cache[slots] = rows` and `index_copy_`. A
kernel of your own may skip its padding, and is not judged. Negative padding is reported once its row has also been seen
in real use. For that the index is read before the first 16 replays, and then with exponential back-off.

With `--verify`, any kernel is judged. The first padded replays are also run with a real row copied over the stale ones.
It is a fault if that changes a real row of an output, the place where the graph writes, or bytes that the program then
reads. Not detected: stale rows in an input that a Triton or custom kernel refills, since its extent is unknown.

    slots[:n] = batch_slots
    graph.replay()

Instead, point the padding at a spare row before each replay:

    slots[n:] = spare_row
"""

import dataclasses
import re
from collections.abc import Iterator

from ..model.addresses import AddressRange
from ..model.events import Event, GraphId, IndexRead, OperatorRan, PaddingLeak, ReplayRequested, WriteIndex
from ..model.findings import WARNING, Finding, Places
from ..model.location import Location
from ..model.mentions import describe_nodes
from ..model.shadow import Shadow, Write
from .rule import Rule, RuleKind

RULE = Rule("stale-padding", WARNING, kind=RuleKind.RUN, events=(ReplayRequested, IndexRead, OperatorRan))
# Operators with these names read only the rows that an index selects.
_PICKS_ROWS = re.compile("index|gather|embedding|take|select")


def check_event(event: Event, shadow: Shadow) -> Iterator[tuple[Finding, GraphId]]:
    if isinstance(event, IndexRead):
        yield from ((finding, event.graph) for finding in _wrapped(event.index, event.values, shadow))
    elif isinstance(event, OperatorRan):
        yield from _leaks_read(event, shadow)
    elif isinstance(event, ReplayRequested) and (graph := shadow.graphs.get(event.graph.number)) and graph.memory:
        for index in graph.memory.indices:
            yield from ((finding, event.graph) for finding in _left_over(index, shadow))


def _entries(index: WriteIndex, span: AddressRange) -> range:
    itemsize = index.range.nbytes // index.length
    return range(*((address - index.range.address) // itemsize for address in (span.address, span.end)))


def _last_writes(index: WriteIndex, shadow: Shadow) -> Iterator[tuple[range, Write, bool]]:
    """Yield each range of index entries with its last write, and whether that write was a batch."""
    for span, write in shadow.intervals_in(index.range):
        if write and isinstance(write.launch, OperatorRan):
            yield _entries(index, span), write, write.is_batch_in(index.range)


def _left_over(index: WriteIndex, shadow: Shadow) -> Iterator[Finding]:
    """Yield a finding if only the head of an index was refilled, and its tail still holds an earlier batch."""
    head, tails = shadow.stale_tails(index.range) or (None, [])
    if head and (stale := [entry for span in tails for entry in _entries(index, span)]):
        filled_at = head.launch.origin.place if head.launch else None
        message = (
            f"`{index.name}` was refilled only at its head{f', at {filled_at.short}' if filled_at else ''}, so "
            f"`{index.operator}` writes `{index.target}` again where an earlier batch's {_listed(stale)} point."
        )
        yield _finding(index, message, filled_at)


def _wrapped(index: WriteIndex, values: list[int], shadow: Shadow) -> Iterator[Finding]:
    """Yield a finding if negative padding in an index wraps around to a row that is in use."""
    index.rows_used.update(value for value in values if value >= 0)
    if min(values) >= 0:
        return
    # Graphs for different batch sizes use more or fewer entries of the same index.
    indices = (other for graph in shadow.graphs.values() if graph.memory for other in graph.memory.indices)
    used = {row for other in indices if other.range.address == index.range.address for row in other.rows_used}
    for entries, write, is_batch in _last_writes(index, shadow):
        wrapped = [entry for entry in entries if values[entry] < 0 and index.rows + values[entry] in used]
        if wrapped and not is_batch and write.launch:
            message = (
                f"`{index.name}` is padded with {values[wrapped[0]]} in {_listed(wrapped)}, which `{index.operator}` "
                f"takes for row {index.rows + values[wrapped[0]]} of `{index.target}`. That row is in use."
            )
            yield _finding(index, message, write.launch.origin.place)
            return


def _leaks_read(event: OperatorRan, shadow: Shadow) -> Iterator[tuple[Finding, GraphId]]:
    """Yield a finding if an operator reads bytes that stale padding changed in the last replay."""
    graph = next(shadow.replayed_since(0), None)
    if not (graph and graph.leaks and event.has_exact_ranges) or _PICKS_ROWS.search(event.name):
        return
    for leak in graph.leaks:
        whole = leak.snapshot.buffers[leak.buffer].range
        for span in (access.range for access in event.accesses if access.reads and access.is_dense):
            # A program may copy a whole buffer, spare row and all, and then use only the rest.
            is_meant = span.nbytes < whole.nbytes or leak.spans.covers(whole)
            is_unchanged = all(
                not write or write.generation < graph.generation for _, write in shadow.intervals_in(span)
            )
            if leak.spans.overlaps(*span) and is_meant and is_unchanged:
                yield leak_finding(leak, event.origin.place), graph.id


def leak_finding(leak: PaddingLeak, read_at: Location | None = None) -> Finding:
    """Return a finding at the line of the first node whose result depends on the padding."""
    snapshot, rows = leak.snapshot, leak.rows
    stale = f"row {rows[0]}" if len(rows) == 1 else f"rows {rows[0]} to {rows[-1]}"
    message = (
        f"`{leak.name}` still has an earlier batch in {stale}. That padding {leak.how or 'changes'} "
        f"{snapshot.buffers[leak.buffer].mention}{f', which is read at {read_at.short}' if read_at else ''}. "
        f"It first gets through in {describe_nodes(snapshot, [leak.node])}."
    )
    remedy = f"Reset the padding of `{leak.name}` before each replay, to values that have no effect, or mask it."
    finding = RULE.finding(snapshot, message, remedy, [leak.node], subject=leak.name)
    return dataclasses.replace(finding, places=Places(changed=leak.refilled_at))


def _listed(entries: list[int]) -> str:
    return f"entry {entries[0]}" if len(entries) == 1 else f"entries {entries[0]} to {entries[-1]}"


def _finding(index: WriteIndex, message: str, filled_at: Location | None) -> Finding:
    remedy = f"Give `{index.target}` a spare row, and point the padding at it before each replay."
    places = Places(changed=filled_at, read=index.stack[-1] if index.stack else None)
    return RULE.finding_at(places.read, message, remedy, subject=index.name, places=places)
