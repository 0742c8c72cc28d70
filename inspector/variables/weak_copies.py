"""Remembers a value for a later rerun, without keeping any of the program's arrays or objects alive."""

import functools
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from .. import integrations
from ..integrations import values
from .paths import MISSING, weak_reference
from .scope import Variables

# A weak copy returns the value, an equivalent one, or MISSING. A function that has to be rebuilt takes its closure
# variables from the mapping, where the mapping has them.
WeakCopy = Callable[[Mapping[str, object]], Any]
_MOST_DEPTH = 6


def keep_weakly(value: Any, depth: int = 0) -> WeakCopy:
    """Return a weak copy. A value that has no weak references, or is short-lived, is remembered by its parts."""
    kind, keep = type(value), functools.partial(keep_weakly, depth=depth + 1)
    if depth > _MOST_DEPTH:
        return lambda _: MISSING
    if library := next((library for library in integrations.loaded() if library.is_array(value)), None):
        array = library.weakly(value)
        return lambda _: MISSING if (found := array()) is None else found
    if make := next(filter(None, (library.factory_of(value) for library in integrations.loaded())), None):
        itself = weakref.ref(value)
        return lambda _: make() if (alive := itself()) is None else alive
    if kind is dict:
        items = {key: keep(part) for key, part in value.items()}
        return lambda names: {key: part for key, get in items.items() if (part := get(names)) is not MISSING}
    if kind in (tuple, list):
        return _built_from(lambda *parts: kind(parts), list(map(keep, value)))
    if issubclass(kind, tuple):
        # A constructor in Python is the user's code, and one in C, such as torch.Size's, cannot be skipped.
        constructors = (vars(base).get("__new__") for base in kind.__mro__)
        new = next(found for found in constructors if type(found) is types.BuiltinFunctionType)
        return _built_from(lambda *parts: new(kind, parts), list(map(keep, value)))
    if kind is types.MethodType:
        return _built_from(kind, [keep(value.__func__), keep(value.__self__)])
    if kind is functools.partial:
        parts = [keep(value.func), keep(value.args), keep(value.keywords)]
        return _built_from(lambda function, args, keywords: kind(function, *args, **keywords), parts)
    if kind is types.FunctionType:
        return _function(value, keep)
    if (reference := weak_reference(value)) and _is_record_of_arrays(value):
        copy = _built_from(functools.partial(_instance, kind), [keep(values.attributes(value))])
        return lambda names: copy(names) if (alive := reference()) is MISSING else alive
    if reference:
        return lambda _: reference()
    if attributes := values.attributes(value):
        return _built_from(functools.partial(_instance, kind), [keep(attributes)])
    return lambda _: value


def _is_record_of_arrays(value: object) -> bool:
    """Tell whether the value is a dataclass of arrays, which an engine builds for one capture and then drops."""
    if not hasattr(type(value), "__dataclass_fields__") or values.has_finalizer(value):
        return False
    return any(
        library.is_array(part) for part in values.attributes(value).values() for library in integrations.loaded()
    )


def _built_from(build: Callable[..., object], parts: list[WeakCopy]) -> WeakCopy:
    def get(names: Mapping[str, object]) -> object:
        found = [part(names) for part in parts]
        return MISSING if any(part is MISSING for part in found) else build(*found)

    return get


def _instance(kind: Any, attributes: dict[str, object]) -> object:
    instance = kind.__new__(kind)
    for name, part in attributes.items():
        object.__setattr__(instance, name, part)
    return instance


def _function(function: types.FunctionType, keep: Callable[[Any], WeakCopy]) -> WeakCopy:
    code, namespace, itself = function.__code__, function.__globals__, weak_reference(function)
    cells = Variables({}, dict(zip(code.co_freevars, function.__closure__ or (), strict=True)))
    closure = {name: keep(cells.get(name)) for name in code.co_freevars}
    defaults, keywords = keep(function.__defaults__), keep(function.__kwdefaults__)

    def get(names: Mapping[str, object]) -> object:
        if itself and (alive := itself()) is not MISSING:
            return alive
        found = [kept(names) if (now := names.get(name, MISSING)) is MISSING else now for name, kept in closure.items()]
        if (given := defaults(names)) is MISSING:
            return MISSING
        new_cells = tuple(types.CellType() if part is MISSING else types.CellType(part) for part in found)
        made = types.FunctionType(code, namespace, None, given, new_cells)
        made.__kwdefaults__ = keywords(names)
        return made

    return get
