"""Saves everything that a run of a cell can change, restores it, and checks the result."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ... import interrupts
from ...driver import memory
from ...integrations.values import Array
from ...model import wording
from ...model.addresses import AddressRange, AddressSet
from . import contents
from .contents import ArrayCopy, Contents
from .others import OthersReach
from .own_changes import OwnChanges
from .python_state import USED_BY_OTHERS, PythonState
from .reach import MOST_OBJECTS, Reach

Read = Callable[[Array], bytes | bytearray]
Write = Callable[[list[Contents]], None]


@dataclass
class Restoration:
    """The result of a restore. `left` names everything that is not known to be as before, with the reason."""

    arrays: int = 0
    objects: int = 0
    left: dict[str, str] = field(default_factory=dict)

    @property
    def exceptions(self) -> str:
        named = [f"`{name}` ({why})" for name, why in self.left.items()]
        return f"Not put back: {wording.listed(named, 6)}." if named else ""

    def __str__(self) -> str:
        checked = f"{wording.count(self.arrays, 'array')} and {wording.count(self.objects, 'Python object')}"
        return f"Checked and as before: {checked}. {self.exceptions}".strip()


class SavedState:
    """A checkpoint of the Python state in `reach` and of the contents of `arrays`, kept in host memory.

    Memory that the rest of the program can reach too is restored only if it is in `written`, or the rerun wrote it.
    `unsaved` names what the caller left out. `outcome` is the result of the last restore, plus what earlier ones left.
    """

    def __init__(
        self,
        reach: Reach,
        arrays: Iterable[ArrayCopy],
        unsaved: dict[str, str],
        read: Read = contents.read_host,
        write: Write = contents.write_host,
        written: Iterable[AddressRange] = (),
        reading_together: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> None:
        self._reading_together = reading_together
        self._read = read
        self._write = write
        self._written = set(written)
        self.own = OwnChanges()
        self._others = OthersReach()
        self._others.add_running()
        self._python = PythonState(reach)
        self.arrays = {copy.array.range: copy for copy in arrays}
        for copy in self.arrays.values():
            copy.save(read)
        limit = f"it could not be searched, or is past the first {MOST_OBJECTS:,} objects"
        self._unsaved = {**unsaved, **dict.fromkeys(reach.cut_short, limit)}
        self.outcome = Restoration()

    @property
    def is_shared(self) -> bool:
        """Tell whether any other running thread or task can reach an object."""
        return bool(self._others.visited)

    def running(self) -> contextlib.AbstractContextManager[None]:
        """Return a context for the cell's runs. A signal handler may reach anything, so it counts only once it runs."""
        return interrupts.noting_handlers(lambda handler: self._others.add("a signal handler", handler))

    def restore(self, wait: Callable[[], str | None] = lambda: None, keep_new_names_in: object = None) -> None:
        """Restore the checkpoint, with interrupts deferred.

        `wait` waits for the device, and returns the reason if its arrays cannot be restored.
        """
        with interrupts.uninterruptible():
            problem = wait()
            self._others.add_running()
            left = {**self._unsaved, **self._python.restore(self._others, self.own, keep_new_names_in)}
            objects = len(self._python) - len(left.keys() - self._unsaved.keys())
            copies = list(self.arrays.values())
            failed = [(copy, problem) for copy in copies] if problem else self._restore_arrays(copies)
            left |= {copy.name: why for copy, why in failed}
            self.outcome = Restoration(len(copies) - len(failed), objects, {**self.outcome.left, **left})
            self.own.clear()

    def _restore_arrays(self, copies: list[ArrayCopy]) -> list[tuple[ArrayCopy, str]]:
        """Restore the arrays, and return those that are still not as before, each with the reason."""
        shared = AddressSet(copy.array.range for copy in contents.arrays_in(self._others))
        moved = {id(copy): copy for copy in copies if copy.is_address_stale}
        failed = [(copy, "its memory was freed or resized") for copy in moved.values()]
        changed = self._changed(copy for copy in copies if id(copy) not in moved)
        kept = {id(copy): why for copy in changed if (why := self._reason_not_to_restore(copy.array, shared))}
        if pieces := [(copy.array, copy.data) for copy in changed if id(copy) not in kept]:
            self._write(pieces)
        return failed + [(copy, kept.get(id(copy), "it changed again")) for copy in self._changed(changed)]

    def _changed(self, copies: Iterable[ArrayCopy]) -> list[ArrayCopy]:
        with self._reading_together():
            return [copy for copy in copies if copy.has_changed(self._read)]

    def _reason_not_to_restore(self, array: Array, shared: AddressSet) -> str | None:
        """Return the reason why a changed array must not be restored, or None.

        Device memory that another process has opened through CUDA IPC is not recognised as shared.
        """
        if array.on_host and memory.is_shared_mapping(array.range):
            return "it is shared memory or a mapped file, which other processes may write"
        # The comparison is by address, because other code may hold another view of the memory.
        is_ours = array.range in self._written or any(span.overlaps(array.range) for span in self.own.ranges)
        is_shared = not is_ours and shared.first_in(array.range) is not None
        return USED_BY_OTHERS if is_shared else None
