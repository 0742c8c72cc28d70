"""A flat list of checks that tells, far faster than a scan, whether anything that a graph depends on has moved."""

import contextlib
import itertools
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from .. import frameworks
from ..frameworks.values import Hop, HostContents
from ..model.roles import Role
from ..variables import scan
from ..variables.scan import Path
from ..variables.scope import MISSING, Variables
from .holds import Hold

# Two readings are equal when the same things differ from the capture, in the same way.
Reading = Hashable


class Expected(NamedTuple):
    """What the names led to at the capture. `arrays` has each one's type and address."""

    values: dict[Path, object]
    arrays: dict[Path, tuple[type, int]]
    # Outputs that the user might collect.
    outputs: list[Path]


class Guards:
    """It keeps nothing alive, so each reading follows the names afresh: a whole level of them in each call of `map`.

    `probes` are further checks, each of which returns whether something is wrong.
    """

    def __init__(self, expected: Expected, holds: Iterable[Hold], probes: list[Callable[[], object]]) -> None:
        self._libraries, self._probes = frameworks.loaded(), probes
        values = {path: value for path, value in expected.values.items() if _can_be_followed(path)}
        # Most modules have no hook, and can gain one only when a library registers some hook.
        hookless = [path for path, value in values.items() if path.role is Role.HOOK_COUNT and not value]
        values = {path: value for path, value in values.items() if path.role is not Role.HOOK_COUNT or value}
        self._hook_routes = _Routes(list(map(_route, hookless)))
        self._hooks: tuple[list[int], Reading] = [], ()
        arrays = {path: each for path, each in expected.arrays.items() if _can_be_followed(path)}
        self._routes = _Routes(
            [_route(path, *([_contents] if type(value) is HostContents else [])) for path, value in values.items()],
            [_route(path, self._address_reader(kind)) for path, (kind, _) in arrays.items()],
            [_route(path, _sharers) for path in expected.outputs if _can_be_followed(path)],
        )
        self._values = list(values.values())
        self._addresses = [address for _, address in arrays.values()]
        self._holds = list(dict.fromkeys(holds))
        # An owner that a followed name leads to cannot move unnoticed, so it need only be alive.
        followed = {None, *self._addresses}
        self._references = [hold.reference for hold in self._holds if hold.reference]
        self._movable = [hold for hold in self._holds if hold.address not in followed]
        self._fewest_sharers: list[int] = []

    def _address_reader(self, kind: type) -> Callable[[Any], object]:
        return next(filter(None, (each.address_reader(kind) for each in self._libraries)), _address)

    def read(self, variables: Variables) -> Reading:
        variables = variables.current()
        if (registered := [each.hooks_registered() for each in self._libraries]) != self._hooks[0]:
            hooked = tuple(index for index, count in enumerate(self._hook_routes.follow(variables)[0]) if count)
            # One that has a hook may lose it again unannounced.
            self._hooks = [] if hooked else registered, hooked
        with contextlib.ExitStack() as stack:
            for library in self._libraries:
                stack.enter_context(library.unobserved())
            values, addresses, sharers = self._routes.follow(variables)
        changed = [
            (index, _state(values[index]))
            for index in _replaced(values, self._values)
            if type(values[index]) is not type(self._values[index]) or values[index] != self._values[index]
        ]
        moved = [(index, _state(addresses[index])) for index in _differing(list(addresses), self._addresses)]
        wrong = tuple(probe() for probe in self._probes)
        return tuple(changed), tuple(moved), self._collected(sharers), self._lost_owners(), wrong, self._hooks[1]

    def _collected(self, sharers: Sequence[Any]) -> Reading:
        counts = [0 if each is MISSING else each for each in sharers]
        self._fewest_sharers = list(map(min, counts, self._fewest_sharers or counts))
        return tuple(min(now - fewest, 3) for now, fewest in zip(counts, self._fewest_sharers, strict=True))

    def _lost_owners(self) -> Reading:
        are_alive = all(map(operator.is_not, map(operator.call, self._references), itertools.repeat(None)))
        if are_alive and not any(hold.memory_is_gone for hold in self._movable):
            return ()
        return tuple(index for index, hold in enumerate(self._holds) if hold.memory_is_gone)


Route = tuple[Any, ...]


class _Routes:
    """Several lists of routes, each a variable's name and then hops. Routes share the hops that they begin with."""

    def __init__(self, *groups: list[Route]) -> None:
        routes = [route for group in groups for route in group]
        self._roots = list(dict.fromkeys(route[0] for route in routes))
        # Where each route has got to, as an index into the list that `follow` fills.
        places, count = [self._roots.index(route[0]) for route in routes], len(self._roots)
        self._batches: list[tuple[Callable[..., Any], Callable[[list[Any]], Any], list[tuple[Any, ...]]]] = []
        for depth in range(1, max(map(len, routes), default=0)):
            level: dict[Any, dict[tuple[int, Hop], list[int]]] = {}
            for index, route in enumerate(routes):
                if depth < len(route):
                    level.setdefault(route[depth][0], {}).setdefault((places[index], route[depth]), []).append(index)
            for function, hops in level.items():
                arguments = list(zip(*(hop[1:] for _, hop in hops), strict=True))
                self._batches.append((function, _picker([place for place, _ in hops]), arguments))
                for indexes in hops.values():
                    for index in indexes:
                        places[index] = count
                    count += 1
        ends = iter(places)
        self._ends = [_picker(list(itertools.islice(ends, len(group)))) for group in groups]

    def follow(self, variables: Variables) -> list[Sequence[Any]]:
        found = list(map(variables.get, self._roots))
        for function, holders_in, arguments in self._batches:
            holders, done = holders_in(found), len(found)
            try:
                found += map(function, holders, *arguments)
            except Exception:
                found[done:] = [_attempt(function, *each) for each in zip(holders, *arguments, strict=True)]
        return [ends_in(found) for ends_in in self._ends]


def _picker(indexes: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    return operator.itemgetter(*indexes) if indexes[1:] else lambda items: [items[each] for each in indexes]


def _attempt(function: Callable[..., Any], holder: object, *arguments: Any) -> object:
    """A name that was cleared stays apart from one that is gone."""
    try:
        return MISSING if holder is MISSING else function(holder, *arguments)
    except Exception:
        return None if holder is None and function is not _sharers else MISSING


def _can_be_followed(path: Path) -> bool:
    return all(step.via for step in path.steps)


def _route(path: Path, *last: Callable[[Any], object]) -> Route:
    return (path.root, *(hop for step in path.steps for hop in step.via), *((each,) for each in last))


def _replaced(now: Sequence[Any], then: Sequence[Any]) -> Iterable[int]:
    if all(map(operator.is_, now, then)):
        return ()
    return itertools.compress(itertools.count(), map(operator.is_not, now, then))


def _differing(now: list[Any], then: list[Any]) -> Iterable[int]:
    return () if now == then else itertools.compress(itertools.count(), map(operator.ne, now, then))


def _state(value: object) -> str:
    return "gone" if value is MISSING else "cleared" if value is None else "changed"


def _address(value: Any) -> object:
    array = scan.describe(value)
    return array.address if array else None if value is None else MISSING if value is MISSING else int(value)


def _contents(value: Any) -> object:
    return MISSING if value is MISSING else scan.small_contents(scan.describe(value))


def _sharers(value: Any) -> int:
    """How many references and views an output has."""
    if (array := scan.describe(value)) is None:
        return 0
    return sys.getrefcount(value) + sum(library.views_of(array.owner) for library in frameworks.loaded())
