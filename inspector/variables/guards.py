"""A flat list of checks that tells, far faster than a scan, whether anything that a graph depends on has moved."""

import contextlib
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from .. import integrations
from ..model.facts import HostContents
from ..model.roles import Role
from . import scan
from .holds import Hold
from .routes import Route, Routes
from .scan import Path
from .scope import MISSING, Variables

# Two readings are equal when the same things differ from the capture, in the same way.
Reading = Hashable
_MOST_RISES = 3


class Expected(NamedTuple):
    """What the names led to at the capture. `arrays` has each one's type and address."""

    values: dict[Path, object]
    arrays: dict[Path, tuple[type, int]]
    # Outputs that the user might collect.
    outputs: list[Path]


class Guards:
    """It keeps nothing alive, so each reading follows the names afresh.

    `probes` are further checks, each of which returns whether something is wrong.
    """

    def __init__(self, expected: Expected, holds: Iterable[Hold], probes: list[Callable[[], object]]) -> None:
        self._libraries, self._probes = integrations.loaded(), probes
        values = {path: value for path, value in expected.values.items() if _can_be_followed(path)}
        # Most modules have no hook, and can gain one only when a library registers some hook.
        hookless = [path for path, value in values.items() if path.role is Role.HOOK_COUNT and not value]
        values = {path: value for path, value in values.items() if path.role is not Role.HOOK_COUNT or value}
        self._hook_routes = Routes(_route(path, 0, by_value=True) for path in hookless)
        self._hooks: tuple[list[int], Reading] = [], ()
        arrays = {path: each for path, each in expected.arrays.items() if _can_be_followed(path)}
        self._values = list(values.values())
        self._routes = Routes(
            [
                *(_value_route(p, then) for p, then in values.items()),
                *(_route(p, then, self._address_reader(kind), by_value=True) for p, (kind, then) in arrays.items()),
            ]
        )
        self._outputs = [_route(path, None, _sharers) for path in expected.outputs if _can_be_followed(path)]
        self._holds = list(dict.fromkeys(holds))
        # An owner that a followed name leads to cannot move unnoticed, so it need only be alive.
        followed = {None, *(address for _, address in arrays.values())}
        self._deaths_when_all_lived: int | None = None
        self._movable = [hold for hold in self._holds if hold.address not in followed]
        self._fewest_sharers: list[int] = []
        self._most_sharers = self._times_grown = 0
        # Whether, at the latest reading, an output had more references and views than it once had.
        self.output_is_kept = False

    def _address_reader(self, kind: type) -> Callable[[Any], object]:
        return next(filter(None, (each.address_reader(kind) for each in self._libraries)), _address)

    def read(self, variables: Variables) -> Reading:
        variables = variables.current()
        if (registered := [each.hooks_registered() for each in self._libraries]) != self._hooks[0]:
            hooked = tuple(index for index, count in self._hook_routes.strays(variables).items() if count)
            # One that has a hook may lose it again unannounced.
            self._hooks = [] if hooked else registered, hooked
        with contextlib.ExitStack() as stack:
            for library in self._libraries:
                stack.enter_context(library.unobserved())
            strays = self._routes.strays(variables)
            collected = self._collected([each.end(variables) for each in self._outputs])
        changed = tuple((index, _state(now)) for index, now in strays.items() if not self._is_equal(index, now))
        wrong = tuple(probe() for probe in self._probes)
        return changed, collected, self._lost_owners(), wrong, self._hooks[1]

    def _is_equal(self, index: int, now: object) -> bool:
        return index < len(self._values) and type(now) is type(then := self._values[index]) and now == then

    def _collected(self, sharers: Sequence[Any]) -> Reading:
        counts = [each if type(each) is int else 0 for each in sharers]
        self._fewest_sharers = list(map(min, counts, self._fewest_sharers or counts))
        gains = list(map(operator.sub, counts, self._fewest_sharers))
        self.output_is_kept = any(gains)
        # One kept view can add several references at once, so the first few rises count whatever their size.
        if sum(gains) > self._most_sharers:
            self._most_sharers, self._times_grown = sum(gains), min(self._times_grown + 1, _MOST_RISES)
        return self._times_grown, *(min(each, _MOST_RISES) for each in gains)

    def _lost_owners(self) -> Reading:
        deaths = Hold.deaths
        if deaths != self._deaths_when_all_lived and not any(hold.has_died for hold in self._holds):
            self._deaths_when_all_lived = deaths
        if deaths == self._deaths_when_all_lived and not any(hold.memory_is_gone for hold in self._movable):
            return ()
        return tuple(index for index, hold in enumerate(self._holds) if hold.memory_is_gone)


def _can_be_followed(path: Path) -> bool:
    return all(step.via for step in path.steps)


def _route(path: Path, expected: object, last: Callable[[Any], object] | None = None, by_value: bool = False) -> Route:
    hops = [hop for step in path.steps for hop in step.via]
    return Route(path.root, (*hops, (last,)) if last else tuple(hops), expected, by_value)


def _value_route(path: Path, then: object) -> Route:
    """A host array's contents are read anew each time, and so are never the same object."""
    return _route(path, then, _contents, by_value=True) if type(then) is HostContents else _route(path, then)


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
    return sys.getrefcount(value) + sum(library.views_of(array.owner) for library in integrations.loaded())
