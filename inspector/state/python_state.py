"""A reading of all the Python state that a cell can reach, which can be put back."""

import contextlib
from collections.abc import Iterator

from ..frameworks import generators
from ..variables.scope import MISSING
from . import containers
from .reach import Part, Reach


class PythonState:
    """What `reach` held when this was made. What the code of other threads can change as well is left alone."""

    def __init__(self, reach: Reach, others: Reach) -> None:
        parts = [*reach.parts, *(Part(name, state, state) for name, state in generators.global_states().items())]
        shares = (each for part in parts for each in _divided(part, others))
        self._readings = [(part, part.state.read(), is_ours) for part, is_ours in shares]

    def __len__(self) -> int:
        return len({id(part.holder) for part, _, _ in self._readings})

    def restore(self, keep_new_names_in: object = None) -> dict[str, str]:
        """Returns what is still not as before, each with the reason."""
        readings = [
            each for each in self._readings if each[1] is not MISSING or each[0].holder is not keep_new_names_in
        ]
        changed = [(part, saved, is_ours) for part, saved, is_ours in readings if not _is_as_saved(part, saved)]
        for part, saved, is_ours in changed:
            if is_ours:
                # One that fails is named below.
                with contextlib.suppress(Exception):
                    part.state.write(saved)
        return {
            part.name: "it could not be written" if is_ours else "another thread uses it"
            for part, saved, is_ours in changed
            if not _is_as_saved(part, saved)
        }


def _is_as_saved(part: Part, saved: object) -> bool:
    try:
        return bool(part.state.same(part.state.read(), saved))
    except Exception:
        return False


def _divided(part: Part, others: Reach) -> Iterator[tuple[Part, bool]]:
    """The part or its pieces, each with whether it is ours alone. A key is theirs if their code spells it out."""
    if part.key is not None:
        is_shared = id(part.holder) in others.visited or id(part.holder) in others.globals
        yield part, not (is_shared and part.key in others.words)
    elif id(part.holder) not in others.visited:
        yield part, True
    elif isinstance(part.holder, dict):
        # Which keys they will add under names that they compute cannot be known, so only today's can be ours.
        ours = {key for key, _ in containers.items_of(part.holder) if type(key) is str and key not in others.words}

        def is_ours(key: object) -> bool:
            return type(key) is str and key in ours

        yield part._replace(state=containers.mapping(part.holder, is_ours)), True
        yield part._replace(state=containers.mapping(part.holder, lambda key: not is_ours(key))), False
    else:
        yield part, False
