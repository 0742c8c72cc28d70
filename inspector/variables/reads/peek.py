"""Evaluates a statement without running it, to learn what it will read, call and store."""

import ast
import builtins
import contextlib
import functools
import operator
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ..paths import MISSING
from ..scan import describe
from ..walk import PLAIN
from . import callees, calls
from .calls import CallArgument, FollowedCall
from .log import SCALAR, UNKNOWN, ExprValue, Flow, Items, Method, ReadLog, ValueKind, class_attribute, optional, tested

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_BUILTINS = vars(builtins)


class Names(Protocol):
    """The variables that a statement sees."""

    def load(self, name: str, flow: Flow) -> ExprValue:
        """Read a variable. Return MISSING for a name that is neither local nor global."""

    def load_global(self, namespace: dict[str, Any], name: str, flow: Flow) -> ExprValue: ...

    def receiver(self, flow: Flow) -> ExprValue:
        """Read the function's first argument."""

    def definition(self, name: str) -> Flow:
        """Return what a local variable's value depends on."""

    def starred(self, name: str) -> tuple[Flow | None, dict[Any, Flow]]:
        """Return the definition of an unchanged `*args` or `**kwargs`, and what each of its items depends on."""

    def originals_of(self, holder: ExprValue, items: dict[Any, ExprValue]) -> dict[Any, Flow]:
        """Read the arguments of a running wrapper that these items were copied from."""


class Store(NamedTuple):
    """An assignment to `key` in `holder`. A key of None means any change, and a holder of None means a variable."""

    holder: ExprValue | None
    key: Any
    is_attribute: bool = False


@dataclass
class Effects:
    """What a statement will do."""

    flow: Flow = field(default_factory=list)
    # This is True if the statement may launch GPU work, or change how a library does.
    may_launch: bool = False
    stores: list[Store] = field(default_factory=list)
    # These are the calls that can be followed, and the functions that a library receives and may call.
    calls: list[FollowedCall] = field(default_factory=list)
    callbacks: list[ExprValue] = field(default_factory=list)
    # These calls cannot be followed. Each has its name, and its function, receiver and arguments.
    unfollowed: list[tuple[str, list[Any]]] = field(default_factory=list)
    # These are the sequences that the statement appends to, each with its previous length.
    appended: list[tuple[ExprValue, int]] = field(default_factory=list)


class Peek:
    """An evaluator of one statement. `results` has what the statement's calls have returned so far, by AST node."""

    def __init__(self, log: ReadLog, names: Names, results: dict[ast.AST, ExprValue] | None = None) -> None:
        self.log = log
        self.names = names
        self.results = results or {}
        self.effects = Effects()
        self.flow = self.effects.flow
        # These are the variables that the statement binds for itself, as a comprehension does.
        self.bound: dict[str, ExprValue] = {}
        # A caller of the capturing code is evaluated only to see what it passes on. In `graphs |= {size: capture()}`,
        # reading all of `graphs` would make each capture slower than the last.
        self.reads_whole_operands = True

    def statement(self, node: ast.stmt) -> ExprValue:
        """Evaluate a statement or a block's header, and return what it assigns, returns or iterates over."""
        match node:
            case ast.Assert() | ast.Raise():
                pass
            case ast.Assign() | ast.AnnAssign() if node.value:
                value = self.value(node.value)
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self._assign(target)
                return value
            case ast.AugAssign():
                updated = self.operand(node.target)
                self.operand(node.value)
                self._assign(node.target)
                if self.log.kind_of(updated.value) in (ValueKind.CONTAINER, ValueKind.ARRAY):
                    self.store(updated, None)
                return SCALAR
            case ast.For() | ast.AsyncFor():
                items = self.iterated(self.value(node.iter))
                self._assign(node.target)
                return UNKNOWN if items is None else ExprValue(items)
            case ast.If() | ast.While():
                self.truth(node.test)
            case ast.With() | ast.AsyncWith():
                for item in node.items:
                    self.effects.unfollowed.append(("__enter__", [self.value(item.context_expr).value]))
                    if item.optional_vars:
                        self._assign(item.optional_vars)
            case ast.Match():
                self.escape(self.value(node.subject))
                self.effects.may_launch = True
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._closure(node)
                self.store(None, node.name)
            case ast.Expr() | ast.Return() if node.value:
                return self.value(node.value)
            case ast.Delete():
                for target in node.targets:
                    self._assign(target)
        return UNKNOWN

    def store(self, holder: ExprValue | None, key: Any, is_attribute: bool = False) -> None:
        self.effects.stores.append(Store(holder, key if type(key) in PLAIN else None, is_attribute))

    def _assign(self, target: ast.expr) -> None:
        match target:
            case ast.Name():
                self.store(None, target.id)
            case ast.Attribute():
                self.store(self.value(target.value), target.attr, is_attribute=True)
            case ast.Subscript():
                holder, key = self.operand(target.value, is_indexed=True), self.value(target.slice).value
                self.store(holder, None if self.log.kind_of(holder.value) is ValueKind.ARRAY else key)
            case ast.Tuple() | ast.List():
                for part in target.elts:
                    self._assign(part)
            case ast.Starred():
                self._assign(target.value)

    def value(self, node: ast.expr) -> ExprValue:
        if node in self.results:
            return self.results[node]
        if handler := _EVALUATORS.get(type(node)):
            return handler(self, node)
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.value(child)
        return UNKNOWN

    def apart(self, node: ast.expr) -> CallArgument:
        """Evaluate a part of a call, and collect its reads in a separate flow."""
        outer, self.flow = self.flow, []
        argument, self.flow = CallArgument(self.value(node), self.flow), outer
        return argument

    def operand(self, node: ast.expr, is_indexed: bool = False) -> ExprValue:
        """Evaluate an operand. An operator on a device array or on an unknown value may launch GPU work."""
        found = self.value(node)
        kind = self.log.kind_of(found.value)
        if kind is ValueKind.ARRAY or (kind is ValueKind.CONTAINER and not is_indexed and self.reads_whole_operands):
            self.escape(found)
        elif found is UNKNOWN and not self.is_pending(node):
            self.effects.may_launch = True
        return found

    def is_pending(self, node: ast.expr) -> bool:
        """Tell whether the node is a followed call, after whose return the statement is evaluated again."""
        return any(call.node is node for call in self.effects.calls)

    def escape(self, held: ExprValue) -> None:
        """Record that a value is passed to code that cannot be followed."""
        found: list[ExprValue] = []
        self.log.escape(held, self.flow, found, {})
        for part in found:
            if self.log.kind_of(part.value) is ValueKind.ARRAY:
                self.effects.may_launch |= not ((array := describe(part.value)) and array.on_host)
            else:
                self.effects.callbacks.append(part)

    def iterated(self, held: ExprValue) -> list[ExprValue] | None:
        """Return the items that a loop over the value gets, or None if they are unknown."""
        if type(held.value) is Items:
            return list(held.value)
        if type(held.value) is range:
            return list(map(ExprValue, held.value)) if len(held.value) <= calls.MOST_UNROLLED else None
        if (items := self.log.items(held, self.flow)) is None:
            self.effects.unfollowed.append(("__iter__", [held.value]))
            self.escape(held)
        return list(map(ExprValue, dict.keys(held.value))) if issubclass(type(held.value), dict) else items

    def truth(self, node: ast.expr) -> bool | None:
        """Return the truth value of a condition, or None if it is unknown."""
        found = tested(self.value(node))
        if length := self.log.length(found, self.flow):
            return bool(length.value)
        kind = self.log.kind_of(found.value)
        if kind is ValueKind.ARRAY:
            self.escape(found)
        elif kind in (ValueKind.OBJECT, ValueKind.FUNCTION) and found.read:
            hooks = (class_attribute(type(found.value), name) for name in ("__bool__", "__len__"))
            return True if all(hook is MISSING for hook in hooks) else None
        return bool(found.value) if type(found.value) in PLAIN else None

    def attribute(self, holder: ExprValue, name: str, node: ast.expr) -> ExprValue:
        """Evaluate an attribute access. Return MISSING if there is no such attribute."""
        value, kind = holder.value, self.log.kind_of(holder.value)
        if holder is UNKNOWN or holder is SCALAR or type(value) is Method:
            return holder if holder is SCALAR else UNKNOWN
        if type(value) is calls.Super:
            return value.attribute(name)
        if issubclass(type(value), types.ModuleType):
            if callees.is_followed_module(value):
                return self.names.load_global(vars(value), name, self.flow)
            return ExprValue(vars(value)[name]) if name in vars(value) else UNKNOWN
        if name == "__class__":
            return self.log.class_of(holder, self.flow)
        if kind is ValueKind.ARRAY and name in calls.ARRAY_METADATA:
            return SCALAR
        found = self.log.attribute(holder, name, self.flow)
        descriptor = found.value.function if type(found.value) is Method else None
        if type(descriptor) in (property, functools.cached_property):
            getter = getattr(descriptor, "fget", None) or descriptor.func  # type: ignore[union-attr]
            if callees.is_followed_function(getter) or kind is ValueKind.OBJECT:
                return calls.invoke(self, ExprValue(Method(getter, holder, name)), calls.CallArguments(), node)
            return UNKNOWN
        if type(descriptor) in (types.GetSetDescriptorType, types.MemberDescriptorType):
            return UNKNOWN
        if type(descriptor).__name__ == "_tuplegetter":
            return self.log.item(holder, value._fields.index(name), self.flow) or UNKNOWN
        if found.value is MISSING and callees.is_followed_function(hook := class_attribute(type(value), "__getattr__")):
            return calls.invoke(
                self, ExprValue(Method(hook, holder, name)), calls.CallArguments.of(ExprValue(name)), node
            )
        return found

    def _closure(self, node: ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        """Make a nested function depend on the local variables that it mentions."""
        for name in {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}:
            self.flow.append(self.names.definition(name))

    # Each method below evaluates the class of AST node that it is named after.

    def _Constant(self, node: ast.Constant) -> ExprValue:
        return ExprValue(node.value)

    def _Name(self, node: ast.Name) -> ExprValue:
        found = self.bound.get(node.id) or self.names.load(node.id, self.flow)
        if found.value is MISSING:
            return ExprValue(_BUILTINS[node.id]) if node.id in _BUILTINS else UNKNOWN
        return found

    def _Attribute(self, node: ast.Attribute) -> ExprValue:
        found = self.attribute(self.value(node.value), node.attr, node)
        return UNKNOWN if found.value is MISSING else found

    def _Subscript(self, node: ast.Subscript) -> ExprValue:
        holder, key = self.operand(node.value, is_indexed=True), self.value(node.slice)
        if holder is SCALAR or self.log.kind_of(holder.value) is ValueKind.PLAIN:
            return SCALAR
        if callees.is_followed_function(hook := class_attribute(type(holder.value), "__getitem__")):
            return calls.invoke(self, ExprValue(Method(hook, holder, "__getitem__")), calls.CallArguments.of(key), node)
        if (
            type(holder.value) is Items
            and type(key.value) is int
            and -len(holder.value) <= key.value < len(holder.value)
        ):
            return holder.value[key.value]
        if found := self.log.item(holder, key.value, self.flow):
            return UNKNOWN if found.value is MISSING else found
        items = list(holder.value) if type(holder.value) is Items else self.log.items(holder, self.flow)
        if items is not None and type(key.value) is slice:
            return ExprValue(Items(items[key.value]))
        self.escape(key)
        return UNKNOWN

    def _Slice(self, node: ast.Slice) -> ExprValue:
        bounds = [part and self.value(part).value for part in (node.lower, node.upper, node.step)]
        return ExprValue(slice(*bounds)) if all(bound is None or type(bound) is int for bound in bounds) else SCALAR

    def _Tuple(self, node: ast.Tuple | ast.List | ast.Set) -> ExprValue:
        parts = [self.value(part) for part in node.elts]
        if isinstance(node, ast.Tuple) and all(type(part.value) in PLAIN for part in parts):
            return ExprValue(tuple(part.value for part in parts))
        return ExprValue(Items(parts))

    _List = _Set = _Tuple

    def _Dict(self, node: ast.Dict) -> ExprValue:
        for key, part in zip(node.keys, node.values, strict=True):
            found = self.value(part)
            if key:
                self.value(key)
            else:
                self.log.items(found, self.flow)
        return SCALAR

    def _Starred(self, node: ast.Starred) -> ExprValue:
        items = self.iterated(self.value(node.value))
        return UNKNOWN if items is None else ExprValue(Items(items))

    def _JoinedStr(self, node: ast.JoinedStr) -> ExprValue:
        parts = [self.value(part).value for part in node.values]
        return ExprValue("".join(parts)) if all(type(part) is str for part in parts) else SCALAR

    def _FormattedValue(self, node: ast.FormattedValue) -> ExprValue:
        found = self.value(node.value).value
        is_known = type(found) in (int, str) and node.conversion < 0 and not node.format_spec
        return ExprValue(str(found)) if is_known else SCALAR

    def _BinOp(self, node: ast.BinOp) -> ExprValue:
        return self._computed(node.op, self.operand(node.left), self.operand(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> ExprValue:
        if not isinstance(node.op, ast.Not):
            return self._computed(node.op, self.operand(node.operand))
        truth = self.truth(node.operand)
        return SCALAR if truth is None else ExprValue(not truth)

    def _computed(self, operation: ast.AST, *operands: ExprValue) -> ExprValue:
        """Evaluate arithmetic. Only integers are computed, because they may be used as keys."""
        if type(operation) in _ARITHMETIC and all(type(operand.value) is int for operand in operands):
            with contextlib.suppress(ArithmeticError):
                return ExprValue(_ARITHMETIC[type(operation)](*(operand.value for operand in operands)))
        kinds = (ValueKind.PLAIN if operand is SCALAR else self.log.kind_of(operand.value) for operand in operands)
        return SCALAR if all(kind in (ValueKind.PLAIN, ValueKind.CONTAINER) for kind in kinds) else UNKNOWN

    def _Compare(self, node: ast.Compare) -> ExprValue:
        test, nodes = type(node.ops[0]), (node.left, *node.comparators)
        if test in (ast.In, ast.NotIn):
            key, holder = (self.value(part) for part in nodes[:2])
            found = (
                None if issubclass(type(holder.value), list | tuple) else self.log.item(holder, key.value, self.flow)
            )
            if found is None:
                self.log.items(holder, self.flow)
                return SCALAR
            return ExprValue((optional(found).value is MISSING) == (test is ast.NotIn))
        is_identity = test in (ast.Is, ast.IsNot)
        self.log.latest = None
        sides = [tested(self.value(part)) if is_identity else self.operand(part) for part in nodes]
        if len(sides) > 2 or any(side is UNKNOWN or side is SCALAR for side in sides):
            return SCALAR
        if not is_identity:
            self._note_comparison(node, sides[0], sides[1].value)
        if is_identity or all(type(side.value) in PLAIN for side in sides):
            with contextlib.suppress(TypeError):
                return ExprValue(_COMPARISONS[test](sides[0].value, sides[1].value))
        return SCALAR

    def _note_comparison(self, node: ast.Compare, left: ExprValue, right: Any) -> None:
        """Record that a number was read only to be compared with a literal, as in `params.offset > 0`."""
        is_direct = isinstance(node.left, ast.Attribute | ast.Subscript | ast.Name) and node.left not in self.results
        is_literal = isinstance(node.comparators[0], ast.Constant) and type(right) in (int, float)
        # This very expression must have made the read, and not an earlier assignment.
        if is_direct and is_literal and left.read and left.read.type in (int, float) and left.read is self.log.latest:
            left.read.comparisons |= {(_COMPARISONS[type(node.ops[0])], right)}
            left.read.other_uses -= 1

    def _BoolOp(self, node: ast.BoolOp) -> ExprValue:
        is_known = True
        for index, part in enumerate(node.values[:-1]):
            truth = self.truth(part)
            is_known &= truth is not None
            if is_known and truth == isinstance(node.op, ast.Or):
                self._not_taken(*node.values[index + 1 :])
                return self.value(part)
        last = tested(self.value(node.values[-1]))
        return last if is_known else UNKNOWN

    def _IfExp(self, node: ast.IfExp) -> ExprValue:
        if (truth := self.truth(node.test)) is None:
            results = self.value(node.body), self.value(node.orelse)
            return SCALAR if all(self.log.kind_of(result.value) is ValueKind.PLAIN for result in results) else UNKNOWN
        self._not_taken(node.orelse if truth else node.body)
        return self.value(node.body if truth else node.orelse)

    def _not_taken(self, *nodes: ast.expr) -> None:
        """Evaluate the untaken side of a condition. The condition matters if that side would have launched."""
        other = Peek(self.log, self.names)
        other.bound = self.bound
        for node in nodes:
            other.value(node)
        self.effects.may_launch |= other.effects.may_launch or bool(other.effects.calls)

    def _NamedExpr(self, node: ast.NamedExpr) -> ExprValue:
        self._assign(node.target)
        self.bound[node.target.id] = found = self.value(node.value)
        return found

    def _Lambda(self, node: ast.Lambda) -> ExprValue:
        self._closure(node)
        return SCALAR

    def _Call(self, node: ast.Call) -> ExprValue:
        return calls.peek_call(self, node)

    def _ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> ExprValue:
        """Evaluate a comprehension by unrolling it, because Python versions differ in whether it has a frame."""
        elements = (node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt,)
        outer, made = dict(self.bound), Items()
        self._unroll(node.generators, elements, made)
        self.bound = outer
        return SCALAR if isinstance(node, ast.DictComp) else ExprValue(made)

    def _unroll(self, loops: list[ast.comprehension], elements: tuple[ast.expr, ...], made: Items) -> None:
        if not loops:
            made.append([self.value(element) for element in elements][-1])
            return
        items = self.iterated(self.value(loops[0].iter))
        for item in [UNKNOWN] if items is None else items:
            self.bind(loops[0].target, item, self.bound)
            if all(self.truth(test) is not False for test in loops[0].ifs) and len(made) < calls.MOST_UNROLLED:
                self._unroll(loops[1:], elements, made)

    _SetComp = _GeneratorExp = _DictComp = _ListComp

    def bind(self, target: ast.expr, found: ExprValue, names: dict[str, ExprValue]) -> None:
        if isinstance(target, ast.Name):
            names[target.id] = found
        elif isinstance(target, ast.Tuple | ast.List):
            parts = self.iterated(found) or []
            for index, part in enumerate(target.elts):
                self.bind(part, parts[index] if len(parts) == len(target.elts) else UNKNOWN, names)


_EVALUATORS: dict[type, Callable[[Peek, Any], ExprValue]] = {
    kind: vars(Peek)[f"_{kind.__name__}"] for kind in ast.expr.__subclasses__() if f"_{kind.__name__}" in vars(Peek)
}
