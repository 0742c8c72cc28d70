"""Works out what a call will do with its arguments, without making the call."""

import ast
import contextvars
import functools
import inspect
import os
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...integrations import values
from ...model.roles import Role
from ..paths import MISSING
from ..walk import PLAIN, contents_of
from . import callees
from .log import SCALAR, UNKNOWN, ExprValue, Flow, Items, Method, ValueKind, class_attribute, optional, tested

# This stands for `peek.Peek`, which cannot be imported here because peek.py imports this module.
Peek = Any

MOST_UNROLLED = 1_000
# Reading these attributes of an array launches nothing.
ARRAY_METADATA = frozenset(
    """shape size ndim dim numel nelement dtype device stride strides nbytes itemsize element_size is_cuda
    is_contiguous requires_grad""".split()  # noqa: SIM905
)
_MUTATORS = frozenset(
    """append appendleft extend insert add update setdefault pop popleft popitem remove discard clear sort reverse
    rotate move_to_end fill""".split()  # noqa: SIM905
)


class CallArgument(NamedTuple):
    """An argument's value, and what that depends on."""

    given: ExprValue
    flow: Flow


@dataclass
class CallArguments:
    """A call's arguments. `unplaced` has the dependencies of those with unknown parameters, as after `*unknown`."""

    positional: list[CallArgument] = field(default_factory=list)
    keywords: dict[str, CallArgument] = field(default_factory=dict)
    unplaced: Flow = field(default_factory=list)

    @classmethod
    def of(cls, *given: ExprValue) -> "CallArguments":
        return cls([CallArgument(value, []) for value in given])

    @property
    def all(self) -> list[CallArgument]:
        return [*self.positional, *self.keywords.values()]

    def by_parameter(self, code: types.CodeType) -> dict[str, CallArgument]:
        """Map each parameter of `code` to the argument that it receives."""
        count = code.co_argcount
        named = code.co_varnames[: count + code.co_kwonlyargcount]
        found = dict(zip(named[:count], self.positional, strict=False))
        found |= {name: given for name, given in self.keywords.items() if name in named}
        starred = iter(code.co_varnames[len(named) :])
        if code.co_flags & inspect.CO_VARARGS:
            rest = self.positional[count:]
            found[next(starred)] = CallArgument(
                ExprValue(Items(part.given for part in rest)), [part.flow for part in rest]
            )
        if code.co_flags & inspect.CO_VARKEYWORDS:
            rest = [given for name, given in self.keywords.items() if name not in named]
            found[next(starred)] = CallArgument(UNKNOWN, [part.flow for part in rest])
        return found

    def starred(self, code: types.CodeType) -> dict[str, dict[Any, Flow]]:
        """Map the `*args` and `**kwargs` of `code` to what each of their items depends on."""
        _, args, kwargs = inspect.getargs(code)
        rest = dict(enumerate(argument.flow for argument in self.positional[code.co_argcount :]))
        named = {name: argument.flow for name, argument in self.keywords.items()}
        return {name: flows for name, flows in ((args, rest), (kwargs, named)) if name}


class FollowedCall(NamedTuple):
    """A call of a function whose code can be followed.

    `choice` is what the selection of the function depends on, and `result` is what its return value depends on.
    """

    node: ast.AST | None
    function: ExprValue
    arguments: CallArguments
    choice: Flow
    result: Flow
    # A call that has not started holds no values, and this getter finds the function again.
    revive: Callable[[], object] | None = None


@dataclass
class Super:
    """The result of `super()` in a method of the class `kind`."""

    kind: type
    receiver: ExprValue

    def attribute(self, name: str) -> ExprValue:
        bases = type(self.receiver.value).__mro__
        later = bases[bases.index(self.kind) + 1 :] if self.kind in bases else ()
        found = next((vars(base)[name] for base in later if name in vars(base)), None)
        return ExprValue(Method(found, self.receiver, name)) if type(found) is types.FunctionType else SCALAR


def peek_call(peek: Peek, node: ast.Call) -> ExprValue:
    """Evaluate a call expression's callee and arguments, and record its effects."""
    arguments = CallArguments()
    could_launch = peek.effects.may_launch
    callee, choice = peek.apart(node.func)
    for part in node.args:
        if isinstance(part, ast.Starred):
            arguments.positional += _spread(peek, part.value, arguments.unplaced, is_mapping=False).values()
        else:
            arguments.positional.append(peek.apart(part))
    for keyword in node.keywords:
        if keyword.arg:
            arguments.keywords[keyword.arg] = peek.apart(keyword.value)
        else:
            arguments.keywords |= _spread(peek, keyword.value, arguments.unplaced, is_mapping=True)
    if callee is not UNKNOWN and callees.only_reports(_function_of(callee.value)):
        peek.effects.may_launch = could_launch
        return SCALAR
    return invoke(peek, callee, arguments, node, choice)


def _spread(peek: Peek, node: ast.expr, unplaced: Flow, is_mapping: bool) -> dict[Any, CallArgument]:
    """Evaluate `*node` or `**node`. Each argument depends on its own item, and not on the others."""
    holder, flow = peek.apart(node)
    outer, peek.flow = peek.flow, []
    items = peek.log.items(holder, peek.flow) if is_mapping else peek.iterated(holder)
    of_items, peek.flow = peek.flow, outer
    if items is None or (is_mapping and not issubclass(type(holder.value), dict)):
        unplaced += [flow, of_items]
        return {}
    by_key = dict(zip(dict.keys(holder.value) if is_mapping else range(len(items)), items, strict=False))
    whole, passed = peek.names.starred(getattr(node, "id", ""))
    own = {id(item.read) for item in items}
    shared = [source for source in flow if source is not whole] + [part for part in of_items if id(part) not in own]
    original = peek.names.originals_of(holder, by_key)
    return {
        key: CallArgument(item, [shared, item.read, passed.get(key), original.get(key)]) for key, item in by_key.items()
    }


def _function_of(callee: Any) -> Any:
    if type(callee) is Method:
        return callee.function
    return callee.__func__ if type(callee) is types.MethodType else callee


def invoke(
    peek: Peek, callee: ExprValue, arguments: CallArguments, node: ast.AST | None, choice: Flow | None = None
) -> ExprValue:
    """Record the effects of a call, and return its result if that is known without making the call."""
    choice = [] if choice is None else choice
    function, receiver = _unwrap(peek, callee, arguments, choice)
    if callees.is_followed_function(function.value):
        if receiver:
            arguments.positional.insert(0, CallArgument(receiver.receiver, choice))
        call = FollowedCall(node, function, arguments, choice, [choice])
        peek.effects.calls.append(call)
        peek.flow.append(call.result)
        return UNKNOWN
    flows = [argument.flow for argument in arguments.all]
    peek.flow += [choice, arguments.unplaced, flows]
    if receiver and callees.launches_host_function(receiver.name):
        # Each replay runs the function, so nothing that it reads is frozen.
        peek.effects.may_launch = True
        return SCALAR
    given = [argument.given for argument in arguments.positional]
    taking_part = [function.value, receiver and receiver.receiver.value, *(part.given.value for part in arguments.all)]
    peek.effects.unfollowed.append((receiver.name if receiver else "", taking_part))
    found = _method(peek, receiver, given) if receiver else _builtin(peek, function.value, given, node)
    if found:
        default_at = 2 if function.value is getattr else 1
        if found.read and found.read.is_optional and given[default_at:] and found is not given[default_at]:
            # `get` or `getattr` found its key, so the default plays no part.
            del flows[default_at]
        return found
    # A followed class is entered at `__init__`, and the standard library and NumPy launch nothing by themselves.
    is_harmless = function is SCALAR or (
        function is not UNKNOWN
        and (
            callees.is_standard(callees.module_of(function.value))
            or (issubclass(type(function.value), type) and callees.is_followed_class(function.value))
            or callees.module_of(function.value).startswith("numpy")
        )
    )
    peek.effects.may_launch |= not is_harmless
    for argument in arguments.all:
        peek.escape(argument.given)
        if is_harmless and argument.given is UNKNOWN:
            peek.effects.may_launch = True
    if receiver:
        peek.escape(receiver.receiver)
        _call_library_module(peek, receiver)
    elif peek.log.kind_of(function.value) is not ValueKind.FUNCTION:
        peek.escape(function)
    return SCALAR if is_harmless and not peek.effects.may_launch else UNKNOWN


def _unwrap(peek: Peek, callee: ExprValue, arguments: CallArguments, choice: Flow) -> tuple[ExprValue, Method | None]:
    """Return the function behind any methods, partials, modules and decorators, and the method if it is one."""
    method = None
    while callee is not UNKNOWN and callee is not SCALAR:
        value, log = callee.value, peek.log
        if type(value) is Method:
            callee, method = log.located(value.function, choice), value
        elif type(value) in (types.MethodType, functools.partial):
            contents = contents_of(value) or ()
            first, second, *rest = (log.part(callee, step, step.text, part, choice) for step, part in contents)
            if type(value) is types.MethodType:
                callee, method = second, Method(second.value, first, getattr(second.value, "__name__", ""))
            else:
                arguments.positional[:0] = [CallArgument(item, choice) for item in log.items(second, choice)]
                keywords = zip(value.keywords, log.items(rest[0], choice), strict=False)
                arguments.keywords |= {name: CallArgument(item, choice) for name, item in keywords}
                callee = first
        elif log.kind_of(value) in (ValueKind.FUNCTION, ValueKind.OBJECT) and not callees.is_followed_function(value):
            if (inner := _inner_callee(peek, callee, choice)) is None:
                break
            callee = inner
        else:
            break
    return callee, method


def _inner_callee(peek: Peek, callee: ExprValue, choice: Flow) -> ExprValue | None:
    value = callee.value
    if type(value) is types.FunctionType:
        # Only a decorated function that can be followed is worth unwrapping.
        is_users = callees.is_followed_function(inspect.unwrap(value))
        return peek.log.attribute(callee, "__wrapped__", choice) if is_users else None
    if callees.is_followed_function(class_attribute(type(value), "__call__")):
        return peek.log.attribute(callee, "__call__", choice)
    return read_module_call(peek, callee, choice)


def read_module_call(peek: Peek, module: ExprValue, flow: Flow) -> ExprValue | None:
    """Record the hooks that calling a library's module depends on. Return its forward method, or None for no module."""
    for library in peek.log.libraries:
        if forward := library.forward_of(module.value):
            for step, part in library.hooks_of(module.value):
                peek.log.part(module, step, step.text, part, flow)
            return peek.log.attribute(module, forward, flow)
    return None


def _call_library_module(peek: Peek, method: Method) -> None:
    """Record a call of a library's built-in module, which reads its own settings and may call all its children."""
    module = method.receiver
    if not any(library.forward_of(module.value) == method.name for library in peek.log.libraries):
        return
    peek.log.length(module, peek.flow)
    for step, part in peek.log.library_parts(module.value):
        if (step.setting and step.role is not Role.HOOK_COUNT) or step.word is None:
            found = peek.log.part(module, step, step.word or step.text[1:], part, peek.flow)
            if any(library.forward_of(part) for library in peek.log.libraries):
                invoke(peek, found, CallArguments(unplaced=peek.flow), None)
            else:
                peek.escape(tested(found))


def _method(peek: Peek, method: Method, given: list[ExprValue]) -> ExprValue | None:
    """Evaluate a method of a container, a context variable or the environment."""
    holder, name, log = method.receiver, method.name, peek.log
    if type(holder.value) is contextvars.ContextVar and name == "get":
        found = log.context_value(holder, peek.flow)
        return (given[0] if given else UNKNOWN) if found.value is MISSING else found
    if name in ("get", "setdefault", "pop") and given and (found := log.item(holder, given[0].value, peek.flow)):
        if name != "get":
            peek.store(holder, given[0].value)
        default = given[1] if len(given) > 1 else ExprValue(None)
        return default if optional(found, default).value is MISSING else found
    if name in ("keys", "values", "items") and (items := log.items(holder, peek.flow)) is not None:
        names = holder.value if issubclass(type(holder.value), dict) else log.library_items(holder.value) or ()
        keys = list(map(ExprValue, names))
        pairs = (ExprValue(Items(pair)) for pair in zip(keys, items, strict=False))
        return ExprValue(Items({"keys": keys, "values": items, "items": pairs}[name]))
    is_container = log.kind_of(holder.value) is ValueKind.CONTAINER
    if name in _MUTATORS or type(holder.value) is contextvars.ContextVar:
        peek.store(holder, None)
        if is_container:
            # The length matters only if the code goes on to use it.
            length = log.length(holder, [])
            if name in ("append", "extend") and length:
                peek.effects.appended.append((holder, length.value))
            if name.startswith("pop") or name == "setdefault":
                return UNKNOWN if log.items(holder, peek.flow) else SCALAR
            return ExprValue(None)
    return None


def _builtin(peek: Peek, function: Any, given: list[ExprValue], node: ast.AST | None) -> ExprValue | None:
    """Evaluate the built-in functions that read only a part of their argument, or only pass its items on."""
    log = peek.log
    first = given[0] if given else UNKNOWN
    if function is super:
        kind, receiver = peek.names.load("__class__", []), peek.names.receiver(peek.flow)
        return ExprValue(Super(kind.value, receiver)) if issubclass(type(kind.value), type) else SCALAR
    if function is len:
        return log.length(first, peek.flow) or SCALAR
    if function is isinstance or function is callable or function is id or (function is type and len(given) == 1):
        kind = SCALAR if first is UNKNOWN or first is SCALAR else log.class_of(tested(first), peek.flow)
        return kind if function is type else SCALAR
    if (function is getattr or function is hasattr) and len(given) > 1 and type(given[1].value) is str:
        found = optional(peek.attribute(first, given[1].value, node), *given[2:3])
        if function is hasattr:
            return SCALAR if found is UNKNOWN or found is SCALAR else ExprValue(found.value is not MISSING)
        default = given[2] if len(given) > 2 else UNKNOWN
        return default if found.value is MISSING else found
    if function is setattr and len(given) > 1 and type(given[1].value) is str:
        peek.store(first, given[1].value, is_attribute=True)
        return SCALAR
    if function is os.getenv and given:
        return _method(peek, Method(None, ExprValue(os.environ), "get"), given)
    reads_all_attributes = function is vars or callees.module_of(function) in ("copy", "dataclasses")
    if reads_all_attributes and log.kind_of(first.value) is ValueKind.OBJECT:
        for name in values.attributes(first.value):
            log.attribute(first, name, peek.flow)
    if function is range:
        is_known = 0 < len(given) < 3 and all(type(part.value) is int for part in given)
        return ExprValue(range(*(part.value for part in given))) if is_known else SCALAR
    if function is str and len(given) == 1 and type(first.value) in PLAIN:
        return ExprValue(str(first.value))
    if any(function is known for known in (zip, enumerate, reversed, list, tuple, iter)) and given:
        columns = [peek.iterated(part) for part in (given if function is zip else given[:1])]
        if any(column is None for column in columns):
            return SCALAR if all(part is SCALAR for part in given) else UNKNOWN
        if function is enumerate:
            columns.insert(0, [SCALAR if given[1:] else ExprValue(index) for index in range(len(columns[0]))])
        rows = (
            [ExprValue(Items(row)) for row in zip(*columns, strict=False)]
            if function in (zip, enumerate)
            else columns[0]
        )
        return ExprValue(Items(rows[::-1] if function is reversed else rows))
    return None
