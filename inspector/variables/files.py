"""Which source files are the user's own, and which are a library's."""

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

# The packages that `--source` names, once for each watch or magic that asks.
_source_packages: list[str] = []


@functools.lru_cache(maxsize=4096)
def is_users_file(filename: str) -> bool:
    return not filename.startswith(_LIBRARY_FOLDERS) and not _LIBRARY_FILES.search(filename)


@functools.lru_cache(maxsize=4096)
def is_followed_file(filename: str) -> bool:
    """Whether its code is guarded. That is all code but the standard library and the GPU frameworks' insides."""
    if is_users_file(filename):
        return True
    return "-packages/" in filename and not is_inspectors_file(filename) and not _IN_UNFOLLOWED.search(filename)


@functools.lru_cache(maxsize=4096)
def is_source_file(filename: str) -> bool:
    """Whether lines and names are given in this file. A verdict must go by `is_users_file`, which no option changes."""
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
        top, is_name = package.partition(".")[0], all(map(str.isidentifier, package.split(".")))
        if not is_name or not (top in sys.modules or importlib.util.find_spec(top)):
            raise OptionError(f"No package called {package!r} is installed. --source takes the name that you import.")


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


def source_frame(frame: types.FrameType | None) -> types.FrameType | None:
    """As `innermost_users_frame`, but the packages that `--source` names count too."""
    while frame and not is_source_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame or _waiting_for_backward()


def source_frames() -> list[types.FrameType]:
    """As `users_frames`, with the innermost few frames of the packages that `--source` names."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    in_source = [frame for frame in frames if is_source_file(frame.f_code.co_filename)]
    packaged = [frame for frame in in_source if not is_users_file(frame.f_code.co_filename)]
    return [frame for frame in in_source if frame not in packaged[MOST_FRAMES:]] if packaged else users_frames()


def users_place() -> Location | None:
    """The line that a finding gives for what is happening now."""
    frame = source_frame(sys._getframe(1))
    return place_of(frame) if frame else None


def place_in_library(stack: Iterable[Location]) -> Location | None:
    """The innermost line of an installed package under the user's last frame. GPU frameworks are passed over."""
    under = itertools.takewhile(lambda place: place.file and not is_source_file(place.file), list(stack)[::-1])
    return next((place for place in under if is_followed_file(place.file or "")), None)


def running_stack() -> list[Location]:
    """From the outermost frame inward."""
    return [place_of(frame) for frame, _ in traceback.walk_stack(sys._getframe(1))][::-1]


def place_of(frame: types.FrameType) -> Location:
    return Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def _waiting_for_backward() -> types.FrameType | None:
    """A backward pass runs on a thread that Python did not start, while the thread that asked for it waits."""
    if not isinstance(threading.current_thread(), threading._DummyThread):
        return None
    waiting = [each for each in sys._current_frames().values() if each.f_code.co_name.endswith("run_backward")]
    return users_frame(waiting[0]) if len(waiting) == 1 else None
