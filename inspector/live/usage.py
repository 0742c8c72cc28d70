"""Which variables some code reads and assigns, from its bytecode."""

import dis
import functools
import re
import site
import sysconfig
import types
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from .program import Program

_PACKAGE = str(Path(__file__).parents[1])
_LIBRARY_FOLDERS = (
    "<frozen",
    "<string>",
    f"{_PACKAGE}/",
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
)
# Cython reports its files by relative paths, and Inductor writes its own to a cache.
_LIBRARY_FILES = re.compile(r"/site-packages/|\.p(yx|xd|xi)$|/torchinductor_")
_LOADS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF")
_STORES = ("STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")


@functools.lru_cache(maxsize=4096)
def is_users_file(filename: str) -> bool:
    return not filename.startswith(_LIBRARY_FOLDERS) and not _LIBRARY_FILES.search(filename)


def short_file_name(filename: str) -> str:
    """A notebook cell's file name is a hash, which tells a person nothing."""
    return "cell" if re.search(r"ipykernel_\d+|<ipython-input", filename) else Path(filename).name


@dataclass
class Usage:
    """Each name has the program's first line that uses it so, or None if a function that it calls does."""

    # Read before the program assigns them, so their earlier values matter. A loop variable is not among them.
    reads: dict[str, int | None] = field(default_factory=dict)
    assigns: dict[str, int | None] = field(default_factory=dict)
    # Every attribute and string that the code mentions.
    words: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    # For an adopted graph there is no code, so any variable may have been read.
    is_guess: bool = False

    @property
    def names(self) -> list[str]:
        return [*self.reads, *self.assigns]

    @classmethod
    def of(cls, program: Program) -> "Usage":
        usage = cls(reads=dict.fromkeys(program.arguments))
        for code in program.codes:
            usage._add(code, own=True)
        return usage

    def add_calls(self, called: Iterable[tuple[types.CodeType, bool]]) -> None:
        """The user's functions that ran, each with whether it shares the program's globals."""
        for code, shares_globals in called:
            if shares_globals:
                self._add(code, own=False)
            else:
                self._add_words(code)

    def _add_words(self, code: types.CodeType) -> None:
        self.words.update(code.co_names, (each for each in code.co_consts if isinstance(each, str)))

    def _add(self, code: types.CodeType, own: bool) -> None:
        self._add_words(code)
        for instruction in dis.get_instructions(code):
            operation, name = instruction.opname, instruction.argval
            line = instruction.positions.lineno if own and instruction.positions else None
            if operation == "IMPORT_NAME":
                self.imports.add(name.partition(".")[0])
            elif operation.endswith("_DEREF") and name not in code.co_freevars:
                continue
            elif operation in _LOADS and name not in self.assigns:
                self.reads.setdefault(name, line)
            elif operation in _STORES:
                self.assigns.setdefault(name, line)
