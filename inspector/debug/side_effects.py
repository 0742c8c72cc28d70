"""Stop a rerun of the user's code before it does what cannot be undone, and note what it assigns.

A watched graph's code was never handed to the inspector to run, so it is stopped if it would block, write a file, send
or start something. Printing, logging and compilers' caches are allowed. A cell is stopped only before a deadlock.
"""

import concurrent.futures
import contextlib
import functools
import io
import multiprocessing.connection
import os
import queue
import socket
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

from ..capturing import tracing
from ..capturing.program import Program
from ..errors import InspectorError
from ..integrations import hide_from_compilers
from ..integrations.events import wrapped
from ..interrupts import is_in_signal_handler
from ..variables.checkpoints.own_changes import OwnChanges
from ..variables.files import is_followed_file, users_place
from ..variables.reads.peek import Effects
from ..variables.reads.tracker import ReadTracker
from ..variables.scope import Scope, Variables

_WRITES, _SENDS, _STARTS = "write a file", "send something", "start a thread or a process"
# Maps Python's audit events to the actions that they stand for.
_AUDITED = {
    **dict.fromkeys(("open", "os.remove", "os.rename", "os.rmdir", "os.truncate", "os.link", "os.symlink"), _WRITES),
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg", "http.client.send", "os.kill"), _SENDS),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.posix_spawn", "os.spawn"), _STARTS),
    **dict.fromkeys(("_thread.start_new_thread", "_thread.start_joinable_thread"), _STARTS),
}
# Side effects are allowed in these modules, which log, import, compile, or emulate the device.
_ALLOWED = (
    "logging",
    "importlib",
    "_frozen_importlib",
    "tqdm",
    "loguru",
    "cudagraph_inspector.emulator",
    "triton",
    "torch._inductor",
    "torch._dynamo",
    "torch.utils.cpp_extension",
    "cupy.cuda",
    "warp",
    "ipykernel",
)
_LOCKS = (type(threading.Lock()), type(threading.RLock()), threading.Semaphore, threading.Condition)
_CHANNELS = (socket.socket, multiprocessing.connection.Connection, queue.Queue, queue.SimpleQueue)
_WAITS = (threading.Event, threading.Condition, threading.Barrier, threading.Thread, concurrent.futures.Future)
# Only slow statement tracing sees these objects being used, so it runs only if the code can reach one.
FOLLOWED_FOR = (*_LOCKS, *_CHANNELS, *_WAITS, io.IOBase, concurrent.futures.Executor)
_PATIENCE_SECONDS = 1
_guarded_threads: set[int] = set()


class _Stop(BaseException):
    """Unwinds a stopped rerun. This is a BaseException so that the user's `except Exception` lets it pass."""


class StoppedError(InspectorError):
    """A rerun was about to do something that cannot be undone."""


def run_guarded(
    program: Program, changes: OwnChanges, follows_code: bool, is_strict: bool, unrewindable: dict[int, str]
) -> object:
    """Run the program, or raise StoppedError before an irreversible side effect.

    `unrewindable` maps the ids of iterators and similar objects to their names.
    """
    __tracebackhide__ = True
    thread = threading.get_ident()
    if is_strict:
        _listen_to_audit_events()
        _guarded_threads.add(thread)
    changes.is_complete = is_strict and follows_code
    try:
        follower = (
            tracing.listening(_StatementGuard(program, changes, unrewindable), [])
            if follows_code
            else contextlib.nullcontext()
        )
        with wrapped(threading.Thread, start=_start_thread), follower:
            return program.run()
    except _Stop as stop:
        raise StoppedError(str(stop)) from None
    finally:
        _guarded_threads.discard(thread)


def _stop(action: str) -> None:
    if is_in_signal_handler():
        return
    # Stop guarding this thread, so that the code's own clean-up can run.
    _guarded_threads.discard(threading.get_ident())
    where = f" at {place.short}" if (place := users_place()) else ""
    raise _Stop(f"Run again, the code would {action}{where}, so it was stopped. Take that out of the captured code.")


def _start_thread(start: Callable[..., None], thread: object, args: Any, kwargs: Any) -> None:
    """Audit the start of a thread, for which Python 3.11 has no event."""
    _audit("_thread.start_new_thread", ())
    start(*args, **kwargs)


@functools.cache
def _listen_to_audit_events() -> None:
    hide_from_compilers(_audit)
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _guarded_threads or event not in _AUDITED or threading.get_ident() not in _guarded_threads:
        return
    if event == "open" and (not arguments[2] & (os.O_WRONLY | os.O_RDWR) or arguments[0] in (os.devnull, 1, 2)):
        return
    frame: types.FrameType | None = sys._getframe(1)
    while frame and not is_followed_file(frame.f_code.co_filename):
        if str(frame.f_globals.get("__name__")).startswith(_ALLOWED):
            return
        frame = frame.f_back
    # The user's own modules may write while they are imported, and their log handlers while they log.
    while frame and not str(frame.f_globals.get("__name__")).startswith(("logging", "importlib")):
        frame = frame.f_back
    if frame is None:
        _stop(_AUDITED[event])


class _StatementGuard:
    """A `tracing.TraceListener` that looks at each statement before it runs."""

    def __init__(self, scope: Scope, changes: OwnChanges, unrewindable: dict[int, str]) -> None:
        self._unrewindable = unrewindable
        own = Scope(name=scope.name, codes=(), variables=Variables(scope.variables.namespace), source={})
        self._files, self._changes = {code.co_filename for code in scope.codes}, changes
        self._tracker = ReadTracker(own, on_statement=self._check)

    def wants(self, code: types.CodeType) -> bool:
        return code.co_filename in self._files or is_followed_file(code.co_filename)

    def entered(self, frame: types.FrameType) -> None:
        self._tracker.handle(self._tracker.entered, frame)

    def moved(self, frame: types.FrameType) -> None:
        self._frame_globals = frame.f_globals
        self._tracker.handle(self._tracker.moved, frame)
        if (self._tracker.failure or self._tracker.is_cut_short) and threading.get_ident() in _guarded_threads:
            _stop("go on where it can no longer be followed")

    def left(self, frame: types.FrameType, result: object) -> None:
        self._tracker.handle(self._tracker.left, frame, result)

    def _check(self, effects: Effects) -> None:
        for name, values in effects.unfollowed:
            for value in values:
                if name in ("__enter__", "acquire") and issubclass(type(value), _LOCKS) and _stays_held(value):
                    _stop("wait for a lock that is held")
                elif threading.get_ident() in _guarded_threads and (action := _side_effect(name, value)):
                    _stop(action)
                elif id(value) in self._unrewindable:
                    _stop(f"use up a part of `{self._unrewindable[id(value)]}`")
        if effects.stores and is_in_signal_handler():
            return
        for holder, key, is_attribute in effects.stores:
            self._changes.note(self._frame_globals if holder is None else holder.value, key, is_attribute)
        for holder, length in effects.appended:
            self._changes.note_append(holder.value, length)


def _stays_held(lock: Any) -> bool:
    if is_free := lock.acquire(timeout=_PATIENCE_SECONDS):
        lock.release()
    return not is_free


def _side_effect(name: str, value: Any) -> str | None:
    """Return the side effect of calling `name` with `value` as its receiver or argument, or None."""
    kind = type(value)
    if issubclass(kind, _WAITS) and name in ("wait", "wait_for", "join", "result"):
        is_over = value.is_set() if kind is threading.Event else kind is concurrent.futures.Future and value.done()
        return None if is_over else "wait for another thread"
    if issubclass(kind, _CHANNELS) or (issubclass(kind, _WAITS) and name.startswith(("set", "notify"))):
        return None if name in ("empty", "full", "qsize", "fileno") else _SENDS
    if issubclass(kind, concurrent.futures.Executor) and name in ("submit", "map"):
        return _STARTS
    if issubclass(kind, io.IOBase) and not issubclass(kind, io.StringIO | io.BytesIO) and name != "flush":
        is_console = any(value is stream for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__))
        return _WRITES if not is_console and not value.closed and value.writable() else None
    return _WRITES if value is os.write else None
