"""Holding the owners of what a graph uses, and telling when nobody else does."""

import sys
import weakref
from typing import Any

from .. import frameworks

# Graphs share one hold on each owner, so that one graph's reference is never taken for the user's.
_strong: "weakref.WeakValueDictionary[int, Hold]" = weakref.WeakValueDictionary()


class Hold:
    """A reference to the owner of a buffer: a strong one, or with `retain` off a weak one."""

    def __init__(self, owner: object, retain: bool) -> None:
        self._owner = owner if retain else None
        self._reference = None if retain else _weak_reference(owner)
        self._storage_address = _storage_address(owner)

    @classmethod
    def on(cls, owner: object, retain: bool) -> "Hold":
        return _strong.setdefault(id(owner), cls(owner, True)) if retain else cls(owner, False)

    @property
    def memory_is_gone(self) -> bool:
        """The owner has died, or was resized and so moved."""
        owner = self._reference() if self._reference else self._owner
        if owner is None:
            return self._reference is not None
        return _storage_address(owner) != self._storage_address

    @property
    def is_only_reference(self) -> bool:
        if self._owner is None or self._references() > _UNSHARED:
            return False
        return not any(library.has_views(self._owner) for library in frameworks.loaded())

    def _references(self) -> int:
        return sys.getrefcount(self._owner)


def _weak_reference(owner: object) -> Any:
    try:
        return weakref.ref(owner)
    except TypeError:
        return None


def _storage_address(owner: Any) -> int | None:
    addresses = (library.address_of_owner(owner) for library in frameworks.loaded())
    return next((address for address in addresses if address is not None), None)


# Measured, since what getrefcount adds for its own argument differs between Python versions.
_UNSHARED = Hold(object(), retain=True)._references()
