"""The picture with its search, details, tables and findings. Layout runs on a thread, never on the notebook's."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import traitlets

from ..model.findings import Report
from ..model.snapshot import Snapshot
from ..render import svg
from ..render.explorer import Explorer
from ..render.html import static_file, viewer_script
from ..render.layout import engine
from ..render.marks import Marks
from .connected import Connected, own_file
from .home import Home


class Canvas(Connected):
    """The widget that holds the picture, and passes the browser's requests to an `Explorer`."""

    _esm = viewer_script("\n".join(map(own_file, ("connection.js", "menus.js", "widget.js"))))
    _css = svg.style() + static_file("viewer.css") + own_file("panel.css")

    svg = traitlets.Unicode().tag(sync=True)
    # `n12` for a node and `f3` for a fold. Setting it from Python opens the folds around it.
    selected = traitlets.Unicode().tag(sync=True)
    spotlight = traitlets.Dict().tag(sync=True)
    tables = traitlets.Dict().tag(sync=True)
    findings = traitlets.Dict().tag(sync=True)
    # Summaries of a node's buffers, and whether there is a live graph to ask for them.
    values = traitlets.Dict().tag(sync=True)
    is_live = traitlets.Bool().tag(sync=True)
    busy = traitlets.Unicode().tag(sync=True)
    problem = traitlets.Unicode().tag(sync=True)

    def __init__(self, home: Home, on_first_picture: Callable[[str], None]) -> None:
        super().__init__(home)
        self._on_first_picture = on_first_picture
        self._explorer: Explorer | None = None
        self._drawn: object = None
        self.on_values: Callable[[int, str | None], None] | None = None
        self._jobs: deque[Callable[[], None]] = deque()
        self._jobs_lock = threading.Lock()
        self._worker: threading.Thread | None = None

    def present(self, snapshot: Snapshot, report: Report) -> None:
        """A snapshot of the graph that is already shown keeps its open folds."""

        def job() -> None:
            if self._explorer and self._explorer.snapshot.identity == snapshot.identity:
                self._explorer.report = report
                return
            self._explorer, self._drawn = Explorer(snapshot, report), None
            self.tables = self._explorer.tables
            self._on_first_picture(self._explorer.drawing(standalone=True))

        self._submit(job)

    def mark(self, marks: Marks, more_tables: dict[str, Any] | None = None) -> None:
        def job() -> None:
            if self._explorer:
                self._explorer.marks = marks
                self._explorer.show_tables(more_tables or {})
                self.tables = self._explorer.tables

        self._submit(job)

    def request(self, request: dict[str, Any]) -> None:
        if request.get("do") == "values" and self.on_values:
            self.on_values(int(request["id"][1:]), request.get("dtype") or None)
        elif request.get("do") != "cancel":
            self._submit(lambda: self._explorer.handle(request) if self._explorer else None)
        elif self.busy:
            engine.cancel()

    @traitlets.observe("selected")
    def _follow_selection(self, change: Any) -> None:
        if threading.current_thread() is not self._worker:
            self.request({"do": "select", "id": change["new"]})

    def wait(self, seconds: float | None = None) -> None:
        """Until the picture has caught up with all requests so far."""
        if worker := self._worker:
            worker.join(seconds)

    def release(self) -> None:
        self._explorer = None
        self._jobs.clear()

    def _submit(self, job: Callable[[], None]) -> None:
        with self._jobs_lock:
            self._jobs.append(job)
            if self._worker is None:
                self._worker = threading.Thread(target=self._work, name="cudagraph canvas", daemon=True)
                self._worker.start()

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
            self.busy = "" if explorer else "Laying out…"
            job()
            self._paint()
        except Exception as error:
            # The old picture is still on screen, so go back to what it shows.
            if explorer:
                explorer.view.opened = opened
            self.busy, self.problem = "", str(error) or type(error).__name__

    def _paint(self) -> None:
        if (explorer := self._explorer) is None:
            return
        drawing = self.svg
        wanted = dict(explorer.view.opened), explorer.report.worst_by_node(), bool(explorer.marks.microseconds)
        if wanted != self._drawn:
            self.busy = "Laying out…"
            drawing, self._drawn = explorer.drawing(), wanted
        with self.hold_sync():
            self.svg, self.spotlight, self.selected = drawing, explorer.spotlight(), explorer.selected
            self.busy = self.problem = ""
