"""Wrapping a module's functions also for the code that has already taken them, with `from module import name`."""

import contextlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from .events import wrapped

# By wrapped module, the size of each namespace that had none of its functions. Most are a library's, and stay so.
_searched: dict[str, dict[int, int]] = {}


@contextlib.contextmanager
def wrapped_everywhere(module: types.ModuleType, **wrappers: Callable[..., Any]) -> Iterator[None]:
    """As `wrapped`, and in the globals of every other module too."""
    before, searched = {name: vars(module)[name] for name in wrappers}, _searched.setdefault(module.__name__, {})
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
