"""Checks quickly whether anything that the captured code read has changed."""

import collections
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import integrations
from ..integrations.library import Library
from ..model.roles import Role
from .paths import MISSING, Root, follow_steps
from .reads.log import Read, ValueKind
from .routes import Route, Routes
from .scan import address_of, describe
from .walk import PLAIN

# These reads return a new object each time, of a type that is safe to compare by value.
_COMPUTED = (Role.LENGTH, Role.CONTENTS, Role.HOOK_COUNT, Role.GROUP_COUNT)


class Guards:
    """The guards on a graph's reads. They keep nothing alive, so each check follows the paths again."""

    def __init__(self, reads: Iterable[Read]) -> None:
        self.replace(reads)

    def replace(self, reads: Iterable[Read]) -> None:
        """Guard these reads instead of the current ones."""
        self.reads = [
            read
            for read in reads
            if read.is_tested or read.is_optional or read.kind not in (ValueKind.OBJECT, ValueKind.CONTAINER)
        ]
        self._compiled: list[tuple[Root, list[Read], Routes]] | None = None

    def _compile(self) -> list[tuple[Root, list[Read], Routes]]:
        self._libraries = integrations.loaded()
        # Most modules have no hook, and can gain one only when a library registers some hook.
        self._hookless = [read for read in self.reads if read.path.role is Role.HOOK_COUNT and not read.then]
        self._hooks_registered: list[int] = []
        by_root = collections.defaultdict(list)
        for read in self.reads:
            if read.then or read.path.role is not Role.HOOK_COUNT:
                by_root[read.root].append(read)
        return [(root, reads, Routes(map(self._route, reads))) for root, reads in by_root.items()]

    def _route(self, read: Read) -> Route:
        hops = tuple(hop for step in read.path.steps for hop in step.via)
        if read.kind is ValueKind.ARRAY:
            readers = (library.address_reader(read.type) for library in self._libraries)
            return Route((*hops, (next(filter(None, readers), address_of),)), read.then, by_value=True)
        if read.kind is ValueKind.LAYOUT:
            # Describing an array is slow, so the layout is compared only if the object is a different one.
            return Route((*hops, (id,)), read.value_id, by_value=True)
        if read.kind is ValueKind.FUNCTION:
            return Route((*hops, (getattr, "__code__")), read.then)
        if read.kind in (ValueKind.OBJECT, ValueKind.CONTAINER):
            return Route((*hops, (_is_there,)), True)
        return Route(hops, read.then, by_value=read.path.role in _COMPUTED)

    def changed(self) -> dict[Read, Any]:
        """Return the reads that would now give another value, each with that value."""
        if self._compiled is None:
            self._compiled = self._compile()
        return self._changed_inside(self._libraries)

    def _changed_inside(self, libraries: list[Library]) -> dict[Read, Any]:
        """Enter each library's context with its own `with`. Ctrl-C can make an ExitStack skip a context's exit."""
        if libraries:
            with libraries[0].unobserved():
                return self._changed_inside(libraries[1:])
        suspects: list[Read] = []
        for root, reads, routes in self._compiled or ():
            if (value := root.get()) is not MISSING:
                suspects += map(reads.__getitem__, routes.mismatches(value))
        if (registered := [library.hooks_registered() for library in self._libraries]) != self._hooks_registered:
            hooked = [read for read in self._hookless if read.now() not in (0, MISSING)]
            # A hook can be removed without notice, so keep checking while any module has one.
            self._hooks_registered = [] if hooked else registered
            suspects += hooked
        return {read: now for read in suspects if differs(read, now := read.now())}


def differs(read: Read, now: Any) -> bool:
    """Tell whether `now` differs from the value that was read.

    A missing value is no change, because the code would fail before using it, unless the code allowed for its absence.
    """
    then: Any = read.then
    if now is MISSING:
        return read.is_optional and then is not MISSING and _has_holder(read) and not _is_equal(then, read.default)
    if now is None and read.kind is not ValueKind.PLAIN:
        return read.is_tested or read.kind in (ValueKind.CONSTANT, ValueKind.FUNCTION)
    if read.kind is ValueKind.ARRAY:
        return address_of(now) != then
    if read.kind is ValueKind.LAYOUT:
        array = describe(now)
        # A leading slice of the captured array is a padded batch, not a change.
        return bool(array and then and array.address == then.address and not array.is_corner_of(then))
    if read.kind is ValueKind.FUNCTION:
        if type(now) is not types.FunctionType:
            return True
        functions = (now, *(library.without_bookkeeping(now) for library in integrations.loaded()))
        return all(getattr(function, "__code__", None) != then for function in functions)
    if read.kind is ValueKind.CONSTANT:
        return now is not then and not (type(now) is type(then) and not isinstance(then, type) and now == then)
    if read.comparisons and not read.other_uses and _is_number(now):
        return any(compare(then, literal) != compare(now, literal) for compare, literal in read.comparisons)
    return read.kind is ValueKind.PLAIN and not _is_equal(read.default if then is MISSING else then, now)


def _has_holder(read: Read) -> bool:
    return _is_there(follow_steps(read.root.get(), read.path.steps[:-1]))


def _is_there(value: object) -> bool:
    return value is not None and value is not MISSING


def _is_equal(then: Any, now: Any) -> bool:
    """Compare two values of known types. `==` on any other type could run the user's code or launch a kernel."""
    if type(now) is not type(then) and not (_is_number(now) and _is_number(then)):
        return False
    return then is not MISSING and bool(now == then or (now != now and then != then))


def _is_number(value: object) -> bool:
    return (type(value) in PLAIN and isinstance(value, int | float)) or issubclass(type(value), np.number | np.bool_)
