"""Track which cells are running under the inspector, and on which stream."""

import contextlib
import threading
from collections.abc import Iterator

from ..errors import OptionError

_streams: dict[int, int] = {}


class Stream(int):
    """A stream handle that every library takes: it is an integer, and has `__cuda_stream__`."""

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)

    def __repr__(self) -> str:
        return f"<stream {int(self):#x}>" if self else "<default stream>"


def stream() -> Stream:
    """Return the stream to launch on: the capture stream while a cell runs, and otherwise the default stream."""
    running = dict(_streams)
    # A thread that the cell started belongs to that cell.
    only = next(iter(running.values())) if len(running) == 1 else 0
    return Stream(running.get(threading.get_ident(), only))


def is_cell_running() -> bool:
    return threading.get_ident() in _streams


def refuse_nesting() -> None:
    if is_cell_running():
        raise OptionError("A capture cannot start inside another: remove the inner %%cudagraph or cgi.capture.")


@contextlib.contextmanager
def cell(handle: int) -> Iterator[None]:
    refuse_nesting()
    _streams[threading.get_ident()] = handle
    try:
        yield
    finally:
        del _streams[threading.get_ident()]
