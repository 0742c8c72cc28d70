"""Build the log of this process's rank from a watch's events."""

import collections
import functools
import time
from collections.abc import Callable

from ..model import events
from ..model.collectives import CollectiveCall, Group, RankLaunch, RankLog

_MOST_WORLDS = 100
# Equal launches share one object, which then computes its keys only once.
_eager = functools.lru_cache(maxsize=1024)(lambda call, stream: RankLaunch("eager", (call,), None, call.place, stream))


class RankRecorder:
    """The recorder of this rank's logs. A watch that begins after the rank joined keeps none, as it would not align.

    `on_change` receives the log, and the launch that was added if that is all that changed.
    """

    def __init__(self) -> None:
        self.on_change: Callable[[RankLog, RankLaunch | None], object] = lambda log, launch: None
        self.clear()

    def clear(self) -> None:
        self.logs: collections.deque[RankLog] = collections.deque(maxlen=_MOST_WORLDS)
        self.has_missed_some = False
        self._captured: collections.Counter[Group] = collections.Counter()
        # Each graph's collectives, and its launches by name, place and stream.
        self._graphs: dict[int, tuple[tuple[CollectiveCall, ...], dict[object, RankLaunch]]] = {}

    def see(self, event: events.Event, count: int) -> None:
        origin = event.origin
        if type(event) is events.Replayed and event.graph.number in self._graphs:
            calls, known = self._graphs[event.graph.number]
            if (key := (event.graph.name, origin.place, origin.stream)) not in known:
                known[key] = RankLaunch("replay", calls, *key)
            for _ in range(count):
                self._add(known[key])
        elif type(event) is events.CollectiveRan:
            self._add(_eager(CollectiveCall(event.collective, origin.place), origin.stream))
        elif type(event) is events.Captured and event.collectives:
            calls = tuple(map(self._numbered, event.collectives))
            self._graphs[event.graph.number] = calls, {}
            self._add(RankLaunch("capture", calls, event.graph.name, origin.place))
        elif type(event) is events.Destroyed:
            self._graphs.pop(event.graph.number, None)
        elif type(event) is events.Joined and origin.rank is not None:
            self._captured.clear()
            self.logs.append(RankLog(event.world, origin.rank, event.size, time.time()))
            self.on_change(self.logs[-1], None)
        elif type(event) is events.GroupDestroyed and self.logs and event.is_by_choice:
            self.logs[-1].destroyed[event.group] = origin.place
            self.on_change(self.logs[-1], None)

    def end(self) -> None:
        """Record that the process ends normally."""
        for log in self.logs:
            log.ended = True
            self.on_change(log, None)

    def _numbered(self, call: CollectiveCall) -> CollectiveCall:
        if call.collective.route:
            return call
        self._captured[call.collective.group] += 1
        return call._replace(ordinal=self._captured[call.collective.group])

    def _add(self, launch: RankLaunch) -> None:
        if self.logs:
            self.logs[-1].add(launch)
            self.on_change(self.logs[-1], launch)
        else:
            self.has_missed_some = True
