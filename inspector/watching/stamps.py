"""Stamp each view of a graph's output with the replay that it was made after, whose values the program expects."""

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Iterable
from typing import Any

from .. import integrations
from ..model.addresses import AddressRange
from ..model.events import GraphHistory, OutputValue, Replayed


@dataclasses.dataclass(eq=False)
class Stamp:
    """The replay that a view was made after. `replay` is None for a static output, made before the first replay.

    `is_handed_out` marks a result that a library returned from one call. Any other view may also be a static output, if
    the program reads it after each replay. `reads_seen` is the number of replays read when this view was last read.
    """

    reference: weakref.ref[Any]
    value: OutputValue
    range: AddressRange
    replay: Replayed | None
    is_handed_out: bool = False
    reads_seen: int = 0
    # The view was made for the replay after `replay` to fill.
    is_destination: bool = False


@dataclasses.dataclass
class _Views:
    """The living views of one owner's memory. Several graphs share them if they write one preallocated output."""

    stamps: dict[int, Stamp] = dataclasses.field(default_factory=dict)
    # These are the stamps of the views that were made after some replay, oldest first.
    dated: dict[int, Stamp] = dataclasses.field(default_factory=dict)
    # How many views have no stamp and need none, such as autograd's own.
    unstamped: int | None = None
    # An operator has met a result's view that had no stamp. It may have been counted as one that needs none.
    may_be_miscounted: bool = False
    # This is the output whose graph was replayed last, which a view that is made now is meant to show.
    written: OutputValue | None = None
    # The latest replay after which a view was made, by address.
    last_viewed: dict[int, Replayed] = dataclasses.field(default_factory=dict)

    def forget(self, key: int, reference: object) -> None:
        self.stamps.pop(key, None)
        self.dated.pop(key, None)


@dataclasses.dataclass
class _Uses:
    """How the program has used one graph's output."""

    views: _Views
    # How many replays' values have been read, and the last of those replays.
    reads: int = 0
    read_after: Replayed | None = None
    # `oldest` has the first replay after which a view was made, by address. `newest` has the latest, by range.
    oldest: dict[int, int] = dataclasses.field(default_factory=dict)
    newest: dict[AddressRange, int] = dataclasses.field(default_factory=dict)


class Stamps:
    """The stamps of all views. A view gets one at its first operator, or just before the next replay overwrites it."""

    def __init__(self) -> None:
        self._uses: weakref.WeakKeyDictionary[OutputValue, _Uses] = weakref.WeakKeyDictionary()
        self._shared: weakref.WeakKeyDictionary[Any, _Views] = weakref.WeakKeyDictionary()
        self._handing_out: weakref.WeakSet[GraphHistory] = weakref.WeakSet()

    def _uses_of(self, value: OutputValue) -> _Uses:
        if (uses := self._uses.get(value)) is None:
            owner = value.owner() if value.is_preallocated else None
            uses = self._uses[value] = _Uses(_Views() if owner is None else self._shared.setdefault(owner, _Views()))
        return uses

    def stamp(self, view: Any, value: OutputValue, span: AddressRange, replay: Replayed | None) -> Stamp:
        uses = self._uses_of(value)
        forget = functools.partial(uses.views.forget, id(view))
        is_handed_out = value.producer in self._handing_out and not value.is_preallocated
        stamp = Stamp(weakref.ref(view, forget), value, span, replay, is_handed_out, uses.reads)
        uses.views.stamps[id(view)] = stamp
        if replay:
            uses.views.dated[id(view)] = stamp
            uses.newest[span] = max(replay.count, uses.newest.get(span, 0))
            uses.oldest.setdefault(span.address, replay.count)
            uses.views.last_viewed[span.address] = replay
        return stamp

    def handed_out(self, view: Any, value: OutputValue, span: AddressRange) -> None:
        self._handing_out.add(value.producer)
        self.stamp(view, value, span, value.producer.last_replay)

    def before_replay(self, graph: GraphHistory, destinations: Iterable[object]) -> None:
        """Stamp the views that are about to be overwritten. Only a count is read, unless one has no stamp yet."""
        if graph.memory is None:
            return
        recent = []
        for value in graph.memory.outputs:
            views = self._uses_of(value).views
            written = views.written if value.is_preallocated and views.written else value
            self._stamp_new_views(written, views, replay := written.producer.last_replay)
            if views.dated:
                recent.append((views, replay))
            if value.is_preallocated:
                views.written = value
        for view in destinations if recent else ():
            for views, replay in recent:
                if stamp := views.stamps.get(id(view)):
                    stamp.is_destination = stamp.replay is replay

    def _stamp_new_views(self, value: OutputValue, views: _Views, replay: Replayed | None) -> None:
        if (owner := value.owner()) is None:
            return
        libraries = integrations.loaded()
        count = sum(library.views_of(owner) for library in libraries) - len(views.stamps)
        missing = count - (0 if views.unstamped is None else views.unstamped)
        is_in_doubt, views.may_be_miscounted = views.may_be_miscounted and count > 0, False
        if replay is None or missing > 0 or is_in_doubt:
            wanted = missing if replay and missing > 0 else None
            for library in libraries:
                # Before the first replay, a view that is not found is simply counted among the static ones.
                for view, array in library.find_views(owner, views.stamps, wanted):
                    self.stamp(view, value, array.range, replay)
                    count -= 1
        views.unstamped = count

    def _first_stamp(self, view: Any, base: Any, value: OutputValue, span: AddressRange) -> Stamp:
        views, latest = self._uses_of(value).views, value.producer.last_replay
        if value.is_preallocated and views.unstamped:
            # Older views, such as the gradients in a flat buffer, were only counted. This is one, unless it is new.
            self._stamp_new_views(value, views, latest)
            if id(view) not in views.stamps:
                views.unstamped -= 1
                self.make_static(view, value, span)
            return views.stamps[id(view)]
        inherited = views.stamps.get(id(base))
        is_inherited = inherited and inherited.is_handed_out
        stamp = self.stamp(view, value, span, inherited.replay if inherited and is_inherited else latest)
        stamp.is_handed_out = stamp.is_handed_out and bool(is_inherited or inherited is None)
        views.may_be_miscounted |= stamp.is_handed_out and inherited is None
        return stamp

    def stale_since(
        self, view: Any, base: Any, value: OutputValue, span: AddressRange, is_written: bool
    ) -> Stamp | None:
        """Record an operator's use of a view. Return its stamp if the program expects an earlier replay's values."""
        uses, latest = self._uses_of(value), value.producer.last_replay
        if is_first_read := uses.read_after is not latest:
            uses.reads, uses.read_after = uses.reads + 1, latest
        stamp = uses.views.stamps.get(id(view)) or self._first_stamp(view, base, value, span)
        if stamp.replay is None or stamp.replay is latest:
            stamp.reads_seen = uses.reads
            return None
        # No operator may have met the latest replay's own view yet, as in `first - second`.
        if is_first_read and not stamp.is_handed_out:
            self._stamp_new_views(value, uses.views, latest)
        found = dataclasses.replace(stamp) if stamp.is_handed_out or not _is_static(stamp, value, uses) else None
        if stamp.value is value or is_written:
            stamp.reads_seen = uses.reads
        if is_written:
            # After a write, the view holds the program's own values and is no longer stale.
            stamp.value, stamp.replay = value, latest
        return found

    def make_static(self, view: Any, value: OutputValue, span: AddressRange) -> None:
        self.stamp(view, value, span, None)

    def has_been_replayed(self, value: OutputValue) -> bool:
        """Tell whether some graph's replay has written a preallocated output."""
        return self._uses_of(value).views.written is not None

    def made_earlier(self, value: OutputValue) -> bool:
        """Tell whether a live view was made after a replay that is not the latest."""
        oldest = list(itertools.islice(self._uses_of(value).views.dated.values(), 1))
        return any(stamp.replay is not value.producer.last_replay for stamp in oldest)

    def static_views(self, graph: GraphHistory) -> list[tuple[object, int]]:
        """Return the views of a graph's outputs that were made before its first replay, with the outputs' addresses."""
        values = graph.memory.outputs if graph.memory else ()
        stamps = ((stamp, value) for value in values for stamp in list(self._uses_of(value).views.stamps.values()))
        return [(stamp.reference(), value.range.address) for stamp, value in stamps if stamp.replay is None]

    def stamp_of(self, view: Any, value: OutputValue) -> Stamp | None:
        return self._uses_of(value).views.stamps.get(id(view))


def _is_static(stamp: Stamp, value: OutputValue, uses: _Uses) -> bool:
    """Tell whether a view from before the latest replay is made once and read each time, and is not one of many."""
    assert stamp.replay
    if stamp.value is not value:
        # Another graph has overwritten what the view was made for.
        return stamp.is_destination or uses.views.last_viewed[stamp.range.address] is stamp.replay
    made = stamp.replay.count
    has_forerunner = uses.oldest.get(stamp.range.address, made) < made and not stamp.is_destination
    return not (uses.reads - stamp.reads_seen > 1 or has_forerunner or uses.newest.get(stamp.range, 0) > made)
