"""Made-up ranks, whose logs are kept by the watch's own recorder."""

from cudagraph_inspector.model import events
from cudagraph_inspector.model.collectives import Collective, CollectiveCall, Group
from cudagraph_inspector.model.location import Location
from cudagraph_inspector.watching.ranks import RankRecorder


def place(line):
    return Location("/job/train.py", line, "<module>")


def all_reduce(elements, ranks, name="0"):
    return Collective("all_reduce", elements, "float32", Group.of(name, ranks), "sum")


class Rank:
    def __init__(self, rank, size, world="job"):
        self.rank, self._recorder, self._graphs = rank, RankRecorder(), {}
        self._see(events.Joined, None, world, size)
        self.log = self._recorder.logs[-1]

    def _see(self, kind, line, *parts, stream=0, count=1):
        self._recorder.see(kind(events.Origin(1, self.rank, 0, stream, line and place(line)), *parts), count)
        return self

    def capture(self, name, *collectives):
        self._graphs[name] = events.GraphId(len(self._graphs), name)
        return self._see(
            events.Captured, 13, self._graphs[name], None, [CollectiveCall(each, place(14)) for each in collectives]
        )

    def replay(self, name, count=1, stream=0):
        return self._see(events.Replayed, 20, self._graphs[name], stream=stream, count=count)

    def run(self, collective, stream=0):
        return self._see(events.CollectiveRan, 30, collective, stream=stream)

    def destroy(self, group):
        return self._see(events.GroupDestroyed, 40, group)

    def end(self):
        self._recorder.end()
        return self
