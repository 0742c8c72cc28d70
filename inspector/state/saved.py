"""All that a run of a cell can change, saved so that it can be put back and checked."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ..frameworks.values import Array
from ..model import wording
from ..model.addresses import AddressRange
from . import contents, threads
from .contents import ArrayCopy
from .python_state import PythonState
from .reach import MOST_OBJECTS, Reach

Read = Callable[[Array], bytes | bytearray]
Write = Callable[[Array, bytes | bytearray], None]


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

    Of what other threads can reach too, only the memory in `written` is put back.
    `unsaved` names what the caller left out.
    """

    def __init__(
        self,
        reach: Reach,
        arrays: Iterable[ArrayCopy],
        unsaved: dict[str, str],
        read: Read = contents.read_host,
        write: Write = contents.write_host,
        written: Iterable[AddressRange] = (),
    ) -> None:
        others, ours = threads.reach_of_others(), set(written)
        self._read, self._write = read, write
        self._python = PythonState(reach, others)
        self.arrays = {copy.array.range: copy for copy in arrays}
        self._shared = {span for span, copy in self.arrays.items() if id(copy.source) in others.visited} - ours
        for copy in self.arrays.values():
            copy.save(read)
        limit = f"it could not be searched, or is past the first {MOST_OBJECTS:,} objects"
        self._unsaved = {**unsaved, **dict.fromkeys(reach.cut_short, limit)}

    def restore(self, keep_new_names_in: object = None, why_not_arrays: str | None = None) -> Restoration:
        left = {**self._unsaved, **self._python.restore(keep_new_names_in)}
        objects, arrays = len(self._python) - len(left.keys() - self._unsaved.keys()), 0
        for span, copy in self.arrays.items():
            if why := why_not_arrays or self._restore_array(copy, is_shared=span in self._shared):
                left[copy.name] = why
            else:
                arrays += 1
        return Restoration(arrays, objects, left)

    def _restore_array(self, copy: ArrayCopy, is_shared: bool) -> str | None:
        """Why it is not as before, unless it is."""
        if copy.has_moved:
            return "its memory was freed or resized"
        if self._read(copy.array) == copy.data:
            return None
        if is_shared:
            return "another thread uses it"
        self._write(copy.array, copy.data)
        return None if self._read(copy.array) == copy.data else "it changed again"
