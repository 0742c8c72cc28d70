"""Serializes the ranks' logs: in a saved watch, and as the journal that a rank sends to its job's parent process."""

import collections
import dataclasses
import json
from typing import Any, Literal

import msgspec
from msgspec import Struct

from ..collectives import MOST_LAUNCHES, Channel, Collective, CollectiveCall, Digest, Group, RankLaunch, RankLog
from ..location import Location
from .snapshot_json import entry, place_document, place_of
from .snapshot_schema import Count, Place


class _Launch(Struct):
    how: Literal["eager", "capture", "replay"]
    calls: list[tuple[Collective, Place | None, Count | None]]
    graph: str | None
    place: Place | None
    stream: Count | None


class _Log(Struct):
    world: str
    rank: Count
    size: Count
    began: float
    launches: list[Count]
    earlier: list[tuple[Channel, tuple[Count, Count]]]
    destroyed: list[tuple[Group, Place | None]]
    ended: bool


class RanksDocument(Struct):
    """The saved logs of all ranks. Each log's launches are indices into `launches`."""

    launches: list[_Launch] = []
    logs: list[_Log] = []


class _Table:
    """A table of distinct launches. Hashing a launch walks all its collectives, so known objects are found by id."""

    def __init__(self) -> None:
        self.indices: dict[RankLaunch, int] = {}
        self._by_id: dict[int, tuple[int, RankLaunch]] = {}

    def __len__(self) -> int:
        return len(self._by_id)

    def index_of(self, launch: RankLaunch) -> int:
        if id(launch) not in self._by_id:
            self._by_id[id(launch)] = self.indices.setdefault(launch, len(self.indices)), launch
        return self._by_id[id(launch)][0]


def _place_document(place: Location | None) -> dict[str, Any] | None:
    """Return the place with its source line, because the finding may be reported on another machine."""
    return place_document(dataclasses.replace(place, quote=place.quoted)) if place else None


def _place_of(saved: Place | None) -> Location | None:
    return place_of(saved) if saved else None


def _launch_document(launch: RankLaunch) -> dict[str, Any]:
    calls = [(collective, _place_document(place), ordinal) for collective, place, ordinal in launch.calls]
    place = _place_document(launch.place)
    return {"how": launch.how, "calls": calls, "graph": launch.graph, "place": place, "stream": launch.stream}


def _launch_of(saved: _Launch) -> RankLaunch:
    calls = tuple(CollectiveCall(collective, _place_of(place), ordinal) for collective, place, ordinal in saved.calls)
    return RankLaunch(saved.how, calls, saved.graph, _place_of(saved.place), saved.stream)


def document_of(logs: list[RankLog], table: _Table | None = None) -> dict[str, Any]:
    table = _Table() if table is None else table
    saved = [
        {
            **vars(log),
            "launches": list(map(table.index_of, log.launches)),
            "earlier": list(log.earlier.items()),
            "destroyed": [(group, _place_document(place)) for group, place in log.destroyed.items()],
        }
        for log in logs
    ]
    return {"launches": list(map(_launch_document, table.indices)), "logs": saved}


def logs_of(document: RanksDocument) -> list[RankLog]:
    launches = list(map(_launch_of, document.launches))
    return [
        RankLog(
            log.world,
            log.rank,
            log.size,
            log.began,
            collections.deque(entry(launches, index, "launch") for index in log.launches),
            {channel: Digest(*digest) for channel, digest in log.earlier},
            {group: _place_of(place) for group, place in log.destroyed},
            log.ended,
        )
        for log in document.logs
    ]


class JournalWriter:
    """An encoder of each change to a rank's logs as one line: a whole log, or one more launch in the last log.

    A launch is written in full the first time, and as its index in the table after that.
    """

    def __init__(self) -> None:
        self._table = _Table()

    def entry(self, log: RankLog, launch: RankLaunch | None) -> str:
        """Return the line for a launch that was just added to the log, or for any other change if `launch` is None."""
        # Starting afresh keeps the table small.
        if launch is None or len(self._table) > 2 * MOST_LAUNCHES:
            self._table = _Table()
            return json.dumps(document_of([log], self._table))
        known = len(self._table.indices)
        index = self._table.index_of(launch)
        return json.dumps(_launch_document(launch)) if index == known else str(index)


class JournalReader:
    """A decoder that rebuilds one process's logs from a `JournalWriter`'s lines."""

    def __init__(self) -> None:
        self.logs: dict[tuple[str, float], RankLog] = {}
        self._table: list[RankLaunch] = []
        self._latest = ("", 0.0)

    def read(self, line: bytes) -> None:
        parsed = json.loads(line)
        if isinstance(parsed, int):
            self.logs[self._latest].add(self._table[parsed])
        elif "how" in parsed:
            self._table.append(_launch_of(msgspec.convert(parsed, _Launch)))
            self.logs[self._latest].add(self._table[-1])
        else:
            document = msgspec.convert(parsed, RanksDocument)
            (log,) = logs_of(document)
            self._table = list(map(_launch_of, document.launches))
            self._latest = log.world, log.began
            self.logs[self._latest] = log
