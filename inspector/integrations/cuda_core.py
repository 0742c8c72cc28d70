"""Watch cuda.core's builders, graph definitions, executable graphs and buffers, which are all compiled classes."""

import contextlib
import functools
import importlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import InspectorError
from .events import CaptureSource, GraphEvents, wrapped
from .library import Library
from .private_names import Loss, PrivateNames

_NAME = "cuda.core"
# Releases that have no `graph` module called the bindings from Python, where they are watched.
core, graphs = importlib.import_module(_NAME), importlib.import_module(f"{_NAME}.graph")
_NAMES = PrivateNames(f"{_NAME} {getattr(core, '__version__', '')}")
_UNWATCHED = Loss("its graphs may not be watched", breaks_watch=False)
_NAMES.find("cuda.core.graph:GraphBuilder.graph_definition", _UNWATCHED)
_ADDING = (
    "allocate callback deallocate embed empty if_else if_then join launch memcpy memset record switch wait while_loop"
)
# A definition keeps the buffers that its nodes are given.
_BUILT = CaptureSource(_NAME, "", frees_allocations=True, keeps_operands=True)
_VIEW = re.compile(r"graph=0x(\w+) node=0x(\w+)")

Method = Callable[..., Any]


def _first_argument(args: Any, kwargs: Any, default: Any = None) -> Any:
    arguments = (*args, *kwargs.values())
    return arguments[0] if arguments else default


def _handle_of(source: Any) -> int:
    """Return a cuda.core object's handle, or 0 if it has none. The wrapped method reports that error itself."""
    with contextlib.suppress(RuntimeError, AttributeError, TypeError):
        return int(getattr(source, "graph_definition", source).handle)
    return 0


class _Methods:
    """The wrappers of cuda.core's methods."""

    def __init__(self, events: GraphEvents, hooks: contextlib.ExitStack) -> None:
        self._events, self._handles = events, events.handles
        self._capturing: set[int] = set()
        # A watch puts its hooks in while cuda.core is still being imported, when it has no `Buffer` yet.
        self._follow_buffers = functools.cache(
            lambda: hooks.enter_context(wrapped(core.Buffer, close=self.close_buffer))
        )

    def begin_building(self, method: Method, builder: Any, args: Any, kwargs: Any) -> Any:
        # Only the body of a conditional node has its graph beforehand, and that is a part of another.
        is_body = bool(_handle_of(builder))
        result = method(*args, **kwargs)
        if not is_body:
            self._capturing.add(stream := int(builder.stream.handle))
            mode = _first_argument(args, kwargs, "relaxed")
            self._events.captures.began(stream, CaptureSource(_NAME, mode, frees_allocations=True))
        return result

    def end_building(self, method: Method, builder: Any, args: Any, kwargs: Any) -> Any:
        if (stream := self._stream_of(builder)) is None:
            return method(*args, **kwargs)
        self._capturing.remove(stream)
        self._events.captures.ending(stream)
        try:
            result = method(*args, **kwargs)
        except BaseException as error:
            self._events.captures.ended(stream, error)
            raise
        self._handles.captured(stream, _handle_of(builder), builder)
        return result

    def _stream_of(self, builder: Any) -> int | None:
        """Return the stream of a builder's watched capture, or None. A finished builder may share it with the next."""
        with contextlib.suppress(RuntimeError, AttributeError):
            stream = int(builder.stream.handle)
            return stream if stream in self._capturing and not _handle_of(builder) else None
        return None

    def close_builder(self, method: Method, builder: Any, args: Any, kwargs: Any) -> None:
        if self._stream_of(builder) is not None:
            self.end_building(method, builder, args, kwargs)
        else:
            self._handles.destroyed(_handle_of(builder))
            method(*args, **kwargs)

    def add_node(self, method: Method, _: Any, args: Any, kwargs: Any) -> Any:
        node = method(*args, **kwargs)
        self._handles.node_added(_handle_of(node.graph), int(node.handle))
        return node

    def instantiate(self, method: Method, source: Any, args: Any, kwargs: Any) -> Any:
        self._follow_buffers()
        self._handles.reading(handle := _handle_of(source), _BUILT, source)
        graph = method(*args, **kwargs)
        options = _first_argument(args, kwargs)
        self._handles.instantiated(handle, int(graph.handle), getattr(options, "auto_free_on_launch", False), graph)
        return graph

    def update(self, method: Method, graph: Any, args: Any, kwargs: Any) -> None:
        source = _first_argument(args, kwargs)
        self._handles.reading(handle := _handle_of(source), _BUILT, source)
        try:
            method(*args, **kwargs)
        except Exception as error:
            if isinstance(error, getattr(core, "CUDAError", Exception)):
                self._handles.updated(_handle_of(graph), handle, is_accepted=False)
            raise
        self._handles.updated(_handle_of(graph), handle, is_accepted=True)

    def change_node(self, method: Method, view: Any, args: Any, kwargs: Any) -> None:
        method(*args, **kwargs)
        # Only the view's repr gives its executable and its node.
        if found := _VIEW.search(repr(view)):
            self._handles.node_changed(int(found[1], 16), int(found[2], 16))
        else:
            self._events.failed(
                InspectorError("cuda.core changed a node of an executable graph, and did not say which")
            )

    def launch(self, method: Method, graph: Any, args: Any, kwargs: Any) -> None:
        __tracebackhide__ = True
        self._handles.launching(_handle_of(graph))
        method(*args, **kwargs)

    def close_graph(self, method: Method, graph: Any, args: Any, kwargs: Any) -> None:
        self._handles.destroyed(_handle_of(graph))
        method(*args, **kwargs)

    def close_buffer(self, method: Method, buffer: Any, args: Any, kwargs: Any) -> None:
        address = _handle_of(buffer) if buffer.memory_resource else 0
        method(*args, **kwargs)
        self._handles.memory_freed(address)


class CudaCore(Library):
    """The adapter for cuda.core."""

    private_names = _NAMES

    @contextlib.contextmanager
    def watching(self, events: GraphEvents) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if not _NAMES.lacks(_UNWATCHED):
                for kind, wrappers in _wrappers(_Methods(events, stack)):
                    stack.enter_context(
                        wrapped(kind, **{name: wrappers[name] for name in wrappers.keys() & vars(kind)})
                    )
            yield


def _wrappers(on: _Methods) -> Iterator[tuple[type, dict[str, Method]]]:
    adding = dict.fromkeys(_ADDING.split(), on.add_node)
    building = {"begin_building": on.begin_building, "end_building": on.end_building, "close": on.close_builder}
    yield graphs.GraphBuilder, {**building, "complete": on.instantiate}
    yield graphs.GraphDefinition, {**adding, "instantiate": on.instantiate}
    yield graphs.GraphNode, adding
    yield graphs.Graph, {"update": on.update, "launch": on.launch, "close": on.close_graph}
    if hasattr(graphs, "ExecutableGraphNode"):
        for kind in graphs.ExecutableGraphNode.__subclasses__():
            yield kind, dict.fromkeys(("update", "disable"), on.change_node)


LIBRARY = CudaCore()
