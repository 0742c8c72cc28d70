"""Results collected from several replays are all the same buffer.

Every replay writes to the same addresses, so each collected item shows the latest result.

    for batch in batches:
        step.replay()
        results.append(y)

Instead:

    results.append(y.clone())

A watch also names an operator that is given two results which are one, as in `infer(a) - infer(b)` or `y - previous`.
"""

from collections.abc import Iterator

from ..analysis.users import possible_writers
from ..model import wording
from ..model.events import Captured, Destroyed, Event, GraphId, OperatorRan, PoolValue, Replayed
from ..model.facts import Facts
from ..model.findings import WARNING, Finding, Places
from ..model.snapshot import Snapshot
from .rule import Rule, buffer_states

RULE = Rule("aliased-output", WARNING)
_REMEDY = "Collect a copy after each replay: .clone() in torch, .copy() in CuPy and NumPy."


def check(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    for index, buffer, state in buffer_states(snapshot, facts):
        is_collected = state.collected_as and facts.replays and not state.freed
        if writers := possible_writers(snapshot, index) if is_collected else []:
            names = wording.listed([f"`{name}`" for name in state.collected_as])
            yield RULE.finding(
                snapshot,
                f"{names} are the graph's own buffer {buffer.mention}, and change on each replay.",
                _REMEDY,
                writers[-1:],
                subject=buffer.name,
            )


class RunCheck:
    def __init__(self) -> None:
        self._graph_of: dict[int, tuple[PoolValue, int]] = {}
        self._latest: dict[int, Replayed] = {}
        # By value, the replays that its graph had had when it was last used.
        self._used_after: dict[int, int] = {}

    def see(self, event: Event) -> Iterator[tuple[Finding, GraphId]]:
        if type(event) is Replayed:
            self._latest[event.graph.number] = event
        elif type(event) is OperatorRan:
            yield from self._repeats_in(event) if event.repeats else ()
            for access in event.accesses:
                if access.value is not None and (replay := self._replay_of(access.value)):
                    self._used_after[access.value] = replay.count
        elif type(event) is Captured and event.memory:
            self._graph_of |= {each.number: (each, event.graph.number) for each in event.memory.leaves}
        elif type(event) is Destroyed:
            self._latest.pop(event.graph.number, None)
            for number in [key for key, each in self._graph_of.items() if each[1] == event.graph.number]:
                del self._graph_of[number]
                self._used_after.pop(number, None)

    def _replay_of(self, value: int) -> Replayed | None:
        return self._latest.get(self._graph_of[value][1]) if value in self._graph_of else None

    def _repeats_in(self, event: OperatorRan) -> Iterator[tuple[Finding, GraphId]]:
        """`y * y` is no fault. Two names are, and so are as many nameless results as there were replays."""
        for number, times, find_names in event.repeats:
            if not (replay := self._replay_of(number)) or replay.count < 2 or (names := find_names()) is None:
                continue
            if names[1:] or (not names and times == replay.count - self._used_after.get(number, 0)):
                value, place = self._graph_of[number][0], event.origin.place
                which = wording.listed([f"`{name}`" for name in names]) or f"the results of {times:,} replays"
                message = (
                    f"{which}, which {event.what} is given, are one tensor: the graph's own buffer {value.mention}, "
                    f"with the values of the latest replay of `{replay.graph.name}`."
                )
                places = Places(changed=replay.origin.place, read=place)
                yield RULE.finding_at(place, message, _REMEDY, subject=value.name, places=places), replay.graph
