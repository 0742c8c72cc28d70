"""Show an error from the user's own line on, without the inspector's frames."""

import traceback
import types

from ...errors import InspectorError
from ...model.location import cell_name, short_file_name
from ...model.source import line_of
from ...variables.files import is_users_file


def from_users_frame(frames: types.TracebackType | None) -> types.TracebackType | None:
    while frames and not is_users_file(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    return frames


def without_our_frames(error: InspectorError) -> InspectorError:
    """Make IPython show only the user's frames and the error's message, through `_render_traceback_`."""
    lines = []
    if cause := error.__cause__:
        frames = traceback.extract_tb(from_users_frame(cause.__traceback__))
        lines += [
            f"{cell_name(frame.filename) or short_file_name(frame.filename)}, line {frame.lineno}:  "
            + line_of(frame.filename, frame.lineno or 0)
            for frame in frames
            if is_users_file(frame.filename)
        ]
        lines.append(f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]}\n")
    lines.append(f"\x1b[31m{type(error).__name__}\x1b[0m: {error}")
    error._render_traceback_ = lambda: lines  # type: ignore[attr-defined]
    return error.with_traceback(None)
