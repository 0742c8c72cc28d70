"""Finds the first mismatched collective among the ranks of a job, or a deadlock between their process groups."""

import bisect
import collections
from collections.abc import Hashable, Iterable, Iterator
from typing import Literal, NamedTuple

from ..model.collectives import Channel, CollectiveCall, Digest, RankLaunch, RankLog

# No rank can finish one of these collectives before all ranks have started it.
_NEED_EVERY_RANK = ("all_reduce", "all_gather", "reduce_scatter", "barrier")


class Side(NamedTuple):
    """The ranks that make the same call at a mismatch.

    `at` has each rank's index into its launches. `call` is None if the ranks have exited or destroyed the group.
    """

    logs: list[RankLog]
    at: list[int]
    call: CollectiveCall | None

    @property
    def launch(self) -> RankLaunch:
        return self.logs[0].launches[self.at[0]]

    @property
    def ranks(self) -> list[int]:
        return [log.rank for log in self.logs]


class Mismatch(NamedTuple):
    """The first mismatch on a channel, after `position` matching collectives. `sides` lists minority ranks first."""

    cause: Literal["differ", "left", "deadlock", "forgotten"]
    channel: Channel
    position: int
    sides: list[Side]

    @property
    def launch_of_rank(self) -> dict[int, int]:
        if self.cause == "forgotten":
            return {}
        return {log.rank: at for side in self.sides for log, at in zip(side.logs, side.at, strict=True)}


class _Sequence:
    """The keys of one rank's collectives on one channel. The first `earlier.length` survive only as a digest."""

    def __init__(self, log: RankLog, channel: Channel) -> None:
        self.log = log
        self.channel = channel
        self.earlier = log.earlier.get(channel, Digest())
        self.keys: list[int] = []
        # For each launch with collectives on the channel: its index in the log, and the position of its first one.
        self.launches: list[int] = []
        self.starts: list[int] = []

    @property
    def end(self) -> int:
        return self.earlier.length + len(self.keys)

    @property
    def has_left(self) -> bool:
        return self.log.ended or self.channel.group in self.log.destroyed

    def digest_at(self, position: int) -> Digest:
        return self.earlier.then(Digest.of(self.keys[: position - self.earlier.length]))

    def key_at(self, position: int) -> int | None:
        return self.keys[position - self.earlier.length] if position < self.end else None

    def side_at(self, position: int) -> Side:
        if position >= self.end:
            return Side([self.log], [len(self.log.launches)], None)
        at = bisect.bisect_right(self.starts, position) - 1
        calls = self.log.launches[self.launches[at]].by_channel[self.channel]
        return Side([self.log], [self.launches[at]], calls[position - self.starts[at]])


class World:
    """The logs of ranks that were started together, by rank."""

    def __init__(self, logs: Iterable[RankLog]) -> None:
        self.logs = {rank_log.rank: rank_log for rank_log in sorted(logs, key=lambda rank_log: rank_log.rank)}
        self.channels: dict[Channel, dict[int, _Sequence]] = {}
        for log in self.logs.values():
            for channel in log.earlier:
                self._sequence(log, channel)
            for index, launch in enumerate(log.launches):
                for channel, keys in launch.keys.items():
                    sequence = self._sequence(log, channel)
                    sequence.launches.append(index)
                    sequence.starts.append(sequence.end)
                    sequence.keys += keys
        # A group member that has launched nothing on a channel gets an empty sequence.
        for channel in self.channels:
            for span in _spans(channel):
                fewer, more = sorted((span, self.logs.keys()), key=len)
                for rank in filter(more.__contains__, fewer):
                    self._sequence(self.logs[rank], channel)

    def _sequence(self, log: RankLog, channel: Channel) -> _Sequence:
        sequences = self.channels.setdefault(channel, {})
        if log.rank not in sequences:
            sequences[log.rank] = _Sequence(log, channel)
        return sequences[log.rank]

    @property
    def size(self) -> int:
        return next(iter(self.logs.values())).size

    def behind(self) -> set[int]:
        """Return the ranks whose logs end before a collective that another rank has launched."""
        ends = {
            channel: max(sequence.end for sequence in by_rank.values()) for channel, by_rank in self.channels.items()
        }
        return {
            rank
            for key, by_rank in self.channels.items()
            for rank, sequence in by_rank.items()
            if sequence.end < ends[key]
        }

    def first_mismatch(self) -> Mismatch | None:
        """Return the most informative mismatch, if any. One mismatch usually causes others after it."""
        found = [mismatch for by_rank in self.channels.values() if (mismatch := _mismatch_in(list(by_rank.values())))]
        if all(mismatch.cause == "left" for mismatch in found):
            found += self._deadlock()
        return min(found, key=_priority, default=None)

    def _deadlock(self) -> Iterator[Mismatch]:
        """Yield a deadlock, if any. Groups that each match can still deadlock if ranks order them differently."""
        channels = [channel for channel in self.channels if not channel.route and not channel.of_captures]
        if len(channels) < 2:
            return
        # A meeting is one collective, as a channel's number and a position. `queues` has the meetings of each launch by
        # (rank, stream), and `participants` has the queues that must reach each meeting.
        queues: dict[tuple[int, int], dict[int, list[tuple[int, int]]]] = {}
        participants: dict[tuple[int, int], list[tuple[int, int]]] = {}
        for number, channel in enumerate(channels):
            for rank, sequence in self.channels[channel].items():
                for index, start in zip(sequence.launches, sequence.starts, strict=True):
                    launch = sequence.log.launches[index]
                    calls = enumerate(launch.by_channel[channel])
                    offset = next((at for at, call in calls if call.collective.kind in _NEED_EVERY_RANK), None)
                    if launch.stream is not None and offset is not None:
                        queue, meeting = (rank, launch.stream), (number, start + offset)
                        queues.setdefault(queue, {}).setdefault(index, []).append(meeting)
                        participants.setdefault(meeting, []).append(queue)
        ordered = {queue: [by_launch[at] for at in sorted(by_launch)] for queue, by_launch in queues.items()}
        sides = [
            ((number, position), self.channels[channels[number]][rank].side_at(position))
            for (rank, _), (number, position) in _stuck(ordered, participants).items()
        ]
        if sides:
            number, position = sides[0][0]
            yield Mismatch("deadlock", channels[number], position, _merge_sides(sides))


def worlds(logs: Iterable[RankLog]) -> Iterator[World | None]:
    """Group the logs into jobs. Consecutive jobs may share an address, so each rank's logs are paired by start time.

    None is yielded for jobs that cannot be told apart, because a rank's log for one of them is missing.
    """
    found: dict[tuple[str, int], dict[int, list[RankLog]]] = {}
    for log in sorted(logs, key=lambda log: log.began):
        found.setdefault((log.world, log.size), {}).setdefault(log.rank, []).append(log)
    for by_rank in found.values():
        if len(set(map(len, by_rank.values()))) == 1:
            for job_logs in zip(*by_rank.values(), strict=True):
                world = World(job_logs)
                if world.channels:
                    yield world
        elif any(log.launches for rank_logs in by_rank.values() for log in rank_logs):
            yield None


def _spans(channel: Channel) -> list[range]:
    """Return the ranks that take part in the channel, as ranges."""
    if channel.route:
        return [range(rank, rank + 1) for rank in channel.route]
    return [range(*span) for span in channel.group.spans]


def _mismatch_in(sequences: list[_Sequence]) -> Mismatch | None:
    """Return the first mismatch among the ranks' sequences on one channel, or None if they match."""
    channel = sequences[0].channel
    # The collectives before `base` can be compared only by their digests.
    base = max(sequence.earlier.length for sequence in sequences)
    longest = max(sequences, key=lambda sequence: sequence.end)
    reference = longest.keys[base - longest.earlier.length :]
    known = [sequence for sequence in sequences if sequence.end >= base]
    digests: list[tuple[Hashable, Side]] = [
        (sequence.digest_at(base), sequence.side_at(sequence.end)) for sequence in known
    ]
    digests += [
        (sequence.end, sequence.side_at(sequence.end))
        for sequence in sequences
        if sequence.end < base and sequence.has_left
    ]
    sides = _merge_sides(digests)
    if len(sides) > 1:
        return Mismatch("forgotten", channel, base, sides)
    position = longest.end
    for sequence in known:
        keys = sequence.keys[base - sequence.earlier.length :]
        if keys != reference[: len(keys)]:
            position = min(position, base + next(at for at, key in enumerate(keys) if key != reference[at]))
        elif sequence.has_left:
            position = min(position, sequence.end)
    present = (
        sequence for sequence in known if position < sequence.end or (position == sequence.end and sequence.has_left)
    )
    sides = _merge_sides((sequence.key_at(position), sequence.side_at(position)) for sequence in present)
    if len(sides) < 2:
        return None
    return Mismatch("differ" if sum(bool(side.call) for side in sides) > 1 else "left", channel, position, sides)


def _merge_sides(sides: Iterable[tuple[Hashable, Side]]) -> list[Side]:
    """Merge the sides that have the same key, and return them with the smallest first."""
    found: dict[Hashable, Side] = {}
    for key, side in sorted(sides, key=lambda pair: pair[1].logs[0].rank):
        if found.setdefault(key, side) is not side:
            found[key].logs.extend(side.logs)
            found[key].at.extend(side.at)
    return sorted(found.values(), key=lambda side: (len(side.logs), -side.logs[0].rank))


def _priority(mismatch: Mismatch) -> tuple[int, int]:
    """Return a sort key that puts the most informative mismatch first.

    If replays differ only in the capture that they come from, the mismatch between those captures explains more.
    """
    distinct_calls = {
        (side.launch.how, side.launch.graph, side.call.collective) for side in mismatch.sides if side.call
    }
    if mismatch.cause == "forgotten":
        order = 4
    elif mismatch.channel.of_captures:
        order = 1 if mismatch.cause == "differ" else 3
    else:
        order = 0 if len(distinct_calls) > 1 else 2
    return order, min(side.at[0] for side in mismatch.sides)


def _stuck(
    queues: dict[tuple[int, int], list[list[tuple[int, int]]]],
    participants: dict[tuple[int, int], list[tuple[int, int]]],
) -> dict[tuple[int, int], tuple[int, int]]:
    """Simulate the queues, and return the meeting at which each blocked queue waits forever."""
    ahead = {key: iter(launches) for key, launches in queues.items()}
    arrived: collections.Counter[tuple[int, int]] = collections.Counter()
    awaited: dict[tuple[int, int], set[tuple[int, int]]] = {}
    ready = list(queues)
    while ready:
        queue = ready.pop()
        meetings = next(ahead[queue], [])
        awaited[queue] = set(meetings)
        arrived.update(meetings)
        for meeting in meetings:
            if arrived[meeting] != len(participants[meeting]):
                continue
            for participant in participants[meeting]:
                awaited[participant].remove(meeting)
                if not awaited[participant]:
                    ready.append(participant)
    return {queue: min(meetings) for queue, meetings in awaited.items() if meetings}
