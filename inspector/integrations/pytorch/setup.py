"""Set torch up for a capture of ours: its stream, its private pool and its random numbers.

torch has to begin the capture, or a replay overwrites unrelated tensors. But it cannot recover from ending a broken
one, so the capture is always ended through the driver and torch is handed an empty one to close. Its `CUDAGraph` then
keeps the pool alive, and its `replay()` does nothing but advance the generator.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..library import release_of
from ..observations import Observations
from ..setup import CaptureSetup
from .values import without_autograd


@contextlib.contextmanager
def _without_warning_of_empty_graph() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*CUDA Graph is empty")
        yield


class TorchSetup(CaptureSetup):
    """torch's stream, private pool and generators for one capture."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._graph: Any = None
        self._hidden_state: list[tuple[Any, Any, Any]] = []
        self.pool = torch.cuda.graph_pool_handle()
        self.begins_with_default_stream = release_of(torch.__version__) >= (2, 12)

    @contextlib.contextmanager
    def on_stream(self, handle: int) -> Iterator[None]:
        cuda = torch.cuda
        with cuda.device(self._device), cuda.stream(cuda.ExternalStream(handle, device=self._device)):
            yield

    def detached(self, value: object) -> object:
        return without_autograd(value)

    def forget_stream(self, stream: int) -> None:
        """Drop the stream's cuBLAS workspaces, which torch does when it resets a graph captured on that stream.

        A workspace left outside our pool could be freed under the graph, for instance by torch.compile's own graphs.
        """
        empty = torch.cuda.CUDAGraph(keep_graph=True)
        with self.on_stream(stream), _without_warning_of_empty_graph():
            empty.capture_begin(capture_error_mode="relaxed")
            empty.capture_end()
        empty.reset()

    def begin(self, stream: int, mode: str, generators: list[Any]) -> bool:
        graph = torch.cuda.CUDAGraph(keep_graph=True)
        in_use = [torch.cuda.default_generators[self._device], *filter(self._is_ours, generators)]
        # A generator that a library keeps to itself is not in `generators` until the user puts it in a variable.
        # From 2.14 a generator joins a capture when it is first drawn from; before, it had to be registered.
        joins_on_use = hasattr(torch.Generator, "philox_state")
        with self.on_stream(stream):
            if not joins_on_use:
                for generator in in_use:
                    graph.register_generator_state(generator)
            graph.capture_begin(pool=self.pool, capture_error_mode=mode)
            self._graph = graph
            # Joining uses the default stream, so it must be over before the cell's blocking stream is captured.
            if joins_on_use:
                for generator in in_use:
                    generator.philox_state(0)
        return True

    def _is_ours(self, generator: Any) -> bool:
        is_cuda = type(generator) is torch.Generator and generator.device.type == "cuda"
        return is_cuda and generator.device.index in (None, self._device)

    def end(self, stream: int, begin_empty_capture: Callable[[], None]) -> None:
        if self._graph is None:
            return
        begin_empty_capture()
        # The cell may have left another stream current.
        with self.on_stream(stream), _without_warning_of_empty_graph():
            self._graph.capture_end()
        # Otherwise the first replay would instantiate it, and be timed with that.
        self._graph.instantiate()

    def hide_unwritten_state(self, seen: Observations) -> None:
        """Hide optimiser state made in the capture, which is garbage until a launch.

        An eager step then starts afresh.
        """
        optimizer: Any
        for optimizer, parameters in seen.new_optimizer_state:
            held = [parameter for parameter in parameters if parameter in optimizer.state]
            self._hidden_state += [(optimizer, parameter, optimizer.state.pop(parameter)) for parameter in held]

    def before_launch(self) -> None:
        for optimizer, parameter, state in self._hidden_state:
            if not optimizer.state.get(parameter):
                optimizer.state[parameter] = state
        if self._graph is not None:
            self._graph.replay()

    def release(self) -> None:
        self._hidden_state = []
        if self._graph is not None:
            self._graph.reset()
            self._graph = None
            # A released pool stays reserved until this, and a later capture cannot reclaim it.
            torch.cuda.empty_cache()
