"""The one walk over the user's objects. It serves naming, guards, and saving and restoring, and runs no user code."""

import abc
import functools
import re
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from .. import integrations
from ..integrations import values
from ..integrations.values import Step
from ..interrupts import raise_if_from_signal_handler
from ..model.roles import Role
from ..model.wording import reads_as_a_name
from .scope import Variables

Name = TypeVar("Name")

PLAIN = (bool, int, float, complex, str, type(None))
HISTORY = re.compile(r"_+|_i+|_i?\d+|_[ido]h|In|Out|exit|quit|get_ipython|__\w+__")
MACHINERY = re.compile(
    r"(cudagraph_inspector(?!\.examples)|IPython|ipykernel|ipywidgets|traitlets|logging|threading|asyncio|_pytest"
    r"|warp(\._src)?\.context)\b"
)
_WRAPPERS: dict[type, Iterable[str]] = {
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class Walk(abc.ABC, Generic[Name]):
    """Breadth first, so that each thing is opened once, under its shortest name."""

    def __init__(self) -> None:
        # The values too, so that no id is reused meanwhile.
        self.visited: dict[int, object] = {}
        self._queue: deque[tuple[Name, object]] = deque()
        self._libraries = integrations.loaded()

    def add(self, name: Name, value: object) -> None:
        try:
            if self._note(name, value) and id(value) not in self.visited:
                self.visited[id(value)] = value
                self._queue.append((name, value))
        except Exception as error:
            # A user's object can fail in any way at all.
            raise_if_from_signal_handler(error)
            self._failed(name, error)

    def follow(self) -> None:
        while self._queue:
            name, value = self._queue.popleft()
            try:
                self._open(name, value)
            except Exception as error:
                raise_if_from_signal_handler(error)
                self._failed(name, error)

    @abc.abstractmethod
    def _note(self, name: Name, value: Any) -> bool:
        """Hears of each way to a value, and says whether there may be more inside it."""

    @abc.abstractmethod
    def _open(self, name: Name, value: Any) -> None:
        """Adds the parts that matter."""

    @abc.abstractmethod
    def _failed(self, name: Name, error: Exception) -> None:
        """That value could not be looked into, which the result must say."""


def contents_of(value: Any) -> Iterator[tuple[Step, object]] | None:
    """What a container, a closure or a wrapped function holds. None for any other value."""
    kind = type(value)
    if issubclass(kind, dict):
        return ((key_step(key, index), part) for index, (key, part) in enumerate(list(dict.items(value))))
    if base := sequence_base(kind):
        fields = getattr(kind, "_fields", None) if base is tuple else None
        items = enumerate(list(base.__iter__(value)))
        return (
            (Step(f".{fields[at]}" if fields else f"[{at}]", via=((base.__getitem__, at),)), part) for at, part in items
        )
    if base := next((each for each in (set, frozenset) if issubclass(kind, each)), None):
        return ((Step(f"[{at}]"), part) for at, part in enumerate(list(base.__iter__(value))))
    if issubclass(kind, np.ndarray) and (plain := np.asarray(value)).dtype.hasobject:
        return ((Step(f"[{at}]"), part) for at, part in enumerate(plain.ravel().tolist()))
    if kind is types.FunctionType:
        return _closure_of(value)
    if kind in _WRAPPERS:
        return ((Step(f".{name}", via=((getattr, name),)), getattr(value, name)) for name in _WRAPPERS[kind])
    return None


def sequence_base(kind: type) -> Any:
    return next((each for each in (list, tuple, deque) if issubclass(kind, each)), None)


def _closure_of(function: types.FunctionType) -> Iterator[tuple[Step, object]]:
    cells = Variables({}, dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)))
    for index, name in enumerate(cells):
        via = ((getattr, "__closure__"), (tuple.__getitem__, index), (getattr, "cell_contents"))
        yield Step(f".<{name}>", via=via, role=Role.CLOSURE), cells.get(name)


def key_step(key: object, index: int) -> Step:
    parts = key if type(key) is tuple else (key,)
    # Never the repr of an arbitrary key: it could be a tensor.
    if not all(type(each) in PLAIN for each in parts):
        return Step(f"[key {index}]", via=values.by_position(index))
    is_shown = all(reads_as_a_name(each) for each in parts if type(each) is str)
    text = f"[key {index}]" if not is_shown else f'["{key}"]' if type(key) is str else f"[{key!r}]"
    return Step(text, key, True, ((dict.get, key),)) if type(key) is str else Step(text, via=((dict.get, key),))
