"""Defer Ctrl-C while the user's state is half changed, and allow it while their code runs or we sleep.

This module also recognises the program's own signal handlers, so that we never swallow their exceptions.
"""

import contextlib
import functools
import inspect
import itertools
import signal
import threading
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


_listeners: list[Callable[[object], None]] = []


def _run_handler(handler: Callable[..., Any], number: int, frame: types.FrameType | None) -> None:
    for listener in _listeners:
        listener(handler)
    handler(number, frame)


def is_in_signal_handler() -> bool:
    """Tell whether a signal handler is running. Only handlers wrapped by this module are seen."""
    return any(frame.f_code is _run_handler.__code__ for frame, _ in traceback.walk_stack(None))


class _Gate:
    """A replacement SIGINT handler, which forwards the signal when open and otherwise keeps it pending."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        self.handler = handler
        self.is_open = False
        self.is_pending = False
        self.raised_keyboard_interrupt = False
        self.stays_closed = False

    def __call__(self, number: int, frame: types.FrameType | None) -> None:
        self.is_pending = not self.is_open
        try:
            if self.is_open:
                _run_handler(self.handler, number, frame)
        except KeyboardInterrupt:
            self.raised_keyboard_interrupt = True
            raise

    def deliver(self) -> None:
        if self.is_pending:
            self.is_pending = False
            _run_handler(self.handler, signal.SIGINT, None)


def _handler() -> Any:
    """Return the SIGINT handler, or None off the main thread, which is the only one that is interrupted."""
    return signal.getsignal(signal.SIGINT) if threading.current_thread() is threading.main_thread() else None


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Defer Ctrl-C until the block ends, or until its next `interruptible` call."""
    handler = _handler()
    if not callable(handler) or (isinstance(handler, _Gate) and not handler.is_open):
        yield
        return
    signal.signal(signal.SIGINT, gate := _Gate(handler))
    try:
        yield
    finally:
        # The user's code may have installed its own handler, which must stay.
        if _handler() is gate:
            signal.signal(signal.SIGINT, handler)
        gate.deliver()


@contextlib.contextmanager
def uninterruptible() -> Iterator[None]:
    """Do as `deferred` does, but let no `interruptible` call inside the block open the gate."""
    with deferred(), contextlib.ExitStack() as stack:
        if isinstance(gate := _handler(), _Gate):
            # The old value comes back when the block ends.
            stack.callback(setattr, gate, "stays_closed", gate.stays_closed)
            gate.stays_closed = True
        yield


@contextlib.contextmanager
def noting_handlers(listener: Callable[[object], None]) -> Iterator[None]:
    """Call `listener` with each of the program's signal handlers just before that handler runs."""
    is_main_thread = _handler() is not None
    numbers = signal.valid_signals() - {signal.SIGINT} if is_main_thread else ()
    handlers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}
    stand_ins = {number: functools.partial(_run_handler, handler) for number, handler in handlers.items()}
    for number, stand_in in stand_ins.items():
        signal.signal(number, stand_in)
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
        for number, stand_in in stand_ins.items():
            if signal.getsignal(number) is stand_in:
                signal.signal(number, handlers[number])


def interruptible(function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` with Ctrl-C allowed, even inside a `deferred` block."""
    __tracebackhide__ = True
    gate = _handler()
    if not isinstance(gate, _Gate) or gate.is_open or gate.stays_closed:
        return function(*arguments)
    try:
        gate.raised_keyboard_interrupt, gate.is_open = False, True
        gate.deliver()
        return function(*arguments)
    except Exception:
        # An interrupt that lands in a callback from C++ comes out as some other error.
        if gate.raised_keyboard_interrupt:
            raise KeyboardInterrupt from None
        raise
    finally:
        gate.is_open = False


def raise_if_from_signal_handler(error: BaseException) -> None:
    """Call this before swallowing an exception: a handler of the program's can raise in the middle of our code.

    Python passes a handler the frame that it interrupted, so a handler is a frame whose caller is among its arguments.
    That also identifies a handler which has already uninstalled itself.
    """
    __tracebackhide__ = True
    for frame, _ in itertools.islice(traceback.walk_tb(error.__traceback__), 1, None):
        if str(frame.f_globals.get("__name__")).startswith(f"{__package__}."):
            continue
        given = inspect.getargvalues(frame)
        arguments = [given.locals.get(name) for name in given.args]
        if given.varargs and type(rest := given.locals.get(given.varargs)) is tuple:
            arguments += rest
        # A handler is called as (signum, frame).
        if frame.f_back and any(argument is frame.f_back for argument in arguments[1:]):
            raise error
