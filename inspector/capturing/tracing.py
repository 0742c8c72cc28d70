"""Report each line of the code that a listener wants, at as little cost to other code as Python allows."""

import contextlib
import functools
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from ..integrations import hide_from_compilers
from ..integrations.observations import ReturnHook

# The ids that CPython does not reserve for debuggers, coverage, profilers and optimisers.
_TOOL_IDS = (3, 4)

Tracer = Callable[..., Any]


class TraceListener(Protocol):
    """A receiver of the calls, lines and returns of the code that it wants."""

    def wants(self, code: types.CodeType) -> bool: ...
    def entered(self, frame: types.FrameType) -> None: ...
    def moved(self, frame: types.FrameType) -> None: ...
    def left(self, frame: types.FrameType, result: object) -> None: ...


def listening(
    listener: TraceListener, running: list[types.FrameType], hook: ReturnHook | None = None
) -> contextlib.AbstractContextManager[None]:
    """Trace this thread only: the functions that it calls from now on, and the `running` frames."""
    monitoring = getattr(sys, "monitoring", None)
    tool = monitoring and next((tool_id for tool_id in _TOOL_IDS if monitoring.get_tool(tool_id) is None), None)
    return _monitored(listener, running, hook, monitoring, tool) if tool else _traced(listener, running, hook)


@contextlib.contextmanager
def _traced(listener: TraceListener, running: list[types.FrameType], hook: ReturnHook | None) -> Iterator[None]:
    """Trace with `sys.settrace`, passing every event on to a debugger or coverage, since a thread has one tracer."""
    wanted: dict[str, bool] = {}
    previous: Any = sys.gettrace()
    # This list is emptied at the end, because the tracers live on and the listener holds the user's arrays.
    listeners = [listener]
    hooked = hook and hook.code

    def until_return(theirs: Tracer | None, frame: types.FrameType, event: str, argument: Any) -> Tracer:
        if event == "return" and hook:
            hook.callback(frame, argument)
        return functools.partial(until_return, theirs and (theirs(frame, event, argument) or theirs))

    def on_call(frame: types.FrameType, event: str, argument: Any) -> Tracer | None:
        theirs = previous(frame, event, argument) if previous else None
        if previous:
            # Coverage's tracer reinstalls itself whenever it is called.
            sys.settrace(on_call)
        if frame.f_code is hooked:
            frame.f_trace_lines = theirs is not None
            return functools.partial(until_return, theirs)
        # This runs for every call in every library, so the usual way out is one lookup.
        if wanted.get(frame.f_code.co_filename) is False or not listeners:
            return theirs
        wanted[frame.f_code.co_filename] = listeners[0].wants(frame.f_code)
        if not wanted[frame.f_code.co_filename]:
            return theirs
        listeners[0].entered(frame)
        return _FrameTracer(listeners, on_call, theirs)

    on_call.may_pause = previous is None  # type: ignore[attr-defined]
    on_call.outer = previous  # type: ignore[attr-defined]
    hide_from_compilers(on_call, until_return, _FrameTracer.__call__)
    while running:
        running[-1].f_trace = _FrameTracer(listeners, on_call, running[-1].f_trace)
        running.pop()
    sys.settrace(on_call)
    try:
        yield
    finally:
        listeners.clear()
        hook = None
        # A breakpoint in the cell installs a debugger, which must stay.
        if sys.gettrace() is on_call:
            sys.settrace(previous)


class _FrameTracer:
    def __init__(self, listeners: list[TraceListener], on_call: Tracer, theirs: Tracer | None) -> None:
        self._listeners, self._on_call, self._theirs = listeners, on_call, theirs

    def __call__(self, frame: types.FrameType, event: str, argument: Any) -> Tracer:
        # A frame that was running before the capture goes on after it. A guarded rerun traces inside a capture.
        if (tracer := sys.gettrace()) is self._on_call or getattr(tracer, "outer", None) is self._on_call:
            for listener in self._listeners:
                if event == "line":
                    listener.moved(frame)
                elif event == "return":
                    listener.left(frame, argument)
        if self._theirs:
            self._theirs = self._theirs(frame, event, argument) or self._theirs
        return self


@contextlib.contextmanager
def _monitored(
    listener: TraceListener, running: list[types.FrameType], hook: ReturnHook | None, monitoring: Any, tool: int
) -> Iterator[None]:
    events, thread = monitoring.events, threading.get_ident()
    instrumented: list[types.CodeType] = []

    def instrument(code: types.CodeType) -> None:
        if not monitoring.get_local_events(tool, code):
            instrumented.append(code)
            monitoring.set_local_events(tool, code, events.LINE | events.PY_RETURN)

    def on_start(code: types.CodeType, offset: int) -> Any:
        if not listener.wants(code):
            return monitoring.DISABLE
        if threading.get_ident() == thread:
            instrument(code)
            listener.entered(sys._getframe(1))
        return None

    def on_line(code: types.CodeType, line: int) -> None:
        if threading.get_ident() == thread:
            listener.moved(sys._getframe(1))

    def on_return(code: types.CodeType, offset: int, value: object) -> None:
        if threading.get_ident() == thread:
            callback = hook.callback if hook and code is hook.code else listener.left
            callback(sys._getframe(1), value)

    callbacks: dict[int, Callable[..., Any]] = {
        events.PY_START: on_start,
        events.LINE: on_line,
        events.PY_RETURN: on_return,
    }
    hide_from_compilers(*callbacks.values())
    monitoring.use_tool_id(tool, "cudagraph-inspector")
    try:
        for event, callback in callbacks.items():
            monitoring.register_callback(tool, event, callback)
        # Code that an earlier capture did not want may be this one's program.
        monitoring.restart_events()
        monitoring.set_events(tool, events.PY_START)
        if hook:
            instrumented.append(hook.code)
            monitoring.set_local_events(tool, hook.code, events.PY_RETURN)
        while running:
            instrument(running.pop().f_code)
        yield
    finally:
        monitoring.set_events(tool, 0)
        for code in instrumented:
            monitoring.set_local_events(tool, code, 0)
        for event in callbacks:
            monitoring.register_callback(tool, event, None)
        monitoring.free_tool_id(tool)
