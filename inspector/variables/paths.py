"""Paths from a variable to something inside it, and the root variables at which they start."""

import functools
import re
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from ..integrations.values import PathStep
from ..interrupts import raise_if_from_signal_handler
from ..model.roles import Role

MISSING: Any = type("Missing", (), {"__repr__": lambda self: "not set"})()


class Path:
    """The path from a variable to something inside it, such as `model[0].weight`. Paths compare by name."""

    __slots__ = ("name", "root", "steps")

    def __init__(self, root: str, steps: tuple[PathStep, ...] = (), name: str | None = None) -> None:
        self.root, self.steps = root, steps
        self.name = name or root + "".join(step.text for step in steps)

    def __add__(self, step: PathStep) -> "Path":
        return Path(self.root, (*self.steps, step), self.name + step.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Path) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"Path({self.name})"

    @property
    def holder(self) -> "Path":
        return Path(self.root, self.steps[:-1])

    @property
    def role(self) -> Role | None:
        return self.steps[-1].role if self.steps else None


def is_indirect(name: str) -> bool:
    """Tell whether the path goes through a closure, a bound method, a caller's frame or an unnamed object."""
    return bool(re.search(r"(^|\.)<\w+>|\.__(self|func|wrapped)__", name))


def without_closures(name: str) -> str:
    """Return the path as the code itself spells it: `inputs["ids"]` for `forward.<inputs>["ids"]`."""
    return re.sub(r"^.*\.<(\w+)>'*", r"\1", name)


def without_bound_methods(name: str) -> str:
    """Return the path as a method spells it: `self.cache` for `wrapper.function.__self__.cache`."""
    return re.sub(r"^.*\.__self__(?=\.)", "self", name)


def follow_steps(value: Any, steps: Iterable[PathStep]) -> Any:
    """Return the value that the steps lead to, or MISSING if they no longer lead anywhere."""
    try:
        for step in steps:
            if not step.via:
                return MISSING
            for function, *arguments in step.via:
                value = function(value, *arguments)
    except Exception as error:
        raise_if_from_signal_handler(error)
        return MISSING
    return value


class Root:
    """A variable that the captured code read. It keeps nothing alive.

    Its value comes from the first of its `sources` that has one. Failing that, it comes from the caller's variable that
    was passed for it (`fed_by`), and finally from the `old` object for as long as that lives.
    """

    def __init__(self, name: str, sources: list[Callable[[], object]], old: Callable[[], object] | None) -> None:
        self.name, self.sources, self.old = name, sources, old
        self.fed_by: tuple[Root, Path] | None = None
        # This is the id of the value that the code read.
        self.value_id = 0
        # Python makes `**kwargs` anew for each call. If the function adds to it, its length depends on the call's path.
        self.has_unstable_length = False
        # For a global, this is its namespace and its name there.
        self.global_binding: tuple[dict[str, Any], str] | None = None

    @property
    def is_nameless(self) -> bool:
        """Tell whether no variable is known to refer to the object, which is then named by class, as `<Config>`."""
        return self.name.startswith("<")

    def get(self) -> Any:
        for source in self.sources:
            if (value := source()) is not MISSING:
                return value
        if self.fed_by and (value := self.fed_by[0].follow(self.fed_by[1])) is not MISSING:
            return value
        return self.old() if self.old else MISSING

    def follow(self, path: Path) -> Any:
        return follow_steps(self.get(), path.steps)

    def pin(self) -> None:
        """Make the root stand for its old object from now on, even if the name is reassigned."""
        self.sources, self.fed_by = [], None

    def users_name_of(self, path: Path) -> str:
        """Return the path's name, with a helper's parameter replaced by the name that its caller passed."""
        if self.fed_by is None:
            return path.name
        caller, fed = self.fed_by
        return caller.users_name_of(Path(fed.root, fed.steps + path.steps))


def weak_reference(value: Any) -> Callable[[], Any] | None:
    """Return a getter that gives the value while it lives and then MISSING, or None if it has no weak references."""
    try:
        reference = (weakref.WeakMethod if type(value) is types.MethodType else weakref.ref)(value)
    except TypeError:
        return None
    return functools.partial(_alive, reference)


def _alive(reference: Callable[[], object]) -> object:
    return MISSING if (value := reference()) is None else value
