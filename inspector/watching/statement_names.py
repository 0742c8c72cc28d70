"""Find the names that the user's running statement gives to the arrays that it uses."""

import ast
import contextlib
import inspect
import types
from collections.abc import Callable, Container, Iterator

from ..integrations.values import Array
from ..model.addresses import AddressRange
from ..variables.files import MOST_FRAMES, is_followed_file, source_frames, users_frames
from ..variables.reads.log import ExprValue, Read, ReadLog, ValueKind
from ..variables.reads.names import FrameNames, Namespaces
from ..variables.reads.peek import Peek
from ..variables.reads.source import COMPREHENSIONS, body_of
from ..variables.scan import describe, scan_frame
from ..variables.scope import Variables


def arrays_named_in(frame: types.FrameType) -> list[ExprValue]:
    """Return the arrays that the frame's statement reaches through its variables, each with its `Read`."""
    found: dict[Read, ExprValue] = {}

    def on_read(read: Read, value: object, is_whole: bool) -> None:
        if read.kind is ValueKind.ARRAY:
            found[read] = ExprValue(value, read)

    # The statement is in the frame around a comprehension, and has the containers that it goes through.
    while frame.f_code.co_name in COMPREHENSIONS and frame.f_back:
        frame = frame.f_back
    with _evaluating(frame, ReadLog(on_read)) as new_peek:
        for statement in body_of(frame.f_code).by_line.get(frame.f_lineno, []):
            (peek := new_peek()).statement(statement.node)
            if isinstance(statement.node, ast.Assert):
                peek.value(statement.node.test)
    return list(found.values())


def is_true_now(test: ast.expr, frame: types.FrameType) -> bool:
    """Tell whether a condition is known to hold for the frame's present values. None of the user's code runs."""
    with _evaluating(frame, ReadLog()) as new_peek:
        return bool(new_peek().truth(test))


@contextlib.contextmanager
def _evaluating(frame: types.FrameType, log: ReadLog) -> Iterator[Callable[[], Peek]]:
    log.at(frame)
    namespaces = Namespaces(log, Variables(frame.f_globals), set())
    namespaces.outer_frames = [names := FrameNames(namespaces, frame)]
    names.is_outer = True
    release = names.look_at(frame)
    try:
        yield lambda: Peek(log, names)
    finally:
        release()
        log.close()


def variables_in_call(frame: types.FrameType) -> set[str] | None:
    """Return the variables in the call that the frame is making, or None if it is doing something else."""
    positions = inspect.getframeinfo(frame, context=0).positions
    end = positions and (positions.end_lineno, positions.end_col_offset)
    statements = body_of(frame.f_code).by_line.get(frame.f_lineno, [])
    for node in (node for statement in statements for node in ast.walk(statement.node)):
        if isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == end:
            return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    return None


def refilling_frames(frame: types.FrameType | None) -> list[types.FrameType]:
    """Return the frame that refills an input, and also the user's own frame if the first is inside a package."""
    while frame and not is_followed_file(frame.f_code.co_filename):
        frame = frame.f_back
    return list(dict.fromkeys(filter(None, (frame, *users_frames()[:1]))))


def names_covering(frame: types.FrameType, span: AddressRange) -> list[tuple[Array, Read]]:
    arrays = ((describe(found.value), found.read) for found in arrays_named_in(frame))
    return [(a._replace(owner=None), read) for a, read in arrays if read and a and a.range.holds(span.address)]


def users_name_of(ids: Container[int], outermost: bool = False) -> str | None:
    """Return an object's name in the user's innermost frame that has one, or the `outermost` to skip wrappers."""
    frames = source_frames()[:MOST_FRAMES]
    if outermost:
        frames = frames[::-1]
    for frame in frames[:1]:
        if read := next((found.read for found in arrays_named_in(frame) if id(found.value) in ids), None):
            return read.path.name
    paths = (path for frame in frames for path, key in scan_frame(frame).ids.items() if key in ids)
    return next((path.name for path in paths), None)
