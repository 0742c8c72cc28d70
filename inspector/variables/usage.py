"""Which variables some code reads and assigns, from its bytecode."""

import dis
import re
import types
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from ..frameworks.values import Step
from .scope import Scope

T = TypeVar("T")

_LOADS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF")
_STORES = ("STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")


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
                self._add_words(code)

    def _add_words(self, code: types.CodeType) -> None:
        self.words.update(code.co_names, (each for each in code.co_consts if isinstance(each, str)))

    def _add(self, code: types.CodeType, own: bool, lines: range | None = None) -> None:
        """With `lines`, the code is a frame that is already running, and its local variables count too."""
        if not lines:
            self._add_words(code)
        for instruction in dis.get_instructions(code):
            operation, name = instruction.opname, instruction.argval
            line = instruction.positions.lineno if own and instruction.positions else None
            if lines and line not in lines:
                continue
            if lines and isinstance(name, str):
                self.words.add(name)
            if lines and "_FAST" in operation:
                # From 3.13 one instruction may be two, as in STORE_FAST_LOAD_FAST.
                verbs = re.findall("LOAD|STORE", operation)
                for verb, local in zip(verbs, name if isinstance(name, tuple) else [name], strict=False):
                    self._note(verb == "STORE", local, line)
            elif operation == "STORE_ATTR":
                self.stores.setdefault(name, line)
            elif operation == "IMPORT_NAME":
                self.imports.add(name.partition(".")[0])
            elif operation.endswith("_DEREF") and name not in code.co_freevars and not lines:
                continue
            elif operation in (*_LOADS, *_STORES):
                self._note(operation in _STORES, name, line)

    def _note(self, is_store: bool, name: str, line: int | None) -> None:
        if is_store:
            self.assigns.setdefault(name, line)
        elif name not in self.assigns:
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
