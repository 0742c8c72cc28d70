"""Which line made each node, which functions it went through, and which line broke the capture."""

import re
import threading
import types
from typing import NamedTuple

from ..driver import graphs, streams
from ..model.snapshot import Snapshot
from .program import Program
from .usage import is_users_file, short_file_name

# Following the user's functions line by line stops here, so that a long pure-Python loop stays quick.
_MOST_FUNCTION_LINES = 100_000
_RANGE_LOOP = re.compile(r"\s*for \w+ in range\([\w\s,+*/-]*\):\s*(#.*)?")

Stack = tuple[tuple[types.CodeType, int], ...]


class _Mark(NamedTuple):
    """The stream had reached `frontier` when the code left the place that `stack` describes."""

    frontier: tuple[int, ...]
    stack: Stack
    line: int | None


class LineTracker:
    """A `tracing.Listener`. At the program's lines it counts the nodes, which sees forked streams too. Counting takes
    time in proportion to the graph, so inside functions it only looks at the stream's frontier."""

    def __init__(self, program: Program, stream: int, graph: int) -> None:
        self._program, self._stream, self._graph = program, stream, graph
        self._own = {id(code) for code in program.codes}
        self._own_files = {code.co_filename for code in program.codes}
        # These launch nothing, and passing over them spares a one-line loop all counting.
        self._idle_lines = {number for number, text in program.source.items() if _RANGE_LOOP.fullmatch(text)}
        self._line: int | None = None
        self._node_lines: list[int | None] = []
        self._stack: Stack = ()
        self._marks = [_Mark((), (), None)]
        self._function_lines = 0
        self.called: dict[types.CodeType, bool] = {}
        self.broken = False
        self.broken_line: int | None = None
        self.threads: set[str] = set()

    def wants(self, code: types.CodeType) -> bool:
        return code.co_filename in self._own_files or is_users_file(code.co_filename)

    def entered(self, frame: types.FrameType) -> None:
        if id(frame.f_code) not in self._own:
            self.called[frame.f_code] = frame.f_globals is self._program.variables.namespace

    def moved(self, frame: types.FrameType) -> None:
        if id(frame.f_code) not in self._own:
            self._move_in_function(frame)
        elif frame.f_lineno != self._line and frame.f_lineno not in self._idle_lines:
            self.finish_line()
            self._line = frame.f_lineno

    def left(self, frame: types.FrameType) -> None:
        if id(frame.f_code) not in self._own:
            self._move_in_function(frame.f_back)

    def finish_line(self) -> None:
        if self.broken:
            return
        self.broken = not streams.is_recording(self._stream)
        if self.broken:
            self.broken_line = self._line
            self.threads.update(each.name for each in threading.enumerate() if each is not threading.current_thread())
        # A broken capture's graph can be read until it is ended; one that the cell ended itself is not ours.
        if not self.broken or streams.is_broken(self._stream):
            self._node_lines += [self._line] * (graphs.node_count(self._graph) - len(self._node_lines))
        self._stack = ()

    def _move_in_function(self, frame: types.FrameType | None) -> None:
        self._function_lines += 1
        if self._function_lines > _MOST_FUNCTION_LINES:
            return
        state = streams.capture_state(self._stream)
        if state and state.frontier != self._marks[-1].frontier:
            self._marks.append(_Mark(state.frontier, self._stack, self._line))
        stack = []
        while frame and id(frame.f_code) not in self._own:
            if frame.f_code in self.called:
                stack.append((frame.f_code, frame.f_lineno))
            frame = frame.f_back
        self._stack = tuple(reversed(stack))

    def annotate(self, snapshot: Snapshot) -> None:
        nodes, lines = snapshot.nodes, iter(self._node_lines)
        for node in nodes:
            node["line"] = next(lines, None) if node["parent"] is None else nodes[node["parent"]]["line"]
        texts: dict[Stack, tuple[str, ...]] = {}
        for earlier, mark in zip(self._marks, self._marks[1:], strict=False):
            if mark.stack and mark.stack not in texts:
                texts[mark.stack] = tuple(
                    f"{short_file_name(code.co_filename)}:{line} in {code.co_name}" for code, line in mark.stack
                )
            for number in launched_between(snapshot, earlier.frontier, mark.frontier) if mark.stack else ():
                if nodes[number]["line"] == mark.line:
                    nodes[number]["stack"] = texts[mark.stack]


def last_node(snapshot: Snapshot, frontier: tuple[int, ...]) -> int:
    """The latest node that a stream had reached at that frontier; -1 before any."""
    return max((snapshot.numbers_by_handle.get(handle, -1) for handle in frontier), default=-1)


def launched_between(snapshot: Snapshot, before: tuple[int, ...], after: tuple[int, ...]) -> list[int]:
    """The nodes that one stream went through between two of its frontiers, last first."""
    numbers, floor = snapshot.numbers_by_handle, last_node(snapshot, before)
    chain: list[int] = []
    latest = [numbers.get(handle, -1) for handle in after]
    while len(latest) == 1 and floor < latest[0] < (chain[-1] if chain else len(numbers)):
        chain.append(latest[0])
        latest = list(snapshot.graph.predecessors(latest[0]))
    return chain
