"""Read a library's version from its installed files, without importing the library."""

import importlib.util
import re
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from . import ADAPTERS


class Build(NamedTuple):
    """An installed build. `cuda` is its major CUDA version, or None for a CPU build or one that does not say."""

    version: str
    cuda: int | None


def installed(library: str) -> Build | None:
    if library in ADAPTERS and (name := ADAPTERS[library].distribution):
        return next((Build(found.version, None) for found in metadata.distributions(name=name)), None)
    spec = importlib.util.find_spec(library)
    if spec is None or spec.origin is None:
        return None
    version_file = Path(spec.origin).with_name("version.py" if library == "torch" else "_version.py")
    text = version_file.read_text() if version_file.exists() else ""
    version, cuda = (
        re.search(rf"""^{key}\b.*= *['"]([^'"]+)""", text, re.MULTILINE) for key in ("__version__", "cuda")
    )
    wheels = (major for major in (13, 12, 11) if any(metadata.distributions(name=f"{library}-cuda{major}x")))
    return Build(version[1] if version else "", int(cuda[1].partition(".")[0]) if cuda else next(wheels, None))
