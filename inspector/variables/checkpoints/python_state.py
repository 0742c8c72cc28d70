"""Saves and restores all the Python state that a cell can reach."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...integrations import generators
from ..scope import MISSING
from ..walk import PLAIN
from . import containers
from .own_changes import OwnChanges
from .reach import Part, Reach

USED_BY_OTHERS = "another thread, a task or a signal handler uses it"


class _Reading(NamedTuple):
    """The saved value of one part. `is_ours` is False if other code may change the part, so it is not restored."""

    part: Part
    saved: Any
    is_ours: bool = True

    @property
    def has_changed(self) -> bool:
        try:
            return not self.part.state.same(self.part.state.read(), self.saved)
        except Exception:
            return True


class PythonState:
    """A checkpoint of the Python state in `reach`, taken when the instance is created."""

    def __init__(self, reach: Reach) -> None:
        parts = [*reach.parts, *(Part(name, state, state) for name, state in generators.global_states().items())]
        self._readings = [_Reading(part, part.state.read()) for part in parts]

    def __len__(self) -> int:
        return len({id(reading.part.holder) for reading in self._readings})

    def restore(self, others: Reach, own: OwnChanges, keep_new_names_in: object = None) -> dict[str, str]:
        """Restore the state, and return the name of each part that is not as before, with the reason.

        A part that `others` can change is left alone, unless the change is one of the rerun's `own`.
        """
        changed = [
            piece
            for reading in self._readings
            if (reading.saved is not MISSING or reading.part.holder is not keep_new_names_in) and reading.has_changed
            for piece in _split_by_owner(reading, others, own)
        ]
        for part, saved, is_ours in changed:
            if is_ours:
                # A failed write is reported by the comparison below.
                with contextlib.suppress(Exception):
                    part.state.write(saved)
            else:
                own.remove_appended(part.holder)
        return {
            reading.part.name: "it could not be written" if reading.is_ours else USED_BY_OTHERS
            for reading in changed
            if reading.has_changed and (reading.is_ours or not own.is_complete or id(reading.part.holder) in own.keys)
        }


def _split_by_owner(reading: _Reading, others: Reach, own: OwnChanges) -> Iterator[_Reading]:
    """Yield the reading or its pieces, each marked as ours or shared.

    A key is treated as shared if the code of another thread, task or handler mentions it.
    """
    part, saved, _ = reading
    assigned = own.keys.get(id(part.holder), set())
    if part.is_hidden or (part.key is not None and part.key in assigned):
        yield reading
    elif part.key is not None:
        is_shared = id(part.holder) in others.visited or id(part.holder) in others.globals
        yield _Reading(part, saved, not (is_shared and part.key in others.words))
    elif id(part.holder) not in others.visited:
        yield reading
    elif isinstance(part.holder, dict):
        # Other code may add keys with computed names, so only keys that were saved or assigned can be ours.
        our_keys = {key for key, _ in saved if type(key) is str and key not in others.words} | assigned - {None}
        for is_ours in (True, False):

            def is_wanted(key: object, is_ours: bool = is_ours) -> bool:
                return (type(key) in PLAIN and key in our_keys) == is_ours

            piece = part._replace(state=containers.mapping(part.holder, is_wanted))
            yield _Reading(piece, [item for item in saved if is_wanted(item[0])], is_ours)
    else:
        yield _Reading(part, saved, False)
