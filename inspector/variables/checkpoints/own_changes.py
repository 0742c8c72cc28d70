"""Records what the inspector's own rerun assigned, which is restored even if another thread can reach it."""

import collections
from typing import Any

from ...integrations import values
from ...model.addresses import AddressRange


class OwnChanges:
    """The assignments that a rerun made. The changed objects are kept alive until `clear`."""

    def __init__(self) -> None:
        # This maps the id of a container, or of an object's `__dict__`, to the keys that were assigned.
        self.keys: dict[int, set[object]] = collections.defaultdict(set)
        self.ranges: list[AddressRange] = []
        self._appended: list[tuple[Any, int]] = []
        self._held: list[object] = []
        # This is True if every statement of the rerun was observed, so that other code made any other change.
        self.is_complete = False

    def note(self, holder: Any, key: object, is_attribute: bool) -> None:
        storages = [descriptor.__get__(holder) for name, descriptor in values.storage_of(holder) if name == "__dict__"]
        for changed in (holder, *storages) if is_attribute else (holder,):
            self.keys[id(changed)].add(key)
            self._held.append(changed)

    def note_append(self, sequence: object, index: int) -> None:
        self._appended.append((sequence, index))

    def remove_appended(self, sequence: Any) -> None:
        """Remove the rerun's own items from a list that other code has appended to as well."""
        for changed, index in reversed(self._appended):
            if changed is sequence and index < len(changed):
                del changed[index]

    def clear(self) -> None:
        for notes in (self.keys, self.ranges, self._appended, self._held):
            notes.clear()
