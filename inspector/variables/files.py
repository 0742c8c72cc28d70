"""Tells the user's own source files from those of libraries, and finds the user's frames on the stack."""

import contextlib
import functools
import importlib.util
import itertools
import re
import site
import sys
import sysconfig
import threading
import traceback
import types
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from .. import integrations
from ..errors import OptionError
from ..model.location import Location

# At most this many of the user's frames are searched for names.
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
    *integrations.UNGUARDED_PACKAGES,
    *REPORTING_PACKAGES,
    "numpy",
    "wrapt",
    "ipykernel",
    "_pytest",
    "pluggy",
    "coverage",
)
_IN_UNFOLLOWED = re.compile(rf"-packages/({'|'.join(_UNFOLLOWED)})/")

# This lists the packages that `--source` names, once for each watch or magic that asked.
_source_packages: list[str] = []


@functools.lru_cache(maxsize=4096)
def is_users_file(filename: str) -> bool:
    return not filename.startswith(_LIBRARY_FOLDERS) and not _LIBRARY_FILES.search(filename)


@functools.lru_cache(maxsize=4096)
def is_followed_file(filename: str) -> bool:
    """Tell whether the file's reads are guarded, as all are outside the standard library and the GPU frameworks."""
    if is_users_file(filename):
        return True
    return "-packages/" in filename and not is_inspectors_file(filename) and not _IN_UNFOLLOWED.search(filename)


@functools.lru_cache(maxsize=4096)
def is_source_file(filename: str) -> bool:
    """Tell whether findings give lines and names in this file, which `--source` extends to packages.

    A verdict must use `is_users_file` instead, which no option changes.
    """
    starts = (f"-packages/{package.replace('.', '/')}{end}" for package in _source_packages for end in ("/", ".py"))
    return is_users_file(filename) or (any(start in filename for start in starts) and not is_inspectors_file(filename))


@contextlib.contextmanager
def counting_as_source(packages: Collection[str]) -> Iterator[None]:
    _source_packages.extend(packages)
    is_source_file.cache_clear()
    try:
        yield
    finally:
        for package in packages:
            _source_packages.remove(package)
        is_source_file.cache_clear()


def check_source_packages(packages: Collection[str]) -> None:
    """Refuse a misspelt name, without importing the package."""
    if isinstance(packages, str) or not all(isinstance(package, str) for package in packages):
        raise OptionError('`source` is a list of packages, such as ["vllm"].')
    for package in packages:
        top = package.partition(".")[0]
        is_name = all(map(str.isidentifier, package.split(".")))
        if not is_name or not (top in sys.modules or importlib.util.find_spec(top)):
            raise OptionError(f"No package called {package!r} is installed. --source takes the name that you import.")


def is_inspectors_file(filename: str) -> bool:
    return filename.startswith(f"{_PACKAGE}/") and not filename.startswith(f"{_PACKAGE}/examples/")


def users_frame(frame: types.FrameType | None) -> types.FrameType | None:
    """Return the first frame of the user's code, searching outward from `frame`."""
    while frame and not is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def innermost_users_frame(frame: types.FrameType | None) -> types.FrameType | None:
    """Return the user's innermost frame. On a backward thread, that is the frame that waits for the backward pass."""
    return users_frame(frame) or _waiting_for_backward()


def users_frames() -> list[types.FrameType]:
    """Return the user's frames on the current stack, innermost first."""
    found = []
    frame = innermost_users_frame(sys._getframe(1))
    while frame:
        found.append(frame)
        frame = users_frame(frame.f_back)
    return found


def source_frame(frame: types.FrameType | None) -> types.FrameType | None:
    """Return the innermost frame of the user's code or of a package that `--source` names."""
    while frame and not (is_source_file(frame.f_code.co_filename) and _shows_a_line(frame)):
        frame = frame.f_back
    return frame or _waiting_for_backward()


def _shows_a_line(frame: types.FrameType) -> bool:
    """Tell whether a frame is at a statement. A compiled function's frame stays at its `def` while its kernels run."""
    code = frame.f_code
    return frame.f_lineno != code.co_firstlineno or not any(lib.is_rewritten(code) for lib in integrations.loaded())


def source_frames() -> list[types.FrameType]:
    """Return the user's frames and the innermost few frames of the `--source` packages, innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    in_source = [frame for frame in frames if is_source_file(frame.f_code.co_filename)]
    packaged = [frame for frame in in_source if not is_users_file(frame.f_code.co_filename)]
    found = [frame for frame in in_source if frame not in packaged[MOST_FRAMES:]] if packaged else users_frames()
    return list(filter(_shows_a_line, found))


def users_place() -> Location | None:
    """Return the line at which a finding should report what is happening now."""
    frame = source_frame(sys._getframe(1))
    return place_of(frame) if frame else None


def work_place() -> Location | None:
    """Return the line that is launching work: the user's, or on a package's own thread, that package's."""
    if place := users_place():
        return place
    frame: types.FrameType | None = sys._getframe(1)
    while frame and not is_followed_file(frame.f_code.co_filename):
        frame = frame.f_back
    return place_of(frame) if frame else None


def place_in_library(stack: Iterable[Location]) -> Location | None:
    """Return the innermost line of an installed package that the user's code called, skipping GPU frameworks."""
    under = itertools.takewhile(lambda place: place.file and not is_source_file(place.file), list(stack)[::-1])
    return next((place for place in under if is_followed_file(place.file or "")), None)


def running_stack() -> list[Location]:
    """Return the current stack, outermost frame first."""
    return [place_of(frame) for frame, _ in traceback.walk_stack(sys._getframe(1))][::-1]


def place_of(frame: types.FrameType) -> Location:
    return Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def _waiting_for_backward() -> types.FrameType | None:
    """Return the user's frame that is waiting for the backward pass, if this is autograd's thread.

    A backward pass runs on a thread that Python did not start, while the thread that asked for it waits.
    """
    if not isinstance(threading.current_thread(), threading._DummyThread):
        return None
    waiting = [frame for frame in sys._current_frames().values() if frame.f_code.co_name.endswith("run_backward")]
    return users_frame(waiting[0]) if len(waiting) == 1 else None
