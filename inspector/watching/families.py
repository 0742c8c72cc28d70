"""Graphs that one statement captures, such as one for each batch size, and the names of watched graphs."""

from collections.abc import Hashable

from ..graphs.graph_record import GraphRecord
from ..variables.scan import Path, Scan

# A loop puts a graph into its container at most this many captures later.
_LATEST = 4


class Families:
    """A name that differs between the living graphs of a statement is what chooses among them, and so is not frozen."""

    def __init__(self) -> None:
        self._graphs: dict[Hashable, list[GraphRecord]] = {}
        self._choosers: dict[Hashable, set[Path]] = {}
        self._named: set[int] = set()
        # By statement, as they were when its latest capture began.
        self.container_sizes: dict[Hashable, dict[Path, int]] = {}
        self.callers_sizes: dict[Hashable, dict[Path, int]] = {}

    def add(self, graph: GraphRecord, variables: Scan) -> None:
        family, choosers = self._graphs.setdefault(graph.site, []), self._choosers.setdefault(graph.site, set())
        last, now = family[-1].dependencies.followed if family else {}, graph.dependencies.followed
        new = {path for path, value in now.items() if last.get(path, value) != value} - choosers
        choosers |= new
        family.append(graph)
        for each in family if new else [graph]:
            each.dependencies.stop_following(choosers)
            each.checked.clear()
        if graph.maker and graph.maker.graphed:
            function = graph.maker.graphed.function()
            graph.snapshot.name = (
                f"{getattr(function, '__name__', type(function).__name__)}.{graph.maker.graphed.phase}"
            )
        elif graph.maker and graph.maker.manager:
            graph.snapshot.name = (
                f"{graph.maker.compiled.label if graph.maker.compiled else graph.maker.manager} #{len(family)}"
            )
            self._named.add(graph.number)
        for each in family[-_LATEST:]:
            self.name(each, variables)

    def has_final_name(self, graph: GraphRecord) -> bool:
        return graph.number in self._named

    def name(self, graph: GraphRecord, variables: Scan) -> None:
        """A graph of a family is best known by its place in a container, since the loop's variable moves on."""
        keys = (id(graph.owner.graph()), *reversed(graph.owner.own_handles())) if graph.owner else ()
        paths = next(filter(None, map(variables.graphs.get, keys)), [])
        if graph.maker and (graphed := graph.maker.graphed):
            paths = [path for path, key in variables.ids.items() if key == id(graphed.function())]
            paths = [each for each in paths if each.root != graph.stand_in_name]
            if paths and not self.has_final_name(graph):
                graph.snapshot.name = f"{paths[0].name}.{graphed.phase}"
                self._named.add(graph.number)
        elif paths and not self.has_final_name(graph):
            has_siblings = len(self._graphs[graph.site]) > 1
            path = next((each for each in paths if each.steps), paths[0]) if has_siblings else paths[0]
            graph.snapshot.name = path.name
            self._named.update([graph.number] if path.steps else [])

    def remove(self, graph: GraphRecord) -> None:
        self._named.discard(graph.number)
        self._graphs[graph.site].remove(graph)
        if not self._graphs[graph.site]:
            del self._graphs[graph.site], self._choosers[graph.site]
            self.container_sizes.pop(graph.site, None)
            self.callers_sizes.pop(graph.site, None)
