"""The captured code, whose line numbers a graph's nodes get, and that code's variables."""

import ast
import ctypes
import functools
import inspect
import linecache
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..model.source import lines_of
from .files import is_followed_file
from .paths import MISSING, Root

_ENDS_A_CAPTURE = ("capture_end", "end_capture", "end_building", "cuStreamEndCapture", "cudaStreamEndCapture")


@dataclass
class Variables:
    """A namespace of globals, and closure cells that hide globals of the same name.

    `foreign` has the variables of other modules and frames that the code uses, under their display names.
    """

    namespace: dict[str, Any]
    cells: dict[str, types.CellType] = field(default_factory=dict)
    foreign: dict[str, Root] = field(default_factory=dict)

    def get(self, name: str) -> Any:
        if name in self.foreign and name not in self.cells:
            return self.foreign[name].get()
        if name not in self.cells:
            return self.namespace.get(name, MISSING)
        try:
            return self.cells[name].cell_contents
        except ValueError:
            return MISSING

    def set(self, name: str, value: object) -> None:
        """Assign to a variable. Assigning MISSING unbinds the name."""
        if name in self.foreign and name not in self.cells:
            if binding := self.foreign[name].global_binding:
                namespace, global_name = binding
                Variables(namespace).set(global_name, value)
        elif name in self.cells:
            self.cells[name].cell_contents = value
            if value is MISSING:
                del self.cells[name].cell_contents
        elif value is MISSING:
            self.namespace.pop(name, None)
        else:
            self.namespace[name] = value

    def current(self) -> "Variables":
        """Return the variables as they are now, for use in one scan."""
        return self

    def root(self, name: str) -> Root:
        return self.foreign.get(name) or Root(name, [lambda: self.current().get(name)], None)

    def __iter__(self) -> Iterator[str]:
        global_names = [name for name in list(self.namespace) if isinstance(name, str)]
        return iter(dict.fromkeys([*self.cells, *self.foreign, *global_names]))


class FrameVariables(Variables):
    """The globals and locals of a running function. No local is kept alive.

    After the function returns, the locals that live on, such as `self`, are still known. With `any_call`, a later call
    of the same function counts as the same call.
    """

    def __init__(self, frame: types.FrameType, any_call: bool = False) -> None:
        super().__init__(frame.f_globals)
        self._thread, self._code = threading.get_ident(), frame.f_code
        self._frame_id = None if any_call else id(frame)
        self._outliving: dict[str, Callable[[], object]] = {}

    def remember_locals(self) -> None:
        for name, value in self._locals().items():
            try:
                self._outliving[name] = (weakref.WeakMethod if type(value) is types.MethodType else weakref.ref)(value)
            except TypeError:
                self._outliving[name] = type(None)

    def _locals(self) -> dict[str, Any]:
        if not self._code.co_flags & inspect.CO_OPTIMIZED:
            return {}
        is_here = self._frame_id is None or self._thread == threading.get_ident()
        frame = sys._getframe(1) if is_here else sys._current_frames().get(self._thread)
        while frame and not (frame.f_code is self._code and self._frame_id in (None, id(frame))):
            frame = frame.f_back
        return locals_of(frame, is_here) if frame else {}

    def current(self) -> Variables:
        found = self._locals()
        outliving = {name: reference() for name, reference in self._outliving.items()}
        # A method that is running for another object says nothing about this one.
        if not found or (outliving.get("self") is not None and found.get("self") is not outliving["self"]):
            found = {name: MISSING if value is None else value for name, value in outliving.items()}
        # A local that the capture read has a root in `foreign`, which tracks its current value better.
        cells = {name: types.CellType(value) for name, value in found.items() if name not in self.foreign}
        return Variables(self.namespace, cells, self.foreign)

    def set(self, name: str, value: object) -> None:
        """Assign to a variable, unless it is a local of the running function."""
        local_names = (*self._code.co_varnames, *self._code.co_cellvars, *self._code.co_freevars)
        if name in self.foreign or name not in local_names:
            super().set(name, value)


@dataclass(kw_only=True)
class Scope:
    """The code that created a graph, with its source and its variables. A node's line is a line of `codes`."""

    name: str
    codes: tuple[types.CodeType, ...]
    variables: Variables
    # The source is masked, because it is shown and saved.
    source: dict[int, str]
    # The file is None for a `%%cudagraph` cell.
    file: str | None = None
    # These variables count as read, although no code loads them.
    arguments: tuple[str, ...] = ()
    # For a frame that is already running, these are the lines that the capture covers.
    lines: range | None = None
    # This is True if the whole capture is inside one library call that the frame makes.
    is_one_statement: bool = False
    # This is True if the end of `lines` is a guess, because a helper may end the capture sooner.
    is_open_ended: bool = False

    @classmethod
    def of_frame(cls, frame: types.FrameType, name: str = "graph", one_statement: bool = False) -> "Scope":
        """Return the scope of a capture that the frame has just begun: its `with` block, or up to the capture's end.

        With `one_statement`, the whole capture is inside the call that the frame is making.
        """
        code, text = frame.f_code, linecache.getlines(frame.f_code.co_filename, frame.f_globals)
        first, last, is_open_ended = _extent("".join(text), frame.f_lineno, one_statement)
        lines = range(first, (last or max(line or 0 for _, _, line in code.co_lines())) + 1)
        source = lines_of(code.co_filename, lines)
        variables = FrameVariables(frame, any_call=True)
        return Scope(
            name=name,
            codes=(code,),
            variables=variables,
            source=source,
            file=code.co_filename,
            lines=lines,
            is_open_ended=is_open_ended,
            is_one_statement=one_statement,
        )

    def drop_source_after(self, last_line_run: int) -> None:
        """Remove from `source` the lines after the last one that ran, which the finished capture did not cover."""
        if self.lines and self.is_open_ended:
            for line in range(last_line_run + 1, self.lines.stop):
                self.source.pop(line, None)


@functools.lru_cache(maxsize=64)
def _extent(source: str, line: int, one_statement: bool) -> tuple[int, int | None, bool]:
    """Return the first and last lines of a capture that begins at `line`, and True if the last is a guess."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:
        nodes = []
    around = [node for node in nodes if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)]
    if one_statement:
        return (around[-1].lineno, around[-1].end_lineno, False) if around else (line, line, False)
    for block in around:
        if isinstance(block, ast.With) and line <= (block.items[-1].context_expr.end_lineno or 0):
            return block.lineno, block.end_lineno, False
    mentions = (node for node in nodes if isinstance(node, ast.Attribute | ast.Name))
    ends = (node.lineno for node in mentions if getattr(node, "attr", getattr(node, "id", "")) in _ENDS_A_CAPTURE)
    return line, min((end for end in ends if end >= line), default=None), True


def with_header_names(frame: types.FrameType, line: int) -> set[str]:
    """Return the names in the headers of the `with` blocks around the line."""
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except SyntaxError:
        return set()
    blocks = (
        node for node in ast.walk(tree) if isinstance(node, ast.With) and node.lineno <= line <= (node.end_lineno or 0)
    )
    return {
        node.id for block in blocks for item in block.items for node in ast.walk(item) if isinstance(node, ast.Name)
    }


def locals_of(frame: types.FrameType, is_this_threads: bool) -> dict[str, Any]:
    """Return a function frame's locals, or nothing for a module or cell.

    Do not call from the frame's trace function.
    """
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return {}
    view = frame.f_locals
    found = dict(view)
    # Reading `f_locals` left a copy on the frame, which would keep its arrays alive after a `del`.
    if sys.version_info < (3, 13) and (is_this_threads or frame.f_trace is None):
        if is_this_threads:
            # Without this call a tracer would make the copy again. It is unsafe for another thread's frame, which may
            # have moved on.
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
        view.clear()
    return found


def local_of_running_call(code: types.CodeType, receiver_id: int, name: str) -> object:
    """Return a local of the innermost running call of `code` whose `self` has that id, or MISSING."""
    frame = sys._getframe(1).f_back
    while frame:
        if frame.f_code is code and id((found := locals_of(frame, True)).get("self", MISSING)) == receiver_id:
            return found.get(name, MISSING)
        frame = frame.f_back
    return MISSING


def running_variable(identity: int, kind: Callable[[], object]) -> object:
    """Find an object that cannot be referred to weakly, by its id and class, among the running code's variables."""
    frame = sys._getframe(1).f_back
    while frame:
        if is_followed_file(frame.f_code.co_filename):
            for value in list((locals_of(frame, True) or frame.f_globals).values()):
                if id(value) == identity and type(value) is kind():
                    return value
        frame = frame.f_back
    return MISSING
