"""`cgi.capture` does what `%%cudagraph` does, for scripts and tests."""

from collections.abc import Callable
from typing import Any, Unpack

from ... import interrupts
from ...capturing import current
from ...capturing.options import CaptureOptions, Options
from ...capturing.program import Program
from ...driver import availability
from ...graphs.creation import capture_graph
from .device_graph import DeviceGraph
from .eager_graph import EagerGraph
from .graph import LiveGraph


def capture(fn: Callable[[], Any], **options: Unpack[CaptureOptions]) -> LiveGraph:
    """Run `fn` once inside a stream capture. Its variables are its globals and closure; `.output` is what it returns.

    The options are the magic's: `warmup`, `replay`, `mode`, `stream`, `device`, `retain`, `ops`, `eager` and `name`.
    Without a GPU, `fn` runs as ordinary code and the result says why there is no graph.
    """
    __tracebackhide__ = True
    chosen = Options.from_keywords(options)
    graph = capture_program(Program.from_function(fn), chosen)
    if chosen.replay:
        graph.replay_locating_first(chosen.replay)
    return graph


def capture_program(program: Program, options: Options) -> LiveGraph:
    __tracebackhide__ = True
    current.refuse_nesting()
    obstacle = availability.obstacle()
    if obstacle or options.eager:
        return EagerGraph(program, options, obstacle)
    with interrupts.deferred():
        return DeviceGraph(capture_graph(program, options).graph, options)
