"""Save a snapshot or a trace in the format that the file's suffix names."""

import os
from pathlib import Path

from ..errors import OptionError
from ..model.formats.files import write_atomically
from ..model.formats.snapshot_json import write_snapshot
from ..model.formats.trace_json import write_trace
from ..model.snapshot import Snapshot
from ..model.trace import Trace
from . import overview
from .dot import to_dot
from .html import Progress, framed, to_html
from .svg import first_picture

FORMS = ("html", "svg", "dot", "json")
TRACE_FORMS = ("html", "json")


def form_of(path: str | os.PathLike[str]) -> str:
    form = Path(Path(path).name.lower().removesuffix(".gz")).suffix[1:]
    if form not in FORMS:
        raise OptionError(f"Cannot tell what to write to {path}: end its name with .html, .svg, .dot or .json(.gz).")
    return form


def export(snapshot: Snapshot | Trace, form: str, progress: Progress | None = None) -> str:
    if isinstance(snapshot, Trace):
        if form not in TRACE_FORMS:
            raise OptionError(
                f"Several graphs cannot be one .{form} file: use .html or .json(.gz), or choose one, as in FILE#1."
            )
        return overview.to_html(snapshot, progress) if form == "html" else write_trace(snapshot)
    if form == "html":
        return to_html(snapshot, progress)
    return {"svg": first_picture, "dot": to_dot, "json": write_snapshot}[form](snapshot)


def as_output(snapshot: Snapshot | Trace) -> tuple[str, str]:
    """Return the offline page as the MIME type and content that marimo takes from `_mime_`."""
    frame = framed(export(snapshot, "html"))
    if not frame:
        return "text/plain", "The page is too large for an output. Use .save('page.html')."
    return "text/html", frame


def save(snapshot: Snapshot | Trace, path: str | os.PathLike[str], progress: Progress | None = None) -> None:
    write_atomically(Path(os.path.expanduser(path)), export(snapshot, form_of(path), progress))
