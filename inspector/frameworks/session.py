"""What a library must do around one capture, and for as long as its graph lives."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..errors import OptionError
from .values import Array

Frontier = tuple[int, ...]


class Birth(NamedTuple):
    """Memory handed out during the capture, when its stream was at `frontier`; `is_empty` if known unwritten."""

    array: Array
    frontier: Frontier
    is_empty: bool = False


class Operation(NamedTuple):
    """A library operator, which launched the nodes between two frontiers of its stream.

    `operands` has each argument's name, and its value or, for an array, its type and shape.
    """

    name: str
    before: Frontier
    after: Frontier
    arrays: list[tuple[Array, str]]
    module_id: int | None
    operands: dict[str, str]


@dataclass
class Observations:
    """What the libraries saw during a capture. `frontier` asks the driver about a stream."""

    frontier: Callable[[int], Frontier | None]
    watch_operators: bool = True
    births: list[Birth] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    # Arrays from before the capture that an operator used, whether or not a variable leads to them.
    inputs: dict[tuple[int, int], Array] = field(default_factory=dict)
    # What operators wrote on streams outside the capture.
    escaped: list[Array] = field(default_factory=list)
    new_optimizer_state: list[object] = field(default_factory=list)


class Session:
    """The methods are in the order of their calls. Each does nothing unless a library needs it to."""

    # Whether `begin` uses the default stream, which it cannot once a blocking stream is part of the capture.
    begins_with_default_stream = False

    def on_stream(self, handle: int) -> contextlib.AbstractContextManager[Any]:
        """Send the library's work to our stream: for warm-ups, the capture, eager runs and launches."""
        return contextlib.nullcontext()

    def detached(self, value: object) -> object:
        """A stand-in for a value that the cell is about to replace, if the old one would break the capture."""
        return value

    def begin(self, stream: int, mode: str, generators: list[Any]) -> bool:
        """Begin the capture and return True, if the library has to do that itself. `generators` are the user's."""
        return False

    def recording(self, seen: Observations) -> contextlib.AbstractContextManager[Any]:
        """Around the captured run."""
        return contextlib.nullcontext()

    def end(self, stream: int, begin_empty_capture: Callable[[], None]) -> None:
        """The capture has been ended through the driver, well or badly."""

    def pool_ranges(self) -> list[tuple[int, int]]:
        """The address and size of memory that only this graph allocates from."""
        return []

    def live_blocks(self) -> dict[int, tuple[int, list[tuple[int, int]]]]:
        """For each of a caching allocator's segments, its size and the blocks in it that are in use."""
        return {}

    def hide_unwritten_state(self) -> None:
        """Take state that only a launch initialises out of the user's way until then."""

    def before_launch(self) -> None:
        """Before each launch, inside `on_stream`."""

    def held_bytes(self) -> int:
        return sum(nbytes for _, nbytes in self.pool_ranges())

    def release(self) -> None:
        """The graph is gone."""


def release_of(version: str) -> tuple[int, ...]:
    """The major and minor number. A preview such as 2.12.0a0 already behaves as its release."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def require_version(library: str, found: str, needed: tuple[int, int]) -> None:
    if release_of(found) < needed:
        raise OptionError(f"Capturing needs {library} {needed[0]}.{needed[1]} or later, and this is {found}.")
