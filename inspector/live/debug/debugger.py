"""The debugging tools of one live graph, and where its stepping has got to."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...driver import memory
from ...errors import InspectorError, OptionError
from ...frameworks.values import Array
from ...model import wording
from ...model.mentions import variable_of
from .. import resources
from ..memory.scan import scan_variables
from ..options import check_count
from . import first_nan, numbers, timing, verify
from .bench import Bench, Progress, Work
from .profile import Profile
from .stepping import Position, Stepper

_CHUNK_BYTES = 32 << 20
_PATIENCE_SECONDS = 5


@dataclass
class Place:
    """Where a graph's debugging has got to."""

    stepper: Stepper | None = None
    progress: Progress = field(default_factory=Progress)

    @property
    def position(self) -> Position | None:
        return self.stepper.position if self.stepper and self.stepper.count else None

    def forget(self) -> None:
        if self.stepper:
            self.stepper.release()
        self.stepper = None


class Debugger:
    """`make_bench` raises if the graph is closed or its context lost."""

    def __init__(self, make_bench: Callable[[Progress], Bench], place: Place) -> None:
        self._make_bench, self._place = make_bench, place
        self.progress = place.progress

    def _bench_for_a_whole_run(self) -> Bench:
        bench = self._make_bench(self.progress)
        self._place.forget()
        return bench

    def verify(
        self, replays: int = 3, rtol: float | None = None, atol: float | None = None
    ) -> Work[verify.Verification]:
        check_count("replays", replays, 1)
        return (yield from verify.verify(self._bench_for_a_whole_run(), replays, rtol, atol))

    def find_nan(self) -> Work[first_nan.NanSearch]:
        return (yield from first_nan.find_nan(self._bench_for_a_whole_run()))

    def profile(self, replays: int = 20) -> Work[Profile]:
        check_count("replays", replays, 1)
        return (yield from timing.profile(self._bench_for_a_whole_run(), replays))

    def step(self, n: int = 1, until: int | None = None) -> Work[Position]:
        """`n` nodes, or up to and including the node `until`. After the last node, it starts again."""
        check_count("n", n, 1)
        bench = self._make_bench(self.progress)
        bench.check()
        if self._place.stepper and self._place.stepper.next is None:
            self._place.forget()
        stepper = self._place.stepper = self._place.stepper or Stepper(bench)
        if until is not None:
            if isinstance(until, bool) or until not in bench.snapshot.graph:
                raise OptionError(f"There is no node {until!r}: this graph has nodes 0 to {len(stepper.order) - 1}.")
            n = stepper.order.index(until) + 1 - stepper.count
            if n < 0:
                raise OptionError(f"Node {until} has already run. Step to the end or Replay, and then start again.")
        yield from bench.wait_for_all()
        for _ in range(min(n, len(stepper.order) - stepper.count)):
            yield from stepper.run_next()
        bench.launcher.recording.launches += stepper.next is None and n > 0
        return stepper.position

    def read(self, name: str, dtype: str | None = None) -> np.ndarray:
        bench = self._make_bench(self.progress)
        array = self._readable(bench, self._find(bench, name), dtype)
        if array.dtype is None:
            raise OptionError(f"The type of `{name}` is not known: give one, as in read({name!r}, dtype='float32').")
        return numbers.as_numbers(array, bench.read(array)).copy()

    def summary(self, index: int, dtype: str | None = None) -> dict[str, Any]:
        """Of `snapshot.buffers[index]` as it is now. `dtype` is for a buffer whose own is not known."""
        bench = self._make_bench(self.progress)
        array = self._readable(bench, index, None if bench.ledger.arrays[index].dtype else dtype)
        return {} if array.dtype is None else numbers.summarize(_chunks(bench, array))

    def _find(self, bench: Bench, name: str) -> int | Array:
        """Where the cell rebinds a name, its last meaning. A variable that the graph does not use can be read too."""
        buffers = bench.snapshot.buffers
        matches = [index for index, each in enumerate(buffers) if name in (each.name, *each.aliases)]
        if matches:
            return max(matches, key=lambda index: (buffers[index].role == "output", index))
        for path, array in scan_variables(bench.program.variables, [variable_of(str(name))]).arrays:
            if path.name == name:
                return array
        known = wording.listed([each.mention for each in buffers if each.is_named], 8)
        raise OptionError(f"No array is called {name!r}." + (f" The graph uses {known}." if known else ""))

    def _readable(self, bench: Bench, which: int | Array, dtype: Any) -> Array:
        array = bench.ledger.arrays[which] if isinstance(which, int) else which
        array = self._place.stepper.relocated(array) if self._place.stepper else array
        with bench.on_device():
            if not resources.wait_until_idle(bench.launcher.context, bench.launcher.stream, _PATIENCE_SECONDS):
                raise InspectorError("The GPU is still busy, so nothing can be read yet.")
            is_gone = isinstance(which, int) and bench.ledger.is_freed(
                which, bench.launcher.recording.placement.sessions
            )
            if is_gone or not array.nbytes or not (array.on_host or memory.is_reachable(array.address)):
                raise InspectorError(
                    "That memory cannot be read now: it is freed, not yet allocated, or of unknown size."
                )
        if dtype is None:
            return array
        with contextlib.suppress(TypeError):
            dtype = np.dtype(dtype).name
        return array if dtype == array.dtype else array._replace(dtype=str(dtype), shape=None, strides=None)


def _chunks(bench: Bench, array: Array) -> Iterator[np.ndarray]:
    if array.strides:
        yield numbers.as_numbers(array, bench.read(array))
        return
    for start in range(0, array.nbytes, _CHUNK_BYTES):
        part = array._replace(address=array.address + start, nbytes=min(_CHUNK_BYTES, array.nbytes - start), shape=None)
        yield numbers.as_numbers(part, bench.read(part))
