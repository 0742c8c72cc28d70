"""What the user's code around a capture or a replay calls a graph's inputs, and the arrays that it reads."""

import collections
import functools
import traceback
import types
from collections.abc import Iterator

from ..capturing.dependencies.aliases import Alias
from ..graphs.graph_record import GraphRecord
from ..integrations.events import ArrayAccess
from ..model.addresses import AddressRange, AddressSet
from ..model.buffers import INPUT, UNNAMED
from ..model.events import Access, Repeat
from ..model.findings import MOST_FAULTS
from ..model.location import Location
from ..model.roles import Role
from ..variables import bytecode
from ..variables.files import MOST_FRAMES, is_inspectors_file, place_of, users_frame, users_frames
from ..variables.scan import Path, Scan, scan_frame, scan_variables
from ..variables.scope import FrameVariables, Scope
from ..variables.usage import Usage

_MOST_NAMES = 3


def add_names_of_callers(graph: GraphRecord, sizes: dict[Path, int]) -> None:
    """Those that the statements which led to the capture pass down to it.

    `sizes` has the long containers as they were at the statement's last capture, and is brought up to date.
    """
    frames = [each for each in users_frames() if not (graph.site and _is_in(each, graph.site))]
    graph.callers = list(map(place_of, frames))
    for frame in frames[:MOST_FRAMES]:
        usage, variables = Usage.of(Scope.of_frame(frame, one_statement=True)), _variables_of(frame)
        scan = scan_variables(
            variables, usage.reads.keys() - usage.assigns.keys() - {"self"}, only_first=True, earlier_sizes=sizes
        )
        sizes |= scan.sizes
        for index in _inputs(graph):
            for alias in _aliases(graph, index, frame, variables, scan):
                # A model's weights have names of their own in the captured code.
                if len(alias.path.steps) <= 1 and alias.path.is_read(usage, strictly=True):
                    graph.dependencies.aliases.add(alias._replace(place=place_of(frame)))


class RefillingNames:
    """The names that lead to an input when the user refills it and replays. The graphs of a family share theirs."""

    def __init__(self) -> None:
        self._found: dict[AddressRange, list[Alias]] = {}

    def add_to(self, graph: GraphRecord, refilled: AddressSet) -> None:
        ranges = {index: graph.snapshot.buffers[index].range for index in _inputs(graph)}
        ranges = {index: span for index, span in ranges.items() if refilled.first_in(span) is not None}
        new = [index for index, span in ranges.items() if span not in self._found]
        for frame in users_frames()[:MOST_FRAMES] if new else ():
            scan = scan_frame(frame, variables := _variables_of(frame))
            for index in new:
                self._found.setdefault(ranges[index], []).extend(_aliases(graph, index, frame, variables, scan))
        for index, span in ranges.items():
            for alias in self._found.get(span, [])[:_MOST_NAMES]:
                graph.dependencies.aliases.add(alias._replace(buffer=index))

    def forget(self) -> None:
        self._found.clear()


class RepeatedOperands:
    """The results of graphs that one operator is given more than once. Each line is looked into only once."""

    def __init__(self) -> None:
        self._names: dict[tuple[Location | None, int], list[str] | None] = {}

    def among(self, touches: list[ArrayAccess], accesses: list[Access], place: Location | None) -> list[Repeat]:
        pairs = zip(touches, accesses, strict=True)
        read = ((e.value, t.ids[0]) for t, e in pairs if e.value is not None and not e.writes and not e.given_by)
        return [
            Repeat(value, times, functools.partial(self._names_of, place, value, key))
            for (value, key), times in collections.Counter(read).items()
            if times > 1
        ]

    def _names_of(self, place: Location | None, value: int, key: int) -> list[str] | None:
        if (place, value) not in self._names and len(self._names) < MOST_FAULTS:
            self._names[place, value] = _names_on_the_line(key)
        return self._names.get((place, value))


def _names_on_the_line(key: int) -> list[str] | None:
    frames = [frame for frame, _ in traceback.walk_stack(None) if not is_inspectors_file(frame.f_code.co_filename)]
    if (frame := users_frame(frames[0])) is None:
        return None
    usage = Usage.of(Scope.of_frame(frame, one_statement=True))
    scan = scan_variables(FrameVariables(frame), usage.reads, only_first=True)
    paths = [path for path, found in scan.ids.items() if found == key and path.is_read(usage, strictly=True)]
    names = [path.name for path in paths if not any(step.role is Role.CLOSURE for step in path.steps)]
    return names or ([] if frame is frames[0] else None)


def users_name_of(ids: tuple[int, ...], outermost: bool = False) -> str | None:
    """In the innermost of the user's frames that has one, or the `outermost` where the inner ones are wrappers."""
    frames = users_frames()[:MOST_FRAMES][:: -1 if outermost else 1]
    paths = (path for frame in frames for path, key in scan_frame(frame).ids.items() if key in ids)
    return next((path.name for path in paths), None)


def _is_in(frame: types.FrameType, place: Location) -> bool:
    return (frame.f_code.co_filename, frame.f_code.co_name) == (place.file, place.function)


def _variables_of(frame: types.FrameType) -> FrameVariables:
    variables = FrameVariables(frame, any_call=True)
    variables.remember_locals()
    return variables


def _inputs(graph: GraphRecord) -> list[int]:
    buffers = enumerate(graph.snapshot.buffers)
    return [
        index
        for index, each in buffers
        if each.role in (INPUT, UNNAMED) and each.dtype and graph.dependencies.is_tracked(index)
    ]


def _aliases(
    graph: GraphRecord, index: int, frame: types.FrameType, variables: FrameVariables, scan: Scan
) -> Iterator[Alias]:
    address = graph.snapshot.buffers[index].address
    for path, array in (each for each in scan.arrays if each[1].range.holds(address)):
        yield Alias(variables, path, index, array._replace(owner=None), _last_use(frame, path))


def _last_use(frame: types.FrameType, path: Path) -> Location:
    """The last line up to the frame's own that reads the end of the path."""
    word, code = next((step.word for step in reversed(path.steps) if step.word), path.root), frame.f_code
    lines = (each.line for each in bytecode.mentions(code) if each.name == word and each.verb == "LOAD" and each.line)
    line = max((each for each in lines if each <= frame.f_lineno), default=frame.f_lineno)
    return Location(code.co_filename, line, code.co_name)
