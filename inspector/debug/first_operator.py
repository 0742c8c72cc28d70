"""Find the first operator whose result in a graph is not what it is in the eager code."""

import contextlib
import difflib

from .. import integrations
from ..capturing.program import Program
from ..driver import waiting
from ..integrations.values import Array
from ..variables.checkpoints.contents import Contents
from . import stepping
from .comparing import Comparer, values_off, without_unwritten
from .saved_state import Checkpoint
from .target import DebugTarget, Sliced

_MOST_BYTES = 1 << 30


def first_that_differs(
    target: DebugTarget, program: Program, saved: Checkpoint, comparer: Comparer
) -> Sliced[tuple[str, int] | None]:
    """Its name and its last node; None if the graph cannot be stepped, or no operator is to blame."""
    steps = target.graph.operator_steps
    # Eager code has the operators of one branch only, and those of a loop many times.
    if not steps or stepping.obstacle(target) or any(node["kind"] == "conditional" for node in target.snapshot.nodes):
        return None
    with saved.restored_afterwards():
        eager = yield from _eager_results(target, program)
    matcher = difflib.SequenceMatcher(None, [each.name for each in steps], [name for name, _ in eager], autojunk=False)
    partners = {ours + at: theirs + at for ours, theirs, size in matcher.get_matching_blocks() for at in range(size)}
    stepper = stepping.Stepper(target)
    with contextlib.ExitStack() as afterwards, saved.restored_afterwards():
        afterwards.callback(stepper.release)
        for index, step in enumerate(steps):
            if index not in partners:
                return step.name, step.last_node
            if stepper.may_reach(step.last_node):
                yield from stepper.run_to(step.last_node)
            for array, expected in zip(step.written, eager[partners[index]][1], strict=False):
                is_alike = array.nbytes == expected[0].nbytes
                actual = array, without_unwritten(expected, target.read(array)) if is_alike else target.read(array)
                if values_off(expected, actual, comparer.tolerances_for("", array.dtype)):
                    return step.name, step.last_node
    return None


def _eager_results(target: DebugTarget, program: Program) -> Sliced[list[tuple[str, list[Contents]]]]:
    found: list[tuple[str, list[Contents]]] = []
    room = _MOST_BYTES

    def hear(operator: str, written: list[Array]) -> None:
        nonlocal room
        room -= sum(each.nbytes for each in written)
        with target.on_device():
            waiting.wait_until_idle(target.context, target.stream)
        found.append((operator, [(each, target.read(each)) for each in written if room >= 0]))

    with contextlib.ExitStack() as hooks:
        for library in integrations.loaded():
            hooks.enter_context(library.hearing_results(hear))
        yield from target.run_eagerly(program)
    return found
