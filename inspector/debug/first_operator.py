"""Find the first operator whose result in a graph is not what it is in the eager code."""

import contextlib
from collections.abc import Callable

from ..capturing.operator_trace import TracedOperator, align, written_by
from ..capturing.program import Program
from ..driver import waiting
from ..integrations.observations import Operation
from ..variables.checkpoints.contents import Contents
from . import stepping
from .comparing import Comparer, values_off, without_unwritten
from .saved_state import Checkpoint
from .target import DebugTarget, Sliced

_MOST_BYTES = 1 << 30


def first_that_differs(
    target: DebugTarget, program: Program, saved: Checkpoint, comparer: Comparer, prepare: Callable[[], None]
) -> Sliced[TracedOperator | None]:
    """None if the graph cannot be stepped, or no operator is to blame. `prepare` is called before the eager run."""
    ours = target.graph.trace.operators if target.graph.trace else []
    # Eager code has the operators of one branch only, and those of a loop many times.
    if not ours or stepping.obstacle(target) or any(node["kind"] == "conditional" for node in target.snapshot.nodes):
        return None
    results: list[list[Contents]] = []
    room = _MOST_BYTES

    def keep_results(operation: Operation) -> None:
        nonlocal room
        room -= sum(array.nbytes for array in written_by(operation))
        with target.on_device():
            waiting.wait_until_idle(target.context, target.stream)
        results.append([(array, target.read(array)) for array in written_by(operation) if room >= 0])

    with saved.restored_afterwards():
        prepare()
        theirs = (yield from saved.run_eagerly(program, hear=keep_results)).trace.operators
    stepper = stepping.Stepper(target)
    with contextlib.ExitStack() as afterwards, saved.restored_afterwards():
        afterwards.callback(stepper.release)
        for index, partner in align(ours, theirs):
            if index is None or not (operator := ours[index]).nodes:
                continue
            if partner is None:
                return operator
            if stepper.may_reach(operator.nodes[-1]):
                yield from stepper.run_to(operator.nodes[-1])
            for array, expected in zip(operator.written, results[partner], strict=False):
                data = target.read(target.graph.edits.relocated(array))
                # An operator that works in place may leave a part of new memory unwritten.
                if operator.name.endswith("_") and array.nbytes == expected[0].nbytes:
                    data = without_unwritten(expected, data)
                if values_off(expected, (array, data), comparer.tolerances_for("", expected)):
                    return operator
    return None
