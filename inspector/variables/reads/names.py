"""Resolves the variables that a statement sees, in a running frame or in a function that could not be traced."""

import ast
import functools
import inspect
import types
import weakref
from collections.abc import Callable
from typing import Any

from .. import bytecode
from ..files import is_users_file
from ..paths import MISSING, Root, weak_reference
from ..scope import Variables, local_of_running_call, locals_of, running_variable
from ..walk import closure_step
from .calls import CallArgument
from .log import UNKNOWN, ExprValue, Flow, ReadLog, ValueKind
from .source import body_of

STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_DICT_CHANGES = ("update", "setdefault", "pop")


class Namespaces:
    """A factory for the roots of paths. Each root gets a name that is unique among `variables`."""

    def __init__(self, log: ReadLog, variables: Variables, own_locals: set[str]) -> None:
        self.log, self._variables, self._taken = log, variables, set(own_locals)
        # These frames were running when the capture began. The innermost is first.
        self.outer_frames: list[FrameNames] = []
        # These are their `*args` and `**kwargs`, each with its id and its keys. The outermost is first.
        self._wrappers: list[tuple[FrameNames, str, int, list[Any]]] = []

    def note_wrapper(self, frame: "FrameNames") -> None:
        for name in filter(None, inspect.getargs(frame.code)[1:]):
            if type(given := frame.locals.get(name)) in (tuple, dict) and given:
                self._wrappers.append((frame, name, id(given), list(_by_key(given))))

    def originals_of(self, holder: ExprValue, items: dict[Any, ExprValue]) -> dict[Any, Flow]:
        """Read the arguments of the outermost running wrapper that these items were copied from.

        A wrapper captures `function(*static)`, which has its own arguments with the arrays cloned. It later replays
        that graph for other arguments, and the eager code would get those.
        """
        flows: dict[Any, Flow] = {}
        predates_capture = holder.read or any(id(holder.value) == identity for _, _, identity, _ in self._wrappers)
        for frame, name, identity, keys in self._wrappers:
            if not predates_capture or keys != list(items):
                continue
            given = local_of_running_call(frame.code, frame.receiver_id, name)
            if id(given) != identity:
                continue
            parts = _by_key(given)
            same = [key for key, item in items.items() if parts.get(key, MISSING) is item.value]
            if all(key in same or self.log.kind_of(part) is not ValueKind.PLAIN for key, part in parts.items()):
                for key in same:
                    flow = flows.setdefault(key, [])
                    if (found := self.log.item(self.load_local(frame, name, given, flow), key, flow)) and found.read:
                        found.read.is_wrappers_argument = True
                break
        return flows

    def load_global(self, namespace: dict[str, Any], name: str, flow: Flow) -> ExprValue:
        value = namespace.get(name, MISSING)
        if value is MISSING:
            return ExprValue(MISSING)

        def make() -> Root:
            is_own = namespace is self._variables.namespace and name not in self._taken
            is_callers = any(frame.namespace is namespace and frame.is_users for frame in self.outer_frames)
            module = str(namespace.get("__name__")).rpartition(".")[2]
            shown = name if is_own else self._unique(name, f"{module}.{name}", is_callers)
            root = Root(shown, [functools.partial(namespace.get, name, MISSING)], weak_reference(value))
            root.global_binding = namespace, name
            return root if is_own else self._register(root)

        return self.log.root(namespace, name, value, make, flow)

    def load_local(self, frame: "FrameNames", name: str, value: object, flow: Flow) -> ExprValue:
        """Read a local variable that had its value before the capture began."""

        def make() -> Root:
            if frame.is_program:
                return Root(name, [functools.partial(self._variables.get, name)], None)
            is_own = frame is self.outer_frames[0]
            root = Root(name if is_own else self._unique(name, f"{frame.code.co_name}.<{name}>", True), [], None)
            root.old = weak_reference(value)
            if root.old is None and self.log.kind_of(value) is ValueKind.OBJECT:
                root.old = functools.partial(running_variable, id(value), weakref.ref(type(value)))
            # A method that is running for another object says nothing about this one, so `self` is never looked up
            # again.
            if name != "self":
                root.sources.append(functools.partial(local_of_running_call, frame.code, frame.receiver_id, name))
            root.has_unstable_length = _changes_own_keywords(frame.code, name)
            given = frame.arguments.get(name)
            if given and given.given.read and given.given.read.value_id == id(value) and name != "self":
                root.fed_by = given.given.read.root, given.given.read.path
            return self._register(root)

        return self.log.root(frame, name, value, make, flow)

    def _unique(self, name: str, qualified: str, may_be_bare: bool) -> str:
        is_free = may_be_bare and name not in self._taken and name not in self._variables.namespace
        shown = name if is_free else qualified
        while shown in self._taken:
            shown += "'"
        self._taken.add(shown)
        return shown

    def _register(self, root: Root) -> Root:
        self._variables.foreign[root.name] = root
        return root


class FunctionNames:
    """The variables of a function whose frame is not available. `values` has the locals that are known."""

    def __init__(
        self, namespaces: Namespaces, code: types.CodeType, namespace: dict[str, Any], function: ExprValue
    ) -> None:
        self.namespaces, self.code, self.namespace, self.function = namespaces, code, namespace, function
        self.load_global, self.originals_of = namespaces.load_global, namespaces.originals_of
        self.own = _own_names(code)
        self.values: dict[str, ExprValue] = {}
        # This maps each local to what it depends on, through its latest assignment or its argument.
        self.definitions: dict[str, Flow] = {}
        # This maps `*args` and `**kwargs` to their first definitions, and to what each of their items depends on.
        self.spread: dict[str, tuple[Flow, dict[Any, Flow]]] = {}

    def load(self, name: str, flow: Flow) -> ExprValue:
        if name in self.own:
            flow.append(self.definition(name))
            return self._local(name, flow)
        if name in self.code.co_freevars:
            return self._free(name, flow)
        return self.load_global(self.namespace, name, flow)

    def receiver(self, flow: Flow) -> ExprValue:
        return self.load(self.code.co_varnames[0], flow) if self.code.co_argcount else UNKNOWN

    def definition(self, name: str) -> Flow:
        return self.definitions.get(name, [])

    def starred(self, name: str) -> tuple[Flow | None, dict[Any, Flow]]:
        is_unchanged = name in self.spread and self.spread[name][0] is self.definitions[name]
        return self.spread[name] if is_unchanged else (None, {})

    def _local(self, name: str, flow: Flow) -> ExprValue:
        return self.values.get(name, UNKNOWN)

    def _free(self, name: str, flow: Flow) -> ExprValue:
        function = self.function.value
        if type(function) is not types.FunctionType or function.__code__ is not self.code:
            return UNKNOWN
        index = self.code.co_freevars.index(name)
        cell = function.__closure__[index]  # type: ignore[index]
        return self._in_closure(name, Variables({}, {name: cell}).get(name), flow)

    def _in_closure(self, name: str, value: object, flow: Flow) -> ExprValue:
        """Read a free variable.

        If its defining function is running, use that frame's name, which outlives the closure.
        """
        log = self.namespaces.log
        if value is MISSING:
            return UNKNOWN
        if name == "__class__":
            return ExprValue(value)
        for frame in self.namespaces.outer_frames:
            if name in frame.code.co_cellvars and any(code is self.code for code in bytecode.with_nested(frame.code)):
                return frame.load_as(name, value, flow)
        # A closure often dies after its capture, while the object whose method created it lives on.
        if self.function.read is None or name == "self":
            return log.located(value, flow)
        return log.part(self.function, closure_step(name, self.code.co_freevars.index(name)), name, value, flow)


class FrameNames(FunctionNames):
    """The variables of a running frame. `locals` is filled only while one of its statements is being evaluated."""

    def __init__(self, namespaces: Namespaces, frame: types.FrameType, function: ExprValue = UNKNOWN) -> None:
        super().__init__(namespaces, frame.f_code, frame.f_globals, function)
        self.locals: dict[str, Any] = {}
        self.is_users = is_users_file(frame.f_code.co_filename)
        # An outer frame began before the capture. The program's frame is the function that the inspector captures.
        self.is_outer = self.is_program = False
        self.arguments: dict[str, CallArgument] = {}
        self.assigned: set[str] = set()
        self.receiver_id = id(MISSING)

    def look_at(self, frame: types.FrameType) -> Callable[[], None]:
        """Read the frame's locals, and return a function that releases them again."""
        self.locals = locals_of(frame, is_this_threads=True)
        self.receiver_id = id(self.locals.get("self", MISSING))
        return self.locals.clear

    def _local(self, name: str, flow: Flow) -> ExprValue:
        return self.load_as(name, self.locals.get(name, MISSING), flow)

    def load_as(self, name: str, value: object, flow: Flow) -> ExprValue:
        if value is MISSING:
            return UNKNOWN
        if self.is_outer and name not in self.assigned:
            return self.namespaces.load_local(self, name, value, flow)
        flow.append(self.definition(name))
        return self.namespaces.log.located(value, flow)

    def _free(self, name: str, flow: Flow) -> ExprValue:
        value = self.locals.get(name, MISSING)
        if self.is_outer and name != "__class__":
            return self.load_as(name, value, flow)
        return self._in_closure(name, value, flow)


def _by_key(arguments: Any) -> dict[Any, object]:
    return arguments if type(arguments) is dict else dict(enumerate(arguments))


@functools.lru_cache(maxsize=4096)
def _own_names(code: types.CodeType) -> frozenset[str]:
    return frozenset((*code.co_varnames, *code.co_cellvars) if code.co_flags & inspect.CO_OPTIMIZED else ())


def _changes_own_keywords(code: types.CodeType, name: str) -> bool:
    """Tell whether `name` is the function's `**kwargs`, and the function adds or removes items in it."""
    if name != inspect.getargs(code).varkw:
        return False
    for node in (node for statement in body_of(code).nodes for node in ast.walk(statement)):
        match node:
            case ast.Subscript(value=ast.Name(id=holder), ctx=ast.Store() | ast.Del()) if holder == name:
                return True
            case ast.Attribute(value=ast.Name(id=holder), attr=method) if holder == name and method in _DICT_CHANGES:
                return True
    return False
