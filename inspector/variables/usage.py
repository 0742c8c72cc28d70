"""Which variables some code reads and assigns, from its bytecode."""

import types
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from ..integrations.values import Step
from ..model.location import Location
from . import bytecode
from .scope import Scope

T = TypeVar("T")


@dataclass
class Usage:
    """The variables that a scope's code reads and assigns.

    Each name has the code's first line that uses it so, or None if a function that it calls does.
    """

    # Read before the program assigns them, so their earlier values matter. A loop variable is not among them.
    reads: dict[str, int | None] = field(default_factory=dict)
    assigns: dict[str, int | None] = field(default_factory=dict)
    # Every attribute and string that the code mentions.
    words: set[str] = field(default_factory=set)
    # The first line that assigns each attribute.
    stores: dict[str, int | None] = field(default_factory=dict)
    imports: set[str] = field(default_factory=set)
    # Where each word is first read, if that is in a function that the code calls; else None.
    places: dict[str, Location | None] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [*self.reads, *self.assigns]

    @classmethod
    def of(cls, scope: Scope) -> "Usage":
        usage = cls(reads=dict.fromkeys(scope.arguments))
        for code in scope.codes:
            usage._add_own(code, scope.lines)
        return usage

    def may_read(self, root: str, steps: Iterable[Step], strictly: bool) -> bool:
        """Whether the code may read that part of a variable; or, `strictly`, whether it spells the way out."""
        return root in self.reads and all(
            step.word is None or step.word in self.words or step.setting or (step.loose and not strictly)
            for step in steps
        )

    def names_to_follow(self, names: list[T], is_still_named: bool) -> list[T]:
        """Of the names that led to one buffer, those whose rebinding is a fault."""
        return names

    def add_call(self, code: types.CodeType, roots: Mapping[tuple[bytecode.Kind, str], str]) -> None:
        """A function of the user's that runs. `roots` has the scope's name for each kind and name of its variables."""
        self.words |= bytecode.words_of(code)
        for each in bytecode.mentions(code):
            if each.verb == "LOAD" and each.line and each.kind != "local":
                self.places.setdefault(each.name, Location(code.co_filename, each.line, code.co_name))
            self._note(each._replace(line=None), roots.get((each.kind, each.name)))

    def _add_own(self, code: types.CodeType, lines: range | None) -> None:
        """With `lines`, the code is a frame that is already running, and its local variables count too."""
        if not lines:
            self.words |= bytecode.words_of(code)
        for each in (each for each in bytecode.mentions(code) if not lines or each.line in lines):
            if lines:
                self.words.add(each.name)
            self.places.setdefault(each.name, None)
            self._note(each, each.name if each.kind in ("global", "free") or (each.kind == "local" and lines) else None)

    def _note(self, mention: bytecode.Mention, variable: str | None) -> None:
        kind, name, verb, line, _ = mention
        if kind == "import":
            self.imports.add(name.partition(".")[0])
        elif kind in ("attribute", "own attribute") and verb == "STORE":
            self.stores.setdefault(name, line)
        elif variable and verb == "STORE":
            self.assigns.setdefault(variable, line)
        elif variable and verb == "LOAD" and variable not in self.assigns:
            self.reads.setdefault(variable, line)


class UnknownUsage(Usage):
    """The usage of code that was never seen, as an adopted graph's was not: any variable may have been read."""

    @property
    def names(self) -> list[str]:
        """None is more likely than another."""
        return []

    def may_read(self, root: str, steps: Iterable[Step], strictly: bool) -> bool:
        return not strictly

    def names_to_follow(self, names: list[T], is_still_named: bool) -> list[T]:
        """With no code to say which name the graph was made from, one that remains is enough."""
        return [] if is_still_named else names
