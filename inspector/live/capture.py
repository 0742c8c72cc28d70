"""`cgi.capture`: the magic's job, for scripts and tests."""

from collections.abc import Callable
from typing import Any

from ..driver import availability
from . import running
from .device_graph import DeviceGraph
from .eager import EagerGraph
from .graph import LiveGraph
from .options import Options
from .program import Program
from .recorder import record


def capture(fn: Callable[[], Any], **options: Any) -> LiveGraph:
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
    running.refuse_nesting()
    obstacle = availability.obstacle()
    if obstacle or options.eager:
        return EagerGraph(program, options, obstacle)
    outcome = record(program, options, options.name or program.name)
    return DeviceGraph(program, options, outcome.recording, outcome.output)
