"""Look up a library's private names, and record those that its release lacks."""

import pkgutil
from typing import Any, NamedTuple

from ..errors import InspectorError


class Loss(NamedTuple):
    """The consequence of a missing name. `breaks_watch` is true if a rule is lost, and false for a label or a tool."""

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
    """The private names used from one library. `release` is the library's name and version."""

    def __init__(self, release: str) -> None:
        self._release = release
        self.losses: dict[str, Loss | None] = {}
        self.missing: list[MissingName] = []

    def find(self, path: str, loss: Loss | None, stand_in: object = None) -> Any:
        """Resolve `module:attribute`. If it is missing, return `stand_in`, or else a function that raises."""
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
        return any(name.loss is loss for name in self.missing)

    def require(self, *losses: Loss) -> None:
        for name in self.missing:
            if name.loss in losses:
                raise InspectorError(name.sentence)
