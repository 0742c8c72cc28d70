"""Watch the graph calls of cuda.bindings. Its driver and runtime modules name functions alike and use bare handles."""

import contextlib
import functools
import importlib
import inspect
import re
import sys
from collections.abc import Callable
from typing import Any

from ..errors import InspectorError
from .events import CaptureSource, GraphEvents
from .imported_names import wrapped_everywhere
from .library import Library
from .private_names import PrivateNames

_NAME = "cuda.bindings"
_OURS = re.compile(rf"{__name__.partition('.')[0]}\.(?!examples)")
_TYPED_SETTER = re.compile(r"(\w+)GraphExec(Kernel|Memcpy|Memset)NodeSetParams(\w*)")
_MODES = ("global", "thread_local", "relaxed")
_AUTO_FREE_ON_LAUNCH, _UPDATE_REFUSED = 1, 910
# The streams whose capture was begun through either module.
_capturing: set[int] = set()

Call = Callable[[], Any]


def _number(argument: Any) -> int:
    """Return a handle as an integer, or 0 for a bad argument, which the wrapped call will reject itself."""
    with contextlib.suppress(TypeError, ValueError):
        return int(argument)
    return 0


class _Wrappers:
    """The wrappers of the graph functions. A method takes the call and its arguments; `result[0]` is the error code."""

    def __init__(self, events: GraphEvents) -> None:
        self._events, self._handles = events, events.handles

    def begin_capture(self, call: Call, stream: Any, mode: Any) -> Any:
        if not (result := call())[0]:
            _capturing.add(_number(stream))
            self._events.captures.began(
                _number(stream), CaptureSource(_NAME, _MODES[_number(mode)], frees_allocations=True)
            )
        return result

    def end_capture(self, call: Call, stream: Any) -> Any:
        if (handle := _number(stream)) not in _capturing:
            return call()
        _capturing.remove(handle)
        self._events.captures.ending(handle)
        if (result := call())[0]:
            self._events.captures.ended(handle, InspectorError(result[0].name))
        else:
            self._handles.captured(handle, int(result[1]))
        return result

    def add_node(self, call: Call, graph: Any, *_: Any) -> Any:
        if not (result := call())[0]:
            self._handles.node_added(_number(graph), int(result[1]))
        return result

    def clone(self, call: Call, graph: Any) -> Any:
        if not (result := call())[0]:
            self._handles.cloned(_number(graph), int(result[1]))
        return result

    def instantiate(self, call: Call, graph: Any, flags: Any) -> Any:
        self._handles.reading(_number(graph), CaptureSource(_NAME, "", frees_allocations=True))
        if not (result := call())[0]:
            frees = bool(_number(getattr(flags, "flags", flags)) & _AUTO_FREE_ON_LAUNCH)
            self._handles.instantiated(_number(graph), int(result[1]), frees)
        return result

    def update(self, call: Call, executable: Any, graph: Any) -> Any:
        self._handles.reading(_number(graph), CaptureSource(_NAME, "", frees_allocations=True))
        if int((result := call())[0]) in (0, _UPDATE_REFUSED):
            self._handles.updated(_number(executable), _number(graph), is_accepted=not result[0])
        return result

    def change_node(self, call: Call, executable: Any, node: Any, *_: Any) -> Any:
        if not (result := call())[0]:
            self._handles.node_changed(_number(executable), _number(node))
        return result

    def set_node(self, add: Callable[..., Any], call: Call, executable: Any, node: Any, *parameters: Any) -> Any:
        """Report a node's new parameters. `add` adds a node of the same kind, and takes the same parameters."""

        def add_to(graph: int) -> int:
            error, added = add(graph, None, 0, *parameters)
            return 0 if error else int(added)

        if not (result := call())[0]:
            self._handles.node_changed(_number(executable), _number(node), add_to)
        return result

    def set_enabled(self, call: Call, executable: Any, node: Any, is_enabled: Any) -> Any:
        if not (result := call())[0]:
            self._handles.node_changed(_number(executable), _number(node), bool(is_enabled))
        return result

    def launch(self, call: Call, executable: Any, stream: Any) -> Any:
        self._handles.launching(_number(executable))
        return call()

    def destroy(self, call: Call, handle: Any) -> Any:
        if not (result := call())[0]:
            self._handles.destroyed(_number(handle))
        return result

    def free(self, call: Call, address: Any, *_: Any) -> Any:
        if not (result := call())[0]:
            self._handles.memory_freed(_number(address))
        return result


# The wrapper for each function, by a pattern of its name after `cu` or `cuda`.
_REPORTED: dict[str, Callable[..., Any]] = {
    "StreamBeginCapture": _Wrappers.begin_capture,
    "StreamEndCapture": _Wrappers.end_capture,
    r"GraphAdd\w*Node\w*": _Wrappers.add_node,
    "GraphClone": _Wrappers.clone,
    r"GraphInstantiate\w*": _Wrappers.instantiate,
    "GraphExecUpdate": _Wrappers.update,
    r"GraphExec\w*NodeSet\w+": _Wrappers.change_node,
    "GraphNodeSetEnabled": _Wrappers.set_enabled,
    "GraphLaunch": _Wrappers.launch,
    "Graph(Exec)?Destroy": _Wrappers.destroy,
    "(Mem)?Free(Async|Host)?": _Wrappers.free,
}


def _reporting(report: Callable[..., Any], function: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    """Pass a call through `report`, unless the inspector itself made it."""
    __tracebackhide__ = True
    call = functools.partial(function, *args, **kwargs)
    caller = sys._getframe(1)
    while caller.f_back and str(caller.f_globals.get("__name__")).startswith("wrapt."):
        caller = caller.f_back
    if _OURS.match(str(caller.f_globals.get("__name__"))):
        return call()
    try:
        arguments = _signature(function).bind(*args, **kwargs).args
    except TypeError:
        # The call will complain of its arguments itself.
        arguments = None
    return call() if arguments is None else report(call, *arguments)


_signature = functools.cache(inspect.signature)


class CudaBindings(Library):
    """The adapter for the driver module or the runtime module of cuda.bindings."""

    private_names = PrivateNames(_NAME)

    def __init__(self, module: str, prefix: str) -> None:
        self._module, self._prefix = module, prefix

    def watching(self, events: GraphEvents) -> contextlib.AbstractContextManager[Any]:
        module, calls = importlib.import_module(self._module), _Wrappers(events)
        wrappers = {
            name: functools.partial(_reporting, functools.partial(method, calls))
            for pattern, method in _REPORTED.items()
            for name in filter(re.compile(f"{self._prefix}({pattern})").fullmatch, vars(module))
            if inspect.isroutine(vars(module)[name])
        }
        for setter in filter(None, map(_TYPED_SETTER.fullmatch, list(wrappers))):
            if add := vars(module).get(setter.expand(r"\1GraphAdd\2Node\3")):
                wrappers[setter[0]] = functools.partial(_reporting, functools.partial(calls.set_node, add))
        return wrapped_everywhere(module, **wrappers)


DRIVER, RUNTIME = CudaBindings("cuda.bindings.driver", "cu"), CudaBindings("cuda.bindings.runtime", "cuda")
