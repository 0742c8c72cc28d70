"""Which variables some code reads and assigns, from its bytecode."""

import types
from dataclasses import dataclass, field

from . import bytecode
from .paths import Path
from .scope import Scope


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
            usage._add_own(code, scope.lines)
        return usage

    def may_read(self, path: Path, strictly: bool = False) -> bool:
        """Whether the code may read that part of a variable; or, `strictly`, whether it spells the way out."""
        return path.root in self.reads and all(
            step.word is None or step.word in self.words or step.setting or (step.loose and not strictly)
            for step in path.steps
        )

    def add_call(self, code: types.CodeType) -> None:
        """Take in the words of a function that ran."""
        self.words |= bytecode.words_of(code)
        for mention in bytecode.mentions(code):
            self._note(mention._replace(line=None), None)

    def _add_own(self, code: types.CodeType, lines: range | None) -> None:
        """With `lines`, the code is a frame that is already running, and its local variables count too."""
        if not lines:
            self.words |= bytecode.words_of(code)
        for each in (each for each in bytecode.mentions(code) if not lines or each.line in lines):
            if lines:
                self.words.add(each.name)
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

    def may_read(self, path: Path, strictly: bool = False) -> bool:
        return not strictly
