"""Ranks' logs as they are saved in a watch, and as a journal that a killed rank leaves whole."""

import collections
import dataclasses
import json
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from ..collectives import MOST_LAUNCHES, Call, Channel, Collective, Digest, Group, RankLaunch, RankLog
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


class Document(Struct):
    """Each log's launches are indices into `launches`."""

    launches: list[_Launch] = []
    logs: list[_Log] = []


class _Table:
    """Each launch once. Hashing one takes as long as its graph has collectives, so known objects skip that."""

    def __init__(self) -> None:
        self.indices: dict[RankLaunch, int] = {}
        self._by_id: dict[int, tuple[int, RankLaunch]] = {}

    def index_of(self, launch: RankLaunch) -> int:
        if id(launch) not in self._by_id:
            self._by_id[id(launch)] = self.indices.setdefault(launch, len(self.indices)), launch
        return self._by_id[id(launch)][0]


def _place_document(place: Location | None) -> dict[str, Any] | None:
    """With its code, since the finding may be made on another machine."""
    return place_document(dataclasses.replace(place, quote=place.quoted)) if place else None


def _place_of(saved: Place | None) -> Location | None:
    return place_of(saved) if saved else None


def _launch_document(launch: RankLaunch) -> dict[str, Any]:
    calls = [(collective, _place_document(place), ordinal) for collective, place, ordinal in launch.calls]
    place = _place_document(launch.place)
    return {"how": launch.how, "calls": calls, "graph": launch.graph, "place": place, "stream": launch.stream}


def _launch_of(saved: _Launch) -> RankLaunch:
    calls = tuple(Call(collective, _place_of(place), ordinal) for collective, place, ordinal in saved.calls)
    return RankLaunch(saved.how, calls, saved.graph, _place_of(saved.place), saved.stream)


def document_of(logs: list[RankLog], table: _Table | None = None) -> dict[str, Any]:
    table = table or _Table()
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


def logs_of(document: Document) -> list[RankLog]:
    launches = list(map(_launch_of, document.launches))
    return [
        RankLog(
            each.world,
            each.rank,
            each.size,
            each.began,
            collections.deque(entry(launches, index, "launch") for index in each.launches),
            {channel: Digest(*digest) for channel, digest in each.earlier},
            {group: _place_of(place) for group, place in each.destroyed},
            each.ended,
        )
        for each in document.logs
    ]


class Journal:
    """A line with the whole log, and then one for each launch: its index, after the launch itself if that is new."""

    def __init__(self, path: Path, log: RankLog) -> None:
        self._path, self._log = path, log
        self._table, self._lines = _Table(), 0

    def rewrite(self) -> None:
        self._table, self._lines = _Table(), 0
        scratch = self._path.with_suffix(".new")
        scratch.write_text(json.dumps(document_of([self._log], self._table)) + "\n")
        scratch.replace(self._path)

    def append(self, launch: RankLaunch) -> None:
        """The log already has it."""
        self._lines += 1
        if self._lines > MOST_LAUNCHES:
            return self.rewrite()
        known = len(self._table.indices)
        index = self._table.index_of(launch)
        new = json.dumps(_launch_document(launch)) + "\n" if index == known else ""
        with open(self._path, "ab", buffering=0) as file:
            file.write(f"{new}{index}\n".encode())
        return None


def read_journal(path: Path) -> RankLog:
    # The last line may be half written.
    first, *lines, _ = path.read_text().split("\n")
    document = msgspec.convert(json.loads(first), Document)
    document.launches += [msgspec.convert(json.loads(each), _Launch) for each in lines if not each.isdecimal()]
    document.logs[0].launches += map(int, filter(str.isdecimal, lines))
    return logs_of(document)[0]
