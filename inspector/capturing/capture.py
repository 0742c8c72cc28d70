"""Capture a program: set the libraries up, warm up, and run it once under an observer."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from ..driver import graphs, streams
from ..driver.context import Context
from ..memory import releases
from ..observe.contents import ContentCheck
from ..observe.observer import Baseline, CaptureObserver, ObservedGraph
from ..variables.scope import MISSING
from ..variables.usage import Usage
from .bound_stream import BoundStream
from .options import Options
from .program import Program
from .stream_capture import stream_capture
from .undo import Undo


@dataclass
class Capture:
    """A capture that worked. `undo` puts the user's names back, for when its graph will not be used after all."""

    handle: int
    bound: BoundStream
    observed: ObservedGraph
    output: object
    undo: Callable[[], None]


def run_capture(program: Program, options: Options, name: str, context: Context | None = None) -> Capture:
    __tracebackhide__ = True
    releases.flush()
    usage = Usage.of(program)
    bound = BoundStream(options, usage.imports, context)
    try:
        with bound.running_cell():
            _warm_up(program, usage, bound, options.warmup)
            return _capture(program, bound, options, name)
    except BaseException:
        bound.release_later()
        releases.flush()
        raise


def _warm_up(program: Program, usage: Usage, bound: BoundStream, runs: int) -> None:
    __tracebackhide__ = True
    _detach_old_results(program, usage, bound)
    for _ in range(runs):
        bound.wait_until_idle()
        program.run()
        bound.wait_until_idle()
        _detach_old_results(program, usage, bound)


def _detach_old_results(program: Program, usage: Usage, bound: BoundStream) -> None:
    for name in usage.assigns:
        for setup in bound.setups:
            if (value := program.variables.get(name)) is not MISSING:
                program.variables.set(name, setup.detached(value))


def _capture(program: Program, bound: BoundStream, options: Options, name: str) -> Capture:
    __tracebackhide__ = True
    baseline = Baseline.of(program)
    undo = Undo(program.variables, baseline.usage, baseline.scan)
    with bound.context.unobtrusive():
        baseline.contents = ContentCheck(bound.context, bound.own_stream, baseline.scan, baseline.usage)
    with contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
        on_failure.callback(undo.restore, only_arrays=True)
        observer, graph, output = _run_observed(program, bound, options, name, baseline, always)
        on_failure.callback(graphs.destroy, graph)
        observed = observer.finish(graph, name, pools=bound.pools, output=output, retain=options.retain)
        on_failure.pop_all()
    return Capture(graph, bound, observed, output, undo.restore)


def _run_observed(
    program: Program,
    bound: BoundStream,
    options: Options,
    name: str,
    baseline: Baseline,
    afterwards: contextlib.ExitStack,
) -> tuple[CaptureObserver, int, object]:
    """The observer, the graph and the program's value; or the exception that explains why there is no graph."""
    __tracebackhide__ = True
    errors: list[BaseException] = []
    with stream_capture(bound, options.mode, baseline.scan.generators) as ending:
        observer = CaptureObserver(bound.stream, program, baseline, operators=options.ops)
        for setup in bound.setups:
            afterwards.callback(setup.hide_unwritten_state, observer.seen)
        try:
            with observer:
                output = program.run()
        except BaseException as error:
            errors.append(error)
    if ending.graph is not None:
        if not errors:
            return observer, ending.graph, output
        graphs.destroy(ending.graph)
    cuda_works = streams.still_works(bound.own_stream, bound.context)
    # Popped, so that this frame, which the exception refers to, does not refer to it.
    raise observer.broken(name).explained(errors.pop() if errors else None, ending.code, options.mode, cuda_works)
