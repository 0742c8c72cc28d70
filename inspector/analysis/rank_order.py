"""Where the ranks of a job part: the first collective on which they disagree, or for which they wait on each other."""

import bisect
import collections
import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import Literal, NamedTuple

from ..model.collectives import Call, Channel, Digest, RankLaunch, RankLog

# No rank can finish one of these before all have begun it.
_NEED_EVERY_RANK = ("all_reduce", "all_gather", "reduce_scatter", "barrier")


class Side(NamedTuple):
    """Ranks that do the same at a parting, each `at` an index into its launches. With no `call` they have left."""

    logs: list[RankLog]
    at: list[int]
    call: Call | None

    @property
    def launch(self) -> RankLaunch:
        return self.logs[0].launches[self.at[0]]

    @property
    def ranks(self) -> list[int]:
        return [each.rank for each in self.logs]


class Parting(NamedTuple):
    """The ranks agree on the channel's first `position` collectives. The odd ones are the first of the `sides`."""

    cause: Literal["differ", "left", "deadlock", "forgotten"]
    channel: Channel
    position: int
    sides: list[Side]

    @property
    def launch_of_rank(self) -> dict[int, int]:
        sides = [] if self.cause == "forgotten" else self.sides
        return {log.rank: at for side in sides for log, at in zip(side.logs, side.at, strict=True)}


class _Sequence:
    """One rank's keys on one channel, from `earlier.length` on."""

    def __init__(self, log: RankLog, channel: Channel) -> None:
        self.log, self.channel, self.earlier = log, channel, log.earlier.get(channel, Digest())
        self.keys: list[int] = []
        # Of each launch that has any: its index in the log, and the position of its first.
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
        self.logs = {each.rank: each for each in sorted(logs, key=lambda each: each.rank)}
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
        # A member that has launched nothing on a channel counts too.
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
        """The ranks whose logs stop short of a collective that another has launched."""
        ends = {channel: max(each.end for each in by_rank.values()) for channel, by_rank in self.channels.items()}
        return {
            rank for key, by_rank in self.channels.items() for rank, each in by_rank.items() if each.end < ends[key]
        }

    def first_parting(self) -> Parting | None:
        """One parting brings others after it, so the one that says most is chosen."""
        found = [parting for each in self.channels.values() if (parting := _parting_in(list(each.values())))]
        if all(each.cause == "left" for each in found):
            found += self._deadlock()
        return min(found, key=_lateness, default=None)

    def _deadlock(self) -> Iterator[Parting]:
        """Groups that each agree can still wait for each other, if ranks take them in different orders on a stream."""
        channels = [each for each in self.channels if not each.route and not each.of_captures]
        if not channels[1:]:
            return
        # By rank and stream, the meetings of each launch; a meeting is a channel's number and a position.
        queues: dict[tuple[int, int], dict[int, list[tuple[int, int]]]] = {}
        guests: dict[tuple[int, int], list[tuple[int, int]]] = {}
        for number, channel in enumerate(channels):
            for rank, sequence in self.channels[channel].items():
                for index, start in zip(sequence.launches, sequence.starts, strict=True):
                    launch = sequence.log.launches[index]
                    kinds = (each.collective.kind in _NEED_EVERY_RANK for each in launch.by_channel[channel])
                    offset = next(itertools.compress(itertools.count(), kinds), None)
                    if launch.stream is not None and offset is not None:
                        queue, meeting = (rank, launch.stream), (number, start + offset)
                        queues.setdefault(queue, {}).setdefault(index, []).append(meeting)
                        guests.setdefault(meeting, []).append(queue)
        if stuck := _stuck({key: [each[at] for at in sorted(each)] for key, each in queues.items()}, guests):
            sides = [(at, self.channels[channels[at[0]]][rank].side_at(at[1])) for (rank, _), at in stuck.items()]
            yield Parting("deadlock", channels[sides[0][0][0]], sides[0][0][1], _joined(sides))


def worlds(logs: Iterable[RankLog]) -> Iterator[World | None]:
    """Jobs that run one after another may have one address, so each rank's logs are paired in order of time.

    None stands for jobs that cannot be told apart, because a rank's log of one of them is missing.
    """
    found: dict[tuple[str, int], dict[int, list[RankLog]]] = {}
    for log in sorted(logs, key=lambda each: each.began):
        found.setdefault((log.world, log.size), {}).setdefault(log.rank, []).append(log)
    for by_rank in found.values():
        if len(set(map(len, by_rank.values()))) == 1:
            yield from (world for each in zip(*by_rank.values(), strict=True) if (world := World(each)).channels)
        elif any(log.launches for each in by_rank.values() for log in each):
            yield None


def _spans(channel: Channel) -> list[range]:
    return (
        [range(rank, rank + 1) for rank in channel.route] if channel.route else [range(*s) for s in channel.group.spans]
    )


def _parting_in(sequences: list[_Sequence]) -> Parting | None:
    channel, base = sequences[0].channel, max(each.earlier.length for each in sequences)
    longest = max(sequences, key=lambda each: each.end)
    model, known = longest.keys[base - longest.earlier.length :], [each for each in sequences if each.end >= base]
    digests: list[tuple[Hashable, Side]] = [(each.digest_at(base), each.side_at(each.end)) for each in known]
    digests += [(each.end, each.side_at(each.end)) for each in sequences if each.end < base and each.has_left]
    if (sides := _joined(digests))[1:]:
        return Parting("forgotten", channel, base, sides)
    position = longest.end
    for each in known:
        keys = each.keys[base - each.earlier.length :]
        if keys != model[: len(keys)]:
            position = min(position, base + next(at for at, key in enumerate(keys) if key != model[at]))
        elif each.has_left:
            position = min(position, each.end)
    there = (each for each in known if position < each.end or (position == each.end and each.has_left))
    if not (sides := _joined((each.key_at(position), each.side_at(position)) for each in there))[1:]:
        return None
    return Parting("differ" if sum(bool(each.call) for each in sides) > 1 else "left", channel, position, sides)


def _joined(sides: Iterable[tuple[Hashable, Side]]) -> list[Side]:
    found: dict[Hashable, Side] = {}
    for key, side in sorted(sides, key=lambda each: each[1].logs[0].rank):
        if found.setdefault(key, side) is not side:
            found[key].logs.extend(side.logs)
            found[key].at.extend(side.at)
    return sorted(found.values(), key=lambda each: (len(each.logs), -each.logs[0].rank))


def _lateness(parting: Parting) -> tuple[int, int]:
    """Replays that differ only in which capture they come from are better told by those captures."""
    looks = {(each.launch.how, each.launch.graph, each.call.collective) for each in parting.sides if each.call}
    if parting.cause == "forgotten":
        order = 4
    elif parting.channel.of_captures:
        order = 1 if parting.cause == "differ" else 3
    else:
        order = 0 if len(looks) > 1 else 2
    return order, min(each.at[0] for each in parting.sides)


def _stuck(
    queues: dict[tuple[int, int], list[list[tuple[int, int]]]], guests: dict[tuple[int, int], list[tuple[int, int]]]
) -> dict[tuple[int, int], tuple[int, int]]:
    """Run each queue until its launch has a meeting to which some guest cannot come. Returns those meetings."""
    ahead = {key: iter(each) for key, each in queues.items()}
    arrived: collections.Counter[tuple[int, int]] = collections.Counter()
    awaited: dict[tuple[int, int], set[tuple[int, int]]] = {}
    ready = list(queues)
    while ready:
        meetings = next(ahead[queue := ready.pop()], [])
        awaited[queue] = set(meetings)
        arrived.update(meetings)
        for meeting in (each for each in meetings if arrived[each] == len(guests[each])):
            for guest in guests[meeting]:
                awaited[guest].remove(meeting)
                ready += [guest] * (not awaited[guest])
    return {queue: min(meetings) for queue, meetings in awaited.items() if meetings}
