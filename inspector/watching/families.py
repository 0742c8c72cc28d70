"""Name the graphs that one statement captures, such as one per batch size, and find the variables that select one."""

import ast
import sys
import types
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..graphs.graph_record import GraphRecord
from ..integrations.values import attributes
from ..model.findings import Gap
from ..variables.files import is_followed_file, is_users_file, users_frames
from ..variables.paths import MISSING, Path, without_closures
from ..variables.reads.log import Read, ValueKind
from ..variables.reads.source import COMPREHENSIONS, body_of
from ..variables.scan import Scan, scan_frame, scan_variables
from ..variables.scope import Variables
from ..variables.walk import contents_of
from .capture_flags import Caller, is_overridden_for_capture, is_raised_for_capture

_ONLY_IN_CAPTURE = "was set only around a capture, so no guard checks whether it changes the values."


@dataclass
class _Loop:
    """One run of a loop that captures graphs. `varied` has the names that it gave different values for them."""

    code: types.CodeType
    lines: range
    first: dict[Hashable, object] = field(default_factory=dict)
    varied: set[Hashable] = field(default_factory=set)

    def add(self, reads: list[Read]) -> None:
        for read in reads:
            value = read.value_id if read.kind in (ValueKind.OBJECT, ValueKind.CONTAINER) else read.then
            for key in (_key_of(read, by_root=False), _key_of(read, by_root=True)):
                if (first := self.first.setdefault(key, value)) is not value and first != value:
                    self.varied.add(key)

    @property
    def is_running(self) -> bool:
        return any(frame.f_code is self.code and frame.f_lineno in self.lines for frame in _running_frames())


@dataclass
class _Member:
    """The call stack and the loop in which one graph was captured."""

    callers: list[Caller]
    loop: _Loop | None
    # The guards that are known not to be the graph's key or holder.
    not_choosing: set[Read] = field(default_factory=set)


class Families:
    """The graphs, grouped by capturing statement. A variable is exempt from guards only if it selects the graph."""

    def __init__(self) -> None:
        self._families: dict[Hashable, dict[GraphRecord, _Member]] = {}
        self._open_loops: dict[Hashable, _Loop] = {}
        self._unnamed: dict[GraphRecord, None] = {}
        self._has_new_graphs = False

    def add(self, graph: GraphRecord, variables: Scan) -> None:
        family = self._families.setdefault(graph.site, {})
        frames = list(_running_frames())
        loop, known = _loop_around(frames), self._open_loops.get(graph.site)
        if loop:
            is_same = known and known.code is loop.code and known.lines == loop.lines
            loop = self._open_loops[graph.site] = known if known and is_same else loop
            loop.add(graph.dependencies.guarded.guards.reads)
        family[graph] = _Member([Caller(frame.f_code, frame.f_lineno) for frame in frames], loop)
        graph.dependencies.guarded.chooses_graph = lambda read: self._chooses(graph, read)
        capture_source = graph.capture_source
        if capture_source and capture_source.graphed:
            function = capture_source.graphed.function()
            graph.snapshot.name = (
                f"{getattr(function, '__name__', type(function).__name__)}.{capture_source.graphed.phase}"
            )
        elif capture_source and capture_source.manager:
            graph.snapshot.name = (
                f"{capture_source.compiled.label if capture_source.compiled else capture_source.manager} #{len(family)}"
            )
            return
        self._unnamed[graph], self._has_new_graphs = None, True
        self._name(graph, variables)
        # A search takes time in proportion to the family, so this keeps the cost of a capture flat.
        if len(family).bit_count() == 1:
            self.name_graphs()

    def remove(self, graph: GraphRecord) -> None:
        self._unnamed.pop(graph, None)
        del self._families[graph.site][graph]
        graph.dependencies.guarded.chooses_graph = lambda read: False
        if not self._families[graph.site]:
            del self._families[graph.site]
            self._open_loops.pop(graph.site, None)

    def replaying(self, graph: GraphRecord) -> None:
        loop = self._open_loops.get(graph.site)
        if loop and not loop.is_running:
            del self._open_loops[graph.site]
        if not graph.replays and (graph in self._unnamed or self._has_new_graphs):
            self._has_new_graphs = False
            self.name_graphs()

    def name_graphs(self) -> None:
        """Name graphs after the running code's variables, or else after the object whose method captured them."""
        self._name_by_holder([graph for graph in self._unnamed if not is_users_file(graph.snapshot.file or "")])
        if not self._unnamed:
            return
        for frame in users_frames()[:1]:
            variables = scan_frame(frame)
            for graph in list(self._unnamed):
                self._name(graph, variables)
        self._name_by_holder(list(self._unnamed))

    def _name_by_holder(self, graphs: list[GraphRecord]) -> None:
        stored: dict[int, dict[int, str]] = {}
        for graph in graphs:
            holder, owner = graph.variables.current().get("self"), graph.owner and graph.owner.graph()
            if id(holder) not in stored:
                stored[id(holder)] = dict(_stored_in(holder))
            if name := stored[id(holder)].get(id(owner)):
                graph.snapshot.name = name
                del self._unnamed[graph]

    def _name(self, graph: GraphRecord, variables: Scan) -> None:
        """Name a graph. In a family, its place in a container is preferred, since the loop variable gets reassigned."""
        if graph.capture_source and (graphed := graph.capture_source.graphed):
            paths = [path for path, key in variables.ids.items() if key == id(graphed.function())]
            if paths := [path for path in paths if not path.root.startswith("<")]:
                graph.snapshot.name = f"{paths[0].name}.{graphed.phase}"
                del self._unnamed[graph]
        elif paths := _paths_to(graph, variables):
            has_siblings = len(self._families[graph.site]) > 1
            path = next((path for path in paths if path.steps), paths[0]) if has_siblings else paths[0]
            graph.snapshot.name = without_closures(path.name)
            if path.steps:
                del self._unnamed[graph]

    def _chooses(self, graph: GraphRecord, read: Read) -> bool:
        """Tell whether a changed variable only selects the graph. If its old object lives on, guard that object."""
        member, root = self._families[graph.site][graph], read.root
        running = [frame.f_code for frame in _running_frames()]
        if not graph.replays and is_raised_for_capture(read, member.callers, running):
            graph.checks.gaps[Gap(f"`{read.path.name}` {_ONLY_IN_CAPTURE}", "limit")] = None
            graph.dependencies.guarded.capture_flags.add(read)
            return True
        old, has_moved = root.old() if root.old else MISSING, id(root.get()) != root.value_id
        is_part = read.kind is ValueKind.PLAIN and read.path.steps
        if has_moved and is_part and is_overridden_for_capture(read, member.callers, running):
            return True
        key = _key_of(read, by_root=bool(read.path.steps) and not has_moved)
        # The loop's own variables mean nothing once it is over.
        chooses = bool(member.loop and key in member.loop.varied and not member.loop.is_running)
        if not chooses and read not in member.not_choosing:
            chooses = _is_key(graph, read, [caller.code for caller in member.callers]) or (
                has_moved and (_holds(old, graph) or self._has_fed_another(graph, read))
            )
            if not chooses:
                member.not_choosing.add(read)
        if chooses and has_moved and old is not MISSING:
            root.pin()
        return chooses

    def _has_fed_another(self, graph: GraphRecord, read: Read) -> bool:
        """Tell whether the caller has since passed another value to the same helper under the same name."""
        root, now = read.root, id(read.root.get())
        others = (other.variables.foreign.get(root.name) for other in self._families[graph.site] if other is not graph)
        return bool(root.fed_by) and any(other and other.fed_by and other.value_id == now for other in others)


def _key_of(read: Read, by_root: bool) -> Hashable:
    """Return a key for a read. An array's address and its layout share a path, and must not be compared."""
    return read.root.value_id if by_root else None, read.path.name, read.kind is ValueKind.LAYOUT


def _running_frames() -> Iterator[types.FrameType]:
    frame: types.FrameType | None = sys._getframe(1)
    while frame:
        if is_followed_file(frame.f_code.co_filename) and frame.f_code.co_name not in COMPREHENSIONS:
            yield frame
        frame = frame.f_back


def _loop_around(frames: list[types.FrameType]) -> _Loop | None:
    for frame in frames:
        statement = next(reversed(body_of(frame.f_code).by_line.get(frame.f_lineno, [])), None)
        while statement:
            node = statement.node
            is_simple = not hasattr(node, "body")
            has_comprehension = is_simple and any(isinstance(part, ast.comprehension) for part in ast.walk(node))
            if has_comprehension or isinstance(node, ast.For | ast.While):
                return _Loop(frame.f_code, range(node.lineno, (node.end_lineno or node.lineno) + 1))
            statement = statement.parent
    return None


def _paths_to(graph: GraphRecord, variables: Scan) -> list[Path]:
    keys = (id(graph.owner.graph()), *reversed(graph.owner.own_handles())) if graph.owner else ()
    return next(filter(None, map(variables.graphs.get, keys)), [])


def _stored_in(holder: object) -> Iterator[tuple[int, str]]:
    """Yield the id and name of each item in the holder's containers. Parts like `entry.graph` get the item's name."""
    for attribute, container in attributes(holder).items():
        if not issubclass(type(container), dict | list):
            continue
        for step, item in contents_of(container) or ():
            parts: Any = item if type(item) in (tuple, list) else attributes(item).values()
            yield from ((id(part), attribute + step.text) for part in (item, *parts) if part is not None)


def _holds(holder: object, graph: GraphRecord) -> bool:
    return holder is not MISSING and bool(_paths_to(graph, scan_variables(Variables({}), (), {"holder": holder})))


def _is_key(graph: GraphRecord, read: Read, codes: list[types.CodeType]) -> bool:
    """Tell whether the capturing code indexes with a variable, and the graph is stored under its old value."""
    word = read.path.steps[-1].word if read.path.steps else read.root.name
    if read.kind not in (ValueKind.PLAIN, ValueKind.CONSTANT) or not any(word in _index_words(code) for code in codes):
        return False
    paths = (path for frame in users_frames() for path in _paths_to(graph, scan_frame(frame)))
    keys = (hop[1] for path in paths for step in path.steps if step.text[0] == "[" for hop in step.via[-1:])
    parts = (part for key in keys for part in (key if type(key) is tuple else [key]))
    return any(type(part) is type(read.then) and part == read.then for part in parts)


def _index_words(code: types.CodeType) -> set[str]:
    """Return the names used in subscripts, including those in a key built first, as in `key = (size, mode)`."""
    nodes = [node for statement in body_of(code).nodes for node in ast.walk(statement)]
    indexes = [node.slice for node in nodes if isinstance(node, ast.Subscript)]
    words = _words_in(indexes)
    assignments = (node for node in nodes if isinstance(node, ast.Assign) and isinstance(node.value, ast.Tuple))
    return words | _words_in([node.value for node in assignments if getattr(node.targets[0], "id", None) in words])


def _words_in(nodes: list[ast.expr]) -> set[str]:
    """Return the names in some expressions, except in slices, which cut an array and select no graph."""
    parts = (part for node in nodes if not isinstance(node, ast.Slice) for part in ast.walk(node))
    return {getattr(part, "id", None) or getattr(part, "attr", "") for part in parts}
