"""Reads and restores Python's mutable objects, without calling any method that a subclass defines."""

import array
import functools
import operator
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ...integrations.values import Mutable
from ..scope import MISSING, Variables

Items = list[tuple[Any, Any]]
# A key filter tells whether a key is to be saved and restored.
KeyFilter = Callable[[Any], bool]


def identical(one: Collection[Any], other: Collection[Any]) -> bool:
    return len(one) == len(other) and all(map(operator.is_, one, other))


def _identical_items(one: Items, other: Items) -> bool:
    return len(one) == len(other) and all(a[0] is b[0] and a[1] is b[1] for a, b in zip(one, other, strict=True))


def items_of(mapping: dict[Any, Any]) -> Items:
    return list((OrderedDict if isinstance(mapping, OrderedDict) else dict).items(mapping))


def mapping(value: Any, wanted: KeyFilter | None = None) -> Mutable:
    """Return a reader and writer for a dict, or for its `wanted` keys.

    The writer never empties the dict, because it may be an object's attributes and other threads keep running.
    """
    base: Any = OrderedDict if issubclass(type(value), OrderedDict) else dict

    def read() -> Items:
        items = items_of(value)
        return [item for item in items if wanted(item[0])] if wanted else items

    def write(saved: Items) -> None:
        kept = {id(key) for key, _ in saved}
        for key, _ in read():
            if id(key) not in kept:
                base.__delitem__(value, key)
        for key, item in saved:
            base.__setitem__(value, key, item)
        if not _identical_items(read(), saved):
            # Only the order is still wrong, and reinserting each key mends it.
            for key, item in saved:
                base.__delitem__(value, key)
                base.__setitem__(value, key, item)

    return Mutable(read, write, _identical_items)


def sequence(value: Any) -> Mutable | None:
    """Return a reader and writer for a list, deque, set, byte array or array of objects, or else None."""
    kind = type(value)
    if issubclass(kind, list):
        return Mutable(lambda: list.copy(value), functools.partial(list.__setitem__, value, slice(None)), identical)
    if issubclass(kind, deque):
        return Mutable(lambda: list(deque.__iter__(value)), _refill(value, deque.clear, deque.extend), identical)
    if issubclass(kind, set):
        return Mutable(lambda: list(set.__iter__(value)), _refill(value, set.clear, set.update), _same_members)
    if issubclass(kind, bytearray | array.array):
        base: Any = bytearray if issubclass(kind, bytearray) else array.array
        whole = slice(None)
        return Mutable(
            functools.partial(base.__getitem__, value, whole),
            functools.partial(base.__setitem__, value, whole),
            _same_bytes,
        )
    if issubclass(kind, np.ndarray) and (plain := np.asarray(value)).dtype.hasobject:
        # The elements are copied as objects. Their bytes are pointers, so comparing those compares identities.
        return Mutable(plain.copy, functools.partial(np.copyto, plain), lambda a, b: a.tobytes() == b.tobytes())
    return None


def _refill(value: Any, clear: Callable[..., None], extend: Callable[..., None]) -> Callable[[Any], None]:
    def write(saved: list[Any]) -> None:
        clear(value)
        extend(value, saved)

    return write


def _same_members(one: list[Any], other: list[Any]) -> bool:
    return set(map(id, one)) == set(map(id, other))


def _same_bytes(one: Any, other: Any) -> bool:
    return bytes(one) == bytes(other)


def _place(read: Callable[[], Any], write: Callable[[Any], object], delete: Callable[[], object]) -> Mutable:
    """Return a reader and writer for a single value. Writing MISSING deletes the value."""
    return Mutable(read, lambda saved: delete() if saved is MISSING else write(saved), operator.is_)


def variable(variables: Variables, name: str) -> Mutable:
    return Mutable(functools.partial(variables.get, name), functools.partial(variables.set, name), operator.is_)


def closure_cell(cell: types.CellType) -> Mutable:
    return variable(Variables({}, {"": cell}), "")


def slot(value: object, descriptor: Any) -> Mutable:
    def read() -> Any:
        try:
            return descriptor.__get__(value)
        except AttributeError:
            return MISSING

    return _place(read, functools.partial(descriptor.__set__, value), functools.partial(descriptor.__delete__, value))


def class_attribute(kind: type, name: str) -> Mutable:
    write, delete = functools.partial(type.__setattr__, kind, name), functools.partial(type.__delattr__, kind, name)
    return _place(lambda: vars(kind).get(name, MISSING), write, delete)
