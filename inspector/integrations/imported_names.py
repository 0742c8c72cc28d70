"""Wrap a module's functions, including the copies that `from module import name` has already made."""

import contextlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from .events import wrapped

# For each wrapped module, the size of every namespace that had none of its functions. A namespace is searched again
# only when its size changes.
_searched: dict[str, dict[int, int]] = {}


@contextlib.contextmanager
def wrapped_everywhere(module: types.ModuleType, **wrappers: Callable[..., Any]) -> Iterator[None]:
    """Wrap functions as `wrapped` does, and also in the globals of every other module."""
    before = {name: vars(module)[name] for name in wrappers}
    searched = _searched.setdefault(module.__name__, {})
    with wrapped(module, **wrappers):
        ours = {name: vars(module)[name] for name in wrappers}
        _replace_globals({id(before[name]): ours[name] for name in wrappers}, searched)
        try:
            yield
        finally:
            _replace_globals({id(ours[name]): before[name] for name in wrappers}, searched)


def _replace_globals(by_id: dict[int, object], searched: dict[int, int]) -> None:
    for name, module in list(sys.modules.items()):
        if not issubclass(type(module), types.ModuleType):
            continue
        # Asking a lazy module for anything would load it.
        namespace = types.ModuleType.__getattribute__(module, "__dict__")
        if name != "__main__" and searched.get(id(namespace)) == len(namespace):
            continue
        found = {key: by_id[id(value)] for key, value in list(namespace.items()) if id(value) in by_id}
        namespace.update(found)
        searched[id(namespace)] = -1 if found else len(namespace)
