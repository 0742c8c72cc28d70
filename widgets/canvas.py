"""The picture with its search, details and tables. Layout runs on a thread, never on the notebook's."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from ..model.findings import Report
from ..model.snapshot import Snapshot
from ..render.explorer import Explorer
from ..render.layout import engine
from ..render.marks import Marks
from .event_loop import in_background

_LAYING_OUT = {"busy": "Laying out…"}


class Canvas:
    """Passes the browser's requests to an `Explorer`, and keeps in `parts` what static/viewer.js paints."""

    def __init__(self) -> None:
        self.parts: dict[str, Any] = {"svg": "", "spotlight": {}, "tables": {}, "notice": _LAYING_OUT}
        # This is the graph's first picture, as a standalone SVG.
        self.first_picture = ""
        self._explorer: Explorer | None = None
        self._drawn: object = None
        # The panel sets this callback, which is passed on as `Explorer.offers`.
        self.offers: Callable[[list[int], str | None, bool], dict[str, Any]] = lambda *selection: {}
        self._jobs: deque[Callable[[], None]] = deque()
        self._jobs_lock = threading.Lock()
        self._worker: threading.Thread | None = None

    @property
    def selected(self) -> str:
        """Return the selected item's id, such as `n12` for a node or `f3` for a fold."""
        return self.parts["spotlight"].get("selected", "")

    def present(self, snapshot: Snapshot, report: Report) -> None:
        """Show a snapshot. If it is of the graph already shown, the open folds stay open."""

        def job() -> None:
            if self._explorer and self._explorer.snapshot.identity == snapshot.identity:
                self._explorer.follow(snapshot, report)
                return
            self._explorer, self._drawn = Explorer(snapshot, report), None
            self._explorer.offers = lambda *selection: self.offers(*selection)
            if not (snapshot.is_diff and self.first_picture):
                self.first_picture = self._explorer.drawing(standalone=True) if snapshot.nodes else ""

        self._submit(job)

    def mark(self, marks: Marks, more_tables: dict[str, Any] | None = None) -> None:
        def job() -> None:
            if self._explorer:
                self._explorer.marks = marks
                self._explorer.show_tables(more_tables or {})

        self._submit(job)

    def request(self, request: dict[str, Any]) -> None:
        if request["do"] != "cancel":
            self._submit(lambda: self._explorer.handle(request) if self._explorer else None)
        elif self.parts["notice"] == _LAYING_OUT:
            engine.cancel()

    def wait(self, seconds: float | None = None) -> None:
        """Wait until the picture has caught up with all requests so far."""
        if worker := self._worker:
            worker.join(seconds)

    def release(self) -> None:
        self._explorer = None
        self._jobs.clear()

    def _submit(self, job: Callable[[], None]) -> None:
        with self._jobs_lock:
            self._jobs.append(job)
            self._worker = self._worker or in_background(self._work, "canvas")

    def _work(self) -> None:
        while True:
            with self._jobs_lock:
                if not self._jobs:
                    self._worker = None
                    return
                job = self._jobs.popleft()
            self._run(job)

    def _run(self, job: Callable[[], None]) -> None:
        explorer = self._explorer
        opened = dict(explorer.view.opened) if explorer else {}
        try:
            job()
            self._paint()
        except Exception as error:
            # The old picture is still on screen, so go back to what it shows.
            if explorer:
                explorer.view.opened = opened
            self.parts["notice"] = {"problem": str(error) or type(error).__name__}

    def _paint(self) -> None:
        if (explorer := self._explorer) is None:
            return
        drawing = self.parts["svg"]
        debugged = explorer.snapshot.edits, [plot.node for plot in explorer.snapshot.probes], explorer.marks.has_notes
        wanted = dict(explorer.view.opened), explorer.report.worst_by_node(), debugged
        if wanted != self._drawn:
            self.parts["notice"] = _LAYING_OUT
            drawing, self._drawn = explorer.drawing(), wanted
        self.parts = {"svg": drawing, "spotlight": explorer.spotlight(), "tables": explorer.tables, "notice": {}}
