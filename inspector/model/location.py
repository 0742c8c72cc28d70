"""Source locations, and call stacks of them."""

import functools
import re
import sys
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple

from .source import line_of

# Colab names its cells' files like /tmp/ipython-input-123.py.
_is_cell = functools.lru_cache(maxsize=4096)(re.compile(r"ipykernel_\d+|[</]ipython-input").search)


class Quote(NamedTuple):
    """A place's cell, such as `In [4]`, and its line of code. Either may be empty."""

    cell: str = ""
    text: str = ""


@dataclass(frozen=True)
class Location:
    """A frame of a call stack. `file` is None for the `%%cudagraph` cell itself."""

    file: str | None
    line: int
    function: str
    # A location from a saved file always has a quote, so that no file on this machine is mistaken for its code.
    quote: Quote | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        # The cell's name is recorded now, because an unchanged cell that runs again keeps its file but gets a new
        # number.
        if self.quote is None and self.file and _is_cell(self.file):
            vars(self)["_cell"] = cell_name(self.file)

    @property
    def cell(self) -> str:
        return self.quote.cell if self.quote else vars(self).get("_cell", "")

    @property
    def quoted(self) -> Quote:
        if self.quote is not None or self.file is None:
            return self.quote or Quote()
        return Quote(self.cell, line_of(self.file, self.line))

    @property
    def short(self) -> str:
        if self.cell:
            return f"{self.cell}, line {self.line}"
        if (name := short_file_name(self.file)) != "cell":
            return f"{name}:{self.line}"
        return f"line {self.line} of {'the' if self.file is None else 'a'} cell"

    def __str__(self) -> str:
        return f"{short_file_name(self.file)}:{self.line} in {self.function}"


# A stack runs from the user's statement inward.
Stack = tuple[Location, ...]


def short_file_name(file: str | None) -> str:
    """Return the file's base name, or "cell" for a notebook cell, whose file name is a meaningless hash."""
    return "cell" if file is None or _is_cell(file) else PurePath(file).name


def cell_name(file: str) -> str:
    """Return a name such as `In [4]` if the running IPython compiled the file from a cell, or else ""."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    named = getattr(getattr(shell, "compile", None), "format_code_name", lambda _: None)(file)
    number = re.search(r"In ?\[(\d+)\]", named[1]) if named else None
    return f"In [{number[1]}]" if number else ""
