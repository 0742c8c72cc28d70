"""Which source files are the user's own, and which are a library's."""

import functools
import re
import site
import sys
import sysconfig
import types
from pathlib import Path

from ..model.location import Location

_PACKAGE = str(Path(__file__).parents[1])
_LIBRARY_FOLDERS = (
    "<frozen",
    "<string>",
    f"{_PACKAGE}/",
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
)
# Cython reports its files by relative paths, and Inductor writes its own to a cache.
_LIBRARY_FILES = re.compile(
    r"/site-packages/|\.p(yx|xd|xi)$|/torchinductor_|^<eval_with_key|/bin/(pytest|cudagraph-inspector)$"
)


@functools.lru_cache(maxsize=4096)
def is_users_file(filename: str) -> bool:
    return not filename.startswith(_LIBRARY_FOLDERS) and not _LIBRARY_FILES.search(filename)


def is_inspectors_file(filename: str) -> bool:
    return filename.startswith(f"{_PACKAGE}/") and not filename.startswith(f"{_PACKAGE}/examples/")


def users_frame(frame: types.FrameType | None) -> types.FrameType | None:
    """The innermost, from that one outward."""
    while frame and not is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def users_place() -> Location | None:
    """Where the user's own code is on this thread."""
    frame = users_frame(sys._getframe(1))
    return Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name) if frame else None
