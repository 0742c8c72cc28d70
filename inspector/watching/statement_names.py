"""Find the names that the user's running statement gives to the arrays that it uses."""

import ast
import types
from collections.abc import Container

from ..integrations.values import Array
from ..model.addresses import AddressRange
from ..variables.files import MOST_FRAMES, is_followed_file, source_frames, users_frames
from ..variables.reads.log import ExprValue, Read, ReadLog, ValueKind
from ..variables.reads.names import FrameNames, Namespaces
from ..variables.reads.peek import Peek
from ..variables.reads.source import COMPREHENSIONS, Statement, body_of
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
    log = ReadLog(on_read)
    log.at(frame)
    namespaces = Namespaces(log, Variables(frame.f_globals), set())
    namespaces.outer_frames = [names := FrameNames(namespaces, frame)]
    names.is_outer = True
    release = names.look_at(frame)
    for statement in body_of(frame.f_code).by_line.get(frame.f_lineno, []):
        peek = Peek(log, names)
        peek.statement(statement.node)
        if isinstance(statement.node, ast.Assert):
            peek.value(statement.node.test)
    release()
    log.close()
    return list(found.values())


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


def is_assigned_since(frame: types.FrameType, name: str, replay_line: int) -> bool | None:
    """Tell whether the frame has certainly assigned a variable between a replay and its current line.

    Return None if it never assigns the variable, or only just before the replay, as it may for a static output.
    """
    statements = {statement for line in body_of(frame.f_code).by_line.values() for statement in line}
    assignments = [statement for statement in statements if _assigns(statement.node, name)]
    here, may_be_older = frame.f_lineno, False
    for assignment in assignments:
        line, last = assignment.node.lineno, assignment.node.end_lineno or 0
        is_after, is_before = last >= replay_line, line <= here
        if (is_after and is_before) if here >= replay_line else (is_after or is_before):
            if not _may_be_skipped(assignment, (replay_line, here)):
                return True
            may_be_older = True
        elif line > here >= replay_line and _is_repeated_after(assignment, here):
            # In `use(previous); previous = out`, the name has the value of the loop's last pass.
            may_be_older = True
    return False if may_be_older else None


def _is_repeated_after(statement: Statement, line: int) -> bool:
    """Tell whether a loop runs the statement each time that it has run that line."""
    header = statement.parent
    while header and not (isinstance(header.node, ast.For | ast.While) and header.node.lineno < line):
        header = header.parent
    return header is not None and not _may_be_skipped(statement, (line, line))


def _assigns(node: ast.stmt, name: str) -> bool:
    targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", ast.Pass())]
    parts = (part for target in targets for part in ast.walk(target))
    return any(isinstance(part, ast.Name) and part.id == name and isinstance(part.ctx, ast.Store) for part in parts)


def _may_be_skipped(statement: Statement, lines: tuple[int, int]) -> bool:
    """Tell whether a statement is under an `if` that contains neither of the lines."""
    header = statement.parent
    while header:
        node = header.node
        if isinstance(node, ast.If) and not any(node.lineno < line <= (node.end_lineno or 0) for line in lines):
            return True
        header = header.parent
    return False
