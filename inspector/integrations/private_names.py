"""Looking up a library's private names, any of which a release may drop, and keeping account of those that are gone."""

import pkgutil
from typing import Any, NamedTuple

from ..errors import InspectorError


class Loss(NamedTuple):
    """What a missing name costs. A watch is broken if that is a rule, and not if it is only a label or a tool."""

    consequence: str
    breaks_watch: bool = True


class MissingName(NamedTuple):
    """A private name that the imported release of a library lacks."""

    release: str
    name: str
    loss: Loss

    @property
    def sentence(self) -> str:
        return f"{self.release} has no `{self.name}`, so {self.loss.consequence}."


class PrivateNames:
    """Those of one library, whose `release` is its name and version."""

    def __init__(self, release: str) -> None:
        self._release = release
        self.losses: dict[str, Loss | None] = {}
        self.missing: list[MissingName] = []

    def find(self, path: str, loss: Loss | None, stand_in: object = None) -> Any:
        """By `module:attribute`. A missing one gives `stand_in`, or else a function that refuses."""
        self.losses[path] = loss
        try:
            return pkgutil.resolve_name(path)
        except (ImportError, AttributeError):
            if loss is None:
                return stand_in
        sentence = self.note_missing(path.replace(":", "."), loss).sentence

        def refuse(*_: object) -> None:
            raise InspectorError(sentence)

        return refuse if stand_in is None else stand_in

    def note_missing(self, name: str, loss: Loss) -> MissingName:
        self.missing.append(MissingName(self._release, name, loss))
        return self.missing[-1]

    def lacks(self, loss: Loss) -> bool:
        return any(each.loss is loss for each in self.missing)

    def require(self, *losses: Loss) -> None:
        if found := next((each for each in self.missing if each.loss in losses), None):
            raise InspectorError(found.sentence)
