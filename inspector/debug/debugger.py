"""The debugging tools of one live graph, and the state that they keep between calls."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..capturing.options import Options, check_count
from ..driver import memory, waiting
from ..errors import InspectorError, OptionError
from ..graphs import numbers
from ..graphs.graph_record import GraphRecord, StaleRows
from ..graphs.values import Where, find_value, last_node_of, overwriter_of
from ..integrations.values import Array
from ..model.events import PaddingLeak
from ..model.mentions import describe_nodes, variable_of
from ..variables.scan import scan_variables
from . import all_ranks, deep, first_nan, padding, timing, verify
from .profile import Profile
from .saved_state import reach_of
from .stepping import Position, Stepper
from .target import DebugTarget, Progress, Sliced, T

_CHUNK_BYTES = 32 << 20
_PATIENCE_SECONDS = 5


@dataclass
class DebugState:
    """A graph's stepping position, and its tools' progress and last results."""

    stepper: Stepper | None = None
    progress: Progress = field(default_factory=Progress)
    profile: Profile | None = None
    # These results are kept until the graph is updated or edited.
    verification: verify.Verification | None = None
    deep_report: deep.DeepReport | None = None

    def forget_results(self) -> None:
        self.profile = self.verification = self.deep_report = None

    @property
    def position(self) -> Position | None:
        return self.stepper.position if self.stepper and self.stepper.done else None

    def forget(self) -> None:
        if self.stepper:
            self.stepper.release()
        self.stepper = None


class Debugger:
    """The debugging tools of one graph, each a generator of pauses. `make_target` raises if the graph is unusable."""

    def __init__(
        self,
        make_target: Callable[[Progress], DebugTarget],
        in_turn: Callable[[str, Sliced[Any]], Sliced[Any]],
        state: DebugState,
        announce_run: Callable[[GraphRecord, int], object],
    ) -> None:
        self._make_target = make_target
        self._in_turn = in_turn
        self._state = state
        self._announce_run = announce_run
        self.progress = state.progress

    def warning_before(self, tool: str) -> str | None:
        """Return a warning about the state that `tool` could not rewind after running the cell again, or None."""
        lost = reach_of(self._make_target(self.progress)).listed_unrewindable
        return f"{tool} runs the cell again, and cannot rewind {lost}." if lost else None

    def _whole_run(self, what: str, tool: Callable[[DebugTarget], Sliced[T]], *arguments: object) -> Sliced[T]:
        """Run a tool exclusively, once all ranks have asked for it. Any stepping in progress is abandoned."""

        def run() -> Sliced[T]:
            target = self._make_target(self.progress)
            yield from all_ranks.wait_for_ranks(what, target.snapshot.nodes, *arguments)
            self._state.forget()
            return (yield from tool(target))

        return self._in_turn(what, run())

    def verify(
        self,
        replays: int = 3,
        rtol: float | None = None,
        atol: float | None = None,
        against: Callable[[], object] | None = None,
        is_brief: bool = False,
    ) -> Sliced[verify.Verification]:
        check_count("replays", replays, 1)

        def run(target: DebugTarget) -> Sliced[verify.Verification]:
            result = yield from verify.verify(target, replays, (rtol, atol), against, is_brief)
            self._state.verification = result
            if result.by_node:
                # The picture shows a profile before mismatches, so drop the older profile.
                self._state.profile = None
            return result

        return self._whole_run("Verify", run, replays)

    def find_padding_leak(self, stale: list[StaleRows]) -> Sliced[list[PaddingLeak]]:
        return self._whole_run("Verify", lambda target: padding.find_leak(target, stale))

    def validate_deeply(self, options: Options) -> Sliced[deep.DeepReport]:
        def run(target: DebugTarget) -> Sliced[deep.DeepReport]:
            self._state.deep_report = report = yield from deep.validate_deeply(target, options)
            return report

        return self._whole_run("Deep Validity", run)

    def find_nan(self) -> Sliced[first_nan.NanSearch]:
        return self._whole_run("First NaN", first_nan.find_nan)

    def profile(self, replays: int = 20) -> Sliced[Profile]:
        check_count("replays", replays, 1)

        def run(target: DebugTarget) -> Sliced[Profile]:
            self._state.profile = profile = yield from timing.profile(target, replays)
            return profile

        return self._whole_run("Profile", run, replays)

    def step(self, n: int = 1, where: Where | None = None) -> Sliced[Position]:
        """Run `n` nodes, or run through the last node of `where`. After the graph's last node, start again.

        Raise if an untaken branch or a finished loop means that the node is not reached.
        """
        return self._in_turn("the stepping", self._step(n, where))

    def _step(self, n: int, where: Where | None) -> Sliced[Position]:
        check_count("n", n, 1)
        target = self._make_target(self.progress)
        until = None if where is None else last_node_of(target.graph, where)
        target.checker.refuse_unsafe_launch()
        yield from all_ranks.wait_for_ranks("Step", target.snapshot.nodes)
        if self._state.stepper and self._state.stepper.next is None:
            self._state.forget()
        stepper = self._state.stepper = self._state.stepper or Stepper(target)
        if until is not None:
            n = int(stepper.may_reach(until))
            if not n and stepper.done[-1] != until:
                what = "has already run" if until in stepper.done else "is in a branch or a loop that was passed over"
                raise OptionError(f"Node {until} {what}. Step to the end or Replay, and then start again.")
        yield from target.wait_for_all()
        # Even one node may overwrite another graph's results in a shared pool, so announce the run now.
        self._announce_run(target.graph, 0)
        for _ in range(n):
            if stepper.next is None:
                break
            yield from stepper.run_next() if until is None else stepper.run_to(until)
        if stepper.next is None and n > 0:
            target.graph.replays += 1
        if until is not None and stepper.done[-1] != until:
            raise InspectorError(f"Node {until} was not reached, as its condition was false. {stepper.position!r}")
        return stepper.position

    def read(self, where: Where, dtype: str | None = None) -> np.ndarray:
        target = self._make_target(self.progress)
        array = self._readable(target, self._find(target, where), dtype)
        if array.dtype is None:
            raise OptionError(f"The type of `{where}` is not known: give one, as in read({where!r}, dtype='float32').")
        return numbers.as_numbers(array, target.read(array)).copy()

    def summary(self, index: int, dtype: str | None = None) -> dict[str, Any]:
        """Summarise the current values of `snapshot.buffers[index]`. `dtype` is used if the buffer has none."""
        target = self._make_target(self.progress)
        array = self._readable(target, index, None if target.dependencies.arrays[index].dtype else dtype)
        if array.dtype is None:
            return {}
        first = next(chunks := _chunks(target, array), np.empty(0))
        drawn = numbers.heat_map(first, array.shape or first.shape)
        return {**numbers.summarize(itertools.chain([first], chunks)), "slice": drawn}

    def _find(self, target: DebugTarget, where: Where) -> int | Array:
        """Return the buffer index or the array for `where`, which may be a variable that the graph does not use."""
        try:
            value = find_value(target.graph, where)
        except OptionError:
            variables = scan_variables(target.variables, [variable_of(str(where))]).arrays
            if array := next((array for path, array in variables if path.name == where), None):
                return array
            raise
        position = self._state.position
        has_replayed = target.graph.replays or target.graph.owner
        has_run = list(target.snapshot.graph) if has_replayed else []
        if position:
            has_run = position.done
        advice = f"run_to({where!r}) stops there, and probe({where!r}) keeps it in each replay."
        if not value.is_lasting and not set(value.after).issubset(has_run):
            raise InspectorError(f"`{value.name}` has no value yet, because node {value.node} has not run. {advice}")
        if (later := overwriter_of(target.graph, value, has_run)) is not None:
            raise InspectorError(
                f"`{value.name}` has been overwritten by {describe_nodes(target.snapshot, [later])}. {advice}"
            )
        arrays = target.dependencies.arrays
        return arrays.index(value.array) if value.array in arrays else value.array

    def _readable(self, target: DebugTarget, which: int | Array, dtype: Any) -> Array:
        array = target.dependencies.arrays[which] if isinstance(which, int) else which
        array = self._state.stepper.relocated(array) if self._state.stepper else array
        with target.on_device():
            if not waiting.wait_until_idle(target.context, target.stream, _PATIENCE_SECONDS):
                raise InspectorError("The GPU is still busy, so nothing can be read yet.")
            is_gone = isinstance(which, int) and target.dependencies.is_freed(which)
            if is_gone or not array.nbytes or not (array.on_host or memory.is_reachable(array.address)):
                raise InspectorError(
                    "That memory cannot be read now: it is freed, not yet allocated, or of unknown size."
                )
        if dtype is None:
            return array
        with contextlib.suppress(TypeError):
            dtype = np.dtype(dtype).name
        return array if dtype == array.dtype else array._replace(dtype=str(dtype), shape=None, strides=None)


def _chunks(target: DebugTarget, array: Array) -> Iterator[np.ndarray]:
    if array.strides:
        yield numbers.as_numbers(array, target.read(array))
        return
    for start in range(0, array.nbytes, _CHUNK_BYTES):
        part = array._replace(address=array.address + start, nbytes=min(_CHUNK_BYTES, array.nbytes - start), shape=None)
        yield numbers.as_numbers(part, target.read(part))
