"""Graphs that one statement captures, such as one for each batch size."""

from collections.abc import Hashable

from ..variables.scan import Path
from .graph import SeenGraph


class Families:
    """A name that differs between the living graphs of a statement is what chooses among them, and so is not frozen."""

    def __init__(self) -> None:
        self._graphs: dict[Hashable, list[SeenGraph]] = {}
        self._choosers: dict[Hashable, set[Path]] = {}

    def add(self, graph: SeenGraph) -> list[SeenGraph]:
        """Returns its family, itself included."""
        family, choosers = self._graphs.setdefault(graph.site, []), self._choosers.setdefault(graph.site, set())
        last, now = family[-1].dependencies.followed if family else {}, graph.dependencies.followed
        new = {path for path, value in now.items() if last.get(path, value) != value} - choosers
        choosers |= new
        family.append(graph)
        for each in family if new else [graph]:
            each.dependencies.stop_following(choosers)
            each.forget_checks()
        return family

    def has_siblings(self, graph: SeenGraph) -> bool:
        return len(self._graphs.get(graph.site, ())) > 1

    def remove(self, graph: SeenGraph) -> None:
        self._graphs[graph.site].remove(graph)
        if not self._graphs[graph.site]:
            del self._graphs[graph.site], self._choosers[graph.site]
