"""Collectives, and the order in which one rank launched them."""

import collections
import functools
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from . import wording
from .location import Location

# A rank's host runs ahead of the others by at most one launch queue, which holds about a thousand launches.
# A mismatch among older launches is still detected from their digests, but cannot be located.
MOST_LAUNCHES = 4_096
_BASE, _MODULUS = 1_000_003, (1 << 61) - 1


class Group(NamedTuple):
    """A process group. Its ranks are `spans` of start, stop and step, since a job may have thousands."""

    name: str
    spans: Annotated[tuple[tuple[int, int, Annotated[int, Meta(ge=1)]], ...], Meta(min_length=1)]

    @classmethod
    def of(cls, name: str, ranks: Iterable[int]) -> "Group":
        return cls(name, tuple((span.start, span.stop, span.step) for span in _progressions(ranks)))

    @property
    def size(self) -> int:
        return sum(len(range(*span)) for span in self.spans)

    def __str__(self) -> str:
        return f"group {wording.clipped(self.name, 12)} ({_spans_text([range(*span) for span in self.spans])})"


def _progressions(ranks: Iterable[int]) -> list[range]:
    """Compress the ranks into arithmetic progressions."""
    found: list[range] = []
    for rank in sorted(ranks):
        if found and (len(last := found[-1]) == 1 or rank == last[-1] + last.step):
            found[-1] = range(last.start, rank + 1, rank - last[-1])
        else:
            found.append(range(rank, rank + 1))
    return found


def _spans_text(spans: list[range]) -> str:
    parts: list[str] = []
    for span in spans:
        step = f" in steps of {span.step}" if span.step > 1 else ""
        parts += [f"{span.start}–{span[-1]}{step}"] if len(span) > 2 else map(str, span)
    noun = "ranks" if len(spans) > 1 or len(spans[0]) > 1 else "rank"
    return f"{noun} {wording.listed(parts, 6)}"


def ranks_text(ranks: Iterable[int]) -> str:
    """Return the ranks as text, such as `rank 3`, `ranks 0 and 1` or `ranks 0–6 and 9`."""
    return _spans_text(_progressions(set(ranks)))


class Collective(NamedTuple):
    """A collective or point-to-point operation.

    `elements` and `dtype` are None if ranks may differ in them. `detail` is the reduction or the root. A send and its
    receive have the same `route`, which is (sender, receiver).
    """

    kind: str
    elements: int | None
    dtype: str | None
    group: Group
    detail: str = ""
    route: tuple[int, int] | None = None

    @property
    def brief(self) -> str:
        amount = "" if self.elements is None else f" of {self.elements:,} {self.dtype}"
        if self.route:
            sender, receiver = self.route
            peer = f" to rank {receiver}" if self.kind == "send" else f" from rank {sender}"
            return self.kind + amount + peer
        return self.kind + amount

    def __str__(self) -> str:
        return f"{self.brief}{f', {self.detail},' if self.detail else ''} in {self.group}"


class CollectiveCall(NamedTuple):
    """A collective and the user's line that called it. In a graph, `ordinal` counts the group's captured calls."""

    collective: Collective
    place: Location | None
    ordinal: int | None = None


class Channel(NamedTuple):
    """A sequence on which ranks must agree: a group's collectives, its captures, or the messages of one route."""

    group: Group
    route: tuple[int, int] | None
    of_captures: bool


class Digest(NamedTuple):
    """The length and a hash of a sequence of keys."""

    length: int = 0
    value: int = 0

    def then(self, other: "Digest") -> "Digest":
        """Return the digest of this sequence followed by the other."""
        value = self.value * pow(_BASE, other.length, _MODULUS) + other.value
        return Digest(self.length + other.length, value % _MODULUS)

    @classmethod
    def of(cls, keys: Iterable[int]) -> "Digest":
        return functools.reduce(cls.then, (cls(1, key) for key in keys), cls())


@dataclass(frozen=True)
class RankLaunch:
    """An eager collective, or a capture or replay with collectives. Later work on `stream`, if any, waits for it."""

    how: Literal["eager", "capture", "replay"]
    calls: tuple[CollectiveCall, ...]
    graph: str | None = None
    place: Location | None = None
    stream: int | None = None

    @functools.cached_property
    def by_channel(self) -> dict[Channel, list[CollectiveCall]]:
        found: dict[Channel, list[CollectiveCall]] = {}
        for call in self.calls:
            if not (call.collective.route and self.how == "capture"):
                channel = Channel(call.collective.group, call.collective.route, self.how == "capture")
                found.setdefault(channel, []).append(call)
        return found

    @functools.cached_property
    def keys(self) -> dict[Channel, list[int]]:
        """Return a hash of each call, by channel.

        Matching calls have the same hash on every rank and in any process.
        """
        return {channel: list(map(_key, calls)) for channel, calls in self.by_channel.items()}

    @functools.cached_property
    def digests(self) -> dict[Channel, Digest]:
        return {channel: Digest.of(keys) for channel, keys in self.keys.items()}


def _key(call: CollectiveCall) -> int:
    kind, elements, dtype, _, detail, route = call.collective
    what = (elements, dtype) if route else (kind, elements, dtype, detail, call.ordinal)
    return int.from_bytes(hashlib.blake2b(repr(what).encode(), digest_size=7).digest())


@dataclass(eq=False)
class RankLog:
    """A rank's latest launches, and digests of the `earlier` ones.

    The ranks of a job share one `world`. `ended` means that the rank has chosen to launch no more. `destroyed` has the
    line that destroyed each group.
    """

    world: str
    rank: int
    size: int
    began: float
    launches: collections.deque[RankLaunch] = field(default_factory=collections.deque)
    earlier: dict[Channel, Digest] = field(default_factory=dict)
    destroyed: dict[Group, Location | None] = field(default_factory=dict)
    ended: bool = False

    def add(self, launch: RankLaunch) -> None:
        self.launches.append(launch)
        if len(self.launches) > MOST_LAUNCHES:
            for channel, digest in self.launches.popleft().digests.items():
                self.earlier[channel] = self.earlier.get(channel, Digest()).then(digest)

    def copy(self) -> "RankLog":
        return replace(self, launches=self.launches.copy(), earlier=dict(self.earlier), destroyed=dict(self.destroyed))
