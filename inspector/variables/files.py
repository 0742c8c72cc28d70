"""Which source files are the user's own, and which are a library's."""

import functools
import re
import site
import sys
import sysconfig
import threading
import types
from pathlib import Path

from .. import integrations
from ..model.location import Location

# How many of the user's frames are searched for names.
MOST_FRAMES = 4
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
    r"/site-packages/|\.p(yx|xd|xi)$|/torchinductor_|/c[a-z2-7]{51}\.py$|^<eval_with_key"
    r"|/bin/(pytest|cudagraph-inspector)$"
)
# These packages print, log, time or draw progress. Nothing that they are given reaches the GPU.
REPORTING_PACKAGES = ("logging", "warnings", "time", "pprint", "tqdm", "loguru", "structlog", "rich", "nvtx", "IPython")
_UNFOLLOWED = (
    *integrations.INSIDES,
    *REPORTING_PACKAGES,
    "numpy",
    "wrapt",
    "ipykernel",
    "_pytest",
    "pluggy",
    "coverage",
)
_IN_UNFOLLOWED = re.compile(rf"-packages/({'|'.join(_UNFOLLOWED)})/")


@functools.lru_cache(maxsize=4096)
def is_users_file(filename: str) -> bool:
    return not filename.startswith(_LIBRARY_FOLDERS) and not _LIBRARY_FILES.search(filename)


@functools.lru_cache(maxsize=4096)
def is_followed_file(filename: str) -> bool:
    """Whether its code is guarded. That is all code but the standard library and the GPU frameworks' insides."""
    if is_users_file(filename):
        return True
    return "-packages/" in filename and not is_inspectors_file(filename) and not _IN_UNFOLLOWED.search(filename)


def is_inspectors_file(filename: str) -> bool:
    return filename.startswith(f"{_PACKAGE}/") and not filename.startswith(f"{_PACKAGE}/examples/")


def users_frame(frame: types.FrameType | None) -> types.FrameType | None:
    """The innermost, from that one outward."""
    while frame and not is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def innermost_users_frame(frame: types.FrameType | None) -> types.FrameType | None:
    """On the thread of a backward pass, it is the one that waits for that."""
    return users_frame(frame) or _waiting_for_backward()


def users_frames() -> list[types.FrameType]:
    """Those of the user's own code that led here, from the innermost outward."""
    found, frame = [], innermost_users_frame(sys._getframe(1))
    while frame:
        found.append(frame)
        frame = users_frame(frame.f_back)
    return found


def users_place() -> Location | None:
    """Where the user's own code is."""
    frame = innermost_users_frame(sys._getframe(1))
    return place_of(frame) if frame else None


def place_of(frame: types.FrameType) -> Location:
    return Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def _waiting_for_backward() -> types.FrameType | None:
    """A backward pass runs on a thread that Python did not start, while the thread that asked for it waits."""
    if not isinstance(threading.current_thread(), threading._DummyThread):
        return None
    waiting = [each for each in sys._current_frames().values() if each.f_code.co_name.endswith("run_backward")]
    return users_frame(waiting[0]) if len(waiting) == 1 else None
