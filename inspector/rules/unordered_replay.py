"""A replay and other work use the same memory, and nothing makes one wait for the other.

A replay returns at once. A graph of the same pool on another stream, an operator on the graph's buffers from another
stream, and the CPU refilling a pinned input all race with it. The verdict comes from the streams and waits, so it is
the same however the race turns out. It needs a watch that sees torch's operators; a write through NumPy is not seen.

    with torch.cuda.stream(side):
        graph.replay()
    print(out)

Instead:

    torch.cuda.current_stream().wait_stream(side)
"""

from collections.abc import Iterator

from ..analysis.stream_order import StreamOrder
from ..model.events import Event, GraphEvent, GraphId, Launch
from ..model.findings import WARNING, Finding, Places
from .rule import Rule, describe_launch

RULE = Rule("unordered-replay", WARNING)


class RunCheck:
    def __init__(self) -> None:
        self._order = StreamOrder()

    def see(self, event: Event) -> Iterator[tuple[Finding, GraphId]]:
        for earlier, address in self._order.see(event)[:1]:
            assert isinstance(event, Launch)
            if event.origin.stream is None:
                where, remedy = (
                    "on the CPU",
                    "Wait first: record an event after the replay, and call its synchronize().",
                )
            else:
                where, remedy = "on another stream", "Make its stream wait first, as in later.wait_stream(earlier)."
            replays = [each for each in (event, earlier) if isinstance(each, GraphEvent)]
            name = self._order.name_at(address, [each.graph for each in replays])
            memory = f"`{name}`" if name else "memory of their shared pool"
            other = describe_launch(earlier)
            message = f"{describe_launch(event)} uses {memory} {where}, while {other} may still be using it."
            places = Places(changed=earlier.origin.place, read=event.origin.place)
            yield RULE.finding_at(event.origin.place, message, remedy, subject=name, places=places), replays[0].graph
