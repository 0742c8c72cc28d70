"""A place in the code, and the call stacks that are made of them."""

import re
from dataclasses import dataclass
from pathlib import PurePath

# Colab's are /tmp/ipython-input-123.py.
_CELL_FILE = re.compile(r"ipykernel_\d+|[</]ipython-input")


@dataclass(frozen=True)
class Location:
    """One frame of a call stack. `file` is None for the `%%cudagraph` cell itself."""

    file: str | None
    line: int
    function: str

    @property
    def short(self) -> str:
        name = short_file_name(self.file)
        return (
            f"line {self.line} of {'the' if self.file is None else 'a'} cell"
            if name == "cell"
            else f"{name}:{self.line}"
        )

    def __str__(self) -> str:
        return f"{short_file_name(self.file)}:{self.line} in {self.function}"


# From the user's statement inward.
Stack = tuple[Location, ...]


def short_file_name(file: str | None) -> str:
    """A notebook cell's file name is a hash, which tells a person nothing."""
    return "cell" if file is None or _CELL_FILE.search(file) else PurePath(file).name
