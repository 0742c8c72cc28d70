"""What is particular to each GPU library. Nothing here is loaded until the user has imported that library.

Triton launches on torch's current stream, so torch's adapter puts in the hook of `triton.py`.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .library import Library
from .private_names import MissingName

# The user's import, a name that shows it has finished, and the module here that has its `LIBRARY`.
_ADAPTERS = {
    "torch": ("optim", ".pytorch"),
    "cupy": ("cuda", ".cupy"),
    "warp": ("__version__", ".warp"),
    "cuda.core": ("graph", ".cuda_core"),
}
# These only report graphs to a watch. Each has its name in `cuda_bindings`.
_SOURCES = {"cuda.bindings.driver": "DRIVER", "cuda.bindings.runtime": "RUNTIME"}
NAMES = tuple(_ADAPTERS)
# Each with the import to wait for. cuda.core takes another `__name__` as it loads, which hides it from import hooks.
WATCHED = {**{name: name for name in (*_SOURCES, *NAMES)}, "cuda.core": "cuda.core.graph"}
OLDEST = {"torch": (2, 8), "cupy": (13, 0), "warp": (1, 8), "cuda.core": (0, 5)}
# Those whose eager work a watch can count.
COUNTED_LIBRARIES = ("torch",)

# The modules of compilers, caches and handles, whose state is never the user's to save or to put back.
MACHINERY = ("torch._dynamo", "torch._inductor", "torch._functorch", "torch._ops", "torch.cuda", "triton", "cupy.cuda")
# The packages whose own code is not guarded. Their adapters say what they read instead.
UNGUARDED_PACKAGES = ("torch", "triton", "cupy", "cupyx", "cupy_backends", "warp", "cuda", "cudnn", "numba")


def loaded() -> list[Library]:
    """The adapters of the libraries that the user has imported."""
    return [_adapter(module) for name, (sign, module) in _ADAPTERS.items() if hasattr(sys.modules.get(name), sign)]


def missing_names(thorough: bool = False) -> list[MissingName]:
    """The private names that the inspector uses and the imported libraries lack. `thorough` imports more of them."""
    for library in loaded() if thorough else ():
        library.probe_lazy_names()
    return [each for library in loaded() for each in library.private_names.missing]


def has_unseen_reads() -> bool:
    return "cupy" in sys.modules or "warp" in sys.modules


def adapter_of(name: str) -> Library:
    return _adapter(".cuda_bindings", _SOURCES[name]) if name in _SOURCES else _adapter(_ADAPTERS[name][1])


@functools.cache
def _adapter(module: str, name: str = "LIBRARY") -> Library:
    return getattr(importlib.import_module(module, __name__), name)


@contextlib.contextmanager
def rerunning() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for library in loaded():
            stack.enter_context(library.rerunning())
        yield


def hide_from_compilers(*callbacks: Callable[..., Any]) -> None:
    for library in loaded():
        library.hide_from_compiler(*callbacks)
