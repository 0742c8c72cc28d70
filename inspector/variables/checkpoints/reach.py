"""Finds everything that some code could reach through objects, functions, classes and modules."""

import contextlib
import functools
import io
import re
import sys
import types
import weakref
from typing import Any, NamedTuple

import wrapt

from ... import integrations
from ...driver import memory
from ...integrations import generators, values
from ...integrations.values import Mutable
from ...model import wording
from ...model.arguments import HIGHEST_ADDRESS, LOWEST_ADDRESS
from ...model.mentions import variable_of
from .. import bytecode, scan
from ..files import is_users_file
from ..scope import MISSING, Scope, Variables
from ..walk import HISTORY, MACHINERY, ObjectWalk, contents_of
from . import containers

MOST_OBJECTS = 300_000
_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, type(...)}
# Code that uses one of these names can reach any variable.
_REFLECTION = {"globals", "locals", "vars", "eval", "exec", "get_ipython"}
_SETTERS = {"setattr", "__setattr__", "vars", "__dict__"}
_MACHINERY = re.compile(
    rf"({'|'.join(['weakref', '_weakrefset', 'concurrent', 'multiprocessing', *integrations.MACHINERY])})\b"
)


class Part(NamedTuple):
    """A piece of mutable state: a whole container, or the single value `key` in `holder`."""

    name: str
    holder: object
    state: Mutable
    key: str | None = None
    # This is True for state that a library keeps outside Python attributes, such as a tensor's gradient.
    is_hidden: bool = False


class Reach(ObjectWalk[str]):
    """The objects that some code can reach. The search runs none of the user's code, except the array protocols.

    The user's functions and classes are followed completely. In a module or a library's class, only the attributes that
    the code mentions are followed, because the rest is that library's internal state.
    """

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[Part] = []
        self.arrays: list[tuple[str, Any]] = []
        # These integers may be addresses.
        self.addresses: list[tuple[str, int]] = []
        # This maps the name of each iterator, queue or open file to a description of it.
        self.unrewindable: dict[str, str] = {}
        self.unrewindable_by_id: dict[int, str] = {}
        self.cut_short: list[str] = []
        self.words: set[str] = set()
        self.packages: set[str] = set()
        # This maps the id of a namespace to the globals in it that the code may use.
        self.globals: dict[int, set[str]] = {}
        self._assigned: set[str] = set()
        self._by_word: list[tuple[str, Any, set[str]]] = []

    @classmethod
    def of(cls, scope: Scope) -> "Reach":
        reach = cls()
        for name in scope.variables.cells:
            reach._add_place(name, scope.variables.cells[name], containers.variable(scope.variables, name), name)
        for code in scope.codes:
            reach.add_code(code, scope.variables.namespace)
        reach.follow()
        return reach

    @property
    def listed_unrewindable(self) -> str:
        return wording.listed([f"`{name}` ({what})" for name, what in self.unrewindable.items()], 6)

    def _note(self, name: str, value: Any) -> bool:
        kind = type(value)
        if (kind is int and LOWEST_ADDRESS <= value < HIGHEST_ADDRESS) or memory.is_pointer(value):
            self.addresses.append((name, int(value)))
            return False
        return kind not in _ATOMS and value is not MISSING

    def _failed(self, name: str, error: Exception | None = None) -> None:
        self.cut_short.append(name)

    def add_code(self, code: types.CodeType, namespace: dict[str, Any], prefix: str = "") -> None:
        names, words, assigned = _names_in(code)
        self.words |= words
        self._assigned |= assigned
        if names & _REFLECTION:
            names = names | {name for name in Variables(namespace) if not HISTORY.fullmatch(name)}
        known = self.globals.setdefault(id(namespace), set())
        for name in sorted(names - known):
            self._add_place(prefix + name, namespace, containers.variable(Variables(namespace), name), name)
        known |= names

    def _add_place(self, name: str, holder: object, state: Mutable, key: str) -> None:
        self.parts.append(Part(name, holder, state, key))
        self.add(name, state.read())

    def follow(self) -> None:
        while self._queue:
            super().follow()
            for name, holder, done in list(self._by_word):
                self._open_by_word(name, holder, done)

    def _open(self, name: str, value: Any) -> None:
        kind = type(value)
        if len(self.visited) > MOST_OBJECTS:
            self._failed(variable_of(name))
        elif issubclass(kind, wrapt.FunctionWrapper):
            self.add(name, value.__wrapped__)
        elif kind in weakref.ProxyTypes:
            # A proxy has every method, even `__next__`, and only a bound method reveals its referent.
            with contextlib.suppress(ReferenceError, AttributeError):
                self.add(name, value.__sizeof__.__self__)
        elif issubclass(kind, types.ModuleType):
            self._open_module(name, value)
        elif issubclass(kind, type):
            self._open_class(name, value)
        elif state := generators.state_of(value):
            self.parts.append(Part(name, value, state))
        elif what := _cannot_be_rewound(value):
            self.unrewindable_by_id[id(value)] = name
            self.unrewindable[name] = what
        else:
            self._open_instance(name, value)

    def _open_instance(self, name: str, value: Any) -> None:
        kind = type(value)
        self.packages.update(str(base.__module__).partition(".")[0] for base in kind.__mro__)
        is_librarys = any(library.parts(value) is not None for library in self._libraries)
        if not is_librarys and (_is_machinery(str(kind.__module__)) or values.owns_code(value)):
            return
        self._open_contents(name, value)
        self._open_attributes(name, value)
        self.add(f"type({name})" if kind.__name__ == name else kind.__name__, kind)

    def _open_contents(self, name: str, value: Any) -> None:
        kind = type(value)
        for library in self._libraries:
            if state := library.hidden_state(value):
                self.parts.append(Part(name, value, state, is_hidden=True))
            for text, part in library.hidden_parts(value):
                self.add(name + text, part)
            # A module's children and weights are named as the user types them, before its own tables lead to them.
            for step, part in library.parts(value) or () if library.forward_of(value) else ():
                if step.word is None:
                    self.add(name + step.text, part)
        is_dict = issubclass(kind, dict)
        if state := containers.mapping(value) if is_dict else containers.sequence(value):
            self.parts.append(Part(name, value, state))
        if kind is types.FunctionType:
            self._open_function(name, value)
        # A long list of numbers refers to nothing else, so its items are skipped.
        if kind in (list, tuple) and len(value) >= scan.MOST_ITEMS and set(map(type, value)) <= _ATOMS:
            return
        if (contents := contents_of(value)) is not None:
            for step, part in contents:
                self.add(name + step.text, part)
            if is_dict:
                for key in list(dict.keys(value)):
                    self.add(f"a key of {name}", key)
        elif not state and (any(library.is_array(value) for library in self._libraries) or values.describe(value)):
            self.arrays.append((name, value))

    def _open_attributes(self, name: str, value: Any) -> None:
        for key, descriptor in values.storage_of(value):
            if key != "__dict__":
                self._add_place(f"{name}.{key}", value, containers.slot(value, descriptor), key)
            elif id(attributes := descriptor.__get__(value)) not in self.visited:
                self.visited[id(attributes)] = attributes
                self.parts.append(Part(name, attributes, containers.mapping(attributes)))
                for attribute, part in containers.items_of(attributes):
                    if type(part) not in _ATOMS or type(part) is int:
                        self.add(f"{name}.{attribute}", part)

    def _open_function(self, name: str, function: types.FunctionType) -> None:
        code = function.__code__
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self.visited:
                self.visited[id(cell)] = cell
                self._add_place(f"{name}.<{variable}>", cell, containers.closure_cell(cell), variable)
        self.add(f"{name}.__defaults__", function.__defaults__)
        self.add(f"{name}.__kwdefaults__", function.__kwdefaults__)
        has_known_globals = id(function.__globals__) in self.globals
        if has_known_globals or is_users_file(code.co_filename):
            is_first = next(iter(self.globals), None) in (None, id(function.__globals__))
            self.add_code(code, function.__globals__, "" if is_first else f"{function.__module__}.")

    def _open_module(self, name: str, module: types.ModuleType) -> None:
        title = str(vars(module).get("__name__"))
        self.packages.add(title.partition(".")[0])
        if title.partition(".")[0] not in sys.stdlib_module_names and not _is_machinery(title):
            self._by_word.append((name, module, set()))

    def _open_class(self, name: str, kind: type) -> None:
        module = str(kind.__module__)
        if module.partition(".")[0] in sys.stdlib_module_names or _is_machinery(module):
            return
        for base in kind.__bases__:
            self.add(base.__name__, base)
        keys = list(vars(kind)) if _is_users_class(kind) else []
        self._by_word.append((name, kind, set(keys)))
        for key in keys:
            self._add_place(f"{name}.{key}", kind, containers.class_attribute(kind, key), key)

    def _open_by_word(self, name: str, holder: Any, done: set[str]) -> None:
        """Add the attributes of a module or class that the code mentions.

        An attribute that the user's module or class gains is undone. One that a library gains is a lazy import, and
        stays.
        """
        is_class = isinstance(holder, type)
        is_users = _is_users_class(holder) if is_class else _is_users_module(holder)
        words = ((self.words & vars(holder).keys()) | (self._assigned if is_users else set())) - done
        done |= words
        for word in sorted(words):
            state = (
                containers.class_attribute(holder, word)
                if is_class
                else containers.variable(Variables(vars(holder)), word)
            )
            if not word.startswith("__"):
                self._add_place(f"{name}.{word}", holder if is_class else vars(holder), state, word)


def _is_machinery(module: str) -> bool:
    return bool(MACHINERY.match(module) or _MACHINERY.match(module))


def _is_users_module(module: object) -> bool:
    """Tell whether a module is the user's. A module with no file or spec is a notebook's, or was created by hand."""
    about = vars(module) if module else {}
    return is_users_file(about["__file__"]) if about.get("__file__") else not about.get("__spec__")


def _is_users_class(kind: type) -> bool:
    top = str(kind.__module__).partition(".")[0]
    return top not in sys.stdlib_module_names and _is_users_module(sys.modules.get(top))


def _cannot_be_rewound(value: Any) -> str | None:
    """Return a description if the value is a readable file, a queue or an iterator that cannot be restored."""
    kind = type(value)
    if issubclass(kind, io.IOBase):
        with contextlib.suppress(ValueError):
            return "a file that is being read" if not _is_users_class(kind) and value.readable() else None
        return None
    if any(base.__name__ in ("Queue", "SimpleQueue") and not _is_users_class(base) for base in kind.__mro__):
        return "a queue"
    # A user-defined iterator keeps its position in attributes, which can be restored.
    owner = next((base for base in kind.__mro__ if "__next__" in vars(base)), None)
    return "an iterator" if owner and not _is_users_class(owner) else None


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[set[str], set[str], set[str]]:
    """Return the globals, all words, and the assigned attributes of the code and its nested functions.

    The assigned attributes are those that a class or module may gain. A large codebase has too many words to treat
    every one as such.
    """
    names, words, assigned = set(), set(), set()
    for inner in bytecode.with_nested(code):
        words |= bytecode.words_of(inner)
        has_setter = not _SETTERS.isdisjoint(inner.co_names)
        for kind, name, verb, *_ in bytecode.mentions(inner):
            if kind == "global":
                names.add(name)
            elif (kind, verb) == ("attribute", "STORE") or (has_setter and kind == "constant" and name.isidentifier()):
                assigned.add(name)
    return names, words, assigned
