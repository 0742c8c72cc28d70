"""Record the line and the call stack that made each node, and the line that broke the capture."""

import functools
import inspect
import itertools
import re
import types
from collections.abc import Callable, Mapping
from typing import NamedTuple, cast

from ..analysis.frontiers import launched_between
from ..driver import graphs, streams
from ..integrations.observations import Operation
from ..model.location import Location, Stack
from ..model.snapshot import Snapshot
from ..variables import threads
from ..variables.files import is_followed_file, is_source_file
from ..variables.reads.tracker import ReadTracker
from ..variables.scan import scan_variables
from ..variables.scope import Scope, Variables
from .draws import HostDraws
from .stacks import RawStack, Stacks, users_part

# Following the user's functions line by line stops here, so that a long pure-Python loop stays quick.
_MOST_FUNCTION_LINES = 100_000
_MOST_LINES_FOR_DRAWS = 200
_RANGE_LOOP = re.compile(r"\s*for \w+ in range\([\w\s,+*/-]*\):\s*(#.*)?")


Generated = Mapping[str, Callable[[int], Location | None]]


class _Mark(NamedTuple):
    """The stream had reached `frontier` when the code left the place that `stack` describes."""

    frontier: tuple[int, ...]
    stack: RawStack
    line: int | None


class LineTracker:
    """A `tracing.TraceListener` that follows the code through a capture.

    At the scope's own lines it counts the nodes, which sees forked streams too. Counting takes time in proportion to
    the graph, so inside functions it only looks at the stream's frontier.
    """

    def __init__(
        self, scope: Scope, stacks: Stacks, stream: int, graph: int, draws: HostDraws, reads: ReadTracker
    ) -> None:
        self._draws, self._lines_finished = draws, 0
        self._scope, self._stacks, self._stream, self._graph = scope, stacks, stream, graph
        self._own_files = {code.co_filename for code in scope.codes}
        # A `range` loop's header launches nothing, and skipping it spares a one-line loop all counting.
        self._idle_lines = {number for number, text in scope.source.items() if _RANGE_LOOP.fullmatch(text)}
        self._line = scope.lines[0] if scope.lines else None
        self.last_line_run = self._line or 0
        self._code = scope.codes[0] if scope.codes else None
        self._node_lines: list[int | None] = [None] * graphs.node_count(graph)
        self._stack: RawStack = ()
        self._marks = [_Mark((), (), None)]
        self._function_lines = 0
        self._reads = reads
        reads.log.line = lambda: self._line
        self.broken = False
        self.broken_line: int | None = None
        # The stack when the capture broke, which is only the scope's frame if that was outside any function.
        self.broken_stack: RawStack = ()
        self.threads: set[str] = {thread.name for thread in threads.others()}
        self.local_names: dict[int, str] = {}
        # The stack of the first allocation in a conditional node's body, and the nodes seen so far in each body.
        self.body_allocation: RawStack = ()
        self._body_sizes: dict[int, int] = {}

    def wants(self, code: types.CodeType) -> bool:
        return code.co_filename in self._own_files or is_followed_file(code.co_filename)

    def entered(self, frame: types.FrameType) -> None:
        self._reads.handle(self._reads.entered, frame)

    def moved(self, frame: types.FrameType) -> None:
        if not self._stacks.is_own(frame.f_code):
            if is_source_file(frame.f_code.co_filename):
                self._move_in_function(frame)
        elif frame.f_lineno != self._line and frame.f_lineno not in self._idle_lines:
            self.finish_line()
            self._line = frame.f_lineno
            self.last_line_run = max(self.last_line_run, self._line or 0)
        self._reads.handle(self._reads.moved, frame)

    def left(self, frame: types.FrameType, result: object) -> None:
        self._reads.handle(self._reads.left, frame, result)
        if not self._stacks.is_own(frame.f_code):
            if is_source_file(frame.f_code.co_filename):
                self._move_in_function(frame.f_back)
        elif frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            names = frame.f_code.co_varnames + frame.f_code.co_cellvars
            found = scan_variables(Variables(dict(frame.f_locals)), names, only_first=True)
            self.local_names = {array.address: path.name for path, array in reversed(found.arrays)}

    def finish_line(self) -> None:
        if self.broken:
            return
        self._lines_finished += 1
        if self._lines_finished < _MOST_LINES_FOR_DRAWS:
            self._draws.check(self._line)
        self.broken = not streams.is_recording(self._stream)
        if self.broken:
            self.broken_line, self.broken_stack = self._line, self._stack or self._stack_of_line(self._line)
            self.threads.update(thread.name for thread in threads.others())
        # A broken capture's graph can be read until it ends. A graph whose capture the cell ended is no longer ours.
        if not self.broken or streams.is_broken(self._stream):
            self._node_lines += [self._line] * (graphs.node_count(self._graph) - len(self._node_lines))
        self._stack = ()

    def _move_in_function(self, frame: types.FrameType | None) -> None:
        self._function_lines += 1
        if self._function_lines > _MOST_FUNCTION_LINES:
            return
        state = streams.capture_state(self._stream)
        if state is None:
            self.finish_line()
        elif state.frontier != self._marks[-1].frontier:
            self._marks.append(_Mark(state.frontier, self._stack, self._line))
            if state.graph != self._graph and not self.body_allocation:
                self._look_for_allocation(state.graph)
        self._stack = self._stacks.of_frame(frame)

    def _look_for_allocation(self, body: int) -> None:
        new = graphs.nodes(body)[self._body_sizes.get(body, 0) :]
        self._body_sizes[body] = self._body_sizes.get(body, 0) + len(new)
        self.body_allocation = self._stack if any(map(graphs.is_allocation, new)) else ()

    def _stack_of_line(self, line: int | None) -> RawStack:
        return ((self._code, line),) if self._code and line else ()

    def annotate(self, snapshot: Snapshot, operations: list[Operation], generated: Generated) -> None:
        """Give each node its line and its stack. An operator's own stack reaches further in than the marks do."""
        nodes, lines = snapshot.nodes, iter(self._node_lines)
        for node in nodes:
            node["line"] = next(lines, None) if node["parent"] is None else nodes[node["parent"]]["line"]
        raw = {number: self._stack_of_line(node["line"]) for number, node in enumerate(nodes)}
        for earlier, mark in itertools.pairwise(self._marks):
            launched = launched_between(snapshot, earlier.frontier, mark.frontier) if mark.stack else ()
            raw.update({number: mark.stack for number in launched if nodes[number]["line"] == mark.line})
        for operation in operations:
            launched = launched_between(snapshot, operation.before, operation.after) if operation.stack else ()
            raw.update(dict.fromkeys(launched, cast(RawStack, operation.stack)))
        frames = functools.cache(lambda stack: _as_written(self._stacks.locations(stack), generated))
        texts = functools.cache(lambda stack: tuple(map(str, users_part(frames(stack)))))
        for number, stack in raw.items():
            if stack:
                nodes[number]["frames"] = frames(stack)
            if texts(stack):
                nodes[number]["stack"] = texts(stack)


def _as_written(stack: Stack, generated: Generated) -> Stack:
    """End a compiled kernel's stack at the user's line that it came from, instead of in generated code."""
    if not generated:
        return stack
    for at, place in enumerate(stack):
        if place.file and place.file in generated and (written := generated[place.file](place.line)):
            return (
                *stack[:1],
                *(frame for frame in users_part(stack[:at]) if frame.function != written.function),
                written,
            )
    return stack
