"""Records the values that some code reads from the program's objects, each with the path that leads to it."""

import collections
import contextvars
import ctypes
import enum
import functools
import inspect
import os
import threading
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ... import integrations
from ...driver import memory
from ...integrations import values
from ...integrations.values import PathStep
from ...model.facts import HostContents
from ...model.location import Location
from ...model.roles import Role
from ..paths import MISSING, Path, Root, follow_steps, weak_reference
from ..scan import MOST_ITEMS, address_of, describe, small_contents
from ..walk import MACHINERY, PLAIN, contents_of, key_step, sequence_base
from . import callees

# A flow lists what a value depends on: reads, and other flows.
Flow = list[Any]


class ValueKind(enum.Enum):
    """How a value is compared, and what may be inside it."""

    # Numbers, strings and the like are compared by value.
    PLAIN = enum.auto()
    # Classes, enums, dtypes and built-in functions are compared by identity.
    CONSTANT = enum.auto()
    # A function is compared by its code, because an equal lambda may be created again.
    FUNCTION = enum.auto()
    # An array is compared by its address.
    ARRAY = enum.auto()
    # A layout is an array's dtype, shape and strides, which catch a name reassigned to another view at that address.
    LAYOUT = enum.auto()
    # Containers and objects are compared only by what the code reads from them.
    CONTAINER = enum.auto()
    OBJECT = enum.auto()
    # Modules, loggers, locks and graphs are never guarded.
    IGNORED = enum.auto()


class Read:
    """A value that the code read. `then` is what is compared: the value, a function's code or an array's address."""

    # `is_tested` means that the code checked for None. `is_optional` means that it allows for the value's absence, and
    # then uses `default`.
    is_tested = is_optional = False
    default = MISSING
    # A loose read is an attribute of a library's object, which that library may or may not have read.
    is_loose = False
    # The captured code may have read only a copy of such an argument, so running it again cannot clear a change.
    is_wrappers_argument = False
    # `comparisons` has the operators and literals that a number was compared with, and `other_uses` counts its other
    # uses. With none of those, only the outcomes matter.
    comparisons: frozenset[tuple[Callable[[Any, Any], Any], float]] = frozenset()
    other_uses = 0

    # These are the statement that made the read, and the line of the captured code that led there.
    place: Location | None = None
    line: int | None = None
    # For a number, this has every statement that read it.
    places: frozenset[Location] = frozenset()
    # These are the id and the class name of the object that the value was read from.
    holder_id = 0
    holder_class = ""

    def __init__(self, root: Root, path: Path, value: Any, kind: ValueKind) -> None:
        self.root, self.path, self.kind = root, path, kind
        # An object's class may lead back to the graph, which would then live as long as the watch.
        self.type: type = object if kind in (ValueKind.OBJECT, ValueKind.CONTAINER) else type(value)
        self.type_name = type(value).__name__
        self.value_id = id(value)
        self.then = fingerprint(value, kind)
        self.children: dict[str, Read] = {}

    def now(self) -> Any:
        return follow_steps(self.root.get(), self.path.steps)


def fingerprint(value: Any, kind: ValueKind) -> object:
    """Return what a guard compares for a value of that kind."""
    if kind is ValueKind.ARRAY:
        return address_of(value)
    if kind is ValueKind.LAYOUT:
        return (array := describe(value)) and array._replace(owner=None)
    if kind is ValueKind.FUNCTION:
        return value.__code__
    return value if kind in (ValueKind.PLAIN, ValueKind.CONSTANT) else None


class ExprValue(NamedTuple):
    """The value of an expression, and the read that it comes directly from."""

    value: Any
    read: Read | None = None


@dataclass
class Method:
    """A function that was looked up on `receiver`. The function is None if the receiver's class does not show it."""

    function: Any
    receiver: ExprValue
    name: str


class Items(list[ExprValue]):
    """A sequence that a statement creates, such as a list display or a `zip`."""


# UNKNOWN is a value about which nothing is known. SCALAR is one that is only known not to be an array.
UNKNOWN, SCALAR = ExprValue(object()), ExprValue(object())
LENGTH = PathStep(".__len__()", via=((len,),), role=Role.LENGTH)
_CLASS = PathStep(".__class__", via=((type,),))
_DEFINITIONS = (type, enum.Enum, types.BuiltinFunctionType, types.MethodDescriptorType, np.dtype, np.ufunc)
_PLAIN_TYPES = (*PLAIN, bytes, range, slice, frozenset, HostContents)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))


def class_attribute(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in (attributes := vars(base)):
            return attributes[name]
    return MISSING


def own_or_class_attribute(holder: Any, name: str) -> Any:
    """Look up an attribute as Python does, but without calling any descriptor."""
    own = values.attributes(holder).get(name, MISSING)
    return class_attribute(type(holder), name) if own is MISSING else own


def method_of(holder: Any, name: str) -> Any:
    return holder.__dict__.get(name) or getattr(type(holder), name)


# A model has thousands of methods to check before each replay, so `routes` inlines this call.
method_of.inline = "({0}.__dict__.get({1}) or getattr(type({0}), {1}))"  # type: ignore[attr-defined]


def _wraps_method(own: Any, inherited: Any) -> bool:
    """Tell whether a library has wrapped a method on the instance, as a scheduler does to an optimiser's step."""
    if type(own) is not types.FunctionType or type(inherited) is not types.FunctionType:
        return False
    return not callees.is_followed_function(own) and inspect.unwrap(own) is inspect.unwrap(inherited)


def _environment_variable(environment: Any, name: str) -> Any:
    return environment.get(name, MISSING)


def _context_value(variable: contextvars.ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return MISSING


def _thread_attribute(local: threading.local, name: str) -> Any:
    own = threading.local.__getattribute__(local, "__dict__").get(name, MISSING)
    return class_attribute(type(local), name) if own is MISSING else own


class ReadLog:
    """The reads of some code. The log keeps none of the program's objects alive.

    Each method adds the reads that its result depends on to `flow`. `on_read` is called with each new read, its value,
    and True if the code passes that whole value to a library.
    """

    def __init__(self, on_read: Callable[[Read, Any, bool], None] = lambda *_: None) -> None:
        self.reads: list[Read] = []
        self.latest: Read | None = None
        self._place: Location | None = None
        self.line: Callable[[], int | None] = lambda: None
        # This maps a holder's id and a key to the statement that last stored there. The key None means any change.
        self.stored: dict[tuple[int, object], Flow] = {}
        # This maps an attribute's or a key's name to the statements and branches that may have decided its value.
        self.decided: dict[str, Flow] = {}
        # This maps a key to the statements that stored an item under it. A library's object may expose the item by
        # another path.
        self.stored_items: dict[str, Flow] = {}
        # Only the first items of these containers were read.
        self.cut_short: dict[Read, None] = {}
        self._on_read = on_read
        self.libraries = integrations.loaded()
        self._kinds: dict[type, ValueKind] = {type(MISSING): ValueKind.PLAIN}
        self._roots: dict[tuple[int, str], Read] = {}
        self._by_id: dict[int, tuple[Read, Callable[[], object]]] = {}
        # A module under an object with no name becomes a root of its own, which then serves all its children.
        self._modules: dict[Read, Read] = {}
        self._module_roots: set[Root] = set()
        self._escaped: dict[object, Flow] = {}

    def close(self) -> None:
        """Drop the callbacks, which hold the program's arrays in a cycle that would last until a collection."""
        self._on_read = lambda *_: None
        self.line = lambda: None

    def at(self, frame: types.FrameType) -> None:
        """Attribute the following reads to the frame's current statement."""
        self._place = Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)

    def kind_of(self, value: object) -> ValueKind:
        if (kind := self._kinds.get(type(value))) is None:
            kind = self._kinds[type(value)] = self._classify(value)
        return kind

    def _classify(self, value: Any) -> ValueKind:
        kind = type(value)
        if issubclass(kind, _DEFINITIONS) or any(library.is_constant(value) for library in self.libraries):
            return ValueKind.CONSTANT
        if kind in _PLAIN_TYPES or issubclass(kind, np.number | np.bool_):
            return ValueKind.PLAIN
        if kind is types.FunctionType:
            return ValueKind.FUNCTION
        if issubclass(kind, dict | set) or sequence_base(kind):
            return ValueKind.CONTAINER
        if issubclass(kind, threading.local):
            return ValueKind.OBJECT
        is_machinery = MACHINERY.match(str(kind.__module__)) or issubclass(kind, (types.ModuleType, *_LOCKS))
        if is_machinery or any(library.is_graph(value) for library in self.libraries):
            return ValueKind.IGNORED
        if memory.is_pointer(value) or kind is ctypes.c_void_p:
            return ValueKind.ARRAY
        is_array = any(library.is_array(value) for library in self.libraries) or values.may_be_array(value)
        return ValueKind.ARRAY if is_array else ValueKind.OBJECT

    def root(self, owner: object, name: str, value: Any, make: Callable[[], Root], flow: Flow) -> ExprValue:
        """Read the variable `name` of a namespace or a frame."""
        if stored := self.stored.get((id(owner), name)):
            flow.append(stored)
            return self.located(value, flow)
        if self.kind_of(value) is ValueKind.IGNORED:
            return ExprValue(value)
        if (read := self._roots.get((id(owner), name))) is None:
            root = make()
            read = self._roots[id(owner), name] = self._record(root, Path(root.name), value)
        return self._used(read, value, name, flow)

    def located(self, value: Any, flow: Flow) -> ExprValue:
        """Wrap a value from a local variable, with the earlier read that found a path to it if there is one."""
        read, reference = self._by_id.get(id(value), (None, None))
        if read and reference and reference() is value:
            flow.append(read)
            return ExprValue(value, read)
        return ExprValue(value)

    def _anchored(self, holder: ExprValue) -> Read | None:
        """Return the read to attach the holder's parts to. An object with no known name is guarded while it lives."""
        value, holder_read = holder.value, holder.read
        if holder_read is None:
            if (reference := weak_reference(value)) is None:
                return None
            name = value.__name__ if issubclass(type(value), type) else f"<{type(value).__name__}>"
            read = self._record(Root(name, [], reference), Path(name), value)
            self._by_id[id(value)] = read, reference
            if self._is_module(value):
                self._module_roots.add(read.root)
            return read
        if not holder_read.root.is_nameless or holder_read.root in self._module_roots or not self._is_module(value):
            return holder_read
        # An engine's context object lasts for one call, but the layers that it refers to outlive it.
        if holder_read not in self._modules:
            root = Root(holder_read.path.name, [holder_read.now], weak_reference(value))
            self._modules[holder_read] = self._record(root, Path(root.name), value)
            self._module_roots.add(root)
        return self._modules[holder_read]

    def _is_module(self, value: object) -> bool:
        return any(library.forward_of(value) for library in self.libraries)

    def _record(self, root: Root, path: Path, value: Any) -> Read:
        read = Read(root, path, value, self.kind_of(value))
        self.reads.append(read)
        read.place, read.line = self._place, self.line()
        if not path.steps:
            root.value_id = id(value)
        self._on_read(read, value, False)
        return read

    def _used(self, read: Read, value: Any, word: str | None, flow: Flow) -> ExprValue:
        flow.append(read)
        read.other_uses += 1
        self.latest = read
        if read.type in (int, float) and self._place and self._place not in read.places:
            read.places |= {self._place}
        if word in self.decided:
            flow.append(self.decided[word])
        if read.kind is not ValueKind.PLAIN and self._by_id.get(id(value), (None,))[0] is not read:
            self._by_id[id(value)] = read, weak_reference(value) or read.now
        return ExprValue(value, read)

    def part(self, holder: ExprValue, step: PathStep, key: object, value: Any, flow: Flow) -> ExprValue:
        """Read what `step` leads to from `holder`, unless the code itself has put it there."""
        changed = self.stored.get((id(holder.value), None))
        if changed:
            flow.append(changed)
        if stored := self.stored.get((id(holder.value), key)):
            flow.append(stored)
            return self.located(value, flow)
        if self.kind_of(value) is ValueKind.IGNORED or not step.via or (parent := self._anchored(holder)) is None:
            return self.located(value, flow)
        # Two keys may have the same text if neither can be shown, so their hops are compared too.
        if (read := parent.children.get(step.text)) is None or read.path.steps[-1].via != step.via:
            length = parent.children.get(LENGTH.text)
            if changed and not (type(key) is int and length and key < length.then):  # type: ignore[operator]
                return self.located(value, flow)
            read = parent.children[step.text] = self._record(parent.root, parent.path + step, value)
            read.holder_id, read.holder_class = id(holder.value), type(holder.value).__name__
        return self._used(read, value, step.word, flow)

    def attribute(self, holder: ExprValue, name: str, flow: Flow) -> ExprValue:
        """Read an attribute. Return MISSING if it is absent, and a `Method` for a function or property of the class."""
        value, kind = holder.value, type(holder.value)
        if issubclass(kind, type):
            found = class_attribute(value, name)
            if callees.is_followed_class(value):
                self.part(holder, PathStep(f".{name}", name, via=((class_attribute, name),)), name, found, flow)
            return self._bound(holder, found, name, flow, is_class=True)
        if issubclass(kind, threading.local):
            step = PathStep(f".{name}", name, via=((_thread_attribute, name),))
            return self.part(holder, step, name, _thread_attribute(value, name), flow)
        for library in self.libraries:
            if special := library.attribute(value, name):
                return self.part(holder, special[0], name, special[1], flow)
        inherited = class_attribute(kind, name)
        if type(inherited) is not property and (own := values.attributes(value).get(name, MISSING)) is not MISSING:
            found = self.part(holder, values.attribute_step(value, name, loose=False), name, own, flow)
            return ExprValue(Method(own, holder, name)) if _wraps_method(own, inherited) else found
        is_descriptor = class_attribute(type(inherited), "__get__") is not MISSING
        if self.kind_of(value) is ValueKind.OBJECT and (not is_descriptor or type(inherited) is types.FunctionType):
            is_quick = is_descriptor and values.has_plain_dict(value)
            step = PathStep(f".{name}", name, via=((method_of if is_quick else own_or_class_attribute, name),))
            found = self.part(holder, step, name, inherited, flow)
            if not is_descriptor:
                return found
        return self._bound(holder, inherited, name, flow, is_class=False)

    def _bound(self, holder: ExprValue, found: Any, name: str, flow: Flow, is_class: bool) -> ExprValue:
        if type(found) is staticmethod:
            return ExprValue(found.__func__)
        if type(found) is classmethod:
            return ExprValue(Method(found.__func__, holder if is_class else self.class_of(holder, flow), name))
        if is_class and type(found) is types.ClassMethodDescriptorType:
            return ExprValue(Method(found, holder, name))
        if is_class or class_attribute(type(found), "__get__") is MISSING:
            return self.located(found, flow)
        return ExprValue(Method(found, holder, name))

    def class_of(self, holder: ExprValue, flow: Flow) -> ExprValue:
        if self.kind_of(holder.value) is ValueKind.OBJECT:
            return self.part(holder, _CLASS, "__class__", type(holder.value), flow)
        return ExprValue(type(holder.value))

    def item(self, holder: ExprValue, key: Any, flow: Flow) -> ExprValue | None:
        """Read an item.

        Return MISSING for an absent key, and None if `holder` is no container or the key is unknown.
        """
        container, kind = holder.value, type(holder.value)
        if container is os.environ and type(key) is str:
            holder = self.root(os, "environ", container, lambda: Root("os.environ", [], lambda: os.environ), flow)
            step = PathStep(f'["{key}"]', key, True, ((_environment_variable, key),))
            return self.part(holder, step, key, os.environ.get(key, MISSING), flow)
        if issubclass(kind, dict) and self._is_simple_key(key):
            step = key_step(key, 0)._replace(via=((dict.get, key, MISSING),))
            if step.text == "[key 0]" and dict.__contains__(container, key):
                step = step._replace(text=f"[key {list(dict.keys(container)).index(key)}]")
            return self.part(holder, step, key, dict.get(container, key, MISSING), flow)
        if type(key) is int and kind is not Items and (base := sequence_base(kind)):
            if key < 0:
                self.length(holder, flow)
                key += base.__len__(container)
            if not 0 <= key < base.__len__(container):
                return UNKNOWN
            step = PathStep(f"[{key}]", via=((base.__getitem__, key),))
            return self.part(holder, step, key, base.__getitem__(container, key), flow)
        if (items := self.library_items(container)) is not None and type(key) in (int, str):
            if type(key) is int and key < 0:
                self.length(holder, flow)
            name = list(items)[key] if type(key) is int and -len(items) <= key < len(items) else key
            return self.attribute(holder, name, flow) if name in items else ExprValue(MISSING)
        return None

    def _is_simple_key(self, key: Any) -> bool:
        """Tell whether a key is safe to keep. Any other key may hold memory, or run the user's code when hashed."""
        if type(key) is tuple:
            return all(map(self._is_simple_key, key))
        return (
            key is not MISSING and type(key) is not slice and self.kind_of(key) in (ValueKind.PLAIN, ValueKind.CONSTANT)
        )

    def library_items(self, value: object) -> dict[str, Any] | None:
        return next((items for library in self.libraries if (items := library.items(value)) is not None), None)

    def context_value(self, variable: ExprValue, flow: Flow) -> ExprValue:
        step = PathStep(".get()", via=((_context_value,),))
        return optional(self.part(variable, step, "get", _context_value(variable.value), flow))

    def length(self, holder: ExprValue, flow: Flow) -> ExprValue | None:
        container, kind = holder.value, type(holder.value)
        base = next((base for base in (dict, set, list, tuple, collections.deque) if issubclass(kind, base)), None)
        if kind is Items or (base is None and self.library_items(container) is None):
            return None
        measure = base.__len__ if base else len
        return self.part(holder, LENGTH._replace(via=((measure,),)), LENGTH.text, measure(container), flow)

    def items(self, holder: ExprValue, flow: Flow) -> list[ExprValue] | None:
        """Read a container's length and all its values. Return None if `holder` is not a container."""
        if type(holder.value) is Items:
            return list(holder.value)
        if (length := self.length(holder, flow)) is None:
            return None
        if length.value > MOST_ITEMS and holder.read:
            self.cut_short[holder.read] = None
        if (names := self.library_items(holder.value)) is not None:
            return [self.attribute(holder, name, flow) for name in list(names)[:MOST_ITEMS]]
        keys = list(dict.keys(holder.value)) if issubclass(type(holder.value), dict) else range(length.value)
        found = zip(keys[:MOST_ITEMS], contents_of(holder.value) or (), strict=False)
        return [
            self.part(holder, step, key if self._is_simple_key(key) else id(key), part, flow)
            for key, (step, part) in found
        ]

    def escape(self, held: ExprValue, flow: Flow, found: list[ExprValue], opened: dict[int, Flow]) -> None:
        """Read everything that a library could read from a value passed to it. Add its arrays and functions to `found`.

        `opened` has the objects that this walk has entered, by id, because they may form a cycle.
        """
        value, kind = held.value, self.kind_of(held.value)
        if type(value) is Method:
            found.append(held)
        elif type(value) is Items:
            for part in value:
                self.escape(part, flow, found, opened)
        elif kind in (ValueKind.ARRAY, ValueKind.FUNCTION):
            found.append(held)
            if kind is ValueKind.ARRAY:
                self._escape_array(held, flow)
        elif held.read in self._escaped or id(value) in opened:
            flow.append(self._escaped[held.read] if held.read in self._escaped else opened[id(value)])
        elif kind in (ValueKind.CONTAINER, ValueKind.OBJECT) and type(value) is not object:
            own = opened[id(value)] = []
            flow.append(own)
            for part in self._parts(held, kind, own):
                self.escape(part, own, found, opened)
            # Only objects are cached, because a container may change before it is passed to a library again.
            if kind is ValueKind.OBJECT and held.read:
                self._escaped[held.read] = own
        elif kind is ValueKind.CONSTANT and issubclass(type(value), type):
            passes = (library.passes_of(value) for library in self.libraries)
            found += [self.attribute(held, name, flow) for names in passes for name in names]

    def _escape_array(self, held: ExprValue, flow: Flow) -> None:
        if changed := self.stored.get((id(held.value), None)):
            flow.append(changed)
        if held.read and (contents := small_contents(describe(held.value))):
            self.part(held, CONTENTS, CONTENTS.text, contents, flow)

    def _parts(self, held: ExprValue, kind: ValueKind, flow: Flow) -> Iterator[ExprValue]:
        value = held.value
        if kind is ValueKind.CONTAINER:
            yield from self.items(held, flow) or ()
        elif type(value) in (functools.partial, types.MethodType):
            yield from (self.part(held, step, step.text, part, flow) for step, part in contents_of(value) or ())
        elif (parts := self.library_parts(value)) is not None:
            if held.read:
                self._on_read(held.read, value, True)
            # A module's settings count only once it is called.
            is_module = self._is_module(value)
            for step, part in parts:
                if not is_module or self.kind_of(part) in (ValueKind.ARRAY, ValueKind.OBJECT):
                    flow.append(self.stored_items.get(step.word or "", []))
                    yield self.part(held, step, step.word or step.text[1:], part, flow)
        elif not callees.is_followed_class(type(value)) and held.read:
            # Which attributes a library reads from its own object is unknown, so these reads are marked as loose.
            self._on_read(held.read, value, True)
            for name, part in values.attributes(value).items():
                if self.kind_of(part) in (ValueKind.ARRAY, ValueKind.PLAIN) and not name.startswith("__"):
                    is_new = f".{name}" not in held.read.children
                    found = self.part(held, values.attribute_step(value, name, loose=True), name, part, flow)
                    if found.read and is_new:
                        found.read.is_loose = True
                    yield found

    def library_parts(self, value: object) -> Iterator[tuple[PathStep, object]] | None:
        return next((parts for library in self.libraries if (parts := library.parts(value)) is not None), None)


def _contents(value: object) -> object:
    return small_contents(describe(value))


CONTENTS = PathStep("[...]", via=((_contents,),), role=Role.CONTENTS)


def tested(found: ExprValue) -> ExprValue:
    """Mark the value's read as tested: the code's control flow depends on whether the value is None."""
    if found.read:
        found.read.is_tested = True
    return found


def optional(found: ExprValue, default: ExprValue = UNKNOWN) -> ExprValue:
    """Mark the value's read as optional: the code can run without the value, so its removal is a change too."""
    if found.read:
        found.read.is_optional = True
        found.read.default = default.value if type(default.value) in PLAIN else MISSING
    return found
