"""Compare each operator's result in a graph with the eager code's, to find where the two part."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from ..capturing.operator_trace import TracedOperator, align, written_by
from ..capturing.program import Program
from ..driver import waiting
from ..errors import OptionError
from ..integrations.observations import Operation
from ..integrations.values import Array
from ..model.addresses import AddressRange
from ..variables.checkpoints.contents import Contents
from . import stepping
from .comparing import Comparer, largest, values_off, without_unwritten
from .saved_state import Checkpoint
from .target import DebugTarget, Sliced

_MOST_BYTES = 1 << 30


@dataclass
class Departures:
    """`first` is the first operator whose result differs from eager. The rest give how far each result is from eager.

    That is the largest gap as a share of the largest eager value, or 0 within the tolerance.
    """

    first: TracedOperator | None = None
    by_node: dict[int, float] = field(default_factory=dict)
    by_module: dict[str, float] = field(default_factory=dict)


class _Detour:
    """Operators that only the graph has. A library may take another way to the same result in a capture.

    They are blamed only if the first operator that differs uses their results, or if no other differs.
    """

    def __init__(self) -> None:
        self.start: TracedOperator | None = None
        self._written: set[AddressRange] = set()

    def add(self, operator: TracedOperator) -> None:
        self.start = self.start or operator
        self._written.update(array.range for array in operator.written)

    def feeds(self, operator: TracedOperator) -> bool:
        in_place = operator.written if operator.name.endswith("_") else []
        return any(array.range.overlaps(span) for array in (*operator.read, *in_place) for span in self._written)

    def forget(self, operator: TracedOperator) -> None:
        """The pool may give their memory to another operator's result."""
        self._written -= {span for span in self._written for array in operator.written if array.range.overlaps(span)}


def compare_operators(
    target: DebugTarget,
    program: Program,
    saved: Checkpoint,
    comparer: Comparer,
    prepare: Callable[[], None],
    only_first: bool,
) -> Sliced[Departures]:
    """It is empty if the graph cannot be stepped. `prepare` is called before the eager run."""
    found = Departures()
    ours = target.graph.trace.operators if target.graph.trace else []
    # Eager code has the operators of one branch only, and those of a loop many times.
    if not ours or stepping.obstacle(target) or any(node["kind"] == "conditional" for node in target.snapshot.nodes):
        return found
    distances: dict[int, dict[Array, float]] = {}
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
    stepper, detour = stepping.Stepper(target), _Detour()
    with contextlib.ExitStack() as afterwards, saved.restored_afterwards():
        afterwards.callback(stepper.release)
        for index, partner in align(ours, theirs):
            if index is None or not (operator := ours[index]).nodes:
                continue
            # An operator of the same name whose results have other shapes is doing another job.
            if partner is not None and _shapes(operator) != _shapes(theirs[partner]):
                partner = None
            if partner is not None and stepper.may_reach(operator.nodes[-1]):
                yield from stepper.run_to(operator.nodes[-1])
            pairs = zip(_results(operator), () if partner is None else results[partner], strict=False)
            measured = {array: _distance(target, comparer, operator, array, expected) for array, expected in pairs}
            if partner is None:
                detour.add(operator)
            elif any(measured.values()):
                found.first = found.first or (detour.start if detour.feeds(operator) else operator)
            elif measured and detour.feeds(operator):
                detour = _Detour()
            else:
                detour.forget(operator)
            if measured:
                found.by_node |= dict.fromkeys(operator.nodes, max(measured.values()))
                distances[operator.nodes[-1]] = measured
            if found.first and only_first:
                break
    found.first = found.first or detour.start
    last_measured = max(distances, default=-1)
    for value in target.dependencies.module_values:
        earlier = (distances.get(number, {}) for number in range(value.node or 0, -1, -1))
        writes = (
            gap for measured in earlier for array, gap in measured.items() if array.range.overlaps(value.array.range)
        )
        if (value.node or 0) <= last_measured and (distance := next(writes, None)) is not None:
            found.by_module[value.name] = max(distance, found.by_module.get(value.name, 0))
    return found


def _results(operator: TracedOperator) -> list[Array]:
    """Attention also returns padding and its generator's state, which a capture keeps in another form."""
    return (
        operator.written[:1] if "attention" in operator.name and "backward" not in operator.name else operator.written
    )


def _shapes(operator: TracedOperator) -> list[object]:
    return [array.shape for array in _results(operator)]


def _distance(
    target: DebugTarget, comparer: Comparer, operator: TracedOperator, array: Array, eager: Contents
) -> float:
    data = target.read(target.graph.edits.relocated(array))
    # An operator that works in place may leave a part of new memory unwritten.
    if operator.name.endswith("_") and array.nbytes == eager[0].nbytes:
        data = without_unwritten(eager, data)
    if not (off := values_off(eager, (array, data), comparer.tolerances_for("", eager))):
        return 0.0
    with contextlib.suppress(OptionError):
        return off[1] / (largest(eager) or off[1]) if math.isfinite(off[1]) else math.inf
    return math.inf
