"""One adapter for each GPU library. No adapter is loaded until the user has imported its library.

Start with `library.py`, the base class of adapters, and then `warp.py`, a complete one. Triton launches on torch's
current stream, so torch's adapter installs the hook of `triton.py`.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .library import Library
from .owners import Owner, cuda_owner_of
from .private_names import MissingName


class Adapter(NamedTuple):
    """The facts about a library that are needed before the library or its adapter is imported."""

    # The module in this package that has the adapter as `LIBRARY`.
    module: str
    # An attribute that the library has only once its import has finished.
    ready_attribute: str
    oldest_release: tuple[int, int]
    # The library's name on PyPI, if one distribution serves every version of CUDA.
    distribution: str | None = None
    # True if the library's eager kernels may read a graph's outputs without any hook seeing it.
    has_unseen_reads: bool = True
    # The import that a watch waits for, if that is not the library's own.
    watched_import: str | None = None


# The key is the name that the user imports.
ADAPTERS = {
    "torch": Adapter(".pytorch", "optim", (2, 8), has_unseen_reads=False),
    "cupy": Adapter(".cupy", "cuda", (13, 0)),
    "warp": Adapter(".warp", "__version__", (1, 8), "warp-lang"),
    # cuda.core takes another `__name__` as it loads, which hides it from import hooks.
    "cuda.core": Adapter(
        ".cuda_core", "graph", (0, 5), "cuda-core", has_unseen_reads=False, watched_import="cuda.core.graph"
    ),
}
# These modules only report graphs to a watch. The value names the adapter in `cuda_bindings.py`.
_BINDINGS = {"cuda.bindings.driver": "DRIVER", "cuda.bindings.runtime": "RUNTIME"}

NAMES = tuple(ADAPTERS)
OLDEST = {name: adapter.oldest_release for name, adapter in ADAPTERS.items()}
# The import after which a watch hooks each library.
WATCHED = {name: name for name in _BINDINGS} | {name: row.watched_import or name for name, row in ADAPTERS.items()}
# The libraries whose eager work a watch can count.
COUNTED_LIBRARIES = ("torch",)
# The modules of compilers, caches and handles, whose state is never the user's to save or restore.
MACHINERY = ("torch._dynamo", "torch._inductor", "torch._functorch", "torch._ops", "torch.cuda", "triton", "cupy.cuda")
# The packages whose own code is not guarded. Their adapters say what they read instead.
UNGUARDED_PACKAGES = (*(name.partition(".")[0] for name in NAMES), "triton", "cupyx", "cupy_backends", "cudnn", "numba")


def loaded() -> list[Library]:
    """Return the adapters of the libraries that the user has imported."""
    return [
        _adapter(row.module) for name, row in ADAPTERS.items() if hasattr(sys.modules.get(name), row.ready_attribute)
    ]


def missing_names(thorough: bool = False) -> list[MissingName]:
    """Return the private names that we use and the imported libraries lack. `thorough` imports lazy modules too."""
    if thorough:
        for library in loaded():
            library.probe_lazy_names()
    return [name for library in loaded() for name in library.private_names.missing]


def has_unseen_reads() -> bool:
    """Tell whether the user has imported a library that can read GPU memory unseen."""
    return any(name in sys.modules for name, row in ADAPTERS.items() if row.has_unseen_reads)


def adapter_of(name: str) -> Library:
    return _adapter(".cuda_bindings", _BINDINGS[name]) if name in _BINDINGS else _adapter(ADAPTERS[name].module)


def owner_of(graph: Any) -> Owner:
    """Return the `Owner` of any library's graph. Its closures hold `graph`, which keeps the handle alive."""
    for library in loaded():
        if library.is_graph(graph) and (owner := library.owner_of(graph)):
            return owner
    return cuda_owner_of(graph)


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
