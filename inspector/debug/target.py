"""The graph as the debugging tools use it: running it, waiting for it, and reading and writing its memory."""

import contextlib
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import TypeVar

from cachetools import FIFOCache

from ..analysis.uncomputed import Uncomputed
from ..capturing.program import Program
from ..driver import error_messages, kernels, memory, streams, waiting
from ..driver.api import CudaError
from ..errors import InspectorError, ReplayError
from ..graphs.checker import Checker
from ..graphs.graph_record import GraphRecord
from ..graphs.replay import Replay, Slices
from ..integrations.values import Array
from ..interrupts import interruptible, raise_if_from_signal_handler
from ..model.addresses import AddressRange
from ..model.mentions import describe_nodes
from ..model.snapshot import Snapshot
from ..variables.checkpoints.contents import Contents, read_array, write_host

T = TypeVar("T")
_SMALL_BYTES = 64 << 10
# torch keeps its small tensors in allocations of 2 MiB.
_SHARED_BYTES = 2 << 20
_MOST_COPIES = 16
# Sliced work yields the seconds to pause, and returns the tool's result.
Sliced = Generator[float, None, T]


@dataclass
class Progress:
    """A few words on what a tool is doing now."""

    doing: str = "starting"


class DebugTarget:
    """The graph that a debugging tool works on, with ways to run it, wait for it, and read and write its memory.

    `replay` is the graph's own checked replay.
    """

    def __init__(
        self, graph: GraphRecord, snapshot: Snapshot, replay: Callable[[Replay], Slices], progress: Progress
    ) -> None:
        self.graph, self.snapshot, self.replay, self.progress = graph, snapshot, replay, progress
        self.context, self.stream, self.dependencies = graph.context, graph.stream, graph.dependencies
        self.variables, self.program = graph.variables, graph.program
        self.why_no_program = "it was made elsewhere, and no watch with verify=True saw its capture"
        try:
            self.program = graph.rerun.program() if graph.rerun else graph.program
        except InspectorError as error:
            self.why_no_program = str(error)
        self.checker = Checker(graph)
        self._copies: FIFOCache[AddressRange, bytearray] | None = None

    def prepare_launch(self) -> None:
        """Run the libraries' pre-replay steps, for a run that goes node by node."""
        with self.graph.bound.libraries_on(self.stream):
            self.graph.bound.prepare_launch()

    @contextlib.contextmanager
    def on_device(self, node: int | None = None) -> Iterator[None]:
        """Make the context current and explain CUDA errors. Never yield inside: other code would run there."""
        with self._explaining_errors(node), self.context.current():
            yield

    @contextlib.contextmanager
    def _explaining_errors(self, node: int | None) -> Iterator[None]:
        try:
            yield
        except CudaError as error:
            if node is not None and streams.fault(self.stream):
                self.graph.faulted_nodes = (node,)
            where = "" if node is None else f" in {describe_nodes(self.snapshot, [node])}"
            meaning = error_messages.explain(error.code, streams.still_works(self.stream, self.context))
            raise ReplayError(f"The run failed{where}. {meaning}", error.code, node) from None

    def wait(self, node: int | None = None) -> Sliced[None]:
        """Wait for the graph's stream, and blame `node` for a fault."""
        with self._explaining_errors(node):
            yield from waiting.pauses_until_idle(self.context, self.stream)

    def wait_for_all(self) -> Sliced[None]:
        with self.on_device():
            streams.wait_for_context(self.stream, self.context)
        yield from self.wait()

    def run_code(self, program: Program) -> Sliced[object]:
        """Run the code eagerly with no hooks, which would slow it. `Checkpoint.run_eagerly` adds those."""
        try:
            with self.graph.bound.running_cell():
                output = interruptible(program.run)
        except InspectorError:
            raise
        except Exception as error:
            raise_if_from_signal_handler(error)
            raise InspectorError(f"Run eagerly, the cell raised {type(error).__name__}.") from error
        yield from self.wait_for_all()
        return output

    def uncomputed(self) -> Uncomputed:
        """Return what the emulator could not compute. Call this after the graph has run, when that is known."""
        with self.on_device():
            return Uncomputed(self.snapshot, kernels.uncomputed_kernels(self.snapshot))

    @contextlib.contextmanager
    def reading_together(self) -> Iterator[None]:
        """Serve reads of small arrays from one copy of each allocation. Nothing may run or be written meanwhile."""
        try:
            self._copies = FIFOCache(_MOST_COPIES)
            yield
        finally:
            self._copies = None

    def read(self, array: Array) -> bytes | bytearray:
        if found := self._copy_around(array):
            return found[0][found[1]]
        with self.on_device():
            return read_array(self.stream, array)

    def _copy_around(self, array: Array) -> tuple[bytearray, slice] | None:
        if self._copies is None or array.on_host or array.nbytes > _SMALL_BYTES:
            return None
        span = next((copied for copied in self._copies if copied.holds(array.address)), None)
        if span is None:
            with self.on_device():
                if not (allocation := memory.allocation_at(array.address)) or allocation.nbytes > _SHARED_BYTES:
                    return None
                self._copies[span := allocation.range] = memory.read(*allocation.range, self.stream)
        start = array.address - span.address
        return (self._copies[span], slice(start, start + array.nbytes)) if array.range.end <= span.end else None

    def write(self, contents: list[Contents]) -> None:
        with self.on_device():
            write_arrays(self.stream, contents)


def write_arrays(stream: int, contents: list[Contents]) -> None:
    write_host((array, data) for array, data in contents if array.on_host)
    memory.write([(array.address, data) for array, data in contents if not array.on_host], stream)
