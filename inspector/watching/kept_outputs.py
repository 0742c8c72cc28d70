"""Decide whether an operator reads an output that the program kept from an earlier replay."""

import collections
import functools
import sys
import types
import weakref

from ..graphs.checker import Checker
from ..graphs.graph_record import GraphRecord
from ..integrations.events import ArrayAccess
from ..model.events import Access, KeptOutput, PoolValue, RepeatedOperand, Replayed
from ..model.location import Location
from ..variables.files import is_inspectors_file, users_frames
from .hub import Hub
from .stamps import Stamps
from .statement_names import arrays_named_in, is_assigned_since


class KeptOutputs:
    """A detector of stale reads.

    A view has a stamp, but `best = y` makes no view, so its assignment is judged instead.
    """

    def __init__(self, hub: Hub, stamps: Stamps) -> None:
        self._hub, self._stamps = hub, stamps
        # For each graph, the line that each of the user's functions was at during its latest replay.
        self._replay_lines: weakref.WeakKeyDictionary[GraphRecord, dict[types.CodeType, int]] = (
            weakref.WeakKeyDictionary()
        )
        # For each value, the cached verdicts on the statements that read it, and the last two replays after which it
        # was read.
        self._verdicts: weakref.WeakKeyDictionary[PoolValue, dict[object, object]] = weakref.WeakKeyDictionary()
        self._read_after: weakref.WeakKeyDictionary[PoolValue, tuple[int, int]] = weakref.WeakKeyDictionary()

    def before_replay(self, graph: GraphRecord) -> None:
        if graph.replays:
            self._replay_lines[graph] = {frame.f_code: frame.f_lineno for frame in reversed(users_frames())}

    def judge(self, touch: ArrayAccess, value: PoolValue, place: Location | None) -> KeptOutput | None:
        latest, graph = value.producer.last_replay, self._hub.graphs.get(value.producer.id.number)
        is_new = self._stamps.stamp_of(touch.view, value) is None
        stamp = self._stamps.stale_since(touch.view, touch.base, value, touch.array.range, touch.writes)
        if latest is None or not touch.reads:
            return None
        earlier, last = self._read_after.get(value, (0, 0))
        self._read_after[value] = (earlier, last) if last == latest.count else (last, latest.count)
        if graph and last != latest.count and latest.count > 1:
            self._hub.report(Checker(graph).faults_at_read(), graph, latest.origin.place)
        if stamp is None and is_new and (handed_out := self._stamps.handed_out_earlier(value)):
            # `kept.detach().cpu()` makes a view unseen, but its statement shows where that view came from.
            for found in (found for frame in users_frames()[:1] for found in arrays_named_in(frame)):
                if (source := handed_out.get(id(found.value))) and found.read:
                    return KeptOutput(source.replay, True, found.read.path.name)
        if stamp and stamp.replay:
            return KeptOutput(stamp.replay, stamp.is_handed_out)
        return self._through_variable(graph, value, latest, place) if graph else None

    def _through_variable(
        self, graph: GraphRecord, value: PoolValue, latest: Replayed, place: Location | None
    ) -> KeptOutput | None:
        variables = graph.dependencies.references.variables_holding(value.range)
        if not any(since < latest.count for since in variables.values()) or not (frames := users_frames()):
            return None
        frame, verdicts = frames[0], self._verdicts.setdefault(value, {})
        if (replay_line := self._replay_lines.get(graph, {}).get(frame.f_code)) is None:
            return None
        if (key := (place, replay_line, *variables)) not in verdicts:
            verdicts[key] = None
            for name in {found.read.path.name for found in arrays_named_in(frame) if found.read} & variables.keys():
                is_fresh = is_assigned_since(frame, name, replay_line)
                is_superseded = variables[name] < max(variables.values())
                if is_fresh is False or (is_fresh is None and is_superseded):
                    verdicts[key] = name
        return KeptOutput(None, False, stale) if isinstance(stale := verdicts[key], str) else None

    def repeats_among(
        self, touches: list[ArrayAccess], accesses: list[Access], place: Location | None
    ) -> list[RepeatedOperand]:
        """Return the outputs that one operator is given more than once as the very same tensor."""
        pairs = zip(touches, accesses, strict=True)
        read = ((a.value, id(touch.view)) for touch, a in pairs if a.value and not a.writes and not a.kept)
        found = []
        for (value, identity), times in collections.Counter(read).items():
            if times > 1:
                earlier, last = self._read_after.get(value, (0, 0))
                found.append(
                    RepeatedOperand(
                        value, times, last - earlier, functools.partial(self._names, value, identity, place)
                    )
                )
        return found

    def _names(self, value: PoolValue, identity: int, place: Location | None) -> list[str] | None:
        """Return the tensor's names on the user's line, or None if it has none and a library called the operator."""
        verdicts = self._verdicts.setdefault(value, {})
        if place not in verdicts:
            caller = sys._getframe(1)
            while caller.f_back and is_inspectors_file(caller.f_code.co_filename):
                caller = caller.f_back
            frames = users_frames()[:1]
            found = (found for frame in frames for found in arrays_named_in(frame) if id(found.value) == identity)
            names = [array.read.path.name for array in found if array.read]
            verdicts[place] = names or ([] if caller in frames else None)
        return verdicts[place]  # type: ignore[return-value]
