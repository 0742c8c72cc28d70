"""What a person is looking at, and how each click or key changes it. It knows nothing of widgets."""

import functools
import re
from typing import Any

from ..analysis.dataflow import Dataflow, dataflow
from ..analysis.fold import Fold, FoldTree
from ..analysis.view import ALL, Picture, View, can_show_all
from ..model.findings import Report
from ..model.snapshot import Snapshot
from . import details, labels, svg, tables
from .marks import Marks


class Explorer:
    """The state of one viewer. `handle` takes a request from static/viewer.js; the rest give what it paints."""

    def __init__(self, snapshot: Snapshot, report: Report) -> None:
        self.snapshot, self.report = snapshot, report
        self.view = View(FoldTree(snapshot))
        self.selected = ""
        self.marks = Marks()
        self._kernels = tables.kernel_groups(snapshot)
        self._tables = tables.side_tables(snapshot, self._kernels)
        self._query: str | None = None
        self._matches: list[int] = []
        # The match that search went to last, which a click elsewhere does not change.
        self._at = 0
        self._picture: Picture | None = None

    def tables(self) -> dict[str, Any]:
        return self._tables

    def handle(self, request: dict[str, Any]) -> None:
        target = str(request.get("id", ""))
        match request["do"]:
            case "select":
                self.select(target)
            case "open":
                self.view.open(self._fold(target), request.get("shown"))
                self.selected = target
            case "close":
                self.view.close(self._fold(target))
                self.selected = target
            case "fold-all":
                self.view.close_everything()
                self.selected = ""
            case "reset":
                self.view.reset()
                self.selected, self._query, self._matches = "", None, []
            case "light" | "search":
                self._search(target if request["do"] == "light" else f"?{request['text']}", request.get("by", 1))
            case "next" if self.snapshot.nodes:
                self.select(f"n{(self._current(request['by']) + request['by']) % len(self.snapshot.nodes)}")

    def select(self, target: str) -> None:
        if target.startswith("n"):
            self.view.reveal(int(target[1:]))
        self.selected = target

    def _fold(self, target: str) -> Fold:
        return self.view.tree.folds[int(target[1:])]

    def _current(self, direction: int) -> int:
        if self.selected.startswith("n"):
            return int(self.selected[1:])
        return (self._fold(self.selected).first if self.selected else 0) - (direction > 0)

    def _search(self, query: str, direction: int) -> None:
        """The same query again goes to its next match."""
        again, self._query = query == self._query, query
        if not again:
            self._matches = self._find(query)
        if self._matches:
            position = self._position()
            self._at = ((self._at if position is None else position) + direction) % len(self._matches) if again else 0
            self.select(f"n{self._matches[self._at]}")

    def _position(self) -> int | None:
        node = int(self.selected[1:]) if self.selected.startswith("n") else None
        return self._matches.index(node) if node in self._matches else None

    def _find(self, query: str) -> list[int]:
        kind, text = query[0], query[1:].strip().lower()
        if kind != "?":
            return self._kernels[int(text)] if kind == "k" else self.snapshot.users.get(int(text), [])
        if line := re.fullmatch(r"line\s*(\d{1,9})", text):
            return [number for number, node in enumerate(self.snapshot.nodes) if node["line"] == int(line[1])]
        if node := re.fullmatch(r"(?:node\s*|#)?(\d{1,9})", text):
            return [at for at, each in enumerate(self.snapshot.nodes) if each.get("number", at) == int(node[1])]
        # `x` should find the variable, not every softmax.
        terms = list(enumerate(self._terms)) if text else []
        return (
            [number for number, (names, _) in terms if text in names]
            or [number for number, (names, _) in terms if any(text in name for name in names)]
            or [number for number, (_, symbol) in terms if text.replace(" ", "") in symbol]
        )

    @functools.cached_property
    def _terms(self) -> list[tuple[list[str], str]]:
        return [tables.search_terms(self.snapshot, number) for number in self.snapshot.graph]

    def picture(self) -> Picture:
        if self._picture is None or self._picture.shown != self.view.opened:
            self._picture = self.view.picture()
        return self._picture

    def drawing(self, standalone: bool = False) -> str:
        """This runs Graphviz, and may take a while."""
        return svg.draw(self.snapshot, self.picture(), self.report, standalone, bool(self.marks.microseconds))

    def spotlight(self) -> dict[str, Any]:
        picture, position = self.picture(), self._position()
        node = int(self.selected[1:]) if self.selected.startswith("n") else None
        found = f"{len(self._matches):,} found" if position is None else f"{position + 1:,} of {len(self._matches):,}"
        return {
            "selected": self.selected,
            "details": self._details(),
            "lit": self._boxes(self._matches, {**picture.stand_in, **picture.box_of} if self._matches else {}),
            "producers": [] if node is None else self._boxes(self._flow.producers[node], picture.box_of),
            "consumers": [] if node is None else self._boxes(self._flow.consumers[node], picture.box_of),
            "marks": self.marks.on(picture),
            "query": self._query,
            "matches": "" if self._query in (None, "?") else found,
        }

    def _boxes(self, nodes: list[int], box_of: dict[int, int]) -> list[str]:
        boxes = {box_of[number] for number in nodes if number in box_of}
        return [labels.item_id(self.picture().boxes[box].item) for box in boxes]

    @functools.cached_property
    def _flow(self) -> Dataflow:
        return dataflow(self.snapshot)

    def _details(self) -> dict[str, Any] | None:
        if not self.selected.startswith("f"):
            return details.node_details(self.snapshot, int(self.selected[1:]), self._flow) if self.selected else None
        fold = self._fold(self.selected)
        shown = self.view.opened.get(fold)
        controls = {
            "open": shown is not None,
            "times": len(fold.items) if fold.repeats else 0,
            "shown": None if shown == ALL else shown,
            "can_show_all": fold.repeats and can_show_all(fold),
        }
        return {**details.fold_details(self.snapshot, fold), "fold": controls}
