"""Reads the source of code that could not be traced as it ran, or that a branch skipped."""

import ast
from collections.abc import Iterable

from .calls import FollowedCall
from .log import UNKNOWN, ExprValue, Flow
from .names import FunctionNames, Namespaces
from .peek import Names, Peek, Store
from .source import body_of, statements_under


class UnseenCode:
    """A static reader of statements, which takes every branch and enters the functions that they call.

    With `stops_early`, it stops as soon as it finds that they may launch.
    """

    def __init__(self, namespaces: Namespaces, stops_early: bool = False) -> None:
        self.flow: Flow = []
        self.may_launch = self.leaves_early = False
        self.stores: list[Store] = []
        self._namespaces, self._stops_early = namespaces, stops_early
        self._entered: set[tuple[object, int]] = set()
        self._open_calls: list[object] = []

    def read_statements(self, nodes: Iterable[ast.stmt], names: Names, bound: dict[str, ExprValue]) -> None:
        for node in nodes:
            if self._stops_early and self.may_launch:
                return
            peek = Peek(self._namespaces.log, names)
            peek.bound = bound
            found = peek.statement(node)
            self.leaves_early |= isinstance(node, ast.Return | ast.Break | ast.Continue)
            bound.update({store.key: UNKNOWN for store in peek.effects.stores if store.holder is None})
            if isinstance(node, ast.Assign | ast.AugAssign):
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    peek.bind(target, found, bound)
            self._take(peek)
            for item in found.value if isinstance(node, ast.For) and found is not UNKNOWN else [None]:
                if isinstance(node, ast.For) and item:
                    peek.bind(node.target, item, bound)
                self.read_statements(statements_under(node), names, bound)

    def _take(self, peek: Peek) -> None:
        self.flow.append(peek.effects.flow)
        self.may_launch |= peek.effects.may_launch
        self.stores += peek.effects.stores
        for call in peek.effects.calls:
            self.read_call(call)

    def read_call(self, call: FollowedCall) -> None:
        function = call.function.value
        arguments = call.arguments.by_parameter(function.__code__)
        self.flow += [call.choice, call.arguments.unplaced, *(argument.flow for argument in arguments.values())]
        first = call.arguments.positional[0].given if call.arguments.positional else UNKNOWN
        # A recursion over a list that the function builds has a new first argument at each depth, and would never end.
        if first.read is None and function.__code__ in self._open_calls:
            first = UNKNOWN
        if (key := (function.__code__, id(first.value))) in self._entered or (self._stops_early and self.may_launch):
            return
        self._entered.add(key)
        names = FunctionNames(self._namespaces, function.__code__, function.__globals__, call.function)
        names.values = {name: argument.given for name, argument in arguments.items()}
        leaves_early, count = self.leaves_early, len(self.stores)
        self._open_calls.append(function.__code__)
        self.read_statements(body_of(function.__code__).nodes, names, {})
        self._open_calls.pop()
        # The callee's returns and local variables do not affect the caller.
        self.leaves_early = leaves_early
        self.stores[count:] = [store for store in self.stores[count:] if store.holder]
