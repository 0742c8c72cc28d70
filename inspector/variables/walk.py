"""The walk over the user's objects that naming, guards and checkpoints share. It runs none of the user's code."""

import abc
import enum
import functools
import gc
import re
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from .. import integrations
from ..integrations import values
from ..integrations.values import PathStep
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
_CACHED_FUNCTION = type(functools.cache(len))
_WRAPPERS: dict[type, Iterable[str]] = {
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class ObjectWalk(abc.ABC, Generic[Name]):
    """A breadth-first walk, which opens each object once, under its shortest name."""

    def __init__(self) -> None:
        # The values are kept too, so that no id is reused during the walk.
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
        """Record one path to a value, and return True if the value should be opened."""

    @abc.abstractmethod
    def _open(self, name: Name, value: Any) -> None:
        """Call `add` for each part of the value that matters."""

    @abc.abstractmethod
    def _failed(self, name: Name, error: Exception) -> None:
        """Record that the value could not be searched, which the result must report."""


def contents_of(value: Any) -> Iterator[tuple[PathStep, object]] | None:
    """Return the items of a container, a closure or a wrapped function, or None for any other value."""
    kind = type(value)
    if issubclass(kind, dict):
        return _items_of(list(dict.items(value)))
    if base := sequence_base(kind):
        fields = getattr(kind, "_fields", None) if base is tuple else None
        items = enumerate(list(base.__iter__(value)))
        return (
            (PathStep(f".{fields[at]}" if fields else f"[{at}]", via=((base.__getitem__, at),)), part)
            for at, part in items
        )
    if base := next((candidate for candidate in (set, frozenset) if issubclass(kind, candidate)), None):
        return ((PathStep(f"[{at}]"), part) for at, part in enumerate(list(base.__iter__(value))))
    if issubclass(kind, np.ndarray) and (plain := np.asarray(value)).dtype.hasobject:
        return ((PathStep(f"[{at}]"), part) for at, part in enumerate(plain.ravel().tolist()))
    if kind is types.FunctionType:
        return _closure_of(value)
    if kind in _WRAPPERS:
        return ((PathStep(f".{name}", via=((getattr, name),)), getattr(value, name)) for name in _WRAPPERS[kind])
    return None


def cached_results(value: object) -> Iterator[tuple[PathStep, object]]:
    """Yield what a function under `functools.lru_cache` has stored, or the methods under it that an object has."""
    if type(value) is not _CACHED_FUNCTION:
        methods = (item for kind in type(value).__mro__ for item in list(vars(kind).items()))
        yield from ((PathStep(f".{name}"), method) for name, method in methods if type(method) is _CACHED_FUNCTION)
        return
    # The cache has no public access. An unbounded one is a dictionary, and a bounded one refers to each result itself.
    held = [part for part in gc.get_referents(value) if part is not vars(value) and not callable(part)]
    stored = (item for part in held for item in (part.values() if type(part) is dict else (part,)))
    yield from ((PathStep(f"[cached {at}]"), item) for at, item in enumerate(list(stored)) if type(item) not in PLAIN)


def _items_of(items: list[tuple[object, object]]) -> Iterator[tuple[PathStep, object]]:
    labels = _labels_of([key for key, _ in items]) if items and _fields_of(items[0][0]) else None
    for index, (key, part) in enumerate(items):
        step = key_step(key, index)
        yield step._replace(text=f"[{labels[index]}]") if labels else step, part


def _labels_of(keys: list[object]) -> list[str] | None:
    """Return a label such as `num_tokens=4` for each key that is a record, or None if the labels are not unique.

    A label has the record's first number, and the other fields that tell it from the rest.
    """
    records = list(map(_fields_of, keys))
    names = sorted(records[0], key=lambda name: not records[0][name].isdecimal())
    labels: list[str] = []
    for name in names:
        texts = [f"{name}={record.get(name)}" for record in records]
        longer = [", ".join(pair) for pair in zip(labels, texts, strict=True)] if labels else texts
        if len(set(longer)) > len(set(labels)):
            labels = longer
    return labels if all(records) and len(set(labels)) == len(keys) else None


def _fields_of(key: Any) -> dict[str, str]:
    """Return, as text, the fields of a dataclass or named tuple that are safe to show."""
    kind = type(key)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        fields = dict(zip(kind._fields, tuple.__iter__(key), strict=False))
    else:
        fields = {name: values.attributes(key).get(name) for name in getattr(kind, "__dataclass_fields__", ())}
    texts = {name: part._name_ if issubclass(type(part), enum.Enum) else part for name, part in fields.items()}
    return {
        name: str(text)
        for name, text in texts.items()
        if type(text) in (int, bool, type(None)) or (type(text) is str and reads_as_a_name(text))
    }


def sequence_base(kind: type) -> Any:
    return next((base for base in (list, tuple, deque) if issubclass(kind, base)), None)


def _closure_of(function: types.FunctionType) -> Iterator[tuple[PathStep, object]]:
    cells = Variables({}, dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)))
    for index, name in enumerate(cells):
        yield closure_step(name, index), cells.get(name)


@functools.lru_cache(maxsize=4096)
def closure_step(name: str, index: int) -> PathStep:
    return PathStep(f".<{name}>", via=((_cell_of, index), (getattr, "cell_contents")), role=Role.CLOSURE)


def _cell_of(function: Any, index: int) -> types.CellType:
    return function.__closure__[index]


# Each decorator of each layer has cells to check before a replay, so `routes` inlines this call.
_cell_of.inline = "{0}.__closure__[{1}]"  # type: ignore[attr-defined]


def key_step(key: object, index: int) -> PathStep:
    parts = key if type(key) is tuple else (key,)
    # The repr of an arbitrary key is never used, because the key could be a tensor.
    if not all(type(part) in PLAIN for part in parts):
        return PathStep(f"[key {index}]", via=values.by_position(index))
    is_shown = all(reads_as_a_name(part) for part in parts if type(part) is str)
    text = f"[key {index}]"
    if is_shown:
        text = f'["{key}"]' if type(key) is str else f"[{key!r}]"
    return PathStep(text, key, True, ((dict.get, key),)) if type(key) is str else PathStep(text, via=((dict.get, key),))
