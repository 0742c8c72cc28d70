"""Stamp each view of a graph's output with the replay that it was made after, whose values the program expects."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterable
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
    """The living views of one value."""

    stamps: dict[int, Stamp] = dataclasses.field(default_factory=dict)
    # How many views have no stamp and need none, such as autograd's own.
    unstamped: int | None = None
    # An operator has met a result's view that had no stamp. It may have been counted as one that needs none.
    may_be_miscounted: bool = False
    # How many replays' values have been read, and the last of those replays.
    reads: int = 0
    read_after: Replayed | None = None
    # `oldest` has the first replay after which a view was made, by address. `newest` has the latest, by range.
    oldest: dict[int, int] = dataclasses.field(default_factory=dict)
    newest: dict[AddressRange, int] = dataclasses.field(default_factory=dict)


class Stamps:
    """The stamps of all views. A view gets one at its first operator, or just before the next replay overwrites it."""

    def __init__(self) -> None:
        self._views: weakref.WeakKeyDictionary[OutputValue, _Views] = weakref.WeakKeyDictionary()
        self._handing_out: weakref.WeakSet[GraphHistory] = weakref.WeakSet()

    def _views_of(self, value: OutputValue) -> _Views:
        return self._views.get(value) or self._views.setdefault(value, _Views())

    def stamp(self, view: Any, value: OutputValue, span: AddressRange, replay: Replayed | None) -> Stamp:
        views = self._views_of(value)
        forget: Callable[[object], object] = functools.partial(views.stamps.pop, id(view))
        is_handed_out = value.producer in self._handing_out
        views.stamps[id(view)] = stamp = Stamp(
            weakref.ref(view, forget), value, span, replay, is_handed_out, views.reads
        )
        if replay:
            views.newest[span] = max(replay.count, views.newest.get(span, 0))
            views.oldest.setdefault(span.address, replay.count)
        return stamp

    def handed_out(self, view: Any, value: OutputValue, span: AddressRange) -> None:
        self._handing_out.add(value.producer)
        self.stamp(view, value, span, value.producer.last_replay)

    def before_replay(self, graph: GraphHistory, destinations: Iterable[object]) -> None:
        """Stamp the views that are about to be overwritten. Only a count is read, unless one has no stamp yet."""
        if graph.memory is None:
            return
        recent = []
        for value in (*graph.memory.leaves, *graph.memory.preallocated.values()):
            self._stamp_new_views(value, views := self._views_of(value), graph.last_replay)
            if views.newest and views.stamps and next(reversed(views.stamps.values())).replay is graph.last_replay:
                recent.append(views)
        for view in destinations if recent else ():
            for stamp in filter(None, (views.stamps.get(id(view)) for views in recent)):
                stamp.is_destination = stamp.replay is graph.last_replay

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

    def stale_since(
        self, view: Any, base: Any, value: OutputValue, span: AddressRange, is_written: bool
    ) -> Stamp | None:
        """Record an operator's use of a view. Return its stamp if the program expects an earlier replay's values."""
        views, latest = self._views_of(value), value.producer.last_replay
        if is_first_read := views.read_after is not latest:
            views.reads, views.read_after = views.reads + 1, latest
        stamp = views.stamps.get(id(view))
        if stamp is None:
            inherited = views.stamps.get(id(base))
            is_inherited = inherited and inherited.is_handed_out
            stamp = self.stamp(view, value, span, inherited.replay if inherited and is_inherited else latest)
            stamp.is_handed_out = stamp.is_handed_out and bool(is_inherited or inherited is None)
            views.may_be_miscounted |= stamp.is_handed_out and inherited is None
        was_skipped, stamp.reads_seen = views.reads - stamp.reads_seen > 1, views.reads
        if stamp.replay is None or stamp.replay is latest:
            return None
        # No operator may have met the latest replay's own view yet, as in `first - second`.
        if is_first_read and not stamp.is_handed_out:
            self._stamp_new_views(value, views, latest)
        # A static output is made once, and not for one replay among several.
        made = stamp.replay.count
        has_forerunner = views.oldest.get(stamp.range.address, made) < made and not stamp.is_destination
        is_one_of_many = has_forerunner or views.newest.get(stamp.range, 0) > made
        is_stale = stamp.is_handed_out or was_skipped or is_one_of_many
        found = dataclasses.replace(stamp) if is_stale else None
        if is_written:
            # After a write, the view holds the program's own values and is no longer stale.
            stamp.replay = latest
        return found

    def make_static(self, view: Any, value: OutputValue, span: AddressRange) -> None:
        self.stamp(view, value, span, None)

    def handed_out_earlier(self, value: OutputValue) -> dict[int, Stamp]:
        """Return the stamps of the live results of a library's earlier calls, by id."""
        stamps, latest = self._views_of(value).stamps, value.producer.last_replay
        return {key: s for key, s in list(stamps.items()) if s.is_handed_out and s.replay and s.replay is not latest}

    def stamp_of(self, view: Any, value: OutputValue) -> Stamp | None:
        return self._views_of(value).stamps.get(id(view))
