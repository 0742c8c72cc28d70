"""Record the operators of a capture or of an eager run, and align two such traces.

Deep Validity, Verify and a verifying watch all compare runs this way.
"""

import contextlib
import difflib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

from .. import integrations
from ..analysis.frontiers import launched_between
from ..integrations.observations import Observations, Operation
from ..integrations.values import Array
from ..model.nodes import READ, WRITE
from ..model.snapshot import Snapshot
from ..variables.scope import Scope
from .stacks import RawStack, Stacks


class TracedOperator(NamedTuple):
    """An operator in a trace, with the graph `nodes` that it launched. `stack` is empty on autograd's threads."""

    name: str
    operands: dict[str, str]
    read: list[Array]
    written: list[Array]
    stack: RawStack
    nodes: list[int]


class OperatorTrace:
    """The operators of a run, which was the capture of `snapshot` if one is given."""

    def __init__(self, operations: list[Operation], snapshot: Snapshot | None = None) -> None:
        self._operations, self._snapshot = operations, snapshot

    @functools.cached_property
    def operators(self) -> list[TracedOperator]:
        return [
            TracedOperator(
                operation.name,
                operation.operands,
                [array for array, mode in operation.arrays if mode == READ],
                written_by(operation),
                cast(RawStack, operation.stack),
                sorted(launched_between(self._snapshot, operation.before, operation.after)) if self._snapshot else [],
            )
            for operation in self._operations
        ]

    @functools.cached_property
    def by_node(self) -> dict[int, TracedOperator]:
        return {number: operator for operator in self.operators for number in operator.nodes}


def written_by(operation: Operation) -> list[Array]:
    return list(dict.fromkeys(array for array, mode in operation.arrays if mode == WRITE))


def align(ours: list[TracedOperator], theirs: list[TracedOperator]) -> list[tuple[int | None, int | None]]:
    """Pair the indexes of two traces, in order. An operator that the other trace lacks is paired with None."""
    keys = [[(operator.name, operator.stack[-1:] and operator.stack[-1][1]) for operator in t] for t in (ours, theirs)]
    if keys[0] != keys[1]:
        keys = [[(operator.name, 0) for operator in trace] for trace in (ours, theirs)]
    if keys[0] == keys[1]:
        return [(index, index) for index in range(len(ours))]
    pairs: list[tuple[int | None, int | None]] = []
    for verb, first, last, start, stop in difflib.SequenceMatcher(None, *keys, autojunk=False).get_opcodes():  # type: ignore[call-overload]
        if verb == "equal":
            pairs += zip(range(first, last), range(start, stop), strict=True)
        else:
            pairs += [*((index, None) for index in range(first, last)), *((None, i) for i in range(start, stop))]
    return pairs


@contextlib.contextmanager
def tracing_eagerly(scope: Scope, device: int, callback: Callable[[Operation], None]) -> Iterator[OperatorTrace]:
    """Trace an eager run, and call `callback` with each operator just after its launch."""
    stacks = Stacks(scope)
    # With a frontier that never moves, every operator is reported and none counts as captured.
    seen = Observations(lambda stream: (), lambda: stacks.of_frame(sys._getframe(1)), may_hold=False, on_eager=callback)
    with contextlib.ExitStack() as hooks:
        for library in integrations.loaded():
            hooks.enter_context(library.observing(seen, device))
        yield OperatorTrace(seen.calls)
