"""The adapter for PyTorch, which must be imported only after torch.

Start with `PyTorch` below, then `hooks.py`, which intercepts operators for `operators.py` (in a capture) and
`watching.py` (outside one). All of torch's private names are in `private.py`.
"""

import contextlib
import ctypes
import importlib
import types
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from typing import Any

import torch

from ...errors import OptionError
from ...model.addresses import AddressRange
from ...model.collectives import Group
from ...model.facts import Blocker
from .. import OLDEST
from ..events import GraphEvents, WorkEvents
from ..library import Library, RangeApi, RankStore, Segment, release_of, require_version
from ..observations import Observations
from ..owners import Owner
from ..setup import CaptureSetup, PoolId
from ..values import Array, Mutable, PathStep
from . import compiler, optimizers, private, rerun, state, values, views
from .setup import TorchSetup


def _range_name(record: Any, *_: object) -> object:
    """Return a range's name, or None for torch's own range around an optimiser's step, which the phase covers."""
    return None if str(record.name).startswith("Optimizer.") else record.name


class PyTorch(Library):
    """The adapter for PyTorch."""

    threaded_package, capture_probe = "torch", "is_current_stream_capturing"
    private_names = private.NAMES
    range_apis = (
        RangeApi("torch.autograd.profiler", "record_function", ("__enter__",), "__exit__", _range_name),
        RangeApi("torch.cuda.nvtx", private.NVTX_HOLDER, ("rangePushA",), "rangePop"),
    )

    def probe_lazy_names(self) -> None:
        for name in private.COMPILERS_NAMES:
            try:
                private.missing_from_compiler(importlib.import_module(name))
            except ImportError:
                private.NAMES.note_missing(name, private.COMPILER)

    def is_array(self, value: object) -> bool:
        return values.is_tensor(value)

    def describe(self, array: Any) -> Array | None:
        return values.describe(array)

    def address_reader(self, kind: type) -> Callable[[Any], int] | None:
        return private.address_of if issubclass(kind, torch.Tensor) else None

    def hooks_registered(self) -> int:
        return torch.utils.hooks.RemovableHandle.next_id

    def unobserved(self) -> contextlib.AbstractContextManager[Any]:
        return private.no_torch_function()

    @contextlib.contextmanager
    def rerunning(self) -> Iterator[None]:
        # The saved variables keep the old autograd graph alive. Older versions of torch do not warn of that.
        with contextlib.ExitStack() as stack:
            if private.warns_of_gradient_streams():
                private.set_gradient_stream_warning(False)
                stack.callback(private.set_gradient_stream_warning, True)
            yield

    def rank_store_of(self, group: Group | None) -> RankStore | None:
        from .collectives import rank_store_of

        return rank_store_of(group) if torch.distributed.is_available() else None

    def modes_now(self) -> Callable[[], contextlib.AbstractContextManager[Any]]:
        return rerun.modes_now()

    def guarding_rerun(
        self, fill: int, before_write: Callable[[Array], None] | None
    ) -> contextlib.AbstractContextManager[Any]:
        return rerun.guarding(fill, before_write)

    def weakly(self, array: Any) -> Callable[[], Any]:
        return values.weakly(array)

    def factory_of(self, value: Any) -> Callable[[], object] | None:
        return rerun.factory_of(value)

    def ungraphed(self, function: Any) -> Callable[..., Any]:
        return rerun.ungraphed(function)

    def whole_memory_of(self, owner: Any) -> AddressRange | None:
        return AddressRange(owner.data_ptr(), owner.nbytes()) if type(owner) is torch.UntypedStorage else None

    def is_graph(self, value: object) -> bool:
        return issubclass(type(value), torch.cuda.CUDAGraph)

    def owner_of(self, graph: Any) -> Owner:
        def handle() -> int:
            try:
                return graph.raw_cuda_graph()
            except RuntimeError:
                return 0

        if not hasattr(graph, "raw_cuda_graph"):
            raise OptionError("Reading a torch graph needs PyTorch 2.8 or later.")
        if not handle():
            raise OptionError(
                "This torch graph has no nodes to read. Run %cudagraph_watch or cgi.watch() before it is captured, or "
                "make it with torch.cuda.CUDAGraph(keep_graph=True)."
            )
        return Owner("torch", handle, graph.replay, values.pools_of(graph))

    def parts(self, value: Any) -> Iterator[tuple[PathStep, object]] | None:
        return values.parts(value)

    def attribute(self, value: Any, name: str) -> tuple[PathStep, object] | None:
        return values.attribute(value, name)

    def items(self, value: Any) -> dict[str, Any] | None:
        return values.items(value)

    def forward_of(self, value: object) -> str | None:
        return "forward" if values.is_module(value) else None

    def hooks_of(self, module: Any) -> Iterable[tuple[PathStep, object]]:
        return values.hooks_of(module) if values.is_module(module) else ()

    def passes_of(self, kind: type) -> tuple[str, ...]:
        return ("forward", "backward") if issubclass(kind, torch.autograd.Function) else ()

    def is_constant(self, value: object) -> bool:
        return type(value) in (torch.dtype, torch.device, torch.layout, torch.memory_format)

    def is_rewritten(self, code: types.CodeType) -> bool:
        return bool(private.original_code(code))

    def without_bookkeeping(self, function: types.FunctionType) -> Any:
        return private.without_scheduler_wrapper(function)

    def hidden_state(self, value: Any) -> Mutable | None:
        return state.hidden_state(value)

    def hidden_parts(self, value: Any) -> Iterable[tuple[str, object]]:
        return state.hidden_parts(value)

    def generator_state(self, value: Any) -> Mutable | None:
        if type(value) is not torch.Generator:
            return None
        return Mutable(value.get_state, value.set_state, torch.equal, is_on_host=value.device.type == "cpu")

    def holds_autograd_graph(self, array: Any) -> bool:
        return values.holds_autograd_graph(array)

    def version_of(self, value: object) -> int | None:
        with private.no_torch_function():
            return private.version_of(value) if values.is_tensor(value) else None

    def address_of_owner(self, owner: Any) -> int | None:
        return owner.data_ptr() if type(owner) is torch.UntypedStorage else None

    def views_of(self, owner: Any) -> int:
        return private.views_of(owner) if type(owner) is torch.UntypedStorage else 0

    def find_views(self, owner: Any, known: Container[int], count: int | None) -> list[tuple[object, Array]]:
        found = (
            views.tensors_on(private.id_of_storage(owner), known, count) if type(owner) is torch.UntypedStorage else []
        )
        return [(tensor, array) for tensor in found if (array := values.describe(tensor, with_owner=False))]

    def find_borrowers(self, addresses: Container[int]) -> list[Array]:
        return views.borrowers_at(addresses)

    def guards_its_memory(self, owner: Any) -> bool:
        # A storage that cannot be resized wraps someone else's memory.
        return type(owner) is torch.UntypedStorage and owner.resizable()

    def segments(self, pools: Collection[PoolId] | None = None) -> list[Segment]:
        # The cudaMallocAsync backend has no segments to show.
        if not torch.cuda.is_initialized() or torch.cuda.get_allocator_backend() != "native":
            return []
        ours = [None] if pools is None else [pool for pool in pools if type(pool) is tuple]
        found = (_segment(segment) for pool in ours for segment in _memory_snapshot(pool))
        return [segment for segment in found if pools is None or segment.pool in pools]

    def streams_in_use(self) -> list[int]:
        if not torch.cuda.is_initialized():
            return []
        streams = (torch.cuda.current_stream(), torch.cuda.graph.default_capture_stream)
        return [stream.cuda_stream for stream in streams if stream is not None]

    def generators(self) -> dict[str, Any]:
        on_gpus = {
            f"torch's generator for GPU {index}": generator
            for index, generator in enumerate(torch.cuda.default_generators)
        }
        return {"torch's CPU generator": torch.default_generator, **on_gpus}

    def hide_from_compiler(self, *callbacks: Callable[..., Any]) -> None:
        compiler.hide_from_compiler(*callbacks)

    @contextlib.contextmanager
    def observing(self, seen: Observations, device: int) -> Iterator[None]:
        from .operators import observing_operators

        has_operators = seen.watch_operators and torch.cuda.is_initialized()
        with (
            optimizers.observing(seen),
            observing_operators(seen, device) if has_operators else contextlib.nullcontext(),
        ):
            yield

    def watching(self, events: GraphEvents) -> contextlib.AbstractContextManager[Any]:
        from .watching import watching_graphs

        require_version("PyTorch", torch.__version__, OLDEST["torch"])
        return watching_graphs(events)

    def watching_work(self, events: WorkEvents) -> contextlib.AbstractContextManager[Any]:
        from .watching import watching_work

        # Without the waits, all work on two streams would seem to race.
        can_watch = torch.backends.cuda.is_built() and not private.NAMES.lacks(private.WAITS)
        return watching_work(events) if can_watch else contextlib.nullcontext()

    def finding_blockers(
        self, stream: int, report: Callable[[Blocker], None]
    ) -> contextlib.AbstractContextManager[Any]:
        from .blockers import finding_blockers

        private.NAMES.require(private.OPERATORS, private.WAITS, private.BLOCKERS)
        return finding_blockers(stream, report)

    def set_up(self, device: int) -> CaptureSetup | None:
        # An old torch that has not touched the GPU is no reason to refuse another library's cell.
        is_idle = release_of(torch.__version__) < OLDEST["torch"] and not torch.cuda.is_initialized()
        if is_idle or not torch.cuda.is_available():
            return None
        require_version("PyTorch", torch.__version__, OLDEST["torch"])
        torch.cuda.init()
        return TorchSetup(device)


def _memory_snapshot(pool: tuple[int, ...] | None) -> list[dict[str, Any]]:
    """Call `memory_snapshot`, making up for a reference-counting bug.

    torch 2.14 drops a reference to each of the pool's numbers and to True, and Python crashes once one has none.
    """
    for constant in (*(pool or ()), True):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(constant))
    return torch.cuda.memory_snapshot(pool)


def _segment(about: dict[str, Any]) -> Segment:
    address = about["address"]
    pool = tuple(about["segment_pool_id"])
    blocks = []
    for block in about["blocks"]:
        if block["state"] == "active_allocated":
            blocks.append(AddressRange(address, block["size"]))
        address += block["size"]
    return Segment(AddressRange(about["address"], about["total_size"]), pool if any(pool) else None, blocks)


LIBRARY = PyTorch()
