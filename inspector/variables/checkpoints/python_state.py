"""A reading of all the Python state that a cell can reach, which can be put back."""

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
    """What `reach` held when this was made."""

    def __init__(self, reach: Reach) -> None:
        parts = [*reach.parts, *(Part(name, state, state) for name, state in generators.global_states().items())]
        self._readings = [_Reading(part, part.state.read()) for part in parts]

    def __len__(self) -> int:
        return len({id(each.part.holder) for each in self._readings})

    def restore(self, others: Reach, own: OwnChanges, keep_new_names_in: object = None) -> dict[str, str]:
        """What `others` can change stays, unless it is our `own` change. Returns what is not as before, with why."""
        changed = [
            piece
            for each in self._readings
            if (each.saved is not MISSING or each.part.holder is not keep_new_names_in) and each.has_changed
            for piece in _divided(each, others, own)
        ]
        for part, saved, is_ours in changed:
            if is_ours:
                # One that fails is named below.
                with contextlib.suppress(Exception):
                    part.state.write(saved)
            else:
                own.remove_appended(part.holder)
        return {
            each.part.name: "it could not be written" if each.is_ours else USED_BY_OTHERS
            for each in changed
            if each.has_changed and (each.is_ours or not own.is_complete or id(each.part.holder) in own.keys)
        }


def _divided(reading: _Reading, others: Reach, own: OwnChanges) -> Iterator[_Reading]:
    """The reading or its pieces, each with whether it is ours alone. A key is theirs if their code spells it out."""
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
        # Which keys they will add under names that they compute cannot be known, so only the saved ones can be ours.
        our_keys = {key for key, _ in saved if type(key) is str and key not in others.words} | assigned - {None}
        for is_ours in (True, False):

            def is_wanted(key: object, is_ours: bool = is_ours) -> bool:
                return (type(key) in PLAIN and key in our_keys) == is_ours

            piece = part._replace(state=containers.mapping(part.holder, is_wanted))
            yield _Reading(piece, [item for item in saved if is_wanted(item[0])], is_ours)
    else:
        yield _Reading(part, saved, False)
