"""Deep Validity: ask the cell whether it would still make its graph, now, next time and outside a capture."""

import contextlib
import dataclasses
import itertools
import sys

from .. import integrations, rules
from ..analysis.diff import Diff
from ..analysis.divergence import Departure, first_difference
from ..capturing import releases
from ..capturing.options import Options
from ..capturing.program import Program
from ..capturing.stacks import RawStack, Stacks
from ..graphs.graph_record import GraphRecord
from ..graphs.making import capture_graph
from ..integrations.observations import Observations
from ..interrupts import deferred, interruptible
from ..model.facts import Divergence, Facts
from ..model.findings import Gap, Report
from ..model.snapshot import Snapshot
from ..variables.files import is_inspectors_file, is_users_file
from .saved_state import Checkpoint
from .target import DebugTarget, Sliced

# Where one of these has spoken, the difference is no news.
_EXPLAINING = ("frozen-value", "rebound-variable", "not-replayed")
_REMEDY = (
    "Keep what varies in a GPU array and change that in place, or take it out of {words.code}. Then {words.update}."
)
_GRADIENTS = (
    "Each replay overwrites the gradients, where the code adds to them. Begin it with zero_grad(), or to "
    "accumulate, capture when the gradients exist already."
)
_SET_UP = "If that is set-up on first use, {words.warm_up}. "
_ONE_SIDED = "Do the same GPU work whether or not a capture is running, or move that work out of {words.capture}."


class DeepReport(Report):
    """`diff` compares the graph with the first capture that differed from it."""

    diff: Diff | None = None
    has_run_code = False


def validate_deeply(target: DebugTarget, options: Options) -> Sliced[DeepReport]:
    plain = target.checker.validate()
    report = DeepReport(plain, plain.gaps)
    if (program := target.program) is None or (target.graph.maker and target.graph.maker.manager):
        why = "a library captured it" if program else target.why_no_program
        report.gaps.append(Gap(f"The deep check needs the graph's code, and {why}.", "skipped-check"))
        return report
    yield from target.wait_for_all()
    saved, options = Checkpoint(target, runs_cell=True), dataclasses.replace(options, warmup=0)
    with saved.restored_afterwards():
        found, other, calls = yield from _capture_twice(target, program, options)
    if found is None and options.ops:
        target.progress.doing = "the eager run"
        with saved.restored_afterwards():
            found = _only_on_one_side(program, calls, (yield from _eager_calls(target, program)))
    releases.flush()
    report.diff = Diff(target.snapshot, other) if other else None
    if found and not any(each.rule in _EXPLAINING for each in plain.faults):
        report[:] = Report([*report, *rules.explain_divergence(target.snapshot, Facts(divergences=[found]))])
    if saved.outcome.exceptions:
        report.gaps.append(Gap(saved.outcome.exceptions, "limit"))
    report.has_run_code = True
    return report


Calls = list[tuple[str, RawStack]]


def _capture_twice(
    target: DebugTarget, program: Program, options: Options
) -> Sliced[tuple[Divergence | None, Snapshot | None, Calls]]:
    """The second capture goes on from where the first left the Python state."""
    graphs: list[GraphRecord] = []
    try:
        for when in ("If it ran now", "If it ran twice more"):
            target.progress.doing = f"capture {len(graphs) + 1} of 2"
            yield 0
            try:
                graphs.append(capture_graph(program, options, target.context).graph)
            except Exception as error:
                how = f"would fail ({type(error).__name__}: {str(error).partition(chr(10))[0]})"
                return Divergence(when, how, "Mend that, and check again.", ()), None, []
            if departure := first_difference(target.snapshot, graphs[-1].snapshot):
                found = Divergence(when, departure.how, _remedy(departure), departure.stack, departure.nodes)
                return found, graphs[-1].snapshot, []
        return None, None, graphs[0].calls
    finally:
        for graph in graphs:
            graph.release()


def _remedy(departure: Departure) -> str:
    if any(name.endswith(".grad") for name in departure.inputs) and departure.kind == "adds":
        return _GRADIENTS
    return _SET_UP * (departure.kind == "drops") + _REMEDY


def _eager_calls(target: DebugTarget, program: Program) -> Sliced[Calls]:
    stacks = Stacks(program)
    # With a frontier that never moves, every operator is heard and none is recorded.
    seen = Observations(lambda stream: (), lambda: stacks.of_frame(sys._getframe(1)), may_hold=False)

    def observed_run() -> object:
        with contextlib.ExitStack() as hooks:
            for library in integrations.loaded():
                hooks.enter_context(library.observing(seen, target.context.device))
            return interruptible(program.run)

    # The hooks go in and out whole, whenever an interrupt comes.
    yield from target.run_eagerly(dataclasses.replace(program, run=deferred()(observed_run)))
    return seen.calls


def _is_users_call(stack: RawStack) -> bool:
    """A library may well take another way to the same result in a capture."""
    files = (code.co_filename for code, _ in reversed(stack) if not is_inspectors_file(code.co_filename))
    callers = (file for file in files if not any(f"/{name.replace('.', '/')}/" in file for name in integrations.NAMES))
    return is_users_file(next(callers, "<frozen>"))


def _only_on_one_side(program: Program, captured: Calls, eager: Calls) -> Divergence | None:
    ours, theirs = ([(name, at) for name, at in calls if _is_users_call(at)] for calls in (captured, eager))
    for index, (one, other) in enumerate(itertools.zip_longest(ours, theirs)):
        if one is None or other is None or (one[0], one[1][0]) != (other[0], other[1][0]):
            is_missing = len(theirs) > len(ours) or one is None
            name, raw = (theirs if is_missing else ours)[index]
            how = "would also run `{}`, which the graph lacks" if is_missing else "would not run the graph's `{}`"
            stack = Stacks(program).locations(raw)
            return Divergence("Outside a capture", how.format(name.removeprefix("aten.")), _ONE_SIDED, stack)
    return None
