"""Which variables some code reads and assigns, from its bytecode."""

import types
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from ..frameworks.values import Step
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

    @property
    def names(self) -> list[str]:
        return [*self.reads, *self.assigns]

    @classmethod
    def of(cls, scope: Scope) -> "Usage":
        usage = cls(reads=dict.fromkeys(scope.arguments))
        for code in scope.codes:
            usage._add(code, own=True, lines=scope.lines)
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

    def add_calls(self, called: Iterable[tuple[types.CodeType, bool]]) -> None:
        """The user's functions that ran, each with whether it shares the program's globals."""
        for code, shares_globals in called:
            if shares_globals:
                self._add(code, own=False)
            else:
                self.words |= bytecode.words_of(code)

    def _add(self, code: types.CodeType, own: bool, lines: range | None = None) -> None:
        """With `lines`, the code is a frame that is already running, and its local variables count too."""
        if not lines:
            self.words |= bytecode.words_of(code)
        for kind, name, verb, at, _ in bytecode.mentions(code):
            line = at if own else None
            if lines and line not in lines:
                continue
            if lines:
                self.words.add(name)
            if kind == "import":
                self.imports.add(name.partition(".")[0])
            elif kind in ("attribute", "own attribute") and verb == "STORE":
                self.stores.setdefault(name, line)
            elif kind in ("global", "free") or (kind == "local" and lines):
                if verb == "STORE":
                    self.assigns.setdefault(name, line)
                elif verb == "LOAD" and name not in self.assigns:
                    self.reads.setdefault(name, line)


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
