"""The panel of a watch: its overview, and under that the graph or the comparison that was chosen."""

import html
from typing import Any

from ..errors import InspectorError
from ..frontends.api.graph import LiveGraph, listeners_to_all
from ..frontends.api.watch import Watch
from ..model.trace import Trace
from ..render import overview
from .live_panel import LivePanel
from .output import Output
from .panel import Panel


class WatchPanel(Output):
    """A watch's panel, which redraws after each cell and after a button has used one of its graphs."""

    def __init__(self, source: Watch | Trace) -> None:
        super().__init__()
        self._source = source
        self.opened: Panel | None = None
        # Open graphs are kept by identity, since their indices change when others are forgotten.
        self._chosen: list[int] = []
        self._problem = ""
        self._is_behind = False
        self._refresh()
        listeners_to_all.append(self._follow)

    def _refresh(self) -> None:
        self._is_behind, source = False, self._source
        self._trace, self._graphs = (source.trace, source.graphs) if isinstance(source, Watch) else (source, [])
        self._index_of = {graph.snapshot.identity: index for index, graph in enumerate(self._trace.graphs)}
        if not self._index_of.keys() >= set(self._chosen):
            self._close_opened()
        state = ("watching" if source.is_on else "stopped") if isinstance(source, Watch) else ""
        self._data = {**overview.data(self._trace), "state": state}
        self._draw()

    def _draw(self) -> None:
        chosen = [self._index_of[identity] for identity in self._chosen]
        self.overview = {**self._data, "chosen": chosen, "problem": self._problem}

    def _follow(self, changed: LiveGraph) -> None:
        if not self._is_behind and isinstance(self._source, Watch):
            self._is_behind = True
            self.dispatcher.call(lambda: self._refresh() if self._is_behind else None)
            self.wake_browser()

    def parts(self) -> dict[str, Any]:
        return {**(opened.parts() if (opened := self.opened) else {}), "overview": self.overview}

    def click(self) -> str:
        return opened.click() if (opened := self.opened) else ""

    def take_deliveries(self) -> list[dict[str, str]]:
        return opened.take_deliveries() if (opened := self.opened) else []

    def handle(self, request: dict[str, Any]) -> None:
        if request["do"] == "choose":
            identities = [
                graph.snapshot.identity for at in request["chosen"] for graph in self._trace.graphs[at : at + 1]
            ]
            self.dispatcher.call(lambda: self._open(identities, request.get("node")))
        elif opened := self.opened:
            opened.handle(request)

    def _open(self, identities: list[int], node: int | None) -> None:
        """Open one graph, or the diff of two. A cell may have removed them since the click."""
        self._close_opened()
        if identities and self._index_of.keys() >= set(identities):
            self._chosen = identities
            try:
                self.opened = self._panel_of(*(self._index_of[identity] for identity in identities))
                self.opened.select(node)
            except InspectorError as error:
                self._problem = str(error)
        self._draw()

    def _panel_of(self, index: int, other: int | None = None) -> Panel:
        if other is not None:
            return Panel(overview.diff_of(self._trace, index, other))
        if index < len(self._graphs) and not self._graphs[index].closed:
            return LivePanel(self._graphs[index], leads_with_findings=False)
        return Panel(self._trace.graphs[index].snapshot, leads_with_findings=False)

    def _close_opened(self) -> None:
        if self.opened:
            self.opened.dispose()
        self.opened, self._chosen, self._problem = None, [], ""

    def before_cell(self) -> None:
        if self.opened:
            self.opened.before_cell()

    def after_cell(self) -> None:
        before = self._data
        self._refresh()
        if self._data != before:
            self.update_stand_in()
        if self.opened:
            self.opened.after_cell()

    def after_own_cell(self, has_run_more: bool) -> None:
        self.after_cell()

    def listing(self) -> str:
        return overview.listing(self._trace)

    def saved_copy(self) -> str:
        return f"<pre>{html.escape(self.listing())}</pre>"

    def offline_page(self) -> str:
        return overview.to_html(self._trace, is_quick=True)

    def dispose(self) -> None:
        listeners_to_all.remove(self._follow)
        self._is_behind = False
        self._close_opened()
        super().dispose()
