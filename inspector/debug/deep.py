"""Deep Validity: check that the cell would make the same graph now, on its next run, and outside a capture."""

import dataclasses
import itertools
import traceback

from .. import integrations, rules
from ..analysis.diff import Diff
from ..analysis.divergence import WorkDifference, first_difference
from ..capturing import releases
from ..capturing.operator_trace import OperatorTrace, align
from ..capturing.options import Options
from ..capturing.program import Program
from ..capturing.stacks import RawStack, Stacks
from ..errors import CaptureError
from ..graphs.creation import capture_graph
from ..graphs.graph_record import GraphRecord
from ..model.facts import Divergence, Facts
from ..model.findings import Gap, Report
from ..model.snapshot import Snapshot
from ..variables.files import is_inspectors_file, is_users_file
from .saved_state import Checkpoint
from .side_effects import StoppedError
from .target import DebugTarget, Sliced

# Suppress the divergence if one of these rules fired.
_EXPLAINING_RULES = ("frozen-value", "rebound-variable", "not-replayed")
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
    """Deep Validity's findings. `diff` compares the graph with the first capture that differed from it."""

    diff: Diff | None = None
    has_run_code = False


def validate_deeply(target: DebugTarget, options: Options) -> Sliced[DeepReport]:
    plain = target.checker.validate()
    report = DeepReport(plain, plain.gaps)
    if (program := target.program) is None or (target.graph.capture_source and target.graph.capture_source.manager):
        why = "a library captured it" if program else target.why_no_program
        report.gaps.append(Gap(f"The deep check needs the graph's code, and {why}.", "skipped-check"))
        return report
    yield from target.wait_for_all()
    saved, options = Checkpoint(target, runs_cell=True), dataclasses.replace(options, warmup=0)
    with saved.restored_afterwards():
        found, other, trace = yield from _capture_twice(target, saved, program, options)
    if found is None and trace and options.ops:
        target.progress.doing = "the eager run"
        with saved.restored_afterwards():
            found = _first_unmatched_operator(program, trace, (yield from saved.run_eagerly(program)).trace)
    releases.flush()
    report.diff = Diff(target.snapshot, other) if other else None
    if found and (edits := target.graph.edits.in_force.values()):
        blamed = [str(edit) for edit in edits if not set(edit.nodes).isdisjoint(found.nodes)]
        if blamed:
            remedy = f"The graph has been edited: {'; '.join(blamed)}. Undo that, or change the code to match."
            found = found._replace(remedy=remedy)
    if found and not any(fault.rule in _EXPLAINING_RULES for fault in plain.faults):
        report[:] = Report([*report, *rules.explain_divergence(target.snapshot, Facts(divergences=[found]))])
    if saved.outcome.exceptions:
        report.gaps.append(Gap(saved.outcome.exceptions, "limit"))
    report.has_run_code = True
    return report


def _capture_twice(
    target: DebugTarget, saved: Checkpoint, program: Program, options: Options
) -> Sliced[tuple[Divergence | None, Snapshot | None, OperatorTrace | None]]:
    """Capture twice, and return any divergence, the differing snapshot and the first capture's trace.

    The second capture continues from the Python state that the first left.
    """
    graphs: list[GraphRecord] = []

    guarded = dataclasses.replace(program, run=saved.guarded_run(program))
    try:
        for when in ("If it ran now", "If it ran twice more"):
            target.progress.doing = f"capture {len(graphs) + 1} of 2"
            yield 0
            try:
                graphs.append(capture_graph(guarded, options, target.context).graph)
            except StoppedError:
                raise
            except Exception as error:
                return _failure(when, error, program), None, None
            if departure := first_difference(target.snapshot, graphs[-1].snapshot):
                found = Divergence(when, departure.how, _remedy(departure), departure.stack, departure.nodes)
                return found, graphs[-1].snapshot, None
        return None, None, graphs[0].trace
    finally:
        for graph in graphs:
            graph.release()


def _failure(when: str, error: Exception, program: Program) -> Divergence:
    """Describe a capture that raised. The exception's text may hold a secret, so give only its type and place."""
    causes = error.findings if isinstance(error, CaptureError) else []
    how = f"would break the capture ({causes[0].rule})" if causes else f"would raise {type(error).__name__}"
    raised_at = tuple((frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__))
    stacks = Stacks(program)
    own = tuple(itertools.dropwhile(lambda entry: not stacks.is_own(entry[0]), raised_at))
    return Divergence(
        when, how, "Run it to see the error, and mend that.", causes[0].stack if causes else stacks.locations(own)
    )


def _remedy(departure: WorkDifference) -> str:
    if any(name.endswith(".grad") for name in departure.inputs) and departure.kind == "adds":
        return _GRADIENTS
    return _SET_UP + _REMEDY if departure.kind == "drops" else _REMEDY


def _is_users_call(stack: RawStack) -> bool:
    """Tell whether the user's code called the operator. A library may rightly use other operators in a capture."""
    files = (code.co_filename for code, _ in reversed(stack) if not is_inspectors_file(code.co_filename))
    callers = (file for file in files if not any(f"/{name.replace('.', '/')}/" in file for name in integrations.NAMES))
    return is_users_file(next(callers, "<frozen>"))


def _first_unmatched_operator(program: Program, captured: OperatorTrace, eager: OperatorTrace) -> Divergence | None:
    graph_ops = [operator for operator in captured.operators if _is_users_call(operator.stack)]
    eager_ops = [operator for operator in eager.operators if _is_users_call(operator.stack)]
    for in_graph, in_eager in align(graph_ops, eager_ops):
        if in_graph is None:
            operator, how = eager_ops[in_eager or 0], "would also run `{}`, which the graph lacks"
        elif in_eager is None:
            operator, how = graph_ops[in_graph], "would not run the graph's `{}`"
        else:
            continue
        stack = Stacks(program).locations(operator.stack)
        return Divergence("Outside a capture", how.format(operator.name.removeprefix("aten.")), _ONE_SIDED, stack)
    return None
