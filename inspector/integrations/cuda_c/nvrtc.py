"""Collect the source that CuPy, cuda.core and cuda.bindings give to NVRTC, and the PTX that the driver is given.

The calls themselves are not changed.
"""

import types
from collections.abc import Callable
from typing import Any

from ..events import wrap_permanently

# The function that receives the source, by the last part of its module's name.
_GIVEN_SOURCE = {
    "nvrtc": "nvrtcCreateProgram",
    # cuda.core's `Program` is a compiled class that passes its source only to this type check.
    "_program": "assert_type",
    # This function sits above CuPy's cache, so it also sees cached kernels.
    "compiler": "_compile_module_with_cache",
    "driver": "cuModuleLoadData",
}
# The sources that define a kernel and have not been parsed yet.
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
    """Wrap the module's function that receives source. The root `__init__` calls this on each module's import."""
    if (name := _GIVEN_SOURCE[module.__name__.rpartition(".")[2]]) in vars(module):
        wrap_permanently(module, name, _noting_first_argument)
