"""The state of a viewer, and how each click or key changes it. This module does not depend on widgets."""

import functools
from collections.abc import Callable
from typing import Any

from ..analysis.dataflow import Dataflow
from ..analysis.fold import Fold, nodes_in
from ..analysis.fold_tree import FoldTree
from ..analysis.view import ALL, Picture, View, can_show_all
from ..model.findings import Report
from ..model.snapshot import Snapshot
from . import details, labels, search, svg, tables
from .marks import Marks


class Explorer:
    """The state of one viewer.

    `handle` takes a request from static/viewer.js, and other methods return what to paint.
    """

    def __init__(self, snapshot: Snapshot, report: Report) -> None:
        self.snapshot, self.report = snapshot, report
        self.view = View(FoldTree(snapshot))
        self.selected = ""
        self.marks = Marks()
        self._own_tables = tables.side_tables(snapshot)
        self.show_tables({})
        # A query is `?` followed by the typed text, or the id of a table's row.
        self._query: str | None = None
        self._matches: list[int] = []
        self._is_guessed = False
        # This is the index of the match that search went to last. A click elsewhere does not change it.
        self._at: int | None = None
        # The keys `n` and `p` continue from this last selection.
        self._place = ""
        self._picture: Picture | None = None
        self._pictured: dict[Fold, int] = {}
        # A live graph's panel sets this to a function from (nodes, module, is_fold) to the selection's controls.
        self.offers: Callable[[list[int], str | None, bool], dict[str, Any]] = lambda *selection: {}

    def follow(self, snapshot: Snapshot, report: Report) -> None:
        """Switch to a later snapshot of the same graph, keeping the open folds."""
        if snapshot.edits != self.snapshot.edits:
            self._own_tables = tables.side_tables(snapshot)
        self.snapshot, self.report = snapshot, report

    def show_tables(self, more: dict[str, Any]) -> None:
        """Show the tables `more` beside the graph's own, replacing those from the last call."""
        self.tables, self._lights = tables.for_browser(self._own_tables | tables.debugging_tables(self.snapshot) | more)

    def handle(self, request: dict[str, Any]) -> None:
        target = str(request.get("id", ""))
        match request["do"]:
            case "select":
                self.select(target)
            case "open":
                self.view.open(self._fold(target), request.get("shown"))
                self.selected = target
            case "step":
                fold = self._fold(target)
                shown = self.view.shown_of(fold)
                start = -(request["by"] > 0) if shown is None or shown == ALL else shown
                self.view.open(fold, (start + request["by"]) % len(fold.items))
                self.selected = target
            case "close":
                self.view.close(self._fold(target))
                self.selected = target
            case "fold-all":
                self.view.close_everything()
                self.selected = ""
            case "reset":
                self.view.reset()
                self.selected, self._place, self._query, self._matches = "", "", None, []
            case "find":
                self._find(f"?{request['text']}")
            case "light" | "search":
                self._search(target if request["do"] == "light" else f"?{request['text']}", request.get("by", 1))
            case "next" if self.snapshot.nodes:
                self.select(f"n{(self._current(request['by']) + request['by']) % len(self.snapshot.nodes)}")
        self._place = self.selected or self._place

    def select(self, target: str) -> None:
        if target.startswith("n"):
            self.view.reveal(int(target[1:]))
        self.selected = target

    def _fold(self, target: str) -> Fold:
        return self.view.tree.folds[int(target[1:])]

    def _current(self, direction: int) -> int:
        place = self.selected or self._place
        if not place.startswith("f"):
            return int(place[1:]) if place else -(direction > 0)
        shown = self.view.shown_of(fold := self._fold(place))
        return nodes_in(fold if shown is None or shown == ALL else fold.items[shown])[0] - (direction > 0)

    def _search(self, query: str, direction: int) -> None:
        """Select the query's next match. Stepping through a diff's changes continues from the selected node."""
        goes_on = query == tables.CHANGES or (query == self._query and self._at is not None)
        self._find(query)
        if self._matches:
            at = position if goes_on and (position := self._position()) is not None else self._at
            self._at = ((-(direction > 0) if at is None else at) + direction) % len(self._matches)
            self.select(f"n{self._matches[self._at]}")

    def _position(self) -> int | None:
        node = int(self.selected[1:]) if self.selected.startswith("n") else None
        return self._matches.index(node) if node in self._matches else None

    def _find(self, query: str) -> None:
        if query != self._query:
            self._query, self._at = query, None
            self._matches, self._is_guessed = self._lights.get(query, []), False
            if query.startswith("?"):
                self._matches, self._is_guessed = search.find(self.snapshot, self._terms, query[1:])

    @functools.cached_property
    def _terms(self) -> list[search.Terms]:
        return search.search_terms(self.view.tree)

    def picture(self) -> Picture:
        if self._picture is None or self._pictured != self.view.opened:
            self._picture, self._pictured = self.view.picture(), dict(self.view.opened)
        return self._picture

    def drawing(self, standalone: bool = False) -> str:
        """Return the picture as SVG. This runs Graphviz, and may take a while."""
        return svg.draw(self.snapshot, self.picture(), self.report, standalone, self.marks.has_notes)

    def spotlight(self) -> dict[str, Any]:
        """Return all that is painted over or beside the SVG: the selection, its details, marks and search results."""
        picture, position = self.picture(), self._position()
        node = int(self.selected[1:]) if self.selected.startswith("n") else None
        found = f"{len(self._matches):,} found" if position is None else f"{position + 1:,} of {len(self._matches):,}"
        frames = {picture.hidden_by[number] for number in self._matches if number in picture.hidden_by}
        return {
            "selected": self.selected,
            "details": self._details(),
            "offers": self._offers(),
            "lit": self._boxes(self._matches) + [labels.item_id(picture.frames[frame].item) for frame in frames],
            "producers": [] if node is None else self._boxes(self._flow.producers[node]),
            "consumers": [] if node is None else self._boxes(self._flow.consumers[node]),
            "marks": self.marks.on(picture),
            "query": self._query,
            "matches": "" if self._query in (None, "?") else found,
            "results": {
                "listed": [
                    [n, *search.result_row(self.snapshot, n, self._terms[n])]
                    for n in self._matches[: search.MOST_RESULTS]
                ],
                "total": len(self._matches),
                "is_guessed": self._is_guessed,
            },
        }

    def _offers(self) -> dict[str, Any]:
        if not self.selected or self.snapshot.is_diff:
            return {}
        if self.selected.startswith("f"):
            fold = self._fold(self.selected)
            return self.offers(nodes_in(fold), fold.module, True)
        number = int(self.selected[1:])
        return self.offers([number], self.snapshot.nodes[number].get("module"), False)

    def _boxes(self, nodes: list[int]) -> list[str]:
        box_of = self.picture().box_of
        boxes = {box_of[number] for number in nodes if number in box_of}
        return [labels.item_id(self.picture().boxes[box].item) for box in boxes]

    @functools.cached_property
    def _flow(self) -> Dataflow:
        return Dataflow(self.snapshot)

    def _details(self) -> dict[str, Any] | None:
        if not self.selected:
            return None
        if self.selected.startswith("n"):
            phases = self.view.tree.inferred_phases
            return details.node_details(self.snapshot, int(self.selected[1:]), self._flow, phases)
        fold = self._fold(self.selected)
        shown = self.view.shown_of(fold)
        controls = {
            "open": shown is not None,
            "times": len(fold.items) if fold.has_stepper else 0,
            "shown": None if shown == ALL else shown,
            "can_show_all": fold.has_stepper and can_show_all(fold),
        }
        return {**details.fold_details(self.snapshot, fold), "fold": controls}
