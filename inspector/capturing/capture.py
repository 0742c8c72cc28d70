"""Capture a program: set the libraries up, warm up, and run it once under an observer."""

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass

from .. import integrations
from ..driver import graphs, streams
from ..driver.context import Context
from ..errors import CaptureError, DefaultStreamError
from ..interrupts import interruptible
from ..variables import threads
from ..variables.checkpoints.reach import Reach
from ..variables.scope import MISSING
from ..variables.usage import VariableUsage
from . import captures, failure, releases
from .bound_stream import BoundStream
from .contents import ContentCheck
from .observer import Baseline, CaptureObserver, Observed
from .options import Options
from .program import Program
from .stream_capture import stream_capture
from .undo import Undo


@dataclass
class Capture:
    """A successful capture. `undo` restores the user's state if the graph ends up unused."""

    handle: int
    bound: BoundStream
    observed: Observed
    output: object
    undo: Callable[[], str]


def run_capture(program: Program, options: Options, name: str, context: Context | None = None) -> Capture:
    __tracebackhide__ = True
    captures.refuse_during_user_capture("A capture")
    releases.flush()
    usage = VariableUsage.of(program)
    packages = usage.imports | Reach.of(program).packages
    bound = BoundStream(options, packages, context, blocking=_may_block(packages))
    try:
        with bound.running_cell():
            detached = warm_up(program, usage, bound, options.warmup)
            capture = _capture(program, bound, options, name)
        capture.observed.snapshot.notes += [
            f"`{name}` still held an autograd graph, and was detached first. Your own program must delete or detach it."
            for name in detached
        ]
        return capture
    except BaseException as error:
        failure.note_failure(error)
        bound.release_later()
        releases.flush()
        raise


def _may_block(used: set[str]) -> bool:
    """Tell whether to capture on a blocking stream, where a stray launch on the default stream fails on its own line.

    Other threads' launches would fail too, so this needs a program with no threads and no library that may start some.
    A blocking stream may also be only a fork of the capture, which a library could not pause.
    """
    packages = {
        package
        for library in integrations.loaded()
        for package in (library.threaded_package, library.intrusive_package)
    }
    return not threads.others() and not packages & used


def warm_up(program: Program, usage: VariableUsage, bound: BoundStream, runs: int) -> list[str]:
    """Run the warm-ups, and return the variables from earlier runs that had to be detached from autograd."""
    __tracebackhide__ = True
    failure.release_last_failure()
    detached = _detach_old_results(program, usage, bound)
    for _ in range(runs):
        bound.wait_until_idle()
        interruptible(program.run)
        bound.wait_until_idle()
        _detach_old_results(program, usage, bound)
    return detached


def _detach_old_results(program: Program, usage: VariableUsage, bound: BoundStream) -> list[str]:
    names = []
    for name, setup in itertools.product(usage.assigns.keys() - usage.reads.keys(), bound.setups):
        value = program.variables.get(name)
        detached = value if value is MISSING else setup.detached(value)
        if detached is not value and not _is_read_by_a_function(name, program, usage):
            program.variables.set(name, detached)
            names.append(name)
    return sorted(names)


def _is_read_by_a_function(name: str, program: Program, usage: VariableUsage) -> bool:
    """Tell whether a function that the cell may call before assigning the variable reads it as a global."""
    reach, last_line = Reach(), usage.assigns[name] or 0
    for root, line in usage.reads.items():
        if (line or 0) <= last_line:
            reach.add(root, program.variables.get(root))
    reach.follow()
    return name in reach.globals.get(id(program.variables.namespace), ())


def _capture(program: Program, bound: BoundStream, options: Options, name: str) -> Capture:
    __tracebackhide__ = True
    baseline, undo = Baseline.of(program), Undo(program)
    with bound.context.relaxed_capture_mode():
        baseline.contents = ContentCheck(bound.context, bound.own_stream, baseline.scan, baseline.usage)
    try:
        with undo.running(), contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
            observer, graph, output = _run_observed(program, bound, options, name, baseline, always)
            on_failure.callback(graphs.destroy, graph)
            observed = observer.finish(graph, name, pools=bound.pools, output=output, retain=options.retain)
            on_failure.pop_all()
    except BaseException as error:
        left = undo.restore()
        if left and isinstance(error, CaptureError):
            error.args = (f"{error} {left}",)
        elif left:
            error.add_note(f"The cell's work was not recorded, so its state was put back. {left}")
        raise
    return Capture(graph, bound, observed, output, undo.restore)


def _refuse_default_stream(stream: int) -> None:
    """Refuse work on the default stream, as a blocking stream would, before it runs on inputs with no value yet."""
    if stream in streams.DEFAULT_STREAMS:
        raise DefaultStreamError("This would run on the default stream, which a CUDA graph capture cannot record.")


def _run_observed(
    program: Program,
    bound: BoundStream,
    options: Options,
    name: str,
    baseline: Baseline,
    afterwards: contextlib.ExitStack,
) -> tuple[CaptureObserver, int, object]:
    """Capture the program. Return the observer, the graph and the program's value, or raise an explained error."""
    __tracebackhide__ = True
    errors: list[BaseException] = []
    with stream_capture(bound, options.mode, baseline.scan.generators) as outcome:
        observer = CaptureObserver(
            bound.stream, program, baseline, operators=options.ops, before_stray=_refuse_default_stream
        )
        for setup in bound.setups:
            afterwards.callback(setup.hide_unwritten_state, observer.seen)
        try:
            with observer:
                output = interruptible(program.run)
        except BaseException as error:
            errors.append(error)
    if outcome.graph is not None:
        if not errors:
            return observer, outcome.graph, output
        graphs.destroy(outcome.graph)
    cuda_works = streams.still_works(bound.own_stream, bound.context)
    # The error is popped to avoid a reference cycle between this frame and the exception.
    raise observer.broken(name).explained(errors.pop() if errors else None, outcome.code, options.mode, cuda_works)
