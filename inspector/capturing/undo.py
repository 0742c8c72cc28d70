"""Restore the cell's state after a capture that will never be launched.

The arrays that the cell made have no values, and the steps that it counted have not happened. Device memory needs no
saving, since a capture writes none.
"""

import contextlib

from ..model import wording
from ..variables.checkpoints import contents
from ..variables.checkpoints.reach import Reach
from ..variables.checkpoints.saved import SavedState
from .program import Program

# Every capture pays for these copies.
MOST_HOST_BYTES = 64 << 20


class Undo:
    """The state of a program just before its capture."""

    def __init__(self, program: Program) -> None:
        reach, self._namespace = Reach.of(program), program.variables.namespace
        room, arrays, unsaved = MOST_HOST_BYTES, [], dict(reach.unrewindable)
        for copy in sorted(
            (copy for copy in contents.arrays_in(reach) if copy.array.on_host), key=lambda copy: copy.array.nbytes
        ):
            room -= copy.array.nbytes
            if room >= 0:
                arrays.append(copy)
            else:
                unsaved[copy.name] = f"a capture saves only {wording.size(MOST_HOST_BYTES)} of host arrays"
        self._saved: SavedState | None = SavedState(reach, arrays, unsaved)

    def running(self) -> contextlib.AbstractContextManager[None]:
        assert self._saved
        return self._saved.running()

    def restore(self) -> str:
        """Restore the state, and describe what could not be restored. New variables stay, as after any failed cell."""
        # A traceback may keep this object for long.
        saved, self._saved = self._saved, None
        if saved is None:
            return ""
        saved.restore(keep_new_names_in=self._namespace)
        return saved.outcome.exceptions
