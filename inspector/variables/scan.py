"""Searches the user's variables for arrays, addresses and plain values, within a budget."""

import contextvars
import ctypes
import itertools
import os
import threading
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import integrations
from ..driver import memory
from ..integrations import generators, owners, values
from ..integrations.values import Array, PathStep
from ..interrupts import raise_if_from_signal_handler
from ..model.arguments import HIGHEST_ADDRESS, LOWEST_ADDRESS
from ..model.facts import HostContents
from .files import is_users_file
from .paths import Path, follow_steps, is_indirect, without_closures
from .reads.callees import is_followed_class
from .scope import MISSING, FrameVariables, Variables
from .walk import HISTORY, MACHINERY, PLAIN, ObjectWalk, cached_results, contents_of, sequence_base

MOST_VALUES, MOST_ITEMS, MOST_DEPTH = 100_000, 5_000, 16

_SMALL_BYTES = 256


@dataclass
class Scan:
    """What the variables referred to at one moment. A scan keeps the owners of its arrays alive."""

    arrays: list[tuple[Path, Array]] = field(default_factory=list)
    # Integers and CUdeviceptrs that may be addresses are listed as arrays of unknown size.
    addresses: list[tuple[Path, Array]] = field(default_factory=list)
    plain: dict[Path, object] = field(default_factory=dict)
    lengths: dict[Path, int] = field(default_factory=dict)
    # These objects own kernels: a library's, or any with a finalizer and the given handles among its attributes.
    code_owners: list[tuple[Path, object, set[int] | None]] = field(default_factory=list)
    # This maps the id of each library module or optimiser to its name.
    names: dict[int, str] = field(default_factory=dict)
    # `kinds` and `ids` have the type and id of each value that is not plain. `graphs` has the paths to libraries' graph
    # objects, by id or handle.
    kinds: dict[Path, type] = field(default_factory=dict)
    ids: dict[Path, int] = field(default_factory=dict)
    graphs: dict[int, list[Path]] = field(default_factory=dict)
    autograd_holders: list[str] = field(default_factory=list)
    generators: list[Any] = field(default_factory=list)
    cut_short: list[str] = field(default_factory=list)
    # This maps each path that could not be searched to the type of the error.
    failed: dict[str, str] = field(default_factory=dict)

    def add_missing(self, other: "Scan") -> None:
        """Add the entries of `other` whose paths this scan lacks."""
        for name, found in vars(other).items():
            mine = getattr(self, name)
            if isinstance(found, dict):
                mine.update(found | mine)
            elif name in ("arrays", "addresses"):
                known = {path for path, _ in mine}
                mine.extend({path: (path, array) for path, array in found if path not in known}.values())
            else:
                mine.extend(found)


def scan_variables(
    variables: Variables,
    first: Iterable[str],
    extra: dict[str, object] | None = None,
    only_first: bool = False,
    opens_caches: bool = False,
) -> Scan:
    """Scan the variables named in `first`, then the others unless `only_first` is set, and then `extra`."""
    variables = variables.current()
    scanner = Scanner(variables.namespace.get("__name__"))
    scanner.opens_caches = opens_caches
    preferred = dict.fromkeys(first)
    others = [name for name in variables if name not in preferred and not HISTORY.fullmatch(name)]
    for names in (preferred, [] if only_first else others):
        scanner.opens_modules = names is preferred
        scanner.visit_all((Path(name), variables.get(name)) for name in names)
    scanner.visit_all((Path(name), value) for name, value in (extra or {}).items())
    return scanner.found


def holds_device_array(value: object) -> bool:
    return any(not array.on_host for _, array in scan_variables(Variables({}), (), {"value": value}).arrays)


class Scanner(ObjectWalk[Path]):
    """A walk that fills in the scan `found`. `users_module` names the module whose classes are the user's own.

    While `stays_with_libraries` is set, the walk opens only what a library's code could use by itself, because followed
    code reports its own reads. One config object would otherwise lead to a whole engine. `opens_caches` adds the
    results in a `functools.lru_cache`, whose paths cannot be followed later.
    """

    def __init__(self, users_module: object) -> None:
        super().__init__()
        self.found = Scan()
        self._users_module, self._budget = users_module, MOST_VALUES
        self.opens_modules = self.opens_caches = self.stays_with_libraries = False
        self._holder: object = None

    def visit_all(self, roots: Iterable[tuple[Path, object]]) -> None:
        self._holder = None
        for path, value in roots:
            self.add(path, value)
        self.follow()

    def visit_items(self, path: Path, sequence: object, first: int) -> None:
        items = itertools.islice(contents_of(sequence) or (), first, None) if sequence_base(type(sequence)) else ()
        self.visit_all((path + step, item) for step, item in items)

    def release(self) -> None:
        self.visited.clear()
        self._holder = None

    def note(self, path: Path, value: object) -> None:
        """Record one value, without opening it."""
        self._holder = None
        if self._note(path, value) and any(library.forward_of(value) for library in self._libraries):
            self._name_module(path, value)

    def _name_module(self, path: Path, module: object) -> None:
        name = without_closures(path.name)
        known = self.found.names.setdefault(id(module), name)
        if known != name and is_indirect(known) and not is_indirect(name):
            self.found.names[id(module)] = name

    def _failed(self, path: Path, error: Exception) -> None:
        self.found.failed[path.name] = type(error).__name__

    def _note(self, path: Path, value: Any) -> bool:
        kind, holder = type(value), self._holder
        if memory.is_pointer(value) or kind is ctypes.c_void_p or (kind is int and value >= LOWEST_ADDRESS):
            address = (value.value or 0) if kind is ctypes.c_void_p else int(value)
            owner = holder if holder is not None and values.has_finalizer(holder) else None
            if address < HIGHEST_ADDRESS:
                self.found.addresses.append((path, Array(address, 0, owner=owner)))
            if kind is int:
                self.found.plain[path] = value
            return False
        if kind in PLAIN or issubclass(kind, np.number | np.bool_):
            self.found.plain[path] = value if kind in PLAIN else value.item()
            return False
        if any(known.is_graph(value) for known in self._libraries):
            self.found.graphs.setdefault(id(value), []).append(path)
            return False
        if handle := owners.handle_in(value):
            self.found.graphs.setdefault(handle, []).append(path)
            return False
        if issubclass(kind, types.ModuleType):
            return self.opens_modules and is_users_file(vars(value).get("__file__") or "<frozen>")
        if value is MISSING or MACHINERY.match(str(kind.__module__)):
            return False
        self.found.kinds[path], self.found.ids[path] = kind, id(value)
        if generators.state_of(value):
            self.found.generators.append(value)
            return False
        library = next((known for known in self._libraries if known.is_array(value)), None)
        if library and library.holds_autograd_graph(value):
            self.found.autograd_holders.append(path.name)
        if library:
            array = library.describe(value)
        elif kind in (list, dict):
            array = None
        else:
            array = values.describe(value)
        if array and array.address and array.nbytes:
            self.found.arrays.append((path, array))
            if contents := small_contents(array):
                self.found.plain[path] = contents
        return bool(library) or not array

    def _is_for_followed_code(self, value: object) -> bool:
        if type(value) in (types.FunctionType, types.MethodType):
            return True
        is_container = issubclass(type(value), dict) or sequence_base(type(value))
        is_librarys = any(library.parts(value) is not None for library in self._libraries)
        return not is_container and not is_librarys and is_followed_class(type(value))

    def _open(self, path: Path, value: Any) -> None:
        if self.stays_with_libraries and self._is_for_followed_code(value):
            return
        room = min(MOST_ITEMS, self._budget) if len(path.steps) < MOST_DEPTH else 0
        parts = list(itertools.islice(self._parts(path, value), room + 1))
        # A long list of numbers contains no arrays, so cutting it short is not reported.
        if len(parts) > room and not all(type(part) in PLAIN for _, part in parts):
            self.found.cut_short.append(path.name)
        elif len(parts) > room:
            room = min(room, 100)
        self._budget -= len(parts[:room])
        self._holder = value
        for step, part in parts[:room]:
            self.add(path + step, part)

    def _parts(self, path: Path, value: Any) -> Iterator[tuple[PathStep, object]]:
        kind = type(value)
        for library in self._libraries:
            if (parts := library.parts(value)) is not None:
                self._name_module(path, value)
                yield from parts
                return
        if issubclass(kind, types.ModuleType):
            for name, part in list(vars(value).items()):
                if not isinstance(part, type | types.FunctionType) and not name.startswith("__"):
                    yield values.attribute_step(value, name, False), part
            return
        if self.opens_caches:
            yield from cached_results(value)
        if base := sequence_base(kind):
            self.found.lengths[path] = base.__len__(value)
        if (contents := contents_of(value)) is not None:
            yield from contents
        elif values.owns_code(value):
            self.found.code_owners.append((path, value, None))
        else:
            yield from self._attributes(path, value)

    def _attributes(self, path: Path, value: Any) -> Iterator[tuple[PathStep, object]]:
        is_class = issubclass(type(value), type)
        is_users = (value if is_class else type(value)).__module__ == self._users_module
        if is_class and not is_users:
            return
        parts = dict(vars(value)) if is_class else values.attributes(value)
        if parts and values.has_finalizer(value):
            handles = {int(part) for part in parts.values() if type(part) is int or memory.is_code_handle(part)}
            self.found.code_owners.append((path, value, handles))
        for name, part in parts.items():
            if not name.startswith("__"):
                step = values.attribute_step(value, name, loose=not is_users)
                yield step._replace(via=((type.__getattribute__, name),)) if is_class else step, part


def small_contents(array: Array | None) -> HostContents | None:
    """Return the contents of a small host array, or None. Memory with no owner may be gone, and is never read."""
    if array and array.on_host and array.owner is not None and 0 < array.nbytes <= _SMALL_BYTES:
        dtype = array.dtype or ("uint8" if isinstance(array.owner, bytes) else None)
        if dtype:
            return HostContents(ctypes.string_at(array.address, array.nbytes), dtype, array.shape, array.strides)
    return None


def describe(value: Any) -> Array | None:
    """Describe an array. Return None for any other value, or for a closed or half-built array that raises."""
    library = next((library for library in integrations.loaded() if library.is_array(value)), None)
    try:
        return library.describe(value) if library else values.describe(value)
    except Exception as error:
        raise_if_from_signal_handler(error)
        return None


def package_of(value: object) -> str:
    """Return the package of the value's most basic class, because the user's own class may be a subclass."""
    modules = (str(kind.__module__) for kind in type(value).__mro__[-2::-1] if kind.__module__ != "typing")
    return next(modules, "").partition(".")[0]


def address_of(value: Any) -> int | None:
    """Return the address of an array or of a raw pointer."""
    if memory.is_pointer(value) or type(value) is int:
        return int(value)
    if type(value) is ctypes.c_void_p:
        return value.value
    return array.address if (array := describe(value)) else None


def follow(variables: Variables, path: Path) -> object:
    """Return the value that the path leads to now, or MISSING."""
    return follow_steps(variables.current().get(path.root), path.steps)


def scan_frame(frame: types.FrameType, variables: Variables | None = None, opens_caches: bool = False) -> Scan:
    """Scan the variables that the frame's code mentions."""
    code = frame.f_code
    names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars, *code.co_names)
    return scan_variables(variables or FrameVariables(frame), names, only_first=True, opens_caches=opens_caches)


def assign(variables: Variables, path: Path, value: object) -> bool:
    """Assign to the path, or delete it for MISSING. Return False if that is impossible, as in a tuple."""
    if not path.steps:
        variables.set(path.root, value)
        return True
    *hops, (last, *key) = path.steps[-1].via
    holder: Any = follow(variables, Path(path.root, (*path.steps[:-1], PathStep("", via=(*hops, (_itself,))))))
    if isinstance(holder, contextvars.ContextVar) and value is not MISSING:
        holder.set(value)
    elif not key or holder is MISSING or holder is None or isinstance(holder, tuple):
        return False
    elif isinstance(holder, dict) or holder is os.environ:
        base: Any = dict if isinstance(holder, dict) else type(holder)
        if value is MISSING:
            base.pop(holder, key[0], None)
        else:
            base.__setitem__(holder, key[0], value)
    elif isinstance(holder, list):
        if key[0] >= list.__len__(holder):
            return False
        list.__setitem__(holder, key[0], value)
    elif value is not MISSING:
        set_attribute = setattr if isinstance(holder, type | threading.local) else object.__setattr__
        set_attribute(holder, key[0], value)
    return True


def _itself(value: object) -> object:
    return value
