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

from ..analysis.padding import Padding
from ..model.events import Event, GraphEvent, GraphId
from ..model.findings import WARNING, Finding, Places
from .rule import Rule

RULE = Rule("stale-padding", WARNING)


class RunCheck:
    def __init__(self) -> None:
        self._padding = Padding()

    def see(self, event: Event) -> Iterator[tuple[Finding, GraphId]]:
        for index, entries, filled_at, negative in self._padding.see(event):
            assert isinstance(event, GraphEvent)
            which = f"entry {entries[0]}" if len(entries) == 1 else f"entries {entries[0]} to {entries[-1]}"
            if negative is None:
                message = (
                    f"`{index.name}` was refilled only at its head{f', at {filled_at.short}' if filled_at else ''}, so "
                    f"`{index.operator}` writes `{index.target}` again where an earlier batch's {which} point."
                )
            else:
                message = (
                    f"`{index.name}` is padded with {negative} in {which}, which `{index.operator}` takes for row "
                    f"{index.rows + negative} of `{index.target}`. That row is in use."
                )
            remedy = f"Give `{index.target}` a spare row, and point the padding at it before each replay."
            places = Places(changed=filled_at, read=index.stack[-1] if index.stack else None)
            yield RULE.finding_at(places.read, message, remedy, subject=index.name, places=places), event.graph
