"""Whose values are in a shared pool's memory, after the replays so far."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..model.addresses import AddressRange, AddressSet
from ..model.facts import Overwrite, Work


@dataclass(eq=False)
class Member:
    """A graph of the pool. `own` is what it allocated there and writes; the values are those of earlier graphs."""

    name: str
    own: AddressSet
    reads: list["Value"] = field(default_factory=list)
    overwrites: list["Value"] = field(default_factory=list)
    replayed_at: int = 0
    replay: Work = Work("a replay", None)


@dataclass(eq=False)
class Value:
    """What a graph leaves in the pool for others. `rivals` are the other graphs that have memory of their own there."""

    name: str
    range: AddressRange
    producer: Member
    rivals: list[Member] = field(default_factory=list)
    refilled_at: int = 0


class PoolLedger:
    """A replay costs the same however much memory it writes, because a value is judged only when it is read."""

    def __init__(self) -> None:
        self._times = itertools.count(1)
        self._members: list[Member] = []
        self._values: dict[Member, list[Value]] = {}

    def add(self, member: Member, values: list[Value]) -> None:
        for value in values:
            value.rivals = [each for each in self._members if each.own.first_in(value.range) is not None]
        for value in itertools.chain.from_iterable(self._values.values()):
            if member.own.first_in(value.range) is not None:
                value.rivals.append(member)
        self._members.append(member)
        self._values[member] = values

    def remove(self, member: Member) -> None:
        self._members.remove(member)
        del self._values[member]

    def spoiled(self, values: Iterable[Value], reader: Work) -> list[Overwrite]:
        found = []
        for value in (each for each in values if each.rivals):
            written_at = max(value.producer.replayed_at, value.refilled_at)
            rival = max(value.rivals, key=lambda each: each.replayed_at)
            if 0 < written_at < rival.replayed_at:
                found.append(Overwrite(value.name, value.producer.name, rival.replay, reader))
        return found

    def refill(self, value: Value) -> None:
        value.refilled_at = next(self._times)

    def replayed(self, member: Member, replay: Work) -> None:
        member.replayed_at, member.replay = next(self._times), replay
        for value in member.overwrites:
            self.refill(value)
