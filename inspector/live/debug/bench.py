"""What every debugging tool works with: the graph, its memory, and a way to wait."""

import contextlib
import ctypes
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from ...analysis.uncomputed import Uncomputed
from ...driver import kernels, meanings, memory, streams
from ...driver.api import CudaError
from ...errors import InspectorError, ReplayError
from ...frameworks.values import Array
from ...model.findings import Report
from ...model.mentions import describe_nodes
from ...model.snapshot import Snapshot
from .. import resources
from ..launcher import Launcher
from ..memory.ledger import Ledger
from ..program import Program
from ..replay import Replay, Slices

T = TypeVar("T")
# Yields how long to pause, and returns the tool's result.
Work = Generator[float, None, T]


@dataclass
class Progress:
    doing: str = "starting"


@dataclass
class Bench:
    """`check` raises if a launch would be unsafe, and `replay` is the graph's own checked replay."""

    launcher: Launcher
    program: Program
    snapshot: Snapshot
    check: Callable[[], None]
    replay: Callable[[Replay], Slices]
    validate: Callable[[], Report]
    progress: Progress = field(default_factory=Progress)
    # What the last eager run returned, and what the captured one did.
    output: object = None
    graph_output: object = None

    @property
    def ledger(self) -> Ledger:
        assert self.launcher.recording.ledger
        return self.launcher.recording.ledger

    @contextlib.contextmanager
    def on_device(self, node: int | None = None) -> Iterator[None]:
        """Never across a yield: other code runs on this thread in between."""
        with self._explaining_errors(node), self.launcher.context.current():
            yield

    @contextlib.contextmanager
    def _explaining_errors(self, node: int | None) -> Iterator[None]:
        try:
            yield
        except CudaError as error:
            if node is not None and streams.fault(self.launcher.stream):
                self.launcher.faulted_nodes = (node,)
            where = "" if node is None else f" in {describe_nodes(self.snapshot, [node])}"
            meaning = meanings.explain(error.code, streams.still_works(self.launcher.stream, self.launcher.context))
            raise ReplayError(f"The run failed{where}. {meaning}", error.code, node) from None

    def wait(self, node: int | None = None) -> Work[None]:
        """For our stream, which is where `node` runs."""
        with self._explaining_errors(node):
            yield from resources.pauses_until_idle(self.launcher.context, self.launcher.stream)

    def wait_for_all(self) -> Work[None]:
        with self.on_device():
            streams.hold_back(self.launcher.stream, self.launcher.context)
        yield from self.wait()

    def run_eagerly(self) -> Work[None]:
        placement = self.launcher.recording.placement
        try:
            with placement.running_cell():
                self.output = self.program.call()
        except Exception as error:
            raise InspectorError(f"Run eagerly, the cell raised {type(error).__name__}: {error}") from error
        yield from self.wait_for_all()

    def uncomputed(self) -> Uncomputed:
        """Ask after running the graph: only then does the emulator know all that it cannot do."""
        with self.on_device():
            return Uncomputed(self.snapshot, kernels.computing_nothing(self.snapshot))

    def read(self, array: Array) -> bytes | bytearray:
        if array.on_host:
            return ctypes.string_at(array.address, array.nbytes)
        with self.on_device():
            return memory.read(array.address, array.nbytes, self.launcher.stream)

    def write(self, array: Array, data: bytes | bytearray) -> None:
        if array.on_host:
            ctypes.memmove(array.address, bytes(data), len(data))
            return
        with self.on_device():
            memory.write(array.address, data, self.launcher.stream)
