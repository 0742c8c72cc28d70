"""Look through the user's variables for arrays, addresses and plain values, within a budget."""

import contextlib
import ctypes
import functools
import itertools
import re
import types
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .. import frameworks
from ..driver import memory
from ..frameworks import generators, values
from ..frameworks.values import Array, HostContents, Role, Step
from ..model.arguments import HIGHEST_ADDRESS, LOWEST_ADDRESS
from .scope import MISSING, Variables
from .usage import Usage

MOST_VALUES, MOST_ITEMS, MOST_DEPTH = 100_000, 5_000, 16

_SMALL_BYTES = 256
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_WORD = re.compile(r"(?=.{0,24}$)([A-Z]{0,5}[a-z]*)([A-Z][a-z]{2,}){0,4}\d{0,6}([a-zA-Z]\d{0,4})?")
HISTORY = re.compile(r"_+|_i+|_i?\d+|_[ido]h|In|Out|exit|quit|get_ipython|__\w+__")
MACHINERY = re.compile(
    r"(cudagraph_inspector(?!\.examples)|IPython|ipykernel|ipywidgets|traitlets|logging|threading|asyncio|_pytest)\b"
)


class Path(NamedTuple):
    """The way from a variable to something inside it, as in `model[0].weight`."""

    root: str
    steps: tuple[Step, ...] = ()

    @property
    def name(self) -> str:
        return self.root + "".join(step.text for step in self.steps)

    @property
    def holder(self) -> "Path":
        return Path(self.root, self.steps[:-1])

    @property
    def role(self) -> Role | None:
        return self.steps[-1].role if self.steps else None

    def is_read(self, usage: Usage, strictly: bool = False) -> bool:
        return usage.may_read(self.root, self.steps, strictly)


@dataclass
class Scan:
    """What the variables led to at one moment. It holds the owners of their arrays."""

    arrays: list[tuple[Path, Array]] = field(default_factory=list)
    # Integers and CUdeviceptrs that may be addresses: arrays of unknown size.
    addresses: list[tuple[Path, Array]] = field(default_factory=list)
    plain: dict[Path, object] = field(default_factory=dict)
    lengths: dict[Path, int] = field(default_factory=dict)
    # Objects that own kernels: a library's, or any with a finalizer and these handles among its attributes.
    code_owners: list[tuple[Path, object, set[int] | None]] = field(default_factory=list)
    # The names of libraries' modules and optimisers, by id.
    names: dict[int, str] = field(default_factory=dict)
    # The type of each value that is not plain, and the ways to libraries' graph objects, by id.
    kinds: dict[Path, type] = field(default_factory=dict)
    graphs: dict[int, list[Path]] = field(default_factory=dict)
    autograd_holders: list[str] = field(default_factory=list)
    generators: list[Any] = field(default_factory=list)
    cut_short: list[str] = field(default_factory=list)


def scan_variables(
    variables: Variables, first: Iterable[str], extra: dict[str, object] | None = None, only_first: bool = False
) -> Scan:
    """Breadth first, so that each thing gets its shortest name; all that the names in `first` lead to comes first."""
    variables = variables.current()
    scanner, preferred = _Scanner(variables.namespace.get("__name__")), dict.fromkeys(first)
    others = [name for name in variables if name not in preferred and not HISTORY.fullmatch(name)]
    for names in (preferred, [] if only_first else others):
        scanner.visit_all((Path(name), variables.get(name)) for name in names)
    scanner.visit_all((Path(name), value) for name, value in (extra or {}).items())
    return scanner.found


def holds_device_array(value: object) -> bool:
    return any(not array.on_host for _, array in scan_variables(Variables({}), (), {"value": value}).arrays)


class _Scanner:
    def __init__(self, users_module: object) -> None:
        self.found = Scan()
        self._users_module = users_module
        self._budget = MOST_VALUES
        # The values too, so that no id is reused during the scan.
        self._visited: dict[int, object] = {}
        self._libraries = frameworks.loaded()

    def visit_all(self, roots: Iterable[tuple[Path, object]]) -> None:
        queue: deque[tuple[Path, object, object]] = deque((path, value, None) for path, value in roots)
        while queue:
            path, value, holder = queue.popleft()
            # A user's object can fail in any way at all; it is then simply not looked into.
            with contextlib.suppress(Exception):
                if self._note(path, value, holder):
                    queue += [
                        (Path(path.root, (*path.steps, step)), part, value) for step, part in self._open(path, value)
                    ]

    def _note(self, path: Path, value: Any, holder: object) -> bool:
        """Record the value. True if there may be more inside it."""
        kind = type(value)
        if memory.is_pointer(value) or kind is ctypes.c_void_p or (kind is int and value >= LOWEST_ADDRESS):
            address = (value.value or 0) if kind is ctypes.c_void_p else int(value)
            owner = holder if holder is not None and values.has_finalizer(holder) else None
            if address < HIGHEST_ADDRESS:
                self.found.addresses.append((path, Array(address, 0, owner=owner)))
            if kind is int:
                self.found.plain[path] = value
            return False
        if kind in _PLAIN or issubclass(kind, np.number | np.bool_):
            self.found.plain[path] = value if kind in _PLAIN else value.item()
            return False
        if any(each.is_graph(value) for each in self._libraries):
            self.found.graphs.setdefault(id(value), []).append(path)
            return False
        if value is MISSING or issubclass(kind, types.ModuleType) or MACHINERY.match(str(kind.__module__)):
            return False
        self.found.kinds[path] = kind
        if generators.state_of(value):
            self.found.generators.append(value)
            return False
        library = next((each for each in self._libraries if each.is_array(value)), None)
        if library and library.holds_autograd_graph(value):
            self.found.autograd_holders.append(path.name)
        array = library.describe(value) if library else None if kind in (list, dict) else values.describe(value)
        if array and array.address and array.nbytes:
            self.found.arrays.append((path, array))
            if contents := small_contents(array):
                self.found.plain[path] = contents
        return bool(library) or not array

    def _open(self, path: Path, value: Any) -> list[tuple[Step, object]]:
        if id(value) in self._visited:
            return []
        self._visited[id(value)] = value
        room = min(MOST_ITEMS, self._budget) if len(path.steps) < MOST_DEPTH else 0
        parts = list(itertools.islice(self._parts(path, value), room + 1))
        # A long list of numbers hides no arrays.
        if len(parts) > room and not all(type(part) in _PLAIN for _, part in parts):
            self.found.cut_short.append(path.name)
        elif len(parts) > room:
            room = min(room, 100)
        self._budget -= len(parts[:room])
        return parts[:room]

    def _parts(self, path: Path, value: Any) -> Iterator[tuple[Step, object]]:
        kind = type(value)
        for library in self._libraries:
            if (parts := library.parts(value)) is not None:
                self.found.names[id(value)] = path.name
                yield from parts
                return
        if issubclass(kind, dict):
            yield from ((key_step(key, index), part) for index, (key, part) in enumerate(dict.items(value)))
        elif base := next((each for each in (list, tuple, deque) if issubclass(kind, each)), None):
            self.found.lengths[path] = base.__len__(value)
            fields = getattr(kind, "_fields", None) if base is tuple else None
            for index, part in enumerate(base.__iter__(value)):
                yield Step(f".{fields[index]}" if fields else f"[{index}]", via=((base.__getitem__, index),)), part
        elif kind is types.FunctionType:
            cells = Variables({}, dict(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)))
            for index, name in enumerate(cells):
                via = ((getattr, "__closure__"), (tuple.__getitem__, index), (getattr, "cell_contents"))
                yield Step(f".<{name}>", via=via), cells.get(name)
        elif kind is types.MethodType:
            yield Step(".__self__", via=((getattr, "__self__"),)), value.__self__
        elif values.owns_code(value):
            self.found.code_owners.append((path, value, None))
        else:
            yield from self._attributes(path, value)

    def _attributes(self, path: Path, value: Any) -> Iterator[tuple[Step, object]]:
        is_class = issubclass(type(value), type)
        is_users = (value if is_class else type(value)).__module__ == self._users_module
        parts = (dict(vars(value)) if is_users else {}) if is_class else values.attributes(value)
        if parts and values.has_finalizer(value):
            handles = {int(part) for part in parts.values() if type(part) is int or memory.is_code_handle(part)}
            self.found.code_owners.append((path, value, handles))
        for name, part in parts.items():
            if not name.startswith("__"):
                step = values.attribute_step(value, name, loose=not is_users)
                yield step._replace(via=((type.__getattribute__, name),)) if is_class else step, part


def key_step(key: object, index: int) -> Step:
    parts = key if type(key) is tuple else (key,)
    # Never the repr of an arbitrary key: it could be a tensor.
    if not all(type(each) in _PLAIN and type(each) is not bytes for each in parts):
        return Step(f"[key {index}]", via=values.by_position(index))
    is_shown = all(_reads_as_a_name(each) for each in parts if type(each) is str)
    text = f"[key {index}]" if not is_shown else f'["{key}"]' if type(key) is str else f"[{key!r}]"
    return Step(text, key, True, ((dict.get, key),)) if type(key) is str else Step(text, via=((dict.get, key),))


@functools.lru_cache(maxsize=4096)
def _reads_as_a_name(key: str) -> bool:
    """As `layers.0.q_proj` does. A cache's keys may be tokens, addresses or prompts, which are never shown."""
    return len(key) <= 120 and key.count(" ") < 3 and all(map(_WORD.fullmatch, re.split(r"[_.\-/: ]", key)))


def small_contents(array: Array | None) -> HostContents | None:
    """Memory that no array owns may be gone, and is never read."""
    if array and array.on_host and array.owner is not None and array.dtype and 0 < array.nbytes <= _SMALL_BYTES:
        return HostContents(ctypes.string_at(array.address, array.nbytes), array.dtype)
    return None


def describe(value: Any) -> Array | None:
    library = next((each for each in frameworks.loaded() if each.is_array(value)), None)
    return library.describe(value) if library else values.describe(value)
