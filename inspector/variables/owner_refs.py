"""References to the Python objects that own a graph's memory, which tell when an owner is dropped or moved."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from .. import integrations
from ..model.location import Location
from .files import users_place

# Graphs share one strong reference to each owner, so that another graph's is never mistaken for the user's.
_strong: "weakref.WeakValueDictionary[int, OwnerRef]" = weakref.WeakValueDictionary()


class OwnerRef:
    """A reference to the owner of a buffer. It is strong if `retain` is set, and otherwise weak."""

    # This counts the weakly held owners that have died. While it is unchanged, no owner needs to be checked.
    deaths = 0

    def __init__(self, owner: object, retain: bool) -> None:
        self._owner = owner if retain else None
        self._dropped_at: list[Location | None] = []
        self.reference = _weak_reference(owner, None if retain else self._dropped_at)
        self._libraries = integrations.loaded()
        self.address = _storage_address(owner)
        self.guards_its_memory = any(library.guards_its_memory(owner) for library in integrations.loaded())

    @classmethod
    def on(cls, owner: object, retain: bool) -> "OwnerRef":
        if type(owner) is cls:
            return owner
        return _strong.setdefault(id(owner), cls(owner, True)) if retain else cls(owner, False)

    @property
    def owner(self) -> object:
        return self.reference() if self.reference else self._owner

    @property
    def dropped_at(self) -> Location | None:
        return self._dropped_at[0] if self._dropped_at else None

    @property
    def has_died(self) -> bool:
        return self.reference is not None and self.reference() is None

    @property
    def memory_is_gone(self) -> bool:
        """Tell whether the owner has died, or was resized and so moved."""
        if (owner := self.owner) is None:
            return self.reference is not None
        return _storage_address(owner) != self.address

    @property
    def is_only_reference(self) -> bool:
        if self._owner is None or self._references() > _UNSHARED:
            return False
        return not any(library.views_of(self._owner) for library in integrations.loaded())

    def count_views(self) -> int:
        """Return a count that grows by one for each view of the owner that the program creates and keeps."""
        if (owner := self.owner) is None:
            return 0
        return sys.getrefcount(owner) + sum(library.views_of(owner) for library in self._libraries)

    def _references(self) -> int:
        return sys.getrefcount(self._owner)


class OwnerSet:
    """A set of owners that is quick to check. Owners at `guarded` addresses are checked only for being alive."""

    def __init__(self, holds: list[OwnerRef], guarded: set[object]) -> None:
        self._holds = list(dict.fromkeys(holds))
        self._movable = [hold for hold in self._holds if hold.address is not None and hold.address not in guarded]
        self._deaths_when_all_lived: int | None = None

    def lost(self) -> tuple[int, ...]:
        """Return the indices of the owners whose memory is gone."""
        deaths = OwnerRef.deaths
        if deaths != self._deaths_when_all_lived and not any(hold.has_died for hold in self._holds):
            self._deaths_when_all_lived = deaths
        if deaths == self._deaths_when_all_lived and not any(hold.memory_is_gone for hold in self._movable):
            return ()
        return tuple(index for index, hold in enumerate(self._holds) if hold.memory_is_gone)


def _weak_reference(owner: object, places: list[Location | None] | None) -> Any:
    try:
        return weakref.ref(owner, None if places is None else functools.partial(_note_place, places, users_place))
    except TypeError:
        return None


def _note_place(places: list[Location | None], where: Callable[[], Location | None], _: object) -> None:
    # This callback also runs while Python shuts down and clears module globals.
    try:  # noqa: SIM105
        OwnerRef.deaths += 1
        places.append(where())
    except Exception:
        pass


def _storage_address(owner: Any) -> int | None:
    addresses = (library.address_of_owner(owner) for library in integrations.loaded())
    return next((address for address in addresses if address is not None), None)


# The baseline is measured, because what getrefcount adds for its own argument differs between Python versions.
_UNSHARED = OwnerRef(object(), retain=True)._references()
