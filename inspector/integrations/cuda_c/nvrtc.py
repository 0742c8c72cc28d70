"""Collect the source that CuPy, cuda.core and cuda.bindings give to NVRTC, and the PTX that the driver is given.

The calls themselves are not changed.
"""

import types
from collections.abc import Callable
from typing import Any

from ..events import wrap_for_good

# By the last part of a module's name, its function that is given the source.
_GIVEN_SOURCE = {
    "nvrtc": "nvrtcCreateProgram",
    # cuda.core's `Program` is a compiled class that hides its source. It shows it only to this check of its type.
    "_program": "assert_type",
    # This is above CuPy's cache, so it sees a kernel that is not compiled again.
    "compiler": "_compile_module_with_cache",
    "driver": "cuModuleLoadData",
}
# Those that define a kernel, and that have not been read yet.
sources: list[str] = []
ptx_modules: set[str] = set()


def _note(source: object) -> None:
    if isinstance(source, bytes) and source.startswith(b"\x7fELF"):
        return
    text = source.decode(errors="replace") if isinstance(source, bytes | bytearray) else source
    # The loops that CuPy writes itself take their arrays in structs, of which the source says nothing useful.
    if isinstance(text, str) and "__global__" in text and "CIndexer<" not in text and text not in sources:
        sources.append(text)
    elif isinstance(text, str) and ".entry" in text:
        ptx_modules.add(text)


def _noting_first_argument(function: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    result = function(*args, **kwargs)
    _note(args[0] if args else kwargs.get("src"))
    return result


def follow_sources(module: types.ModuleType) -> None:
    """The package's `__init__` has this called for each of the modules, when the program imports it."""
    if (name := _GIVEN_SOURCE[module.__name__.rpartition(".")[2]]) in vars(module):
        wrap_for_good(module, name, _noting_first_argument)
