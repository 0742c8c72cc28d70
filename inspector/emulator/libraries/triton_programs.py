"""Run a Triton kernel's programs one at a time, and let those that wait for each other take turns."""

import collections
import itertools
import threading
from collections.abc import Callable

import numpy as np
from triton.runtime import interpreter

from ..computations import stop_if_interrupted

# Outside a cooperative launch, a `while` loop is taken to be waiting only after this many passes.
_PASSES_IN_A_TURN = 1000


class _Abandoned(Exception):
    """Another program has failed."""


class Programs:
    """The programs of one launch. A program that yields keeps its thread, so the next program gets a new thread."""

    running: "Programs"

    def __init__(self, name: str, body: Callable[[], object], grid: tuple[int, ...], is_cooperative: bool) -> None:
        self._name, self._body, self._grid = name, body, grid
        self._passes_in_a_turn, self._passes = 1 if is_cooperative else _PASSES_IN_A_TURN, 0
        self._unstarted = collections.deque(itertools.product(*map(range, grid)))
        self._paused: collections.deque[threading.Event] = collections.deque()
        self._all_done = threading.Event()
        self._failure: BaseException | None = None

    def run(self) -> None:
        Programs.running = self
        interpreter.interpreter_builder.set_grid_dim(*self._grid)
        self._run_unstarted()
        self._all_done.wait()
        if self._failure:
            raise self._failure

    def _run_unstarted(self) -> None:
        try:
            with np.errstate(all="ignore"):
                while self._unstarted and not self._failure:
                    interpreter.interpreter_builder.set_grid_idx(*self._unstarted.popleft())
                    self._passes = 0
                    self._body()
        except BaseException as error:
            self._failure = self._failure or error
        (self._paused.popleft() if self._paused else self._all_done).set()

    def end_pass(self) -> None:
        """Let another program run at the end of a `while` loop's pass, since the loop may be a grid-wide barrier."""
        self._passes += 1
        if self._passes % self._passes_in_a_turn:
            return
        stop_if_interrupted(self._name)
        index, turn = interpreter.interpreter_builder.grid_idx, threading.Event()
        self._paused.append(turn)
        if self._unstarted:
            threading.Thread(target=self._run_unstarted, name="emulated multiprocessor", daemon=True).start()
        else:
            self._paused.popleft().set()
        turn.wait()
        if self._failure:
            raise _Abandoned
        interpreter.interpreter_builder.set_grid_idx(*index)
