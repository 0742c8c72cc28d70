"""The panel of a watch: its overview, and under that the graph or the comparison that was chosen."""

import html
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
import traitlets
from IPython.display import DisplayHandle, display

from ..analysis.diff import Diff
from ..errors import InspectorError
from ..frontends.api.watch import Watch
from ..model.trace import Trace
from ..render import overview
from ..render.html import static_file
from .connected import Connected, own_file
from .home import Home
from .live_panel import LivePanel
from .panel import Panel
from .parts import markup


class Overview(Connected):
    """The findings, the graphs by pool, and the timeline."""

    _esm = "\n".join(
        [
            *map(static_file, ("elements.js", "findings.js", "timeline.js", "ranks.js", "usage.js", "overview.js")),
            *map(own_file, ("connection.js", "watch.js")),
        ]
    )
    _css = "".join(map(static_file, ("viewer.css", "overview.css", "ranks.css", "usage.css"))) + own_file("panel.css")

    data = traitlets.Dict().tag(sync=True)

    def __init__(self, home: Home, on_choice: Callable[[dict[str, Any]], None]) -> None:
        super().__init__(home)
        self._on_choice = on_choice

    def request(self, request: dict[str, Any]) -> None:
        self._home.call(lambda: self._on_choice(request))


class WatchPanel(widgets.VBox):
    """A watch that is on is drawn again after each cell."""

    def __init__(self, source: Watch | Trace) -> None:
        super().__init__()
        self._source = source
        self.opened: Panel | None = None
        self.overview = Overview(Home(), self._on_choice)
        self._still_output: DisplayHandle | None = None
        self.children = [self.overview]
        self.add_class("cgi-panel")
        self.after_cell()

    def after_cell(self) -> None:
        source = self._source
        self._trace, self._graphs = (source.trace, source.graphs) if isinstance(source, Watch) else (source, [])
        state = ("watching" if source.is_on else "stopped") if isinstance(source, Watch) else ""
        data = {**overview.data(self._trace), "state": state}
        is_new, self.overview.data = data != self.overview.data, data
        if self._still_output and is_new:
            self._still_output.update(self._still_bundle(), raw=True)
        if self.opened:
            self.opened.after_cell()

    def after_own_cell(self, has_run_more: bool) -> None:
        self.after_cell()

    def _on_choice(self, request: dict[str, Any]) -> None:
        index, *others = request["chosen"]
        self.choose(index, next(iter(others), None), request.get("node"))

    def choose(self, index: int, other: int | None = None, node: int | None = None) -> None:
        self._close_opened()
        snapshot = self._trace.graphs[index].snapshot
        try:
            if other is not None:
                self.opened = Panel(Diff(snapshot, self._trace.graphs[other].snapshot).snapshot)
            elif index < len(self._graphs) and not self._graphs[index].closed:
                self.opened = LivePanel(self._graphs[index], leads_with_findings=False)
            else:
                self.opened = Panel(snapshot, leads_with_findings=False)
            self.opened.select(node)
            self.children = [self.overview, self.opened]
        except InspectorError as error:
            self.children = [self.overview, widgets.HTML(markup(str(error)))]

    def before_cell(self) -> None:
        if self.opened:
            self.opened.before_cell()

    def display(self) -> None:
        display(self)
        self._still_output = DisplayHandle()
        self._still_output.display(self._still_bundle(), raw=True)

    def _still_bundle(self) -> dict[str, str]:
        return self.overview.stand_in(f"<pre>{html.escape(overview.listing(self._trace))}</pre>")

    def _repr_mimebundle_(self, **kwargs: object) -> dict[str, object]:
        return {**super()._repr_mimebundle_(**kwargs), "text/plain": overview.listing(self._trace)}

    def _close_opened(self) -> None:
        if self.opened:
            self.opened.dispose()
        self.opened = None

    def dispose(self) -> None:
        self._close_opened()
        self.overview.close()
        self.close()
