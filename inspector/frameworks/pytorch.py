"""PyTorch: its stream, its private pool and its random numbers.

torch has to begin the capture, or a replay overwrites unrelated tensors. But it cannot recover from ending a broken
one, so the capture is always ended through the driver and torch is handed an empty one to close. Its `CUDAGraph` then
keeps the pool alive, and its `replay()` does nothing but advance the generator.
"""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from .session import Observations, Session, release_of, require_version

OLDEST = (2, 8)


def hide_from_compiler(*functions: Callable[..., Any]) -> None:
    """Keep torch.compile out of callbacks that run in the middle of compiled code, and out of all that they call."""
    # torch may not be loaded, or be too old to capture.
    with contextlib.suppress(AttributeError, KeyError):
        frames = sys.modules["torch"]._C._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        for function in functions:
            frames.set_code_exec_strategy(function.__code__, skip)


class TrainingState:
    """The state that an optimiser makes when its first step is captured."""

    def __init__(self) -> None:
        self._fresh: list[tuple[Any, Any]] = []
        self._hidden: list[tuple[Any, Any, Any]] = []

    @contextlib.contextmanager
    def watching(self, seen: Observations) -> Iterator[None]:
        from torch.optim.optimizer import register_optimizer_step_pre_hook

        def note_missing_state(optimizer: Any, args: Any, kwargs: Any) -> None:
            parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
            self._fresh += [(optimizer, each) for each in parameters if not optimizer.state.get(each)]

        try:
            with register_optimizer_step_pre_hook(note_missing_state):
                yield
        finally:
            self._fresh = [(optimizer, each) for optimizer, each in self._fresh if optimizer.state.get(each)]
            seen.new_optimizer_state += {id(optimizer): optimizer for optimizer, _ in self._fresh}.values()

    def hide(self) -> None:
        """State made in the capture is garbage until a launch. Without it, an eager step starts afresh."""
        self._hidden += [(opt, each, opt.state.pop(each)) for opt, each in self._fresh if each in opt.state]
        self._fresh = []

    def reveal(self) -> None:
        for optimizer, parameter, state in self._hidden:
            if not optimizer.state.get(parameter):
                optimizer.state[parameter] = state


class TorchSession(Session):
    def __init__(self, torch: Any, device: int) -> None:
        self._torch, self._device = torch, device
        self._graph: Any = None
        self._pool = torch.cuda.graph_pool_handle()
        self._training = TrainingState()
        self.begins_with_default_stream = release_of(torch.__version__) >= (2, 12)

    @contextlib.contextmanager
    def on_stream(self, handle: int) -> Iterator[None]:
        cuda = self._torch.cuda
        with cuda.device(self._device), cuda.stream(cuda.ExternalStream(handle, device=self._device)):
            yield

    def detached(self, value: object) -> object:
        from .pytorch_values import without_autograd

        return without_autograd(value)

    def begin(self, stream: int, mode: str, generators: list[Any]) -> bool:
        graph = self._torch.cuda.CUDAGraph(keep_graph=True)
        in_use = [self._torch.cuda.default_generators[self._device], *filter(self._is_ours, generators)]
        # From 2.14 a generator joins a capture when it is first drawn from; before, it had to be registered.
        joins_on_use = hasattr(self._torch.Generator, "philox_state")
        with self.on_stream(stream):
            for generator in () if joins_on_use else in_use:
                graph.register_generator_state(generator)
            graph.capture_begin(pool=self._pool, capture_error_mode=mode)
            self._graph = graph
            # Joining uses the default stream, so it must be over before the cell's blocking stream is captured.
            for generator in in_use if joins_on_use else ():
                generator.philox_state(0)
        return True

    def _is_ours(self, generator: Any) -> bool:
        is_cuda = type(generator) is self._torch.Generator and generator.device.type == "cuda"
        return is_cuda and generator.device.index in (None, self._device)

    @contextlib.contextmanager
    def recording(self, seen: Observations) -> Iterator[None]:
        from .pytorch_operators import OperatorWatch

        def current_stream() -> int:
            return self._torch._C._cuda_getCurrentRawStream(self._device)

        watch = OperatorWatch(seen, current_stream) if seen.watch_operators else contextlib.nullcontext()
        with self._training.watching(seen), watch:
            yield

    def end(self, stream: int, begin_empty_capture: Callable[[], None]) -> None:
        if self._graph is None:
            return
        begin_empty_capture()
        # The cell may have left another stream current.
        with self.on_stream(stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*CUDA Graph is empty")
            self._graph.capture_end()
        # Or else the first replay would, inside its time.
        self._graph.instantiate()

    def pool_ranges(self) -> list[tuple[int, int]]:
        return pool_ranges(self._pool)

    def live_blocks(self) -> dict[int, tuple[int, list[tuple[int, int]]]]:
        found = {}
        for segment in _segments():
            address, blocks = segment["address"], []
            for block in segment["blocks"]:
                blocks += [(address, block["size"])] if block["state"] == "active_allocated" else []
                address += block["size"]
            found[segment["address"]] = (segment["total_size"], blocks)
        return found

    def hide_unwritten_state(self) -> None:
        self._training.hide()

    def before_launch(self) -> None:
        self._training.reveal()
        if self._graph is not None:
            self._graph.replay()

    def release(self) -> None:
        self._training = TrainingState()
        if self._graph is not None:
            self._graph.reset()
            self._graph = None
            # A released pool stays reserved until this, and a later capture cannot reclaim it.
            self._torch.cuda.empty_cache()


def _segments() -> list[dict[str, Any]]:
    cuda = sys.modules["torch"].cuda
    # The cudaMallocAsync backend has no segments to show.
    return cuda.memory_snapshot() if cuda.get_allocator_backend() == "native" else []


def pool_ranges(pool: tuple[int, int]) -> list[tuple[int, int]]:
    own = (segment for segment in _segments() if tuple(segment["segment_pool_id"]) == tuple(pool))
    return [(segment["address"], segment["total_size"]) for segment in own]


def start(device: int) -> Session | None:
    import torch

    # An old torch that has not touched the GPU is no reason to refuse another library's cell.
    if not torch.cuda.is_available() or (release_of(torch.__version__) < OLDEST and not torch.cuda.is_initialized()):
        return None
    require_version("PyTorch", torch.__version__, OLDEST)
    torch.cuda.init()
    return TorchSession(torch, device)
