"""The code whose lines a graph's nodes are given, and that code's variables."""

import ast
import contextlib
import ctypes
import inspect
import linecache
import sys
import threading
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

MISSING = object()


@dataclass
class Variables:
    """A namespace of globals, and closure cells that hide globals of the same name."""

    namespace: dict[str, Any]
    cells: dict[str, types.CellType] = field(default_factory=dict)

    def get(self, name: str) -> Any:
        if name not in self.cells:
            return self.namespace.get(name, MISSING)
        try:
            return self.cells[name].cell_contents
        except ValueError:
            return MISSING

    def set(self, name: str, value: object) -> None:
        """Setting MISSING unbinds the name."""
        if name in self.cells:
            self.cells[name].cell_contents = value
            if value is MISSING:
                del self.cells[name].cell_contents
        elif value is MISSING:
            self.namespace.pop(name, None)
        else:
            self.namespace[name] = value

    def current(self) -> "Variables":
        """As they are now, for one scan."""
        return self

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self.cells, *(name for name in list(self.namespace) if isinstance(name, str))]))


class FrameVariables(Variables):
    """The globals of a running function, and its locals for as long as it runs. It keeps no local alive."""

    def __init__(self, frame: types.FrameType) -> None:
        super().__init__(frame.f_globals)
        self._thread, self._frame_id, self._code = threading.get_ident(), id(frame), frame.f_code

    def current(self) -> Variables:
        is_here = self._thread == threading.get_ident()
        frame = sys._getframe(1) if is_here else sys._current_frames().get(self._thread)
        while frame and not (id(frame) == self._frame_id and frame.f_code is self._code):
            frame = frame.f_back
        found = locals_of(frame, is_here) if frame else {}
        return Variables(self.namespace, {name: types.CellType(value) for name, value in found.items()})


@dataclass(kw_only=True)
class Scope:
    """The code that a graph was made by, with its source and its variables. A node's line is a line of `codes`."""

    name: str
    codes: tuple[types.CodeType, ...]
    variables: Variables
    source: dict[int, str]
    # None for a `%%cudagraph` cell.
    file: str | None = None
    # Variables that count as read, though no code loads them.
    arguments: tuple[str, ...] = ()
    # For a frame that is already running: the lines of it that the capture covers.
    lines: range | None = None

    @classmethod
    def of_frame(cls, frame: types.FrameType, name: str = "graph") -> "Scope":
        """For a capture that the frame has just begun: its `with` block, or else the rest of its code."""
        code, text = frame.f_code, linecache.getlines(frame.f_code.co_filename, frame.f_globals)
        last = _end_of_block("".join(text), frame.f_lineno) or max(line or 0 for _, _, line in code.co_lines())
        lines = range(frame.f_lineno, last + 1)
        source = {number: line.rstrip() for number, line in enumerate(text, 1) if number in lines}
        variables = FrameVariables(frame)
        return Scope(name=name, codes=(code,), variables=variables, source=source, file=code.co_filename, lines=lines)


def _end_of_block(source: str, line: int) -> int | None:
    with contextlib.suppress(SyntaxError):
        for block in ast.walk(ast.parse(source)):
            if isinstance(block, ast.With) and block.lineno <= line <= (block.items[-1].context_expr.end_lineno or 0):
                return block.end_lineno
    return None


def locals_of(frame: types.FrameType, is_this_threads: bool) -> dict[str, Any]:
    """A function's local variables; none for the top level of a module or cell. Not for that frame's trace function."""
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return {}
    view = frame.f_locals
    found = dict(view)
    # Reading them left a copy on the frame, which would keep its arrays alive after a `del`.
    if sys.version_info < (3, 13) and (is_this_threads or frame.f_trace is None):
        if is_this_threads:
            # Or else a tracer would make the copy again. Another thread may have moved on since the reading.
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
        view.clear()
    return found
