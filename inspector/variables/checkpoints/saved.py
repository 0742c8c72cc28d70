"""All that a run of a cell can change, saved so that it can be put back and checked."""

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
    """What a comparison after the restoring found. `left` names all that is not known to be as before, with why."""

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
    """The Python state that `reach` holds, and the contents of `arrays`. Copies go to host memory.

    Of what the rest of the program can reach too, only the memory in `written` is put back.
    `unsaved` names what the caller left out. `outcome` is the last restoring's, with all that an earlier one left.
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
        self._read, self._write, self._written = read, write, set(written)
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
        """Whether other threads or tasks are running that can reach anything."""
        return bool(self._others.visited)

    def running(self) -> contextlib.AbstractContextManager[None]:
        """Around the cell's runs. A signal handler counts only once it has run, since it may reach everything."""
        return interrupts.noting_handlers(lambda handler: self._others.add("a signal handler", handler))

    def restore(self, wait: Callable[[], str | None] = lambda: None, keep_new_names_in: object = None) -> None:
        """No interrupt gets in. `wait` waits for the device, and says why if its arrays cannot be put back."""
        with interrupts.uninterruptible():
            problem = wait()
            self._others.add_running()
            left = {**self._unsaved, **self._python.restore(self._others, self.own, keep_new_names_in)}
            objects = len(self._python) - len(left.keys() - self._unsaved.keys())
            copies = list(self.arrays.values())
            failed = [(each, problem) for each in copies] if problem else self._restore_arrays(copies)
            left |= {each.name: why for each, why in failed}
            self.outcome = Restoration(len(copies) - len(failed), objects, {**self.outcome.left, **left})
            self.own.clear()

    def _restore_arrays(self, copies: list[ArrayCopy]) -> list[tuple[ArrayCopy, str]]:
        """Those that are not as before, each with the reason."""
        theirs = AddressSet(each.array.range for each in contents.arrays_in(self._others))
        moved = {id(each): each for each in copies if each.has_moved}
        failed = [(each, "its memory was freed or resized") for each in moved.values()]
        changed = self._changed(each for each in copies if id(each) not in moved)
        kept = {id(each): why for each in changed if (why := self._why_it_stays(each.array, theirs))}
        if pieces := [(each.array, each.data) for each in changed if id(each) not in kept]:
            self._write(pieces)
        return failed + [(each, kept.get(id(each), "it changed again")) for each in self._changed(changed)]

    def _changed(self, copies: Iterable[ArrayCopy]) -> list[ArrayCopy]:
        with self._reading_together():
            return [each for each in copies if each.has_changed(self._read)]

    def _why_it_stays(self, array: Array, theirs: AddressSet) -> str | None:
        if array.on_host and memory.is_shared_mapping(array.range):
            return "it is shared memory or a mapped file, which other processes may write"
        # By address, since they may hold another view of it.
        is_ours = array.range in self._written or any(span.overlaps(array.range) for span in self.own.ranges)
        is_theirs = not is_ours and theirs.first_in(array.range) is not None
        return USED_BY_OTHERS if is_theirs else None
