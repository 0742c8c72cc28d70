"""The way from a variable to something inside it, and the variables that such ways begin at."""

import functools
import re
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from ..integrations.values import Step
from ..interrupts import raise_if_from_signal_handler
from ..model.roles import Role

MISSING: Any = type("Missing", (), {"__repr__": lambda self: "not set"})()


class Path:
    """The way from a variable to something inside it, as in `model[0].weight`. Paths compare by their names."""

    __slots__ = ("name", "root", "steps")

    def __init__(self, root: str, steps: tuple[Step, ...] = (), name: str | None = None) -> None:
        self.root, self.steps = root, steps
        self.name = name or root + "".join(step.text for step in steps)

    def __add__(self, step: Step) -> "Path":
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


def is_roundabout(name: str) -> bool:
    """Whether the path goes through a closure, a bound method, a caller's frame or an object with no name."""
    return bool(re.search(r"(^|\.)<\w+>|\.__(self|func|wrapped)__", name))


def without_closures(name: str) -> str:
    """`inputs["ids"]` for `forward.<inputs>["ids"]`, which is how the code itself spells it."""
    return re.sub(r"^.*\.<(\w+)>'*", r"\1", name)


def follow_steps(value: Any, steps: Iterable[Step]) -> Any:
    """Gives MISSING if the steps no longer lead anywhere."""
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
    """A variable that captured code read. It holds nothing alive.

    Its value is that of the first of its `sources` that has one, else that of the caller's name which it was `fed_by`,
    and else the `old` object, for as long as that lives.
    """

    def __init__(self, name: str, sources: list[Callable[[], object]], old: Callable[[], object] | None) -> None:
        self.name, self.sources, self.old = name, sources, old
        self.fed_by: tuple[Root, Path] | None = None
        # The id of the value that the code read.
        self.value_id = 0
        # The namespace that a global is in, and its name there.
        self.home: tuple[dict[str, Any], str] | None = None

    @property
    def is_nameless(self) -> bool:
        """No variable is known to lead to its object, which goes by its class, as in `<Config>`."""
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
        """From now on it stands for its old object, whatever becomes of the name."""
        self.sources, self.fed_by = [], None

    def users_name_of(self, path: Path) -> str:
        """A helper's parameter gives way to the name that its caller passed."""
        if self.fed_by is None:
            return path.name
        caller, fed = self.fed_by
        return caller.users_name_of(Path(fed.root, fed.steps + path.steps))


def weak_reference(value: Any) -> Callable[[], Any] | None:
    """What gives the value while it lives, and then MISSING. None if it cannot be referred to weakly."""
    try:
        reference = (weakref.WeakMethod if type(value) is types.MethodType else weakref.ref)(value)
    except TypeError:
        return None
    return functools.partial(_alive, reference)


def _alive(reference: Callable[[], object]) -> object:
    return MISSING if (value := reference()) is None else value
