"""Which source files are the user's own, and which are a library's."""

import functools
import re
import site
import sysconfig
from pathlib import Path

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
_LIBRARY_FILES = re.compile(r"/site-packages/|\.p(yx|xd|xi)$|/torchinductor_")


@functools.lru_cache(maxsize=4096)
def is_users_file(filename: str) -> bool:
    return not filename.startswith(_LIBRARY_FOLDERS) and not _LIBRARY_FILES.search(filename)


def is_inspectors_file(filename: str) -> bool:
    return filename.startswith(f"{_PACKAGE}/") and not filename.startswith(f"{_PACKAGE}/examples/")
