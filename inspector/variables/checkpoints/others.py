"""Finds what the rest of the program can change while a cell runs: its threads, jobs, tasks and signal handlers."""

import asyncio
import contextlib
import gc
import re
import sys
import types
from typing import Any

from .. import threads
from ..files import is_users_file
from ..scope import locals_of
from .reach import Reach

# The objects of these modules hold work that has not started yet.
_SCHEDULERS = re.compile(r"(threading|concurrent\.futures|_?queue|sched|multiprocessing\.pool)\b")
_SUSPENDED = (types.CoroutineType, types.GeneratorType, types.AsyncGeneratorType, types.CellType)


class OthersReach(Reach):
    """Everything that code other than the cell's can reach."""

    def add_running(self) -> None:
        """Add what the running threads and asyncio tasks can reach now."""
        for thread in threads.others():
            frame = sys._current_frames().get(thread.ident or 0)
            while frame:
                self._add_frame(frame)
                frame = frame.f_back
        # A button's tool shares the notebook's event loop with the user's tasks.
        with contextlib.suppress(RuntimeError):
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                code = getattr(task.get_coro(), "cr_code", None)
                if code and is_users_file(code.co_filename):
                    self.add("a task", task.get_coro())
        self.follow()

    def _add_frame(self, frame: types.FrameType) -> None:
        if is_users_file(frame.f_code.co_filename):
            self.add_code(frame.f_code, frame.f_globals)
        elif threads.HOUSEKEEPING.match(str(frame.f_globals.get("__name__"))):
            return
        self.words.update(frame.f_code.co_names)
        for name, value in locals_of(frame, is_this_threads=False).items():
            self.add(name, value)

    def _open(self, name: str, value: Any) -> None:
        if type(value) in _SUSPENDED or _SCHEDULERS.match(str(type(value).__module__)):
            # Only the garbage collector can list a queue's items without removing them.
            for part in gc.get_referents(value):
                self.add(name, part)
        else:
            super()._open(name, value)

    def _open_function(self, name: str, function: types.FunctionType) -> None:
        """Open a function. A library's code counts too, because its signal handler may set a flag."""
        self.words.update(function.__code__.co_names)
        super()._open_function(name, function)
