"""Compare each operator's result in a graph with the eager code's, to find the first mismatch."""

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

# Past this many bytes of eager results, later operators are not compared.
_MOST_KEPT_BYTES = 1 << 30


@dataclass
class OperatorMismatches:
    """The first operator whose result differs from eager, and the distance from eager of each node and module.

    A distance is the largest difference as a share of the largest eager value, or 0 within the tolerance.
    """

    first: TracedOperator | None = None
    by_node: dict[int, float] = field(default_factory=dict)
    by_module: dict[str, float] = field(default_factory=dict)


class _GraphOnlyOperators:
    """Consecutive operators that only the graph has, since a library may compute differently in a capture.

    These operators are blamed only if the first mismatched operator uses their results, or if nothing else differs.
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
        """Forget the memory that `operator` wrote, since the pool may have reused it for that result."""
        self._written -= {span for span in self._written for array in operator.written if array.range.overlaps(span)}


def compare_operators(
    target: DebugTarget,
    program: Program,
    saved: Checkpoint,
    comparer: Comparer,
    prepare: Callable[[], None],
    only_first: bool,
) -> Sliced[OperatorMismatches]:
    """Step the graph beside an eager run, before which `prepare` is called.

    The result is empty if the graph cannot be stepped.
    """
    found = OperatorMismatches()
    graph_ops = target.graph.trace.operators if target.graph.trace else []
    # Eager code runs only one branch, and a loop many times, so its operators would not align.
    if (
        not graph_ops
        or stepping.obstacle(target)
        or any(node["kind"] == "conditional" for node in target.snapshot.nodes)
    ):
        return found
    distances: dict[int, dict[Array, float]] = {}
    results: list[list[Contents]] = []
    bytes_left = _MOST_KEPT_BYTES

    def keep_results(operation: Operation) -> None:
        nonlocal bytes_left
        bytes_left -= sum(array.nbytes for array in written_by(operation))
        with target.on_device():
            waiting.wait_until_idle(target.context, target.stream)
        results.append([(array, target.read(array)) for array in written_by(operation) if bytes_left >= 0])

    with saved.restored_afterwards():
        prepare()
        eager_ops = (yield from saved.run_eagerly(program, on_operator=keep_results)).trace.operators
    stepper, graph_only = stepping.Stepper(target), _GraphOnlyOperators()
    with contextlib.ExitStack() as afterwards, saved.restored_afterwards():
        afterwards.callback(stepper.release)
        for index, partner in align(graph_ops, eager_ops):
            if index is None or not (operator := graph_ops[index]).nodes:
                continue
            # An operator of the same name whose results have other shapes is doing another job.
            if partner is not None and _shapes(operator) != _shapes(eager_ops[partner]):
                partner = None
            if partner is not None and stepper.may_reach(operator.nodes[-1]):
                yield from stepper.run_to(operator.nodes[-1])
            pairs = zip(_results(operator), () if partner is None else results[partner], strict=False)
            measured = {array: _distance(target, comparer, operator, array, expected) for array, expected in pairs}
            if partner is None:
                graph_only.add(operator)
            elif any(measured.values()):
                # The result differs, so blame this operator or the graph-only ones that fed it.
                found.first = found.first or (graph_only.start if graph_only.feeds(operator) else operator)
            elif measured and graph_only.feeds(operator):
                # The graph-only operators led to a right result, which clears them.
                graph_only = _GraphOnlyOperators()
            else:
                graph_only.forget(operator)
            if measured:
                found.by_node |= dict.fromkeys(operator.nodes, max(measured.values()))
                distances[operator.nodes[-1]] = measured
            if found.first and only_first:
                break
    found.first = found.first or graph_only.start
    found.by_module = _module_distances(target, distances)
    return found


def _module_distances(target: DebugTarget, distances: dict[int, dict[Array, float]]) -> dict[str, float]:
    """Give each module the distance of the last measured write to its output. `distances` is keyed by node."""
    by_module: dict[str, float] = {}
    last_measured = max(distances, default=-1)
    for value in target.dependencies.module_values:
        node = value.node or 0
        earlier = (pair for number in range(node, -1, -1) for pair in distances.get(number, {}).items())
        writes = (distance for array, distance in earlier if array.range.overlaps(value.array.range))
        if node <= last_measured and (distance := next(writes, None)) is not None:
            by_module[value.name] = max(distance, by_module.get(value.name, 0))
    return by_module


def _results(operator: TracedOperator) -> list[Array]:
    """Return the results to compare. Attention also returns padding and RNG state, which differ in a capture."""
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
    _, difference = off
    if not math.isfinite(difference):
        return math.inf
    try:
        return difference / (largest(eager) or difference)
    except OptionError:
        # Bytes of an unknown dtype have no magnitude, so any difference counts as the largest.
        return math.inf
