"""The adapter for CuPy. A capture gets a private pool, without which a replay would overwrite other arrays."""

import contextlib
import weakref
from collections.abc import Callable, Collection, Iterator
from typing import Any

import cupy
import wrapt
from cupy import cuda

from ..model.addresses import AddressRange
from . import OLDEST
from .events import BlockEvents, CaptureSource, FinishedCapture, GraphEvents, WorkEvents, report_refills, wrapped
from .library import Library, RangeApi, Segment, require_version
from .observations import BlockAllocation, Observations
from .owners import Owner
from .private_names import Loss, PrivateNames
from .setup import CaptureSetup, PoolId
from .values import Array, describe, is_from_pool

# The only private name of CuPy's that the inspector uses.
_NAMES = PrivateNames(f"CuPy {cupy.__version__}")
_BaseStream = _NAMES.find("cupy.cuda.stream:_BaseStream", Loss("some of its captures cannot be watched"), cuda.Stream)
_setups: "weakref.WeakSet[CuPySetup]" = weakref.WeakSet()


class CuPy(Library):
    """The adapter for CuPy."""

    private_names, host_function_launchers = _NAMES, ("launch_host_func",)
    range_apis = (RangeApi("cupy.cuda.nvtx", None, ("RangePush", "RangePushC"), "RangePop"),)

    def is_graph(self, value: object) -> bool:
        return issubclass(type(value), cuda.Graph | _ReportingGraph)

    def owner_of(self, graph: Any) -> Owner | None:
        # A graph that a watch captured is adopted through its record instead.
        return Owner("CuPy", lambda: graph.graph, graph.launch) if type(graph) is not _ReportingGraph else None

    def guards_its_memory(self, owner: Any) -> bool:
        return type(owner) is cupy.ndarray and is_from_pool(owner)

    def watching(self, events: GraphEvents) -> contextlib.AbstractContextManager[Any]:
        def begin_capture(method: Callable[..., None], stream: Any, args: Any, kwargs: Any) -> None:
            method(*args, **kwargs)
            events.captures.began(stream.ptr, CaptureSource("CuPy", "relaxed"))

        def end_capture(method: Callable[..., Any], stream: Any, args: Any, kwargs: Any) -> Any:
            events.captures.ending(stream.ptr)
            try:
                graph = _ReportingGraph(method(*args, **kwargs), events)
            except BaseException as error:
                events.captures.ended(stream.ptr, error)
                raise
            events.captures.ended(
                stream.ptr, FinishedCapture(graph, lambda proxy: proxy.__wrapped__.launch(), handles=_handles_of)
            )
            return graph

        return wrapped(_BaseStream, begin_capture=begin_capture, end_capture=end_capture)

    @contextlib.contextmanager
    def watching_work(self, events: WorkEvents) -> Iterator[None]:
        """Report the usual ways to refill an array.

        CuPy launches kernels from compiled code, which cannot be hooked.
        """

        def refill(function: Callable[..., Any], array: Any, args: Any, kwargs: Any) -> Any:
            targets = [array] if array is not None else [*args[:1], kwargs.get("dst")]
            report_refills(events, function.__name__, (describe(t) for t in targets if type(t) is cupy.ndarray))
            return function(*args, **kwargs)

        def allocate_pinned(function: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
            """Report a pinned allocation, for which CuPy has no memory hook."""
            block = function(*args, **kwargs)
            events.block_reuse.block_taken(AddressRange(block.ptr, block.size()))
            return block

        with (
            wrapped(cuda, alloc_pinned_memory=allocate_pinned),
            wrapped(cupy.ndarray, __setitem__=refill, fill=refill, set=refill),
            wrapped(cupy, copyto=refill),
            _BlockHook(events.block_reuse),
        ):
            yield

    def segments(self, pools: Collection[PoolId] | None = None) -> list[Segment]:
        setups = (setup for setup in _setups if pools is None or setup.pool in pools)
        return [Segment(chunk, setup.pool, None) for setup in setups for chunk in setup.chunks]

    def streams_in_use(self) -> list[int]:
        # Asking for the current stream starts the runtime, which fails where there is no GPU.
        return [cuda.get_current_stream().ptr] if cuda.is_available() else []

    def observing(self, seen: Observations, device: int) -> contextlib.AbstractContextManager[Any]:
        return _AllocationHook(seen)

    def set_up(self, device: int) -> CaptureSetup | None:
        if not cuda.is_available():
            return None
        require_version("CuPy", cupy.__version__, OLDEST["cupy"])
        return CuPySetup(device)


def _handles_of(graph: Any) -> tuple[int, int]:
    return graph.graph, graph.graphExec


class _ReportingGraph(wrapt.ObjectProxy):
    """A proxy for a CuPy graph that reports its launches, since CuPy's own class cannot be patched."""

    def __init__(self, graph: Any, events: GraphEvents) -> None:
        super().__init__(graph)
        self._self_events = events

    def launch(self, *args: Any, **kwargs: Any) -> None:
        # CuPy does not report its waits, so the stream would only raise false alarms.
        self._self_events.replays.launching(self, None)
        self.__wrapped__.launch(*args, **kwargs)


class _AllocationHook(cuda.MemoryHook):
    """A memory hook that records the allocations and frees of a capture."""

    name = "cudagraph-inspector"

    def __init__(self, seen: Observations) -> None:
        self._seen = seen
        self._indexes: dict[int, int] = {}

    def malloc_postprocess(self, *, size: int, mem_size: int, mem_ptr: int, **_: Any) -> None:
        frontier = self._seen.frontier(cuda.get_current_stream().ptr)
        if mem_ptr:
            self._indexes[mem_ptr] = len(self._seen.allocations)
            self._seen.allocations.append(BlockAllocation(Array(mem_ptr, size), frontier or (), mem_size))

    def free_postprocess(self, *, mem_ptr: int, **_: Any) -> None:
        if mem_ptr in self._indexes:
            self._seen.note_free(self._indexes.pop(mem_ptr))


class _BlockHook(cuda.MemoryHook):
    """A memory hook that reports pool blocks to a watch.

    CuPy keeps hooks per thread, and a watch may be stopped from another, so this keeps the entering thread's table.
    """

    name = "cudagraph-inspector watch"

    def __init__(self, events: BlockEvents) -> None:
        self._events = events

    def __enter__(self) -> None:
        self._hooks = cuda.memory_hook.get_memory_hooks()
        self._hooks[self.name] = self

    def __exit__(self, *_: object) -> None:
        del self._hooks[self.name]

    def malloc_postprocess(self, *, mem_size: int, mem_ptr: int, **_: Any) -> None:
        self._events.block_taken(AddressRange(mem_ptr, mem_size))

    def free_postprocess(self, *, mem_size: int, mem_ptr: int, **_: Any) -> None:
        self._events.block_freed(AddressRange(mem_ptr, mem_size))


class _StreamProtocol:
    def __init__(self, handle: int) -> None:
        self.handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


class CuPySetup(CaptureSetup):
    """CuPy's stream and private pool for one capture."""

    def __init__(self, device: int) -> None:
        self._device, self.pool = device, object()
        # The memory that the pool has taken from the driver.
        chunks: list[AddressRange] = []

        def from_driver(nbytes: int) -> Any:
            memory = cuda.Memory(nbytes)
            chunks.append(AddressRange(memory.ptr, nbytes))
            return cuda.MemoryPointer(memory, 0)

        self.chunks, self._memory = chunks, cuda.MemoryPool(from_driver)
        self._streams: dict[int, Any] = {}
        _setups.add(self)

    @contextlib.contextmanager
    def on_stream(self, handle: int) -> Iterator[None]:
        with cuda.Device(self._device), self._stream(handle):
            yield

    def _stream(self, handle: int) -> Any:
        """Return the one CuPy stream for a handle. That object keeps the captured host functions alive."""
        if handle not in self._streams and hasattr(cuda.Stream, "from_external"):
            self._streams[handle] = cuda.Stream.from_external(_StreamProtocol(handle))
        elif handle not in self._streams:
            self._streams[handle] = cuda.ExternalStream(handle, self._device)
        return self._streams[handle]

    def prepare(self, stream: int, end_capture: Callable[[], None]) -> None:
        """Begin and discard a capture, since only CuPy's `begin_capture` creates its list of host functions."""
        self._stream(stream).begin_capture()
        end_capture()

    def allocating(self) -> contextlib.AbstractContextManager[Any]:
        # An allocator of the user's own may give managed memory, or another library's, so it stays.
        is_default = cuda.get_allocator() == cupy.get_default_memory_pool().malloc
        return cuda.using_allocator(self._memory.malloc) if is_default else contextlib.nullcontext()

    def release(self) -> None:
        _setups.discard(self)
        self._streams.clear()
        self._memory.free_all_blocks()


LIBRARY = CuPy()
