"""Finds the variables that some code reads and assigns, from its bytecode."""

import types
from dataclasses import dataclass, field

from . import bytecode
from .paths import Path
from .scope import Scope


@dataclass
class VariableUsage:
    """The variables that a scope's code reads and assigns.

    Each name maps to the first line that reads or assigns it, or to None if a called function does that.
    """

    # These are read before the code assigns them, so their earlier values matter. A loop variable is not among them.
    reads: dict[str, int | None] = field(default_factory=dict)
    assigns: dict[str, int | None] = field(default_factory=dict)
    # This has every attribute and string that the code mentions.
    words: set[str] = field(default_factory=set)
    # This maps each attribute to the first line that assigns it.
    stores: dict[str, int | None] = field(default_factory=dict)
    imports: set[str] = field(default_factory=set)

    @property
    def names(self) -> list[str]:
        return [*self.reads, *self.assigns]

    @classmethod
    def of(cls, scope: Scope) -> "VariableUsage":
        usage = cls(reads=dict.fromkeys(scope.arguments))
        for code in scope.codes:
            usage._add_own(code, scope.lines)
        return usage

    def may_read(self, path: Path, strictly: bool = False) -> bool:
        """Tell whether the code may read that part of a variable. With `strictly`, it must spell out the path."""
        return path.root in self.reads and all(
            step.word is None or step.word in self.words or step.setting or (step.loose and not strictly)
            for step in path.steps
        )

    def add_call(self, code: types.CodeType) -> None:
        """Add the words, imports and attribute stores of a function that ran."""
        self.words |= bytecode.words_of(code)
        for mention in bytecode.mentions(code):
            self._note(mention._replace(line=None), None)

    def _add_own(self, code: types.CodeType, lines: range | None) -> None:
        """Add the scope's own code. With `lines`, the code is a running frame whose local variables count too."""
        if not lines:
            self.words |= bytecode.words_of(code)
        for mention in bytecode.mentions(code):
            if lines:
                if mention.line not in lines:
                    continue
                self.words.add(mention.name)
            is_variable = mention.kind in ("global", "free") or (mention.kind == "local" and lines)
            self._note(mention, mention.name if is_variable else None)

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


class UnknownUsage(VariableUsage):
    """The usage of code that was never seen, such as an adopted graph's. Any variable may have been read."""

    @property
    def names(self) -> list[str]:
        """Return no names, because no variable is more likely to be used than another."""
        return []

    def may_read(self, path: Path, strictly: bool = False) -> bool:
        return not strictly
