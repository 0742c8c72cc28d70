"""`cgi.adopt` wraps a graph that was made elsewhere in a `LiveGraph`."""

import sys
from typing import Any

from ...capturing import current
from ...capturing.options import Options
from ...errors import OptionError
from ...graphs.creation import adopt_graph
from ...graphs.cut_short import refuse_if_cut_short
from ...integrations import owner_of
from ...integrations.owners import handle_in, is_executable
from ...variables.scope import FrameVariables, Variables
from ...watching.watcher import WATCHER
from .device_graph import DeviceGraph
from .graph import LiveGraph


def adopt(obj: Any, *, name: str | None = None, retain: bool = True) -> LiveGraph:
    """Inspect a CUgraph or cudaGraph_t, or the graph object of torch, CuPy, Warp or cuda.core.

    The handle is borrowed, and never changed or destroyed. Buffers get their names from the caller's variables.
    """
    if isinstance(obj, LiveGraph):
        return obj
    return adopt_in(FrameVariables(sys._getframe(1)), obj, Options(name=name, retain=retain))


def adopt_in(variables: Variables, obj: Any, options: Options) -> LiveGraph:
    if current.is_cell_running():
        raise OptionError("A graph cannot be adopted during a capture: do it in a cell of its own.")
    refuse_if_cut_short(obj)
    watched = WATCHER.handles.record_of(handle_in(obj) or 0) if is_executable(obj) else WATCHER.hub.graph_of(obj)
    if watched:
        return DeviceGraph.of_watched(watched)
    return DeviceGraph(adopt_graph(owner_of(obj), variables, options), options)
